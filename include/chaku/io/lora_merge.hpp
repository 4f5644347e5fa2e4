#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "chaku/base/quantize.hpp"
#include "chaku/io/checkpoint.hpp"
#include "chaku/io/families.hpp"
#include "chaku/io/float_tensors.hpp"
#include "chaku/io/lora_adapter.hpp"

// Merges a LoRA adapter into a model's tensors as they are read: `W + scale * B A`, a few rows at a time.
namespace chaku::detail {

/// `scale * B A`, or for an embedding its transpose. The factors are read when the first rows are wanted.
class LowRankUpdate {
 public:
  LowRankUpdate(Tensor b, Tensor a, double scale, bool transposed)
      : b_(std::move(b)), a_(std::move(a)), scale_(to_scale(scale)), transposed_(transposed) {}

  /// Adds it to `count` rows, from `first` on. A product of two floats is exact in a double, so the result has the same
  /// bits with or without fused multiply-adds, and so has the model's fingerprint.
  void add_to(int first, int count, float* rows) {
    read_factors();
    const std::ptrdiff_t rank = a_.rows;
    const std::ptrdiff_t cols = transposed_ ? b_.rows : a_.cols;
    constexpr int width = 8;
    std::vector<std::array<double, width>> block(rank);
    for (std::ptrdiff_t col = 0; col < cols; col += width) {
      const std::ptrdiff_t used = std::min<std::ptrdiff_t>(width, cols - col);
      for (std::ptrdiff_t k = 0; k < rank; ++k) std::copy_n(&right_[k * cols + col], used, block[k].begin());
      for (std::ptrdiff_t row = 0; row < count; ++row) {
        const float* const left = &left_[(first + row) * rank];
        std::array<double, width> sums{};
        for (std::ptrdiff_t k = 0; k < rank; ++k) {
#pragma GCC unroll 8
          for (int i = 0; i < width; ++i) sums[i] += left[k] * block[k][i];
        }
        float* const out = rows + row * cols + col;
        for (std::ptrdiff_t i = 0; i < used; ++i) out[i] = static_cast<float>(out[i] + sums[i]);
      }
    }
  }

 private:
  std::vector<float> read(const Tensor& tensor) const {
    std::vector<float> stored = read_floats(tensor, 0, tensor.rows);
    check_in_range(Format::f32, stored, tensor.name, ErrorCode::bad_file);
    if (!transposed_) return stored;
    std::vector<float> turned(stored.size());
    for (std::size_t i = 0; i < stored.size(); ++i) turned[i % tensor.cols * tensor.rows + i / tensor.cols] = stored[i];
    return turned;
  }

  void read_factors() {
    const std::lock_guard lock(mutex_);
    if (!right_.empty()) return;
    left_ = read(transposed_ ? a_ : b_);
    for (float& value : left_) value *= scale_;
    right_ = read(transposed_ ? b_ : a_);
  }

  Tensor b_;
  Tensor a_;
  float scale_;
  bool transposed_;
  std::mutex mutex_;
  std::vector<float> left_;   // [rows, rank]
  std::vector<float> right_;  // [rank, cols]
};

/// What an adapter does to one part.
struct PartChange {
  std::optional<Tensor> replacement{};  ///< PEFT saves some modules whole
  std::optional<Tensor> b{};
  std::optional<Tensor> a{};
  double scale = 0;
};

/// The rows of Q or K in the order of a model whose RoPE pairs neighbours. An adapter's pairs halves.
inline Tensor with_neighbours_paired(Tensor tensor, int head_dim) {
  tensor.read = [read = tensor.read, bytes = tensor.row_bytes(), head_dim](int first, int count, std::byte* out) {
    for (int row = first; row < first + count; ++row, out += bytes) {
      read(row - row % head_dim + place_in_halves(row % head_dim, head_dim), 1, out);
    }
  };
  return tensor;
}

/// Looks under each name that the part may have, and notes the tensors that it takes in `used`.
[[gnu::cold]] inline PartChange find_change(const LoraAdapter& adapter, const Part& part, const Config& config,
                                            std::set<std::string>& used) {
  const TensorTable& tensors = adapter.tensors();
  const auto take = [&](const Place& place, int rows, int cols) {
    if (tensors.shape(place.name) != place.shape) {
      adapter.reject_other_base("its tensor ", place.name, " is ", TensorTable::describe(tensors.shape(place.name)),
                                ", and this ", config.family, " model calls for ", TensorTable::describe(place.shape));
    }
    used.insert(place.name);
    const Tensor tensor = tensors.get(place, rows, cols);
    return config.gemma_layers && part.is_norm() ? plus_one(tensor) : tensor;
  };
  const bool is_embedding = part.kind == PartKind::embedding;
  PartChange change;
  for (const Place& place : find_family("", config.family).hf_names(adapter.root()).places(part, config)) {
    const std::size_t dot = place.name.rfind('.');
    const std::string module = place.name.substr(0, dot);
    for (const std::string& name : {place.name, module + ".base_layer" + place.name.substr(dot)}) {
      if (tensors.has(name)) change.replacement = take({name, place.shape, place.first}, part.rows, part.cols);
    }
    const std::string a = module + (is_embedding ? ".lora_embedding_A" : ".lora_A.weight");
    const std::string b = module + (is_embedding ? ".lora_embedding_B" : ".lora_B.weight");
    if (place.shape.size() != 2 || (!tensors.has(a) && !tensors.has(b))) continue;
    if (!tensors.has(a) || !tensors.has(b))
      fail(ErrorCode::bad_file, adapter.name(), " has only one of ", a, " and ", b);
    const std::uint64_t rank =
        tensors.shape(a).empty() ? 1 : std::clamp<std::uint64_t>(tensors.shape(a)[0], 1, 1 << 16);
    const auto [out, in] =
        is_embedding ? std::pair(place.shape[1], place.shape[0]) : std::pair(place.shape[0], place.shape[1]);
    change.a = take({a, {rank, in}}, static_cast<int>(rank), static_cast<int>(in));
    change.b = take({b, {out, rank}, place.first}, is_embedding ? part.cols : part.rows, static_cast<int>(rank));
    change.scale = adapter.scale(module, static_cast<int>(rank));
  }
  if ((part.kind == PartKind::q || part.kind == PartKind::k) && config.rope.pairing == RopePairing::neighbours) {
    if (change.b) change.b = with_neighbours_paired(*change.b, config.shape.head_dim);
    if (change.replacement && part.is_bias)
      refuse(adapter.name(), "a new bias for Q or K of a GGUF model", "Load the model's folder");
    if (change.replacement) change.replacement = with_neighbours_paired(*change.replacement, config.shape.head_dim);
  }
  return change;
}

/// `base` with the change made. If it is to be quantised it comes as F32, and so is rounded only once. Otherwise floats
/// keep their type, and blocks become Q8_0: fewer bits would round much of the update away.
[[gnu::cold]] inline Tensor changed(const Tensor& base, const PartChange& change, const Part& part,
                                    bool will_quantize) {
  Tensor weights = change.replacement.value_or(base);
  if (!change.a || !change.b) return weights;
  const Format format = will_quantize || part.kind == PartKind::router ? Format::f32
                        : info(base.format).is_float()                 ? base.format
                                                                       : Format::q8_0;
  const auto update =
      std::make_shared<LowRankUpdate>(*change.b, *change.a, change.scale, part.kind == PartKind::embedding);
  const auto read = [=](int first, int count, std::byte* out) {
    std::vector<float> floats = read_floats(weights, first, count);
    update->add_to(first, count, floats.data());
    check_in_range(format, floats, weights.name, ErrorCode::bad_file);
    narrow(format, floats.data(), count * weights.cols, out);
  };
  return {format, base.rows, base.cols, read, base.name};
}

/// Throws unless the adapter is for a model of the checkpoint's shape, and every tensor of it has a use.
[[gnu::cold]] inline void merge_lora(const LoraAdapter& adapter, std::optional<Format> quantize,
                                     Checkpoint& checkpoint) {
  Config& config = checkpoint.config;
  const bool was_tied = std::exchange(config.tied_output, false);
  std::map<std::array<int, 4>, PartChange> changes;
  const auto key = [](const Part& part) {
    return std::array{static_cast<int>(part.kind), part.layer, part.expert, part.is_bias ? 1 : 0};
  };
  std::set<std::string> used;
  bool changes_an_end = false;
  int layers = 0;  // up to the last whose attention it changes
  for (const Part& part : parts_of(config)) {
    const PartChange change = find_change(adapter, part, config, used);
    if (!change.replacement && !change.a) continue;
    changes.emplace(key(part), change);
    changes_an_end = changes_an_end || part.kind == PartKind::embedding || part.kind == PartKind::output;
    if (change.a && part.kind >= PartKind::q && part.kind <= PartKind::o) layers = part.layer + 1;
  }
  for (const std::string& name : adapter.tensors().names()) {
    if (!used.contains(name))
      adapter.reject_other_base("this ", config.family, " model has no part for its tensor ", printable(name));
  }
  if (adapter.covers_all_layers() && layers != 0 && layers != config.shape.layers) {
    adapter.reject_other_base("its layers end at ", layers - 1, ", and this model's at ", config.shape.layers - 1);
  }
  config.tied_output = was_tied && !changes_an_end;  // in PEFT, a change to one of a tied pair leaves the other

  checkpoint.source = [=, stored = checkpoint.source](const Part& part) {
    Part held = part;
    if (was_tied && part.kind == PartKind::output) held.kind = PartKind::embedding;
    const auto found = changes.find(key(part));
    return found == changes.end() ? stored(held) : changed(stored(held), found->second, part, quantize.has_value());
  };
}

}  // namespace chaku::detail
