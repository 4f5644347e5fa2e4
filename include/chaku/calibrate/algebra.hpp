#pragma once

#include <utility>

#include "chaku/calibrate/cholesky.hpp"
#include "chaku/calibrate/large_product.hpp"

// Products and least squares on matrices as large as a layer's. The products run on the runtime's kernels and threads.
namespace chaku::calibrating {

/// Keeps a sum of squares from being zero, as a pruned head's is.
inline constexpr float tiny = 1e-15F;

/// `a b^T`
inline Matrix product(const Runtime& runtime, const Matrix& a, const Matrix& b) {
  Pass pass(runtime);
  return multiply(pass, a, Operand(b).transposed());
}

/// `a^T b`, for two matrices with a row to each token.
inline Matrix gram(const Runtime& runtime, const Matrix& a, const Matrix& b) {
  Pass pass(runtime);
  return multiply(pass, Operand(a).transposed(), b);
}

/// Ridge regression: the `W` for which `x W^T` is nearest to `y`. Each input's weights are pulled towards zero by
/// `penalty` times its own sum of squares and a fifth of the mean input's, which holds those of an input that is seldom
/// active.
inline Matrix ridge(const Runtime& runtime, const Matrix& x, const Matrix& y, float penalty) {
  Pass pass(runtime);
  Matrix system = multiply(pass, Operand(x).transposed(), x, Part::upper);
  const Vector squares = system.diagonal();
  system.diagonal().array() += penalty * (squares.array() + squares.mean() / 5) + tiny;
  Matrix solution = multiply(pass, Operand(x).transposed(), y);
  Cholesky(pass, std::move(system)).solve(pass, solution);
  return solution.transpose();
}

}  // namespace chaku::calibrating
