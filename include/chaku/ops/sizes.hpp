#pragma once

#include <span>
#include <string_view>

#include "chaku/base/error.hpp"
#include "chaku/base/matrix.hpp"
#include "chaku/ops/rows.hpp"
#include "chaku/quant/weights.hpp"

// How the layers check their sizes, at compile time where those are known, and take Eigen's matrices.
namespace chaku::detail {

constexpr bool is_size(int size) { return size == Dynamic || size > 0; }
constexpr bool may_equal(int a, int b) { return a == Dynamic || b == Dynamic || a == b; }
constexpr int times(int a, int b) { return a == Dynamic || b == Dynamic ? Dynamic : a * b; }

/// Returns `actual`, unless it is not positive or is not what `expected` allows.
[[gnu::noinline]] inline int check_size(std::string_view what, Eigen::Index actual, int expected = Dynamic) {
  require(actual != Dynamic, what, " is Dynamic, so it must be given to the constructor");
  require(actual > 0 && actual < 1 << 30, what, " must be positive and below 2^30, not ", actual);
  require(may_equal(static_cast<int>(actual), expected), what, " is ", actual, ", but must be ", expected);
  return static_cast<int>(actual);
}

template <int Width>
Rows rows_of(Activations<Width>& matrix) {
  return {matrix.data(), static_cast<int>(matrix.rows()), static_cast<int>(matrix.cols())};
}

/// A copy of a layer's input, [tokens, width].
template <int Width, class Derived>
Activations<Width> input_of(const Eigen::MatrixBase<Derived>& x, int width) {
  static_assert(may_equal(Derived::ColsAtCompileTime, Width),
                "the input has the wrong width for this layer: it must be [tokens, width]");
  check_size("the input's count of rows", x.rows());
  check_size("the input's width", x.cols(), width);
  return x;
}

template <int Size, class Derived>
WeightVector vector_of(const Eigen::MatrixBase<Derived>& values) {
  static_assert(may_equal(Derived::SizeAtCompileTime, Size), "the vector has the wrong length for this layer");
  require(values.rows() == 1 || values.cols() == 1, "a gain or a bias must be one row or one column");
  const Matrix copy = values;
  return WeightVector(std::span(copy.data(), copy.size()));
}

/// Templates, so that only a program that asks for weights compiles Eigen's matrices.
template <class Result = Vector>
Result to_eigen(const WeightVector& vector, float scale = 1) {
  Result copy(vector.size());
  for (int i = 0; i < vector.size(); ++i) copy[i] = vector.values()[i] * scale;
  return copy;
}

template <class Result = Matrix>
Result to_eigen(const Weights& weights, float scale) {
  Result matrix(weights.rows(), weights.cols());
  weights.read_rows(0, weights.rows(), matrix.data());
  for (float& weight : std::span(matrix.data(), matrix.size())) weight *= scale;
  return matrix;
}

template <int Height, int Width, class Derived>
Weights weights_of(const Eigen::MatrixBase<Derived>& matrix, Format format) {
  static_assert(may_equal(Derived::RowsAtCompileTime, Height) && may_equal(Derived::ColsAtCompileTime, Width),
                "the matrix has the wrong shape for this layer: weights are [out, in], and a table [vocab, hidden]");
  const Matrix copy = matrix;
  return Weights::from_floats(copy.data(), check_size("the count of rows", copy.rows()),
                              check_size("the width", copy.cols()), format);
}

}  // namespace chaku::detail
