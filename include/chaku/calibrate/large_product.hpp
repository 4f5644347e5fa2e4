#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>
#include <vector>

#include "chaku/base/matrix.hpp"
#include "chaku/ops/pass.hpp"
#include "chaku/quant/panel.hpp"

// GEMM between two matrices of floats, or parts of them, on the runtime's kernels. No sum is shared between threads.
namespace chaku::calibrating {

/// A factor of a product: a view of row-major floats, perhaps transposed.
struct Operand {
  /// From a `Matrix` or a block of one.
  template <class Floats>
    requires(Floats::IsRowMajor != 0)
  Operand(const Floats& floats)
      : data(floats.data()),
        rows(static_cast<int>(floats.rows())),
        cols(static_cast<int>(floats.cols())),
        row_stride(floats.outerStride()) {}

  Operand transposed() const {
    Operand other = *this;
    std::swap(other.rows, other.cols);
    std::swap(other.row_stride, other.col_stride);
    return other;
  }
  const float* at(int row, int col) const { return data + row * row_stride + col * col_stride; }

  const float* data;
  int rows;
  int cols;
  std::ptrdiff_t row_stride;
  std::ptrdiff_t col_stride = 1;
};

/// One thread's means to compute tiles of products.
class TileMultiplier {
 public:
  static constexpr int tile_rows = 192;
  static constexpr int tile_cols = 768;

  /// `memory` has `bytes`, and starts on a cache line.
  TileMultiplier(const detail::Kernels& kernels, std::byte* memory)
      : kernels_(kernels),
        sums_(reinterpret_cast<float*>(memory)),
        strip_(sums_ + sums_floats),
        transposed_(strip_ + strip_floats),
        input_(memory + sizeof(float) * (sums_floats + strip_floats + transposed_floats)) {}

  static std::size_t bytes(const detail::Kernels& kernels) {
    return sizeof(float) * (sums_floats + strip_floats + transposed_floats) +
           kernels.input_bytes(Format::f32, tile_rows, step);
  }

  /// `out += factor * a b`, for the tile of `out` whose corner is (top, left).
  void add(Eigen::Ref<Matrix>& out, float factor, const Operand& a, const Operand& b, int top, int left) const {
    const int rows = std::min(tile_rows, a.rows - top);
    const int cols = std::min(tile_cols, b.cols - left);
    const int padded = detail::round_up(std::max(rows, kernels_.tuning.few_tokens + 1), 2);  // as a GEMM wants them
    std::fill_n(sums_, padded * detail::round_up(cols, strip), 0.0F);
    for (int first = 0; first < a.cols; first += step) {
      const int depth = std::min(step, a.cols - first);
      pack_rows(a, top, rows, padded, first, depth);
      for (int col = 0; col < cols; col += strip) {
        pack_strip(b, left + col, std::min(strip, cols - col), first, depth);
        kernels_.multiply({Format::f32, reinterpret_cast<const std::byte*>(strip_), detail::strip_panels, depth, input_,
                           padded, sums_ + col * padded, kernels_.tuning.streams});
      }
    }
    kernels_.scale(sums_, factor, padded * detail::round_up(cols, strip), sums_);
    for (int row = 0; row < rows; ++row) {
      for (int col = 0; col < cols; col += strip) {
        kernels_.add(sums_ + col * padded + row * strip, std::min(strip, cols - col), &out(top + row, left + col));
      }
    }
  }

 private:
  static constexpr int step = 256;  // of the depth
  static constexpr int strip = detail::strip_rows;
  static constexpr int transposed_stride = step + 16;
  static constexpr std::size_t sums_floats = std::size_t{tile_rows} * tile_cols;
  static constexpr std::size_t strip_floats = std::size_t{strip} * step;
  static constexpr std::size_t transposed_floats = std::size_t{tile_rows} * transposed_stride;

  /// The rows of `a` are the kernel's tokens.
  void pack_rows(const Operand& a, int top, int rows, int padded, int first, int depth) const {
    const bool has_gaps = a.col_stride != 1;
    for (int k = 0; has_gaps && k < depth; k += 8) {
      const int count = std::min(8, depth - k);
      for (int row = 0; row < rows; ++row) {
        const float* const from = a.at(top + row, first + k);
        float* const to = transposed_ + row * transposed_stride + k;
#pragma GCC unroll 8
        for (int i = 0; i < count; ++i) to[i] = from[i * a.col_stride];
      }
    }
    for (int token = 0; token < padded; ++token) {
      const int row = std::min(token, rows - 1);
      const float* const from = has_gaps ? transposed_ + row * transposed_stride : a.at(top + row, first);
      kernels_.prepare(Format::f32, from, token, padded, depth, input_);
    }
  }

  /// The columns of `b` are the rows of the kernel's weights.
  void pack_strip(const Operand& b, int left, int cols, int first, int depth) const {
    constexpr int lanes = detail::panel_rows;
    const auto panel = static_cast<std::ptrdiff_t>(detail::panel_bytes(Format::f32, depth) / sizeof(float));
    if (cols < strip || panel != depth * lanes) std::fill_n(strip_, detail::strip_panels * panel, 0.0F);
    if (b.col_stride == 1 && cols == strip) {
      for (int k = 0; k < depth; ++k) {
        const float* const from = b.at(first + k, left);
        for (int p = 0; p < detail::strip_panels; ++p) {
          if (left + 2 * strip <= b.cols) __builtin_prefetch(from + strip + p * lanes, 0, 2);
          std::memcpy(strip_ + p * panel + k * lanes, from + p * lanes, sizeof(float) * lanes);
        }
      }
      return;
    }
    for (int col = 0; col < cols; ++col) {
      const float* const from = b.at(first, left + col);
      float* const to = strip_ + col / lanes * panel + col % lanes;
#pragma GCC unroll 8
      for (int k = 0; k < depth; ++k) to[k * lanes] = from[k * b.row_stride];
    }
  }

  const detail::Kernels& kernels_;
  float* sums_;  // [strip][row][64]
  float* strip_;
  float* transposed_;
  std::byte* input_;
};

/// What of a product is wanted. With `upper`, the triangle below the diagonal gets some of its sums and not others.
enum class Part { whole, upper };

/// `out += factor * a b`. `out` overlaps neither.
inline void add_product(Pass& pass, Eigen::Ref<Matrix> out, float factor, const Operand& a, const Operand& b,
                        Part part = Part::whole) {
  std::vector<std::pair<int, int>> corners;
  for (int top = 0; a.cols > 0 && top < a.rows; top += TileMultiplier::tile_rows) {
    for (int left = part == Part::upper ? top : 0; left < b.cols; left += TileMultiplier::tile_cols) {
      corners.emplace_back(top, left);
    }
  }
  detail::ThreadMemory& memory = pass.thread_memory();
  memory.reserve(TileMultiplier::bytes(pass.kernels()));
  pass.pool().run(static_cast<int>(corners.size()), [&](int first, int last, int thread) {
    const TileMultiplier multiplier(pass.kernels(), memory.of(thread));
    for (int i = first; i < last; ++i) multiplier.add(out, factor, a, b, corners[i].first, corners[i].second);
  });
}

/// `a b`
inline Matrix multiply(Pass& pass, const Operand& a, const Operand& b, Part part = Part::whole) {
  Matrix out = Matrix::Zero(a.rows, b.cols);
  add_product(pass, out, 1, a, b, part);
  return out;
}

}  // namespace chaku::calibrating
