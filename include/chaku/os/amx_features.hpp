#pragma once

#if defined(__x86_64__) && defined(__linux__)

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace chaku::detail {

/// The number of the tiles' data, among the kinds of state that XSAVE saves. Their configuration is the one before.
inline constexpr int tile_data_state = 18;

/// Whether the CPU has tiles of int8 and BF16, and Linux knows of them. Only for a CPU with AVX, which has `xgetbv`.
inline bool has_amx() {
  constexpr unsigned features = 1U << 22 | 1U << 24 | 1U << 25;  // AMX-BF16, AMX-TILE and AMX-INT8
  constexpr unsigned states = 3U << (tile_data_state - 1);
  unsigned edx = 0;
  unsigned others = 0;
  if (__get_cpuid_count(7, 0, &others, &others, &others, &edx) == 0 || (edx & features) != features) return false;
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved), "=d"(others) : "c"(0));
  return (saved & states) == states;
}

/// Asks Linux to let this process and its forks use the tiles. It refuses if a thread's alternate signal stack is too
/// small for them, and once it has agreed, it refuses such stacks instead.
inline bool request_amx() {
  constexpr long request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack
  return ::syscall(SYS_arch_prctl, request_permission, long{tile_data_state}) == 0;
}

}  // namespace chaku::detail

#endif
