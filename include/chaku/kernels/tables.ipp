#pragma once

#include <vector>

#include "chaku/kernels/amx/backend.hpp"
#include "chaku/kernels/avx2/backend.hpp"
#include "chaku/kernels/avx512/backend.hpp"
#include "chaku/kernels/avx_vnni/backend.hpp"
#include "chaku/kernels/eigen/backend.hpp"
#include "chaku/kernels/i8mm/backend.hpp"
#include "chaku/kernels/neon/backend.hpp"
#include "chaku/kernels/tables.hpp"

namespace chaku::detail {

CHAKU_INLINE std::vector<Kernels> available_backends() {
  std::vector<Kernels> backends;
#if defined(__x86_64__)
  avx512::offer(backends);
#ifdef __linux__
  amx::offer(backends);  // not first, as it has not been timed
#endif
  avx_vnni::offer(backends);
  avx2::offer(backends);
#elif defined(__aarch64__)
  i8mm::offer(backends);
  neon::offer(backends);
#endif
  eigen::offer(backends);
  return backends;
}

}  // namespace chaku::detail
