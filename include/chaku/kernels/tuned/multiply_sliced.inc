// GEMM with cache blocking and the sums stationary: a slice of the weights is unpacked once for all the tokens. A tile
// asks memory for what comes next while it works, a few lines at each of its steps.

/// The bytes [at, end) of each of a strip's panels, which the next slice will unpack.
struct NextWeights {
  const std::byte* strip;
  std::size_t panel_bytes;
  std::size_t at;
  std::size_t end;
  std::size_t pace;  ///< bytes of each panel to a step
};

/// Those weights, and the next tile's inputs and sums: `InputBytes` and `SumBytes` of them to a step.
template <std::size_t InputBytes, std::size_t SumBytes>
struct ReadAhead {
  NextWeights weights;
  const void* inputs;
  const void* sums;
  std::size_t steps = 0;

  [[gnu::always_inline]] void step() {
    prefetch_run<InputBytes>(inputs, steps * InputBytes);
    prefetch_run<SumBytes>(sums, steps * SumBytes);
    ++steps;
    if (weights.at >= weights.end) [[likely]]
      return;
    for (const std::size_t stop = weights.at + weights.pace; weights.at < stop; weights.at += line_bytes) {
#pragma GCC unroll 4
      for (int panel = 0; panel < strip_panels; ++panel)
        prefetch<Level::second>(weights.strip, panel * weights.panel_bytes + weights.at);
    }
  }
};

/// Some columns of a strip, unpacked. It stays in the first-level cache while the tokens pass.
template <class Dot>
struct Slice {
  static constexpr int tile_rows = Dot::vectors * lanes;
  static constexpr int tiles = strip_rows / tile_rows;

  typename Dot::Fragment fragments[tiles][Dot::slice_fragments * Dot::vectors];
  int count;

  template <int Tokens>
  [[gnu::noinline]] void multiply_tokens(const typename Dot::Input* inputs, float* sums, NextWeights& next) const {
    constexpr std::size_t steps = tiles * Dot::slice_fragments;
    ReadAhead<Tokens * sizeof(*inputs) / tiles, Tokens * strip_rows * sizeof(float) / steps> ahead{
        next, inputs + Tokens * Dot::slice_fragments, sums + Tokens * strip_rows};
    for (int tile = 0; tile < tiles; ++tile) {
      Dot::template tiles<Tokens>(fragments[tile], inputs, count, sums + tile * tile_rows, ahead);
    }
    next.at = ahead.weights.at;
  }

  void multiply(const typename Dot::Input* inputs, int tokens, float* sums, NextWeights& ahead) const {
    while (tokens > 0) {
      constexpr int short_tile = Dot::tile_tokens - 2;  // with the full one, it makes up any even number above 2
      const int taken = tokens % Dot::tile_tokens == 0 ? Dot::tile_tokens : short_tile;
      if (taken == short_tile) {
        multiply_tokens<short_tile>(inputs, sums, ahead);
      } else {
        multiply_tokens<Dot::tile_tokens>(inputs, sums, ahead);
      }
      tokens -= taken;
      inputs += taken * Dot::slice_fragments;
      sums += taken * strip_rows;
    }
  }
};

/// An `UnpackSlice`.
template <class Dot, Format Kind>
void unpack_slice(const std::byte* panel, unsigned first, int count, int row, typename Dot::Fragment* out, int stride) {
  for (int i = 0; i < count; ++i) Dot::template unpack<Kind, true>(panel, first + i, row, out[i * stride]);
}

/// The size of a slice's part of one panel.
template <class Dot>
std::size_t slice_bytes_of(Format format) {
  return panel_bytes(format, Dot::slice_fragments * Dot::cols);
}

template <class Dot>
[[gnu::noinline]] void multiply_sliced(const Multiplication& job, UnpackSlice<typename Dot::Fragment> unpack) {
  const std::size_t slice_bytes = slice_bytes_of<Dot>(job.format);
  const std::size_t bytes = panel_bytes(job.format, job.cols);
  const int fragments = fragments_in<Dot>(job.cols);
  const std::size_t steps = ceil_div(job.tokens, Dot::tile_tokens) * Slice<Dot>::tiles * Dot::slice_fragments;
  const std::size_t pace = round_up<std::size_t>(ceil_div(slice_bytes, steps), line_bytes);
  Slice<Dot> slice;
  for (int first = 0; first < fragments; first += Dot::slice_fragments) {
    slice.count = std::min(Dot::slice_fragments, fragments - first);
    for (int v = 0; v < strip_rows / lanes; ++v) {
      unpack(job.weights + v / panel_vectors * bytes, first, slice.count, v % panel_vectors * lanes,
             &slice.fragments[v / Dot::vectors][v % Dot::vectors], Dot::vectors);
    }
    const int next = first + slice.count;
    const std::size_t start = next < fragments ? next / Dot::slice_fragments * slice_bytes : strip_panels * bytes;
    NextWeights ahead{job.weights, bytes, start, start + slice_bytes, pace};
    slice.multiply(inputs_at<Dot>(job.input, job.tokens, first), job.tokens, job.sums, ahead);
  }
}

/// For one token or a few, where unpacking is the limit and not memory: a slice of one panel at a time.
template <class Dot>
[[gnu::noinline]] void multiply_panel_slices(const Multiplication& job, UnpackSlice<typename Dot::Fragment> unpack) {
  const std::size_t slice_bytes = slice_bytes_of<Dot>(job.format);
  const std::size_t bytes = panel_bytes(job.format, job.cols);
  const int fragments = fragments_in<Dot>(job.cols);
  typename Dot::Fragment slice[Dot::slice_fragments][panel_vectors];
  for (int index = 0; index < job.panels; ++index) {
    const std::byte* const panel = job.weights + index * bytes;
    std::size_t ahead = 4096;
    for (int first = 0; first < fragments; first += Dot::slice_fragments, ahead += slice_bytes) {
      const int count = std::min(Dot::slice_fragments, fragments - first);
      for (int v = 0; v < panel_vectors; ++v) unpack(panel, first, count, v * lanes, &slice[0][v], panel_vectors);
      for (std::size_t at = 0; at < slice_bytes; at += line_bytes) prefetch<Level::second>(panel, ahead + at);
      const auto* const inputs = inputs_at<Dot>(job.input, job.tokens, first);
      for (int token = 0; token < job.tokens; ++token) {
        float* const sums = job.sums + token * strip_rows + index * panel_rows;
        for (int i = 0; i < count; ++i) {
          Dot::template tile<panel_vectors, 1, true>(slice[i], inputs + token * Dot::slice_fragments + i, sums);
        }
      }
    }
  }
}
