#pragma once

#include <cstddef>
#include <memory>

#include "chaku/quant/weights.hpp"

namespace chaku::detail {

class SplitProduct;  // layers/linear.hpp

/// `y = (x * weights^T + bias) * scale`
struct Affine {
  Weights weights;
  WeightVector bias{};  ///< empty for none
  float scale = 1;
  std::shared_ptr<const SplitProduct> split{};  ///< null unless other ranks hold the rest of the columns
};

/// The most that one job multiplies with one input.
inline constexpr std::size_t max_fused_matrices = 4;

}  // namespace chaku::detail
