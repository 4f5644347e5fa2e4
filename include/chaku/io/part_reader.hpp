#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "chaku/io/format_after_load.hpp"
#include "chaku/io/load_options.hpp"
#include "chaku/layers/self_attention.hpp"
#include "chaku/layers/swiglu.hpp"
#include "chaku/os/free_memory.hpp"

namespace chaku::detail {

/// Without this check, the system would end the process late in the load, and without a word.
[[gnu::cold]] inline void check_weights_fit(std::size_t bytes, std::size_t limit) {
  const std::size_t room = limit != 0 ? limit : free_memory("/");
  if (bytes <= room) return;
  constexpr std::size_t mebibyte = 1 << 20;
  fail(ErrorCode::system_limit, "out of memory: the model's weights need ", ceil_div(bytes, mebibyte), " MiB, and ",
       room / mebibyte, limit != 0 ? " MiB is the limit" : " MiB is free",
       ". Use a smaller file or --quantize, or set another --memory-limit, which is LoadOptions::memory_limit in the "
       "API");
}

inline void report_progress(const LoadOptions& options, double fraction) {
  if (options.progress && !options.progress(fraction)) fail(ErrorCode::cancelled, "the load was cancelled");
}

/// Reads all of a model's parts, in the order of `parts_of`, and hands them out by kind, layer and expert.
class PartReader {
 public:
  /// Gives the piece of a part's tensor that is wanted. It is held in the format that the whole would have.
  using Cut = std::function<Tensor(const Part&, const Tensor&)>;

  [[gnu::cold]] PartReader(const Config& config, const TensorSource& source, const LoadOptions& options,
                           const Runtime& runtime, const Cut& cut = {}) {
    const auto open = [&](const Part& part) {
      const Tensor whole = source(part);
      const Format format = format_after_load(part, whole.format, options.quantize);
      return std::pair(cut ? cut(part, whole) : whole, format);
    };
    const std::vector<Part> parts = parts_of(config);
    double total = 0;
    std::size_t bytes = 0;
    std::vector<std::size_t> experts_bytes(config.shape.layers);
    for (const Part& part : parts) {
      const auto [tensor, format] = open(part);
      total += static_cast<double>(part.rows) * part.cols;
      bytes += bytes_after_load(part, tensor, format);
      if (part.expert >= 0) experts_bytes[part.layer] += packed_bytes(format, tensor.rows, tensor.cols);
    }
    check_weights_fit(bytes, options.memory_limit);

    double done = 0;
    report_progress(options, 0);
    std::shared_ptr<std::byte> experts;  // where the next expert's matrix goes
    for (const Part& part : parts) {
      const auto [tensor, format] = open(part);
      Slot& slot = slots_[key(part.kind, part.layer, part.expert)];
      if (part.is_matrix()) {
        // A layer's experts share one buffer, as each alone may be too small for huge pages.
        if (part.expert == 0 && part.kind == PartKind::gate) experts = shared_buffer(experts_bytes[part.layer]);
        Pass pass(runtime);
        slot.matrix.emplace(tensor, format, pass.pool(), ErrorCode::bad_file, part.expert >= 0 ? experts : nullptr);
        if (part.expert >= 0) experts = {experts, experts.get() + packed_bytes(format, tensor.rows, tensor.cols)};
      } else {
        slot.vector = WeightVector(tensor);
      }
      done += static_cast<double>(part.rows) * part.cols;
      report_progress(options, done / total);
    }
  }

  const Weights& matrix(PartKind kind) const { return *slots_.at(key(kind, -1, -1)).matrix; }
  const WeightVector& gain(PartKind kind, int layer = -1) const { return slots_.at(key(kind, layer, -1)).vector; }

  Linear<> linear(PartKind kind, int layer = -1, int expert = -1) const {
    const Slot& slot = slots_.at(key(kind, layer, expert));
    return Linear<>(Affine{*slot.matrix, slot.vector});
  }

 private:
  struct Slot {
    std::optional<Weights> matrix;
    WeightVector vector;  ///< a norm's gain, or the matrix's bias if it has one
  };
  using Key = std::array<int, 3>;

  static Key key(PartKind kind, int layer, int expert) { return {static_cast<int>(kind), layer, expert}; }

  std::map<Key, Slot> slots_;
};

[[gnu::cold]] inline AttentionBlock attention_block_of(const Config& config, const PartReader& parts, int layer) {
  using enum PartKind;
  const Shape& shape = config.shape;
  const auto head_norm = [&](PartKind kind) {
    return config.qk_norm ? std::optional(RmsNorm<>(parts.gain(kind, layer), config.norm_eps)) : std::nullopt;
  };
  return {.q_proj = parts.linear(q, layer),
          .k_proj = parts.linear(k, layer),
          .v_proj = parts.linear(v, layer),
          .q_norm = head_norm(q_norm),
          .k_norm = head_norm(k_norm),
          .rope = Rope<>(rope_of(config, layer), shape.head_dim),
          .attention = {shape.heads, shape.kv_heads, shape.head_dim, window_of(config, layer), config.scoring},
          .o_proj = parts.linear(o, layer).scaled(config.residual_scale)};
}

/// A layer's feed-forward block, or one of its experts.
[[gnu::cold]] inline SwiGlu<> swiglu_of(const Config& config, const PartReader& parts, int layer, int expert = -1) {
  using enum PartKind;
  return {parts.linear(gate, layer, expert), parts.linear(up, layer, expert),
          parts.linear(down, layer, expert).scaled(config.residual_scale)};
}

}  // namespace chaku::detail
