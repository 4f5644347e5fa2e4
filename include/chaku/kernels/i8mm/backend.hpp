#pragma once

#if defined(__aarch64__)

#include "chaku/kernels/neon/backend.hpp"

// NEON with `smmla`, which has twice the products of `sdot`. Only the prefill of block formats needs new code.
namespace chaku::detail::i8mm {

using namespace neon;

/// Adds to lane `2 * i + j` the dot product of half `i` of `a` and half `j` of `b`, each of eight signed bytes.
inline U dot_pairs(U sum, U a, U b) {
#ifdef __ARM_FEATURE_MATMUL_INT8
  return U(vmmlaq_s32(int32x4_t(sum), int8x16_t(a), int8x16_t(b)));
#else
  return by_encoding<0x4e80a400>(sum, a, b);  // smmla
#endif
}

// clang-format off
#include "chaku/kernels/tuned/block_gemm.inc"
#include "chaku/kernels/i8mm/pair_dots.inc"
// clang-format on

inline void offer(std::vector<Kernels>& backends) {
  if (has_arm_dot_product() && has_arm_i8mm())
    backends.push_back(with_products<WithBlockGemm<PairDot, VectorProducts>>(neon::kernels(), "i8mm"));
}

}  // namespace chaku::detail::i8mm

#endif
