#pragma once

#include <cstring>
#include <string_view>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/base/matrix.hpp"
#include "chaku/base/rows.hpp"
#include "chaku/base/weights.hpp"

// How the layers check their sizes, at compile time where those are known, and take Eigen's matrices.
namespace chaku::detail {

constexpr bool is_size(int size) { return size == Dynamic || size > 0; }
constexpr bool may_equal(int a, int b) { return a == Dynamic || b == Dynamic || a == b; }
constexpr int times(int a, int b) { return a == Dynamic || b == Dynamic ? Dynamic : a * b; }

/// Returns `actual`, unless it is not positive or is not what `expected` allows.
inline int check_size(std::string_view what, Eigen::Index actual, int expected = Dynamic) {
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
std::vector<float> vector_of(const Eigen::MatrixBase<Derived>& values) {
  static_assert(may_equal(Derived::SizeAtCompileTime, Size), "the vector has the wrong length for this layer");
  require(values.rows() == 1 || values.cols() == 1, "a gain or a bias must be one row or one column");
  const Matrix copy = values;
  return {copy.data(), copy.data() + copy.size()};
}

template <int Height, int Width, class Derived>
Weights weights_of(const Eigen::MatrixBase<Derived>& matrix, Format format) {
  static_assert(may_equal(Derived::RowsAtCompileTime, Height) && may_equal(Derived::ColsAtCompileTime, Width),
                "the matrix has the wrong shape for this layer: weights are [out, in], and a table [vocab, hidden]");
  const Matrix copy = matrix;
  const auto read = [&](int first, int count, std::byte* out) {
    std::memcpy(out, &copy(first, 0), sizeof(float) * count * copy.cols());
  };
  ThreadPool caller(1);
  return {{Format::f32, check_size("the count of rows", copy.rows()), check_size("the width", copy.cols()), read},
          format,
          caller};
}

}  // namespace chaku::detail
