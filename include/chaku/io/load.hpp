#pragma once

#include <algorithm>
#include <cstddef>

#include "chaku/io/gguf_checkpoint.hpp"
#include "chaku/io/hf_checkpoint.hpp"
#include "chaku/io/model_source.hpp"
#include "chaku/model/decoder.hpp"
#include "chaku/model/load_options.hpp"
#include "chaku/model/memory.hpp"
#include "chaku/model/session.hpp"

namespace chaku {

namespace detail {

inline Checkpoint open_checkpoint(const ModelSource& source) {
  const ModelFiles& files = files_of(source);
  return files.is_gguf() ? open_gguf_checkpoint(files) : open_hf_checkpoint(files);
}

}  // namespace detail

/// Loads a model. `D` may be a decoder of fixed sizes, which refuses a model of another shape and names the field.
template <class D = Decoder<>>
D load(const ModelSource& source, const LoadOptions& options = {}) {
  const detail::Checkpoint checkpoint = detail::open_checkpoint(source);
  return D(checkpoint.config, checkpoint.source, options);
}

/// What can be known of a model without reading its weights.
struct ModelInfo {
  Config config{};
  std::size_t weight_bytes = 0;  ///< in memory, once loaded

  /// The memory that the model and one session of `positions` tokens need: weights, cache and scratch.
  std::size_t memory_bytes(int positions, const SessionOptions& options = {}) const {
    detail::require(positions >= 0 && positions <= config.context, positions,
                    " positions are outside the model's range of 0 to ", config.context);
    detail::require(options.chunk > 0, "the chunk must be at least 1 token, not ", options.chunk);
    return weight_bytes + cache_bytes(config, positions, options.cache) +
           detail::scratch_bytes(config, std::min(positions, options.chunk));
  }
};

/// Checks a model's files as `load` does, but reads only their headers. Of the options, only `quantize` matters.
inline ModelInfo inspect(const ModelSource& source, const LoadOptions& options = {}) {
  const detail::Checkpoint checkpoint = detail::open_checkpoint(source);
  ModelInfo info{checkpoint.config};
  for (const detail::Part& part : detail::parts_of(info.config)) {
    const Format format = detail::format_after_load(part, checkpoint.source(part).format, options.quantize);
    info.weight_bytes +=
        part.is_matrix() ? detail::packed_bytes(format, part.rows, part.cols) : sizeof(float) * part.cols;
  }
  return info;
}

}  // namespace chaku
