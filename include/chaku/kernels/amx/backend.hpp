#pragma once

#if defined(__x86_64__) && defined(__linux__)

#include "chaku/kernels/amx/tile_config.hpp"
#include "chaku/kernels/avx512/backend.hpp"
#include "chaku/os/amx_features.hpp"

// AVX-512's target: the tiles' instructions are written in assembly.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c"))), \
                                 apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c")
#endif

// AVX-512 with the tiles of Intel's servers, for products and for attention.
namespace chaku::detail::amx {

using namespace avx512;

// g++ 12's intrinsics do not tell it what memory they read, so it would drop the stores that fill that memory. The
// braces hold the operands in AT&T's order and then in Intel's.
[[gnu::always_inline]] inline void tile_configure(const TileConfig& config) {
  asm volatile("ldtilecfg {(%0)|[%0]}" : : "r"(&config) : "memory");
}
[[gnu::always_inline]] inline void tile_release() { asm volatile("tilerelease"); }

template <int To>
[[gnu::always_inline]] inline void tile_zero() {
  asm volatile("tilezero {%%|}tmm%c0" : : "n"(To));
}

// NOLINTBEGIN(bugprone-branch-clone): the check does not read assembly
template <int To, TileReuse Reuse = TileReuse::cached>
[[gnu::always_inline]] inline void tile_load(const void* from, std::size_t stride) {
  if constexpr (Reuse == TileReuse::cached) {
    asm volatile("tileloadd {(%0,%1,1), %%tmm%c2|tmm%c2, [%0+%1*1]}" : : "r"(from), "r"(stride), "n"(To) : "memory");
  } else {
    asm volatile("tileloaddt1 {(%0,%1,1), %%tmm%c2|tmm%c2, [%0+%1*1]}" : : "r"(from), "r"(stride), "n"(To) : "memory");
  }
}

template <int From>
[[gnu::always_inline]] inline void tile_store(void* to, std::size_t stride) {
  asm volatile("tilestored {%%tmm%c2, (%0,%1,1)|[%0+%1*1], tmm%c2}" : : "r"(to), "r"(stride), "n"(From) : "memory");
}

template <TileValues Values, int Sums, int Left, int Right>
[[gnu::always_inline]] inline void tile_multiply() {
  if constexpr (Values == TileValues::signed_by_signed) {
    asm volatile("tdpbssd {%%tmm%c2, %%tmm%c1, %%tmm%c0|tmm%c0, tmm%c1, tmm%c2}" : : "n"(Sums), "n"(Left), "n"(Right));
  } else if constexpr (Values == TileValues::signed_by_unsigned) {
    asm volatile("tdpbsud {%%tmm%c2, %%tmm%c1, %%tmm%c0|tmm%c0, tmm%c1, tmm%c2}" : : "n"(Sums), "n"(Left), "n"(Right));
  } else {
    asm volatile("tdpbf16ps {%%tmm%c2, %%tmm%c1, %%tmm%c0|tmm%c0, tmm%c1, tmm%c2}"
                 :
                 : "n"(Sums), "n"(Left), "n"(Right));
  }
}
// NOLINTEND(bugprone-branch-clone)

#include "chaku/kernels/amx/body.inc"

}  // namespace chaku::detail::amx

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace chaku::detail::amx {

inline void offer(std::vector<Kernels>& backends) {
  if (!avx512::is_supported() || !has_amx()) return;
  Kernels kernels = with_tiles<VectorProducts>(table<false>("avx512", 4));
  kernels.request = request_amx;
  kernels.fallback = "avx512";
  backends.push_back(kernels);
}

}  // namespace chaku::detail::amx

#endif
