#pragma once

#include <cstddef>
#include <cstring>
#include <vector>

#include "chaku/quant/blocks.hpp"
#include "chaku/quant/tensor.hpp"

namespace chaku::detail {

/// `count` rows of a tensor, from `first` on, as floats.
inline std::vector<float> read_floats(const Tensor& tensor, int first, int count) {
  std::vector<std::byte> stored(count * tensor.row_bytes());
  tensor.read(first, count, stored.data());
  std::vector<float> floats(static_cast<std::size_t>(count) * tensor.cols);
  for (std::ptrdiff_t row = 0; row < count; ++row) {
    dequantize(tensor.format, stored.data() + row * tensor.row_bytes(), tensor.cols, floats.data() + row * tensor.cols);
  }
  return floats;
}

/// With `offset` added to each value, and in F32 unless that is 0.
[[gnu::cold]] inline Tensor with_offset(const Tensor& tensor, float offset) {
  if (offset == 0) return tensor;
  const auto read = [tensor, offset](int first, int count, std::byte* out) {
    std::vector<float> floats = read_floats(tensor, first, count);
    for (float& value : floats) value += offset;
    std::memcpy(out, floats.data(), sizeof(float) * floats.size());
  };
  return {Format::f32, tensor.rows, tensor.cols, read, tensor.name};
}

/// The rows and the columns that `order` lists. With columns, the result is in F32.
[[gnu::cold]] inline Tensor in_order(Tensor tensor, const TensorOrder& order) {
  if (!order.rows.empty()) {
    tensor.rows = static_cast<int>(order.rows.size());
    tensor.read = [read = tensor.read, bytes = tensor.row_bytes(), rows = order.rows](int first, int count,
                                                                                      std::byte* out) {
      for (int row = 0, run = 0; row < count; row += run) {
        const int* const places = &rows[first + row];
        for (run = 1; row + run < count && places[run] == places[0] + run;) ++run;
        read(places[0], run, out + row * bytes);
      }
    };
  }
  if (order.columns.empty()) return tensor;
  const auto read = [tensor, columns = order.columns](int first, int count, std::byte* out) {
    const std::vector<float> floats = read_floats(tensor, first, count);
    for (std::ptrdiff_t row = 0; row < count; ++row) {
      for (const int column : columns) {
        write_as(out, floats[row * tensor.cols + column]);
        out += sizeof(float);
      }
    }
  };
  return {Format::f32, tensor.rows, static_cast<int>(order.columns.size()), read, tensor.name};
}

}  // namespace chaku::detail
