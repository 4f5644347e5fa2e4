#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chaku/io/model_plan.hpp"
#include "chaku/quantize/rounding/encode.hpp"

namespace chaku::detail {

/// The tensors of the layer that is being rounded, each read when the family first asks for it.
///
/// The layer is built twice: from the originals, and after `add_blank`, from matrices that are zeros until `fill` gives
/// them their rounded values. So one pass can round each matrix just before it multiplies by it.
class LayerWeights final : public TensorSupply {
 public:
  /// `formats` has one for each of the plan's tensors, or none if only the originals are wanted.
  LayerWeights(const ModelPlan& plan, std::span<const Format> formats, const Runtime& runtime)
      : plan_(plan), formats_(formats), runtime_(runtime) {}

  Parameter take(const TensorRequest& request) override {
    const std::size_t index = plan_.indices.at(request.name);
    if (const auto blank = blanks_.find(index); blank != blanks_.end()) return {.matrix = blank->second.weights};
    if (!originals_.contains(index)) originals_.emplace(index, read(index));
    return originals_.at(index);
  }

  /// Its place in the plan, if it is one of the layer's matrices, original or rounded.
  std::optional<std::size_t> find(const Affine& affine) const {
    const auto found = indices_.find(affine.weights.identity());
    return found != indices_.end() ? std::optional(found->second) : std::nullopt;
  }

  const Weights& original(std::size_t index) const { return *originals_.at(index).matrix; }
  Format format(std::size_t index) const { return formats_[index]; }
  const std::string& name(std::size_t index) const { return plan_.tensors[index].source.name; }
  bool has_codes_to_choose(std::size_t index) const {
    return detail::has_codes_to_choose(plan_.tensors[index].source.format, format(index));
  }

  void add_blank(std::size_t index) {
    if (blanks_.contains(index)) return;
    const auto memory = shared_buffer(packed_bytes(format(index), original(index).rows(), original(index).cols()));
    blanks_.emplace(index, Blank{memory, pack(index, {}, memory)});
    indices_[memory.get()] = index;
  }

  void fill(std::size_t index, std::span<const std::byte> stored) const {
    pack(index, stored, blanks_.at(index).memory);
  }

  /// Frees all but what the layers share.
  void end_layer() {
    std::erase_if(originals_, [&](const auto& entry) { return plan_.tensors[entry.first].layer >= 0; });
    blanks_.clear();
    indices_.clear();
  }

 private:
  struct Blank {
    std::shared_ptr<std::byte> memory;
    Weights weights;
  };

  Parameter read(std::size_t index) {
    const PlannedTensor& tensor = plan_.tensors[index];
    if (tensor.kind == TensorRequest::table) return {.matrix = Weights::lookup_table(tensor.source)};
    if (!tensor.is_matrix()) return {.vector = WeightVector(tensor.source)};
    Pass pass(runtime_);
    const Weights weights(tensor.source, tensor.held_format(std::nullopt), pass.pool());
    if (tensor.layer >= 0) indices_[weights.identity()] = index;
    return {.matrix = weights};
  }

  /// Zeros, if nothing is `stored`.
  Weights pack(std::size_t index, std::span<const std::byte> stored, const std::shared_ptr<std::byte>& memory) const {
    const std::size_t row_bytes = stored_bytes(format(index), original(index).cols());
    const auto read = [&](int first, int count, std::byte* out) {
      if (stored.empty()) {
        std::memset(out, 0, count * row_bytes);
      } else {
        std::memcpy(out, &stored[first * row_bytes], count * row_bytes);
      }
    };
    Pass pass(runtime_);
    return {{format(index), original(index).rows(), original(index).cols(), read},
            format(index),
            pass.pool(),
            ErrorCode::bad_file,
            memory};
  }

  const ModelPlan& plan_;
  std::span<const Format> formats_;
  Runtime runtime_;
  std::map<std::size_t, Parameter> originals_;
  std::map<std::size_t, Blank> blanks_;
  std::map<const void*, std::size_t> indices_;  // by `Weights::identity`
};

}  // namespace chaku::detail
