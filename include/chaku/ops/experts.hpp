#pragma once

#include <span>

#include "chaku/base/compiled.hpp"
#include "chaku/ops/affine.hpp"
#include "chaku/ops/lazy_rows.hpp"
#include "chaku/ops/scratch.hpp"

namespace chaku::detail {

/// The matrices of one expert's SwiGLU.
struct Expert {
  const Affine* gate;
  const Affine* up;
  const Affine* down;
};

/// For each row of `x`, takes the softmax of its row of `scores`, [tokens, experts], runs the `chosen` likeliest
/// experts on it, and writes their weighted sum to `out`. With `normalize`, the weights of those chosen are made to sum
/// to 1. The experts are of one shape. `scores` is overwritten.
CHAKU_INLINE void mix_experts(Pass& pass, const LazyRows& x, const Rows& scores, std::span<const Expert> experts,
                              int chosen, bool normalize, const Rows& out);

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/ops/experts.ipp"
#endif
