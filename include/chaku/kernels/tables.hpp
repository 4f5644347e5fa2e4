#pragma once

#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/kernels/kernels.hpp"

namespace chaku::detail {

/// The back ends that this CPU runs, best first.
CHAKU_INLINE std::vector<Kernels> available_backends();

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/kernels/tables.ipp"
#endif
