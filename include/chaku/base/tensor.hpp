#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "chaku/base/format.hpp"

namespace chaku::detail {

/// A matrix as files store it, [rows, cols] row by row, that is read a few rows at a time. A vector is one row.
struct Tensor {
  Format format = Format::f32;
  int rows = 0;
  int cols = 0;
  /// Copies `count` rows, from `first` on, to `out`. Several threads call it at once.
  std::function<void(int first, int count, std::byte* out)> read;
  std::string name = "the matrix";  ///< for messages

  std::size_t row_bytes() const { return stored_bytes(format, cols); }
  std::size_t bytes() const { return rows * row_bytes(); }
};

}  // namespace chaku::detail
