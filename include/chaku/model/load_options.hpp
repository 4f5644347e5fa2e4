#pragma once

#include <functional>
#include <optional>

#include "chaku/base/quantize.hpp"
#include "chaku/kernels/runtime.hpp"
#include "chaku/model/parts.hpp"

namespace chaku {

struct LoadOptions {
  /// Rounds the matrices to q8_0, q4_0, f16, bf16 or f32 as they are read. See docs/models.md for those it spares.
  std::optional<Format> quantize{};
  std::optional<Runtime> runtime{};  ///< unset for a new one with the defaults
  /// Told the fraction of the weights that has been read, on the calling thread. Returning false cancels the load.
  std::function<bool(double)> progress{};
};

namespace detail {

inline Format format_after_load(const Part& part, Format stored, std::optional<Format> quantize) {
  if (!quantize || !part.is_matrix()) return stored;
  check_can_narrow(*quantize, 256);
  // Four bits cost the most in the output matrix, which the embedding may be too.
  const Format format = *quantize == Format::q4_0 && part.layer < 0 ? Format::q8_0 : *quantize;
  const bool gains = info(stored).is_float() || stored_bytes(format, 256) < stored_bytes(stored, 256);
  return gains && part.cols % info(format).block == 0 ? format : stored;
}

}  // namespace detail
}  // namespace chaku
