#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "chaku/formats/float_tensors.hpp"

// Files hold FP8 weights as bytes, and their scales in a tensor apart. This joins the two.
namespace chaku::detail {

/// The weights that share a scale. A matrix's last blocks may be cut short.
struct ScaleBlock {
  std::uint64_t rows = 128;
  std::uint64_t cols = 128;
};

/// How scales lie over a stack of matrices, each of `height` by `width` weights.
struct ScaleGrid {
  std::uint64_t height;
  std::uint64_t width;
  ScaleBlock block;

  std::uint64_t rows() const { return ceil_div(height, block.rows); }
  std::uint64_t cols() const { return ceil_div(width, block.cols); }
};

/// By the two tensors' shapes: a scale to each `block` or, failing that, to each of some equal parts, such as rows or
/// whole matrices. Empty if it is neither.
[[gnu::cold]] inline std::optional<ScaleGrid> find_scale_grid(const std::vector<std::uint64_t>& weights,
                                                              const std::vector<std::uint64_t>& scales,
                                                              ScaleBlock block) {
  const auto count_of = [](const std::vector<std::uint64_t>& shape) {
    std::uint64_t count = 1;
    for (const std::uint64_t size : shape) count *= size;
    return count;
  };
  const std::uint64_t count = count_of(scales);
  if (weights.empty() || count_of(weights) == 0 || count == 0) return std::nullopt;
  const std::uint64_t width = weights.back();
  const std::uint64_t rows = count_of(weights) / width;
  if (count == 1) return ScaleGrid{rows, width, {rows, width}};
  if (weights.size() < 2) return std::nullopt;
  const std::uint64_t height = weights.end()[-2];
  const std::uint64_t cols = scales.size() >= weights.size() ? scales.back() : 1;
  const std::uint64_t matrices = rows / height;
  const ScaleGrid given{height, width, block};
  if (cols == given.cols() && count == matrices * given.rows() * cols) return given;
  const std::uint64_t each = count / cols / matrices;  // rows of scales to a matrix
  if (each * cols * matrices == count && height % each == 0 && width % cols == 0)
    return ScaleGrid{height, width, {height / each, width / cols}};
  return std::nullopt;
}

/// `codes` gives the bytes of `rows` by `cols` weights, which begin at weight `start` of the stack that `grid`
/// describes. `scales` has a row to each row of blocks. The result is in `fp8` if its blocks fit, and else in F32.
[[gnu::cold]] inline Tensor joined_fp8(const RowReader& codes, int rows, int cols, std::uint64_t start,
                                       const Tensor& scales, const ScaleGrid& grid) {
  constexpr std::uint64_t block = info(Format::fp8).block;
  const bool fits = (cols | start | grid.width | grid.block.cols) % block == 0;
  const std::size_t step = fits ? block : 1;
  const auto read = [=](int first, int count, std::byte* out) {
    std::vector<std::byte> stored(static_cast<std::size_t>(count) * cols);
    codes(first, count, stored.data());
    std::vector<float> factors;
    int held = -1;  // the row of scales in `factors`
    for (std::size_t i = 0; i < stored.size(); i += step) {
      const std::uint64_t at = start + static_cast<std::uint64_t>(first) * cols + i;
      const std::uint64_t row = at / grid.width;
      const auto wanted = static_cast<int>(row / grid.height * grid.rows() + row % grid.height / grid.block.rows);
      if (wanted != held) factors = read_floats(scales, held = wanted, 1);
      const float scale = factors[at % grid.width / grid.block.cols];
      write_as(out, fits ? scale : scale * e4m3_to_float(static_cast<std::uint8_t>(stored[i])));
      out += sizeof scale;
      if (!fits) continue;
      std::memcpy(out, &stored[i], block);
      out += block;
    }
  };
  return {fits ? Format::fp8 : Format::f32, rows, cols, read};
}

}  // namespace chaku::detail
