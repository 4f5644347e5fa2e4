#pragma once

#include <cstddef>

#include "chaku/base/matrix.hpp"

namespace chaku {

class Scratch;

/// A view of activations within a pass: row-major floats with no gaps, [rows, cols]. The library works on these and not
/// on Eigen's types, whose code differs with the -m flags of the file that it was compiled in.
struct Rows {
  Rows(float* first, int height, int width) : data(first), rows(height), cols(width) {}
  /// The view would outlive the memory. Keep the `Scratch` itself, with `auto`.
  Rows(Scratch&&) = delete;

  float* row(int index) const { return data + std::ptrdiff_t{index} * cols; }
  /// `count` rows, from `first` on.
  Rows middle(int first, int count) const { return {row(first), count, cols}; }
  /// The same memory, for arithmetic of your own.
  Eigen::Map<Matrix> matrix() const { return {data, rows, cols}; }

  float* data;
  int rows;
  int cols;
};

}  // namespace chaku
