#pragma once

#include <cstddef>

namespace chaku::detail {

/// A view of row-major floats with no gaps. A pass works on these and not on Eigen's types, whose code differs with
/// the -m flags of the file that it was compiled in.
struct Rows {
  float* data;
  int rows;
  int cols;

  float* row(int index) const { return data + std::ptrdiff_t{index} * cols; }
  Rows first(int count) const { return {data, count, cols}; }
};

}  // namespace chaku::detail
