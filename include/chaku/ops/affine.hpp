#pragma once

#include <cstddef>

#include "chaku/quant/weights.hpp"

namespace chaku::detail {

/// `y = (x * weights^T + bias) * scale`
struct Affine {
  Weights weights;
  WeightVector bias{};  ///< empty for none
  float scale = 1;
};

/// The most that one job multiplies with one input.
inline constexpr std::size_t max_fused_matrices = 4;

}  // namespace chaku::detail
