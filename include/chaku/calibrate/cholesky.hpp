#pragma once

#include <Eigen/Cholesky>
#include <algorithm>
#include <utility>
#include <vector>

#include "chaku/calibrate/large_product.hpp"

namespace chaku::calibrating {

/// The inverse of a small matrix's upper triangle.
inline Matrix upper_inverse(const Matrix& upper) {
  return upper.triangularView<Eigen::Upper>().solve(Matrix::Identity(upper.rows(), upper.cols()));
}

/// The upper triangular `R` for which `R^T R` is a positive definite matrix. Eigen factors the blocks on the diagonal,
/// and the rest is products.
class Cholesky {
 public:
  /// Reads only the upper triangle.
  Cholesky(Pass& pass, Matrix system) : upper_(std::move(system)) {
    for (Eigen::Index first = 0; first < upper_.rows(); first += block) {
      const Eigen::Index rows = std::min(block, upper_.rows() - first);
      subtract_earlier_rows(pass, first, upper_.rightCols(upper_.cols() - first));
      const Eigen::LLT<Matrix, Eigen::Upper> diagonal(upper_.block(first, first, rows, rows));
      detail::require(diagonal.info() == Eigen::Success, "a matrix to be factored is not positive definite");
      const Matrix factor = diagonal.matrixU();
      upper_.block(first, first, rows, rows) = factor;
      upper_.block(first, 0, rows, first).setZero();
      inverses_.push_back(upper_inverse(factor));
      divide(pass, first, upper_.rightCols(upper_.cols() - first - rows));
    }
  }

  const Matrix& upper() const& { return upper_; }
  Matrix upper() && { return std::move(upper_); }

  /// `b = R^-T b`
  void solve_transposed(Pass& pass, Matrix& b) const {
    for (Eigen::Index first = 0; first < b.rows(); first += block) {
      subtract_earlier_rows(pass, first, b);
      divide(pass, first, b);
    }
  }

  /// `b = (R^T R)^-1 b`
  void solve(Pass& pass, Matrix& b) const {
    solve_transposed(pass, b);
    for (auto index = std::ssize(inverses_); index-- > 0;) {
      const Matrix& inverse = inverses_[index];
      const Eigen::Index end = index * block + inverse.rows();
      auto rows = b.middleRows(index * block, inverse.rows());
      add_product(pass, rows, -1, upper_.block(index * block, end, inverse.rows(), b.rows() - end),
                  b.bottomRows(b.rows() - end));
      rows = multiply(pass, inverse, rows);
    }
  }

 private:
  static constexpr Eigen::Index block = TileMultiplier::tile_rows;

  // The two halves of a step of forward substitution, on the block of rows of `b` that begins at `first`.
  void subtract_earlier_rows(Pass& pass, Eigen::Index first, Eigen::Ref<Matrix> b) const {
    const Eigen::Index rows = std::min(block, b.rows() - first);
    add_product(pass, b.middleRows(first, rows), -1, Operand(upper_.block(0, first, first, rows)).transposed(),
                b.topRows(first));
  }
  void divide(Pass& pass, Eigen::Index first, Eigen::Ref<Matrix> b) const {
    const Matrix& inverse = inverses_[first / block];
    auto rows = b.middleRows(first, inverse.rows());
    rows = multiply(pass, Operand(inverse).transposed(), rows);
  }

  Matrix upper_;
  std::vector<Matrix> inverses_;  // of the blocks on its diagonal
};

}  // namespace chaku::calibrating
