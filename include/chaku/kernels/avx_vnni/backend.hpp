#pragma once

#if defined(__x86_64__)

#include <cpuid.h>

#include "chaku/kernels/avx2/backend.hpp"

// AVX2's target: the one further instruction is written in assembly.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

// AVX2 with VNNI's dot product of bytes, as on Intel's desktop and laptop cores. Only block formats need new code.
namespace chaku::detail::avx_vnni {

using namespace avx2;

inline constexpr bool sums_in_halves = false;

// Without the prefix {vex}, an assembler chooses AVX-512's encoding of this instruction.
inline U dot_bytes(U sum, U codes, U x) {
  asm("%{vex%} vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+x"(sum) : "x"(codes), "x"(x));
  return sum;
}
inline I total(U sum) { return I(sum); }

#include "chaku/kernels/tuned/table.inc"

}  // namespace chaku::detail::avx_vnni

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace chaku::detail::avx_vnni {

/// By CPUID's leaf 7, subleaf 1, as not all compilers can ask for this feature by name.
inline bool is_supported() {
  unsigned eax = 0;
  unsigned others = 0;
  return avx2::is_supported() && __get_cpuid_count(7, 1, &eax, &others, &others, &others) != 0 && (eax & 1U << 4) != 0;
}

inline void offer(std::vector<Kernels>& backends) {
  if (is_supported()) backends.push_back(table<false>("avx_vnni", avx2::best_streams()));
}

}  // namespace chaku::detail::avx_vnni

#endif
