#pragma once

// Every back end's code. With CHAKU_SEPARATE_KERNELS defined throughout a program, exactly one of its files includes
// this header, and the others compile without it.

#include <vector>

#include "chaku/kernels/avx2/backend.hpp"
#include "chaku/kernels/avx512/backend.hpp"
#include "chaku/kernels/avx_vnni/backend.hpp"
#include "chaku/kernels/eigen/backend.hpp"
#include "chaku/kernels/kernels.hpp"
#include "chaku/kernels/neon/backend.hpp"

namespace chaku::detail {

/// The back ends that this CPU runs, best first.
inline std::vector<Kernels> detect_backends() {
  std::vector<Kernels> backends;
#if defined(__x86_64__)
  avx512::offer(backends);
  avx_vnni::offer(backends);
  avx2::offer(backends);
#elif defined(__aarch64__)
  neon::offer(backends);
#endif
  eigen::offer(backends);
  return backends;
}

#if defined(CHAKU_SEPARATE_KERNELS) || defined(CHAKU_COMPILED)
// NOLINTNEXTLINE(misc-definitions-in-headers)
std::vector<Kernels> separately_compiled_backends() { return detect_backends(); }
#endif

}  // namespace chaku::detail
