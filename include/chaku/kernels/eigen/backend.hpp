#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "chaku/base/buffer.hpp"
#include "chaku/base/finite.hpp"
#include "chaku/base/matrix.hpp"
#include "chaku/kernels/kernels.hpp"
#include "chaku/kernels/slice_layout.hpp"
#include "chaku/quant/unpacking.hpp"

// The portable back end and the reference: weights and cache pages are converted to F32, and Eigen does the rest.
namespace chaku::detail::eigen {

using Array = Eigen::Map<Eigen::ArrayXf>;
using ConstArray = Eigen::Map<const Eigen::ArrayXf>;
using Strided = Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;
using ConstStrided = Eigen::Map<const Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;

inline void add_product(Strided sums, const ConstStrided& left, const ConstStrided& right) {
  sums.noalias() += left * right;
}

inline std::size_t input_bytes(Format /*format*/, int tokens, int cols) { return sizeof(float) * tokens * cols; }

inline void prepare(Format /*format*/, const float* x, int token, int /*tokens*/, int cols, std::byte* input) {
  std::copy_n(x, cols, reinterpret_cast<float*>(input) + std::ptrdiff_t{token} * cols);
}

/// Eigen packs the input anew in each product, so with many tokens each should take many panels. A few tokens take one,
/// which stays in the first-level cache.
inline constexpr Tuning tuning{.streams = 1, .few_tokens = 16, .widest_region = 32, .unpack_cost = 32};

inline void multiply(const Multiplication& job) {
  const auto* x = reinterpret_cast<const float*>(job.input);
  const int panels = job.tokens > tuning.few_tokens ? job.panels : 1;  // in one product
  const int rows = panels * panel_rows;
  const int stride = (panels | 1) * panel_rows;  // an odd number of cache lines, so that a column's fill all the sets
  std::array<float, dequantize_cols * panel_rows> one_panel;
  const Buffer many_panels = panels > 1 ? Buffer(sizeof(float) * dequantize_cols * stride) : Buffer();
  float* const floats = panels > 1 ? reinterpret_cast<float*>(many_panels.data()) : one_panel.data();
  for (int first = 0; first < job.panels; first += panels) {
    for (int col = 0; col < job.cols; col += dequantize_cols) {
      const int depth = std::min(dequantize_cols, job.cols - col);
      for (int i = 0; i < panels; ++i) {
        const std::byte* const panel = job.weights + (first + i) * panel_bytes(job.format, job.cols);
        dequantize_panel(job.format, panel, col, job.cols, floats + i * panel_rows, stride);
      }
      add_product({job.sums + first * panel_rows, job.tokens, rows, round_up(job.panels * panel_rows, strip_rows)},
                  {x + col, job.tokens, depth, job.cols}, {floats, depth, rows, stride});
    }
  }
}

inline void dot_rows(const float* matrix, int rows, int cols, const float* x, float* out) {
  for (std::ptrdiff_t row = 0; row < rows; ++row)
    out[row] = (ConstArray(matrix + row * cols, cols) * ConstArray(x, cols)).sum();
}

/// Row by row, so that a row's bits do not depend on the others.
inline void multiply_small(const SmallProduct& job) {
  for (std::ptrdiff_t row = 0; row < job.rows; ++row) {
    Array sums(job.out + row * job.cols, job.cols);
    if (job.start != nullptr) {
      sums = ConstArray(job.start + row * job.cols, job.cols) * job.scale;
    } else {
      sums.setZero();
    }
    for (std::ptrdiff_t j = 0; j < job.depth; ++j) {
      sums += job.left[row * job.row_stride + j * job.depth_stride] * ConstArray(job.right + j * job.cols, job.cols);
    }
  }
}

/// Queries stay floats here, as the cache is dequantised.
inline void round_query(CacheType /*type*/, float* /*query*/, int /*head_dim*/) {}

inline void soft_cap(float* x, float cap, int count) {
  for (int i = 0; i < count; ++i) x[i] = cap * std::tanh(x[i] / cap);
}

inline void attend(const SegmentAttention& job) {
  const int head_dim = job.head_dim;
  const int value_dim = job.value_dim;
  const SliceLayout slice(job.type, head_dim, job.latent_room != nullptr ? value_dim : 0);
  const auto within = [&](int position) { return std::clamp(position - job.position, 0, segment_positions); };
  int length = 0;
  for (int row = 0; row < job.rows; ++row) length = std::max(length, within(job.visible[row].last));
  Matrix keys(head_dim, segment_positions);
  Matrix values(segment_positions, value_dim);
  for (int position = 0; position < length; position += page_positions) {
    slice.dequantize_page(job.pages[position / page_positions], &keys(0, position), segment_positions,
                          &values(position, 0));
  }

  std::vector<float> scores(static_cast<std::size_t>(job.rows) * length);
  add_product({scores.data(), job.rows, length, length}, {job.queries, job.rows, head_dim, head_dim},
              {keys.data(), head_dim, length, segment_positions});
  std::fill_n(job.partials, job.rows * partial_size(value_dim), 0.0F);
  for (int row = 0; row < job.rows; ++row) {
    const int first = within(job.visible[row].first);
    const int last = within(job.visible[row].last);
    float* const own = scores.data() + row * length;
    std::fill(own, own + first, 0.0F);
    std::fill(own + last, own + length, 0.0F);
    if (first == last) continue;
    if (job.soft_cap > 0) soft_cap(own + first, job.soft_cap / job.scale, last - first);
    Array seen(own + first, last - first);
    float* const tail = job.partials + row * partial_size(value_dim) + partial_tail(value_dim);
    const float highest = tail[0] = seen.maxCoeff() * job.scale;
    seen = (seen * job.scale - highest).exp();
    tail[1] = seen.sum();
  }
  add_product({job.partials, job.rows, value_dim, partial_size(value_dim)}, {scores.data(), job.rows, length, length},
              {values.data(), length, value_dim, value_dim});
}

inline void merge(float* totals, const float* partials, int rows, int value_dim) {
  const int tail = partial_tail(value_dim);
  const int size = partial_size(value_dim);
  for (int row = 0; row < rows; ++row) {
    Array total(totals + row * size, size);
    const ConstArray partial(partials + row * size, size);
    if (total[tail + 1] == 0) {
      total = partial;
    } else if (partial[tail + 1] != 0) {
      const float highest = std::max(total[tail], partial[tail]);
      total = total * std::exp(total[tail] - highest) + partial * std::exp(partial[tail] - highest);
      total[tail] = highest;
    }
  }
}

inline void rms_norm(const float* x, const float* gain, float eps, int width, float* out) {
  const ConstArray row(x, width);
  Array(out, width) = row / std::sqrt(row.square().mean() + eps) * ConstArray(gain, width);
}

inline void rotate(float* x, int dims, const float* cos_sin, bool neighbours) {
  for (int pair = 0; pair < dims / 2; ++pair) {
    const int i = neighbours ? 2 * pair : pair;
    const int j = neighbours ? i + 1 : i + dims / 2;
    const float first = x[i];
    x[i] = first * cos_sin[i] + x[j] * cos_sin[dims + i];
    x[j] = x[j] * cos_sin[j] + first * cos_sin[dims + j];
  }
}

inline void glu(const Glu& unit, const float* gate, const float* up, int count, float* out) {
  if (unit.activation == Activation::clamped_silu) {
    const auto [alpha, limit] = unit.clamping;
    for (int i = 0; i < count; ++i) {
      const float x = std::min(gate[i], limit);
      out[i] = x / (1 + std::exp(std::min(-alpha * x, 60.0F))) * (std::clamp(up[i], -limit, limit) + 1);
    }
    return;
  }
  const ConstArray x(gate, count);
  Array y(out, count);
  y = x;
  if (unit.activation == Activation::gelu_tanh) y *= gelu_a + gelu_b * x.square();
  y = x / (1 + (-y).min(60).exp()) * ConstArray(up, count);  // bounded, for -ffast-math
}

inline void sigmoid_gate(const float* gate, int count, float* x) {
  Array(x, count) /= 1 + (-ConstArray(gate, count)).min(60).exp();
}

inline void convolve(const float* inputs, const float* weights, int taps, int width, float* out) {
  Array sums(out, width);
  sums.setZero();
  for (int at = 0; at < taps * width; at += width)
    sums += ConstArray(inputs + at, width) * ConstArray(weights + at, width);
  sigmoid_gate(out, width, out);
}

inline void add(const float* x, int count, float* out) { Array(out, count) += ConstArray(x, count); }

inline void scale(const float* x, float factor, int count, float* out) {
  Array(out, count) = ConstArray(x, count) * factor;
}

inline bool to_f16(const float* x, int count, std::uint16_t* out) {
  std::transform(x, x + count, out, float_to_f16);
  return all_within({x, x + count}, largest_f16);
}

inline bool to_codes(const float* x, int count, int bits, std::uint8_t* codes, std::uint16_t& scale) {
  if (!all_within({x, x + count}, largest_coded)) return false;
  const float centre = centre_of_codes(bits);
  const auto code = [&](float value, float inverse) {
    return static_cast<std::uint8_t>(std::clamp(value * inverse + centre + 0.5F, 0.0F, 2 * centre));
  };
  const float largest = ConstArray(x, count).abs().maxCoeff();
  const bool is_zero = largest < 1 / largest_coded;
  double best = largest / centre;
  double best_fit = 0;
  for (const float range : clipped_ranges) {
    if (bits == 8 || is_zero) break;
    const float inverse = centre / (range * largest);
    double product = 0;
    double squares = 0;
    for (int i = 0; i < count; ++i) {
      const double level = static_cast<float>(code(x[i], inverse)) - centre;
      product += level * x[i];
      squares += level * level;
    }
    if (product * product / squares <= best_fit) continue;
    best_fit = product * product / squares;
    best = product / squares;
  }
  scale = is_zero ? 0 : float_to_bf16(static_cast<float>(best));
  const float inverse = is_zero ? 0 : 1 / bf16_to_float(scale);
  for (int i = 0; i < count; ++i) codes[i] = code(x[i], inverse);
  return true;
}

inline void offer(std::vector<Kernels>& backends) {
  backends.push_back({"eigen",      tuning,      input_bytes, prepare, multiply, dot_rows,       multiply_small,
                      convolve,     round_query, attend,      merge,   rms_norm, rotate,         glu,
                      sigmoid_gate, soft_cap,    add,         scale,   to_f16,   plain_hadamard, to_codes});
}

}  // namespace chaku::detail::eigen
