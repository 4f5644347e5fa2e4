#pragma once

#include <optional>
#include <vector>

#include "chaku/model/assemble.hpp"
#include "chaku/model/format_after_load.hpp"
#include "chaku/model/validate.hpp"

namespace chaku::detail {

/// Reads all of a model's parts, in the order of `parts_of`, and hands them out by kind and layer.
class PartReader {
 public:
  [[gnu::cold]] PartReader(const Config& config, const TensorSource& source, const LoadOptions& options,
                           const Runtime& runtime)
      : slots_((config.shape.layers + 1) * part_kinds) {
    const std::vector<Part> parts = parts_of(config);
    double total = 0;
    for (const Part& part : parts) total += static_cast<double>(part.rows) * part.cols;
    double done = 0;
    const auto report = [&] {
      if (options.progress && !options.progress(done / total)) fail(ErrorCode::cancelled, "the load was cancelled");
    };
    report();
    for (const Part& part : parts) {
      const Tensor tensor = source(part);
      Slot& slot = slots_[index(part.kind, part.layer)];
      if (part.is_matrix()) {
        Pass pass(runtime);
        slot.matrix.emplace(tensor, format_after_load(part, tensor.format, options.quantize), pass.pool());
      } else {
        slot.vector = WeightVector(tensor);
      }
      done += static_cast<double>(part.rows) * part.cols;
      report();
    }
  }

  const Weights& matrix(PartKind kind, int layer = -1) const { return *slots_[index(kind, layer)].matrix; }
  /// A norm's gain or a matrix's bias; empty if the model has none.
  const WeightVector& vector(PartKind kind, int layer = -1) const { return slots_[index(kind, layer)].vector; }

  Linear<> linear(PartKind kind, int layer = -1) const {
    return Linear<>(Affine{matrix(kind, layer), vector(kind, layer)});
  }

 private:
  struct Slot {
    std::optional<Weights> matrix;
    WeightVector vector;
  };

  static std::size_t index(PartKind kind, int layer) { return (layer + 1) * part_kinds + static_cast<int>(kind); }

  std::vector<Slot> slots_;
};

[[gnu::cold]] inline DecoderLayer<> assemble_layer(const Config& config, const PartReader& parts, int layer) {
  using enum PartKind;
  const Shape& shape = config.shape;
  const auto linear = [&](PartKind kind) { return parts.linear(kind, layer); };
  const auto norm = [&](PartKind kind) { return RmsNorm<>(parts.vector(kind, layer), config.norm_eps); };
  const auto head_norm = [&](PartKind kind) { return config.qk_norm ? std::optional(norm(kind)) : std::nullopt; };
  return {.attention_norm = norm(attention_norm),
          .q_proj = linear(q),
          .k_proj = linear(k),
          .v_proj = linear(v),
          .q_norm = head_norm(q_norm),
          .k_norm = head_norm(k_norm),
          .rope = Rope<>(config.rope, shape.head_dim),
          .attention = {shape.heads, shape.kv_heads, shape.head_dim, window_of(config, layer)},
          .o_proj = linear(o),
          .ffn_norm = norm(ffn_norm),
          .ffn = {linear(gate), linear(up), linear(down)}};
}

[[gnu::cold]] CHAKU_INLINE Stack assemble(const Config& config, const TensorSource& source, const LoadOptions& options,
                                          const Shape& fixed) {
  validate(config);
  check_fixed_sizes(config.shape, fixed, "the model's");
  const Runtime runtime = options.runtime ? *options.runtime : Runtime();
  const PartReader parts(config, source, options, runtime);
  std::vector<AnyLayer> layers;
  layers.reserve(config.shape.layers);
  for (int layer = 0; layer < config.shape.layers; ++layer) layers.emplace_back(assemble_layer(config, parts, layer));
  const Embedding<> embedding(parts.matrix(PartKind::embedding));
  const RmsNorm<> norm(parts.vector(PartKind::final_norm), config.norm_eps);
  const Linear<> output = config.tied_output ? embedding.as_linear() : parts.linear(PartKind::output);
  return {config, runtime, embedding, std::move(layers), norm, output};
}

}  // namespace chaku::detail
