#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <vector>

#include "chaku/base/types.hpp"
#include "chaku/formats/stored_rows.hpp"
#include "chaku/quant/blocks.hpp"
#include "chaku/quant/quantize.hpp"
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
  if (tensor.scale != 1) scale_floats(floats, tensor.scale);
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

/// Transposes each of the `matrices` that lie one above the other in `tensor`. A format's blocks run along the rows, so
/// their weights become F16, which rounds far less than any block does.
[[gnu::cold]] inline Tensor transposed(const Tensor& tensor, int matrices) {
  const int height = tensor.rows / matrices;
  const Format format = info(tensor.format).is_float() ? tensor.format : Format::f16;
  const auto read = [=](int first, int count, std::byte* out) {
    std::vector<std::byte> stored(height * tensor.row_bytes());
    for (int row = first, run = 0; row < first + count; row += run) {
      const int col = row % tensor.cols;
      run = std::min(first + count - row, tensor.cols - col);
      tensor.read(row / tensor.cols * height, height, stored.data());
      const int block = info(tensor.format).block;
      const int left = col / block * block;
      std::vector<float> blocks(round_up(col + run, block) - left);
      std::vector<float> floats(static_cast<std::size_t>(run) * height);
      for (std::size_t i = 0; i < static_cast<std::size_t>(height); ++i) {
        dequantize(tensor.format, &stored[i * tensor.row_bytes() + stored_bytes(tensor.format, left)],
                   static_cast<int>(blocks.size()), blocks.data());
        for (int j = 0; j < run; ++j) floats[j * height + i] = blocks[col - left + j];
      }
      scale_floats(floats, tensor.scale);
      check_in_range(format, floats, tensor.name, ErrorCode::bad_file);
      quantize_floats(format, floats.data(), run * height, out + (row - first) * stored_bytes(format, height));
    }
  };
  return {format, matrices * tensor.cols, height, read, tensor.name};
}

/// The rows and the columns that `order` lists. With columns, the result is in F32.
[[gnu::cold]] inline Tensor in_order(Tensor tensor, const TensorOrder& order) {
  if (!order.rows.empty()) {
    tensor.rows = static_cast<int>(order.rows.size());
    tensor.read = listed_rows(tensor.read, tensor.row_bytes(), order.rows);
  }
  if (order.transposed_heads > 0) return transposed(tensor, order.transposed_heads);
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
