#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/families/family.hpp"
#include "chaku/formats/model_source.hpp"
#include "chaku/io/load_options.hpp"
#include "chaku/model/decoder.hpp"
#include "chaku/session/memory.hpp"
#include "chaku/session/session.hpp"

namespace chaku {

namespace detail {

struct ModelPlan;

/// `families::all`, for code that is not to include every family.
CHAKU_INLINE std::span<const FamilyType> known_families();

/// Opens a GGUF file or a folder, of one of the options' families or else of `known`, with the options' adapter.
CHAKU_INLINE ModelPlan open_model(const ModelSource& source, const LoadOptions& options,
                                  std::span<const FamilyType> known);

CHAKU_INLINE Model load_model(const ModelSource& source, const LoadOptions& options, std::span<const FamilyType> known,
                              const Shape& fixed);

}  // namespace detail

/// Loads a model. `D` may be a decoder of fixed sizes, which refuses a model of another shape and names the field.
template <class D = Decoder<>>
D load(const ModelSource& source, const LoadOptions& options = {}) {
  return D(detail::load_model(source, options, detail::known_families(), D::shape));
}

/// The same for a program that is to hold no other family's code: `load_only<families::Llama>(path)`.
template <class First, class... More>
Model load_only(const ModelSource& source, const LoadOptions& options = {}) {
  const FamilyType chosen[]{family_of<First>, family_of<More>...};
  return detail::load_model(source, options, chosen, {});
}

/// What can be known of a model without reading its weights.
class ModelInfo {
 public:
  Config config{};
  std::size_t weight_bytes = 0;  ///< in memory, once loaded

  /// The memory that the model and one session of `positions` tokens need: weights, the layers' states at their peak,
  /// and scratch.
  std::size_t memory_bytes(int positions, const SessionOptions& options = {}) const {
    const std::size_t states = peak_cache_bytes(positions, options);
    return weight_bytes + states + detail::scratch_bytes(config, std::min(positions, options.chunk));
  }

  /// The layers' states alone.
  std::size_t peak_cache_bytes(int positions, const SessionOptions& options = {}) const {
    detail::require(positions >= 0 && positions <= config.context, positions,
                    " positions are outside the model's range of 0 to ", config.context);
    return detail::peak_state_bytes(layers_, positions, options);
  }

 private:
  friend ModelInfo inspect(const ModelSource& source, const LoadOptions& options);

  std::vector<AnyLayer> layers_;  // without their weights' values
};

/// Checks a model's files as `load` does, but reads only their headers. It ignores `runtime`, `progress` and
/// `memory_limit`.
CHAKU_INLINE ModelInfo inspect(const ModelSource& source, const LoadOptions& options = {});

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/io/known_families.ipp"
#include "chaku/io/load.ipp"
#endif
