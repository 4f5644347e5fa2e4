// The kernels that work on one row of activations.

inline void rms_norm(const float* x, const float* gain, float eps, int width, float* out) {
  F squares{};
  for (int i = 0; i < width; i += lanes) {
    const F value = load(x + i, width - i);
    squares = fma(value, value, squares);
  }
  const float scale = 1 / std::sqrt(lane_sums(squares)[0] / static_cast<float>(width) + eps);
  for (int i = 0; i < width; i += lanes)
    store(out + i, load(x + i, width - i) * scale * load(gain + i, width - i), width - i);
}

inline void dot_rows(const float* matrix, int rows, int cols, const float* x, float* out) {
  constexpr int together = 8;  // past the last row, they take that one again
  const int whole = cols - cols % lanes;
  for (int first = 0; first < rows; first += together) {
    const float* from[together];
    for (int i = 0; i < together; ++i) from[i] = matrix + std::ptrdiff_t{std::min(first + i, rows - 1)} * cols;
    F sums[together] = {};
    for (int col = 0; col < whole; col += lanes) {
#pragma GCC unroll 8
      for (int i = 0; i < together; ++i) sums[i] = fma(load(from[i] + col), load(x + col), sums[i]);
    }
    const F tail = load(x + whole, cols - whole);
#pragma GCC unroll 8
    for (int i = 0; i < together; ++i) {
      if (first + i < rows) out[first + i] = lane_sums(fma(load(from[i] + whole, cols - whole), tail, sums[i]))[0];
    }
  }
}

[[gnu::always_inline]] inline F rotated(F x, F partner, const float* cos, int dims, int count) {
  return fma(x, load(cos, count), partner * load(cos + dims, count));
}

inline void rotate(float* x, int dims, const float* cos_sin, bool neighbours) {
  const int half = dims / 2;
  for (int i = 0; neighbours && i < dims; i += lanes) {
    const F pairs = load(x + i, dims - i);
    store(x + i, rotated(pairs, swapped<1>(pairs), cos_sin + i, dims, dims - i), dims - i);
  }
  for (int i = 0; !neighbours && i < half; i += lanes) {
    const F low = load(x + i, half - i);
    const F high = load(x + half + i, half - i);
    store(x + i, rotated(low, high, cos_sin + i, dims, half - i), half - i);
    store(x + half + i, rotated(high, low, cos_sin + half + i, dims, half - i), half - i);
  }
}

[[gnu::always_inline]] inline F one_plus_exp(F x) { return 1.0F + exp(at_most(x, splat(60.0F))); }

inline void glu(Activation activation, const float* gate, const float* up, int count, float* out) {
  for (int i = 0; i < count; i += lanes) {
    const F x = load(gate + i, count - i);
    const F y = activation == Activation::silu ? x : x * fma(x * x, splat(gelu_b), splat(gelu_a));
    store(out + i, x / one_plus_exp(-y) * load(up + i, count - i), count - i);
  }
}

inline void sigmoid_gate(const float* gate, int count, float* x) {
  for (int i = 0; i < count; i += lanes) {
    store(x + i, load(x + i, count - i) / one_plus_exp(-load(gate + i, count - i)), count - i);
  }
}

inline void soft_cap(float* x, float cap, int count) {
  for (int i = 0; i < count; i += lanes) {
    const F falling = exp(at_most(load(x + i, count - i) * (-2 / cap), splat(60.0F)));
    store(x + i, (1.0F - falling) / (1.0F + falling) * cap, count - i);
  }
}

inline void add(const float* x, int count, float* out) {
  for (int i = 0; i < count; i += lanes) store(out + i, load(out + i, count - i) + load(x + i, count - i), count - i);
}

inline void scale(const float* x, float factor, int count, float* out) {
  for (int i = 0; i < count; i += lanes) store(out + i, load(x + i, count - i) * factor, count - i);
}

inline bool to_f16(const float* x, int count, std::uint16_t* out) {
  I magnitudes{};  // as bits, in which a NaN is above every number
  int i = 0;
  for (; i + lanes <= count; i += lanes) {
    magnitudes = at_least(magnitudes, load<I>(x + i) & 0x7fffffff);
    store_f16(out + i, load(x + i));
  }
  if (i < count) magnitudes = at_least(magnitudes, I(load(x + i, count - i)) & 0x7fffffff);
  for (; i < count; ++i) out[i] = float_to_f16(x[i]);
  return lane_maximum(magnitudes)[0] <= std::bit_cast<std::int32_t>(largest_f16);
}
