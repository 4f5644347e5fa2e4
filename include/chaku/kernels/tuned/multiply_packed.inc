// GEMM of a few tokens, where the registers cannot hold a panel's fragment: a tile unpacks each quad as it needs it.
// A panel is taken a stretch of columns at a time, while the next stretch is on its way from memory.

/// Where a tile prefetches: in a few streams, as Zen 3 reads a single one more slowly.
struct Streams {
  std::size_t at;     ///< from the tile's first unit
  std::size_t pace;   ///< bytes of each stream to a fragment
  std::size_t apart;  ///< from one to the next
};

/// As many as leave each stream two or three lines of a fragment.
template <class Dot, Format Kind>
inline constexpr std::size_t packed_streams = fragment_bytes<Dot, Kind> / 136;

/// `Tokens` tokens by `count` fragments of one panel. The inputs are those of `all_tokens`.
template <class Dot, Format Kind, int Tokens>
[[gnu::noinline]] void multiply_packed_tile(const std::byte* unit, int count, const typename Dot::Input* inputs,
                                            int all_tokens, float* sums, Streams ahead) {
  constexpr std::size_t streams = packed_streams<Dot, Kind>;
  const std::byte* const first = unit;
  constexpr int size = Tokens * panel_vectors;
  constexpr bool holds_sums = 2 * size + 4 <= registers;
  constexpr unsigned unit_fragments = UnitLayout(Kind).cols / Dot::cols;
  F held[size];
#pragma GCC unroll 16
  for (int i = 0; holds_sums && i < size; ++i) held[i] = load(sum_at<panel_vectors>(sums, i));
  for (; count > 0; count -= Dot::slice_fragments, inputs += (all_tokens - 1) * Dot::slice_fragments) {
    const unsigned fragments = unit_fragments > 1 ? unit_fragments : std::min(count, Dot::slice_fragments);
#pragma GCC unroll 1
    for (unsigned fragment = 0; fragment < fragments; ++fragment, ++inputs, ahead.at += ahead.pace) {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < streams; ++i)
        prefetch_run<fragment_bytes<Dot, Kind> / streams, Level::second>(first, ahead.at + i * ahead.apart);
      if constexpr (holds_sums) {
        Dot::template packed_tile<Kind, Tokens, panel_rows>(unit, fragment % unit_fragments, inputs,
                                                            reinterpret_cast<float*>(held));
      } else {
        Dot::template packed_tile<Kind, Tokens>(unit, fragment % unit_fragments, inputs, sums);
      }
      if (unit_fragments == 1) unit += UnitLayout(Kind).bytes;
    }
    if (unit_fragments > 1) unit += UnitLayout(Kind).bytes;
  }
#pragma GCC unroll 16
  for (int i = 0; holds_sums && i < size; ++i) store(sum_at<panel_vectors>(sums, i), held[i]);
}

/// For a format whose unit is a fragment or a slice.
template <class Dot, Format Kind>
[[gnu::noinline]] void multiply_packed(const Multiplication& job) {
  static constexpr std::array by_tokens{multiply_packed_tile<Dot, Kind, 2>, multiply_packed_tile<Dot, Kind, 3>,
                                        multiply_packed_tile<Dot, Kind, 4>, multiply_packed_tile<Dot, Kind, 5>,
                                        multiply_packed_tile<Dot, Kind, 6>};
  constexpr std::size_t step = fragment_bytes<Dot, Kind>;
  constexpr std::size_t streams = packed_streams<Dot, Kind>;
  constexpr int stretch = 16 * Dot::slice_fragments;
  const int fragments = fragments_in<Dot>(job.cols);
  const int tiles = ceil_div(job.tokens, 6);
  const std::byte* weights = job.weights;
  for (int panel = 0; panel < job.panels; ++panel) {
    for (int first = 0; first < fragments; first += stretch) {
      const int count = std::min(stretch, fragments - first);
      const auto* const inputs = inputs_at<Dot>(job.input, job.tokens, first);
      Streams ahead{std::min(stretch, fragments) * step, step / streams / tiles, count * step / streams};
      for (int tile = 0, done = 0; tile < tiles; ++tile, ahead.at += count * ahead.pace) {
        const int tokens = (job.tokens - done) / (tiles - tile);
        by_tokens[tokens - 2](weights, count, inputs + done * Dot::slice_fragments, job.tokens,
                              job.sums + done * strip_rows + panel * panel_rows, ahead);
        done += tokens;
      }
      weights += count * step;
    }
  }
}
