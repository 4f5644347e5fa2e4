#pragma once

#include <algorithm>
#include <cstddef>

#include "chaku/base/compiled.hpp"
#include "chaku/formats/model_source.hpp"
#include "chaku/io/load_options.hpp"
#include "chaku/model/decoder.hpp"
#include "chaku/session/memory.hpp"
#include "chaku/session/session.hpp"

namespace chaku {

namespace detail {

CHAKU_INLINE Model load_model(const ModelSource& source, const LoadOptions& options, const Shape& fixed);

}  // namespace detail

/// Loads a model. `D` may be a decoder of fixed sizes, which refuses a model of another shape and names the field.
template <class D = Decoder<>>
D load(const ModelSource& source, const LoadOptions& options = {}) {
  return D(detail::load_model(source, options, D::shape));
}

/// What can be known of a model without reading its weights.
struct ModelInfo {
  Config config{};
  std::size_t weight_bytes = 0;  ///< in memory, once loaded

  /// The memory that the model and one session of `positions` tokens need: weights, the cache at its peak, and scratch.
  std::size_t memory_bytes(int positions, const SessionOptions& options = {}) const {
    detail::require(positions >= 0 && positions <= config.context, positions,
                    " positions are outside the model's range of 0 to ", config.context);
    return weight_bytes + peak_cache_bytes(config, positions, options) +
           detail::scratch_bytes(config, std::min(positions, options.chunk));
  }
};

/// Checks a model's files as `load` does, but reads only their headers. It minds neither `runtime`, `progress` nor
/// `memory_limit`.
CHAKU_INLINE ModelInfo inspect(const ModelSource& source, const LoadOptions& options = {});

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/io/load.ipp"
#endif
