#pragma once

#include "chaku/calibrate/algebra.hpp"
#include "chaku/layers/linear.hpp"

// A `Linear` as a matrix for the algebra to work on, and back.
namespace chaku::regrouping {

using calibrating::gram, calibrating::product, calibrating::ridge, calibrating::tiny;

/// A `Linear`'s weight, with its bias or zeros as a further column. What mixes the rows then mixes the bias too.
inline Matrix with_bias(const Linear<>& linear) {
  Matrix both = Matrix::Zero(linear.out(), linear.in() + 1);
  both.leftCols(linear.in()) = linear.weight();
  if (const Vector bias = linear.bias(); bias.size() > 0) both.rightCols(1) = bias;
  return both;
}

/// The way back, to a `Linear` that has a bias if `old` does, and its format. Blocks give way to BF16, as a second
/// rounding to few bits would add to the first. One with an adapter's update becomes F32, which alone keeps that.
inline Linear<> linear_like(const Linear<>& old, const Matrix& both) {
  const Format held = old.has_update() ? Format::f32 : old.format();
  const Format format = held == Format::f32 || held == Format::f16 ? held : Format::bf16;
  const auto weight = both.leftCols(both.cols() - 1);
  return old.bias().size() > 0 ? Linear<>(weight, both.col(both.cols() - 1), format) : Linear<>(weight, format);
}

}  // namespace chaku::regrouping
