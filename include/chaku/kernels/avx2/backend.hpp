#pragma once

#if defined(__x86_64__)

#include <immintrin.h>

#include "chaku/kernels/tuned/includes.hpp"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

namespace chaku::detail::avx2 {

using F = float __attribute__((vector_size(32)));
using I = std::int32_t __attribute__((vector_size(32)));
using U = std::uint32_t __attribute__((vector_size(32)));

inline constexpr int registers = 16;
inline constexpr bool sums_in_halves = true;
inline constexpr bool signed_codes = false;

template <class Vector>
inline Vector in_order(Vector x) {
  asm volatile("" : "+x"(x));
  return x;
}

inline F fma(F a, F b, F c) { return _mm256_fmadd_ps(a, b, c); }
inline I nearest(F x) { return I(_mm256_cvtps_epi32(x)); }
inline F load_f16(const void* from) { return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from))); }
inline I load_i8(const void* from) { return I(_mm256_cvtepi8_epi32(_mm_loadu_si64(from))); }
inline void store_f16(void* to, F x) { _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_cvtps_ph(x, 0)); }
inline void store_i8(void* to, I x) {
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1));
  _mm_storeu_si64(to, _mm_packs_epi16(words, words));
}
inline U look_up(const void* table, U codes) {
  const __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128(static_cast<const __m128i*>(table)));
  return U(_mm256_shuffle_epi8(both, __m256i(codes)));
}

inline U dot_bytes(U sum, U codes, U x) {
  return U(_mm256_add_epi16(__m256i(sum), _mm256_maddubs_epi16(__m256i(codes), __m256i(x))));
}
inline I total(U sum) { return I(_mm256_madd_epi16(__m256i(sum), _mm256_set1_epi16(1))); }
inline U high_bytes(U words) { return U(_mm256_srli_epi16(__m256i(words), 8)); }
inline U dot_words(U sum, U a, U b) {
  return U(_mm256_add_epi32(__m256i(sum), _mm256_madd_epi16(__m256i(a), __m256i(b))));
}

#include "chaku/kernels/tuned/body.inc"

}  // namespace chaku::detail::avx2

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace chaku::detail::avx2 {

/// Every CPU with these two has F16C, which not all compilers can ask about.
inline bool is_supported() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

inline int best_streams() { return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f") ? 1 : 4; }

inline void offer(std::vector<Kernels>& backends) {
  if (is_supported()) backends.push_back(table<false>("avx2", best_streams()));
}

}  // namespace chaku::detail::avx2

#endif
