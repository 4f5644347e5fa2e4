#pragma once

#include <functional>
#include <optional>

#include "chaku/base/format.hpp"
#include "chaku/executor/runtime.hpp"

namespace chaku {

/// How `load` reads a model.
struct LoadOptions {
  /// Rounds the matrices to q8_0, q4_0, f16, bf16 or f32 as they are read. See docs/models.md for those it spares.
  std::optional<Format> quantize{};
  std::optional<Runtime> runtime{};  ///< unset for a new one with the defaults
  /// Told the fraction of the weights that has been read, on the calling thread. Returning false cancels the load.
  std::function<bool(double)> progress{};
};

}  // namespace chaku
