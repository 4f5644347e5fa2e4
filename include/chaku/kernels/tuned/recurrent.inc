// The kernels of recurrent layers, which work on F32 values that are in the cache.

/// `Count` vectors, of which each has `count` values.
template <int Count>
[[gnu::always_inline]] inline void convolve_vectors(const float* inputs, const float* weights, int taps, int width,
                                                    int count, float* out) {
  F sums[Count] = {};
  for (; taps > 0; --taps, inputs += width, weights += width) {
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) {
      sums[i] = fma(load(inputs + i * lanes, count), load(weights + i * lanes, count), sums[i]);
    }
  }
  times_sigmoid(sums, sums);
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) store(out + i * lanes, sums[i], count);
}

inline void convolve(const float* inputs, const float* weights, int taps, int width, float* out) {
  int i = 0;
  for (; i + tile_vectors * lanes <= width; i += tile_vectors * lanes) {
    convolve_vectors<tile_vectors>(inputs + i, weights + i, taps, width, lanes, out + i);
  }
  for (; i < width; i += lanes) convolve_vectors<1>(inputs + i, weights + i, taps, width, width - i, out + i);
}

/// `Rows` by `Vectors` of the result. Each sum runs through the depth in order, whatever the tile.
template <int Rows, int Vectors, bool IsWhole = true>
[[gnu::always_inline]] inline void small_tile(const SmallProduct& job, int row, int col) {
  const std::ptrdiff_t cols = job.cols;
  const int count = IsWhole ? lanes : job.cols - col;
  F sums[Rows * Vectors];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    const std::ptrdiff_t at = (row + i / Vectors) * cols + col + i % Vectors * lanes;
    sums[i] = job.start != nullptr ? load(job.start + at, count) * job.scale : F{};
  }
  const std::ptrdiff_t row_stride = job.row_stride;
  const std::ptrdiff_t depth_stride = job.depth_stride;
  const std::size_t prefetched = job.is_cold && row == 0 && col == 0 ? sizeof(float) * cols : 0;
  const float* const left = job.left + row * row_stride;
  for (int j = 0, depth = job.depth; j < depth; ++j) {
    const float* const right = job.right + j * cols + col;
    for (std::size_t line = 0; line < prefetched; line += line_bytes) prefetch<Level::second>(right, line + 7168);
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i] = fma(splat(left[i / Vectors * row_stride + j * depth_stride]), load(right + i % Vectors * lanes, count),
                    sums[i]);
    }
  }
  float* const out = job.out + row * cols + col;
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) store(out + i / Vectors * cols + i % Vectors * lanes, sums[i], count);
}

inline void multiply_small(const SmallProduct& job) {
  constexpr int wide = 2 * tile_vectors;
  const int whole = job.cols - job.cols % (wide * lanes);
  int row = 0;
  for (; row + 4 <= job.rows; row += 4) {
    for (int col = 0; col < whole; col += tile_vectors * lanes) small_tile<4, tile_vectors>(job, row, col);
  }
  for (; row + 2 <= job.rows; row += 2) {
    for (int col = 0; col < whole; col += wide * lanes) small_tile<2, wide>(job, row, col);
  }
  for (int col = 0; row < job.rows && col < whole; col += wide * lanes) small_tile<1, wide>(job, row, col);
  for (int col = whole; col < job.cols; col += lanes) {
    for (row = 0; row < job.rows; ++row) small_tile<1, 1, false>(job, row, col);
  }
}
