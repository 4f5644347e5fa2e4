#pragma once

#if defined(__aarch64__)

#ifdef __linux__
#include <sys/auxv.h>
#endif

namespace chaku::detail {

/// Whether the CPU has `sdot`. Compilers for Apple's CPUs know that it does.
inline bool has_arm_dot_product() {
#if defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__linux__)
  return (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace chaku::detail

#endif
