#pragma once

#if defined(__x86_64__)

#include <immintrin.h>

#include "chaku/kernels/tuned/includes.hpp"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c"))), \
                                 apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c")
#endif

namespace chaku::detail::avx512 {

using F = float __attribute__((vector_size(64)));
using I = std::int32_t __attribute__((vector_size(64)));
using U = std::uint32_t __attribute__((vector_size(64)));

inline constexpr int registers = 32;
inline constexpr bool sums_in_halves = false;
inline constexpr bool signed_codes = false;

// The forms without a mask make g++ 12 warn of an uninitialised value in its own header.
inline constexpr __mmask16 all = 0xffff;

template <class Vector>
inline Vector in_order(Vector x) {
  asm volatile("" : "+v"(x));
  return x;
}

inline F fma(F a, F b, F c) { return _mm512_fmadd_ps(a, b, c); }
inline I nearest(F x) { return I(_mm512_maskz_cvtps_epi32(all, x)); }
inline F load_f16(const void* from) {
  return _mm512_maskz_cvtph_ps(all, _mm256_loadu_si256(static_cast<const __m256i*>(from)));
}
inline I load_i8(const void* from) {
  return I(_mm512_maskz_cvtepi8_epi32(all, _mm_loadu_si128(static_cast<const __m128i*>(from))));
}
inline void store_f16(void* to, F x) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), _mm512_maskz_cvtps_ph(all, x, 0));
}
inline void store_i8(void* to, I x) {
  _mm_storeu_si128(static_cast<__m128i*>(to), _mm512_maskz_cvtepi32_epi8(all, __m512i(x)));
}
inline U look_up(const void* table, U codes) {
  const __m512i four = _mm512_maskz_broadcast_i32x4(all, _mm_loadu_si128(static_cast<const __m128i*>(table)));
  return U(_mm512_shuffle_epi8(four, __m512i(codes)));
}

// In assembly, as g++ 12 puts register moves around these two intrinsics. The braces hold the operands in AT&T's
// order and then in Intel's, for -masm=intel.
inline U dot_bytes(U sum, U codes, U x) {
  asm("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(codes), "v"(x));
  return sum;
}
inline F dot_bf16(F sum, U pairs, U x) {
  asm("vdpbf16ps {%2, %1, %0|%0, %1, %2}" : "+v"(sum) : "v"(pairs), "v"(x));
  return sum;
}
inline I total(U sum) { return I(sum); }

#include "chaku/kernels/tuned/body.inc"

}  // namespace chaku::detail::avx512

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace chaku::detail::avx512 {

inline bool is_supported() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

/// There are two tables, and "avx512" is another name for the one that suits this CPU.
inline void offer(std::vector<Kernels>& backends) {
  if (!is_supported()) return;
  const bool has_bf16 = __builtin_cpu_supports("avx512bf16");
  backends.push_back(has_bf16 && __builtin_cpu_is("amd") ? table<true>("avx512", 1) : table<false>("avx512", 4));
  if (has_bf16) backends.push_back(table<true>("avx512_zen", 1));
  backends.push_back(table<false>("avx512_intel", 4));
}

}  // namespace chaku::detail::avx512

#endif
