#pragma once

#if defined(__aarch64__)

#include <cstddef>

#if defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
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

/// Whether the CPU has `smmla`.
inline bool has_arm_i8mm() {
#if defined(__ARM_FEATURE_MATMUL_INT8)
  return true;
#elif defined(__linux__)
  constexpr unsigned long i8mm = 1UL << 13;  // HWCAP2_I8MM, which older headers lack
  return (::getauxval(AT_HWCAP2) & i8mm) != 0;
#elif defined(__APPLE__)
  int value = 0;
  std::size_t size = sizeof value;
  return ::sysctlbyname("hw.optional.arm.FEAT_I8MM", &value, &size, nullptr, 0) == 0 && value != 0;
#else
  return false;
#endif
}

}  // namespace chaku::detail

#endif
