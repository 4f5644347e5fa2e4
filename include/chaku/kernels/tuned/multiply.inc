// GEMM and GEMV: the loops around a register tile, the microkernel. Inputs lie as [slice of columns][token][fragment],
// so a tile reads one run of memory.

template <class Dot>
constexpr int fragments_in(int cols) {
  return ceil_div(cols, Dot::cols);
}

template <class Dot>
std::size_t input_size(int tokens, int cols) {
  return sizeof(typename Dot::Input) * round_up(fragments_in<Dot>(cols), Dot::slice_fragments) * tokens;
}

template <class Dot, Format Kind>
void prepare_row(const float* x, int token, int tokens, int cols, std::byte* input) {
  auto* inputs = reinterpret_cast<typename Dot::Input*>(input) + token * Dot::slice_fragments;
  for (int col = 0; col < cols; inputs += tokens * Dot::slice_fragments) {
    for (int fragment = 0; fragment < Dot::slice_fragments && col < cols; ++fragment, col += Dot::cols) {
      Dot::template prepare<Kind>(x + col, cols - col, inputs[fragment]);
    }
  }
}

/// A fragment of the job's first token, among `prepared` tokens.
template <class Dot>
[[gnu::always_inline]] inline auto* inputs_at(const Multiplication& job, std::size_t prepared, unsigned fragment) {
  const auto* inputs = reinterpret_cast<const typename Dot::Input*>(job.input) + job.first_token * Dot::slice_fragments;
  return inputs + fragment + (fragment - fragment % Dot::slice_fragments) * (prepared - 1);
}

/// The mean size of one of `Dot`'s fragments in a panel.
template <class Dot, Format Kind>
inline constexpr std::size_t fragment_bytes = UnitLayout(Kind).bytes * Dot::cols / UnitLayout(Kind).cols;

/// Up to this many tokens take about as long to multiply as the weights take to arrive.
inline constexpr int few_tokens = lanes / 2;

/// GEMV, and GEMM of a few tokens. Memory is the limit, so the weights go straight from it to the registers, in long
/// streams. Knowing that there is just `One` token saves AVX2 a twentieth of its time.
template <class Dot, Format Kind, bool One>
void multiply_few(const Multiplication& job) {
  const std::size_t distance = job.streams == 1 ? 7168 : 1024;  // of the prefetch
  const std::size_t bytes = panel_bytes(Kind, job.cols);
  const unsigned fragments = fragments_in<Dot>(job.cols);
  const int stream_panels = job.strips * strip_panels / job.streams;
  const int tokens = One ? 1 : job.tokens;
  for (int first = 0; first < stream_panels; ++first) {
    for (unsigned fragment = 0; fragment < fragments; ++fragment) {
      const auto* inputs = inputs_at<Dot>(job, One ? 1 : job.prepared, fragment);
      for (int stream = 0, index = first; stream < job.streams; ++stream, index += stream_panels) {
        const std::byte* panel = job.weights + index * bytes;
        prefetch_run<fragment_bytes<Dot, Kind>>(panel, fragment * fragment_bytes<Dot, Kind> + distance);
#pragma GCC unroll 4
        for (int row = 0; row < panel_rows; row += lanes) {
          typename Dot::Fragment weights;
          NoReadAhead none;
          Dot::template unpack<Kind, false>(panel, fragment, row, weights);
          for (int token = 0; token < tokens; ++token) {
            Dot::template tile<1, 1>(&weights, inputs + token * Dot::slice_fragments, 1,
                                     job.sums + token * strip_rows + index * panel_rows + row, none);
          }
        }
      }
    }
  }
}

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
      Dot::template tile<Dot::vectors, Tokens>(fragments[tile], inputs, count, sums + tile * tile_rows, ahead);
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

/// GEMM, with cache blocking: each slice is unpacked once for them all.
template <class Dot, Format Kind>
void multiply_many(const Multiplication& job) {
  constexpr std::size_t slice_bytes = Dot::slice_fragments * fragment_bytes<Dot, Kind>;
  const std::size_t bytes = panel_bytes(Kind, job.cols);
  const int fragments = fragments_in<Dot>(job.cols);
  const std::size_t steps = ceil_div(job.tokens, Dot::tile_tokens) * Slice<Dot>::tiles * Dot::slice_fragments;
  const std::size_t pace = round_up<std::size_t>(ceil_div(slice_bytes, steps), line_bytes);
  Slice<Dot> slice;
  for (int first = 0; first < fragments; first += Dot::slice_fragments) {
    slice.count = std::min(Dot::slice_fragments, fragments - first);
    for (int v = 0; v < strip_rows / lanes; ++v) {
      for (int fragment = 0; fragment < slice.count; ++fragment) {
        Dot::template unpack<Kind, true>(job.weights + v / panel_vectors * bytes, first + fragment,
                                         v % panel_vectors * lanes,
                                         slice.fragments[v / Dot::vectors][fragment * Dot::vectors + v % Dot::vectors]);
      }
    }
    const int next = first + slice.count;
    const std::size_t start = next < fragments ? next * fragment_bytes<Dot, Kind> : strip_panels * bytes;
    NextWeights ahead{job.weights, bytes, start, start + slice_bytes, pace};
    slice.multiply(inputs_at<Dot>(job, job.prepared, first), job.tokens, job.sums, ahead);
  }
}

/// The arithmetic that suits a format. Zen 4 and 5 have quick BF16 products, and pipes that add bytes but cannot
/// multiply them; on Intel's cores neither pays.
template <Format Kind, bool IsZen>
constexpr auto dot_for() {
  constexpr FormatInfo spec = info(Kind);
  if constexpr (spec.is_float()) {
    return FloatDot<(IsZen && Kind == Format::bf16)>();
  } else if constexpr (sums_in_halves && PackedFragment<Kind>::is_wide) {
    return WordDot<>();
  } else {
    using Steps = std::conditional_t<IsZen && spec.bits == 4 && !spec.nonlinear, WinogradSteps, PlainSteps>;
    return ByteDot<32 / spec.group, centre<Kind> != 0, spec.has_minimum, Steps>();
  }
}

/// Turns a format known at run time into the code for it.
template <bool IsZen, class Indices>
struct ByFormat;
template <bool IsZen, std::size_t... Index>
struct ByFormat<IsZen, std::index_sequence<Index...>> {
  template <std::size_t Kind>
  using Dot = decltype(dot_for<Format(Kind), IsZen>());

  static std::size_t input_bytes(Format format, int tokens, int cols) {
    static constexpr std::array calls{input_size<Dot<Index>>...};
    return calls[static_cast<int>(format)](tokens, cols);
  }
  static void prepare(Format format, const float* x, int token, int tokens, int cols, std::byte* input) {
    static constexpr std::array calls{prepare_row<Dot<Index>, Format(Index)>...};
    calls[static_cast<int>(format)](x, token, tokens, cols, input);
  }
  static void multiply(const Multiplication& job) {
    static constexpr std::array one{multiply_few<Dot<Index>, Format(Index), true>...};
    static constexpr std::array few{multiply_few<Dot<Index>, Format(Index), false>...};
    static constexpr std::array many{multiply_many<Dot<Index>, Format(Index)>...};
    (job.prepared == 1 ? one : job.tokens <= few_tokens ? few : many)[static_cast<int>(job.format)](job);
  }
};
