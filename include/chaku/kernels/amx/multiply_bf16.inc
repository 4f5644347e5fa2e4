// Products with BF16 weights. 32 columns of a panel are a right tile as they lie, and the activations are rounded to
// BF16. Tiles round their sums otherwise than vectors do, so one token takes them too.

/// The nearest BF16 values, as floats, with ties to even.
[[gnu::always_inline]] inline U nearest_bf16(F x) {
  const U rounded = (U(x) + 0x7fffU + (U(x) >> 16 & 1U)) & 0xffff0000U;
  return (I(x) & 0x7fffffff) > 0x7f800000 ? splat(0x7fc00000U) : rounded;
}

/// A table's three functions for products: these for BF16, and otherwise those of `Others`.
template <class Others>
class WithBf16Tiles {
 public:
  static std::size_t input_bytes(Format format, int tokens, int cols) {
    if (format != Format::bf16) return Others::input_bytes(format, tokens, cols);
    return sizeof(std::uint16_t) * tokens * round_up(cols, slice_cols);
  }

  /// Inputs lie as [slice][32 tokens][fragment][token], so a square reads one run of memory.
  static void prepare(Format format, const float* x, int token, int tokens, int cols, std::byte* input) {
    using Halves = std::uint16_t __attribute__((vector_size(2 * lanes)));
    if (format != Format::bf16) return Others::prepare(format, x, token, tokens, cols, input);
    const std::size_t top = token / square_side * square_side;
    const std::size_t rows = std::min<std::size_t>(square_side, tokens - top);
    for (int col = 0; col < cols; col += fragment_cols) {
      const std::size_t slice = col / slice_cols;
      const std::size_t fragment = col % slice_cols / fragment_cols;
      std::byte* const to =
          input + line_bytes * ((slice * tokens + top) * slice_fragments + fragment * rows + token - top);
#pragma GCC unroll 8
      for (int i = 0; i < fragment_cols; i += lanes) {
        const Halves halves = __builtin_convertvector(nearest_bf16(load(x + col + i, cols - col - i)) >> 16, Halves);
        std::memcpy(to + 2 * i, &halves, sizeof halves);
      }
    }
  }

  static void multiply(const Multiplication& job) {
    if (job.format != Format::bf16) return Others::multiply(job);
    job.tokens <= few_tokens ? multiply_few(job) : multiply_many(job);
  }

 private:
  static_assert(few_tokens <= tile_height);
  static constexpr int fragment_cols = 32;
  /// Two panels of a slice stay in the first-level cache while the tokens pass.
  static constexpr int slice_fragments = 16;
  static constexpr int slice_cols = slice_fragments * fragment_cols;

  /// The tile at byte `at` of a panel of `bytes`. If the panel ends within it, that is a copy in `spare`.
  [[gnu::always_inline]] static const void* weights_at(const std::byte* panel, std::size_t at, std::size_t bytes,
                                                       TileLines& spare) {
    if (at + sizeof spare <= bytes) [[likely]]
      return panel + at;
    return pad(panel + at, bytes - at, spare);
  }
  [[gnu::noinline]] static const void* pad(const std::byte* from, std::size_t bytes, TileLines& to) {
    to = {};
    return std::memcpy(&to, from, bytes);
  }

  /// Memory is the limit, so up to four panels are read at once, as far apart as the job allows.
  [[gnu::noinline]] static void multiply_few(const Multiplication& job) {
    Tiles tiles(line_bytes);
    tiles.set_heights(job.tokens, job.tokens);
    if (job.panels % 4 == 0) return multiply_streams(job, std::make_integer_sequence<int, 4>());
    if (job.panels % 2 == 0) return multiply_streams(job, std::make_integer_sequence<int, 2>());
    multiply_streams(job, std::make_integer_sequence<int, 1>());
  }

  /// Each stream has one tile of sums.
  template <int... Stream>
  [[gnu::always_inline]] static void multiply_streams(const Multiplication& job,
                                                      std::integer_sequence<int, Stream...> /*unused*/) {
    constexpr std::size_t stride = sizeof(float) * strip_rows;
    const std::size_t bytes = panel_bytes(Format::bf16, job.cols);
    const std::size_t stream_panels = job.panels / sizeof...(Stream);
    const std::size_t stream_bytes = stream_panels * bytes;
    TileLines spare;
    for (std::size_t first = 0; first < stream_panels; ++first) {
      const std::byte* const panel = job.weights + first * bytes;
      const std::byte* input = job.input;
      (tile_load<Stream>(job.sums + (first + Stream * stream_panels) * panel_rows, stride), ...);
      for (std::size_t at = 0; at < bytes; at += sizeof spare, input += job.tokens * line_bytes) {
        std::size_t ahead = first * bytes + at + 2 * sizeof spare;
        if (ahead >= stream_bytes) ahead += (sizeof...(Stream) - 1) * stream_bytes;  // the next job's streams
        tile_load<4>(input, line_bytes);
        ((prefetch_run<sizeof spare, Level::second>(job.weights, Stream * stream_bytes + ahead),
          tile_load<6 + Stream % 2, TileReuse::streamed>(weights_at(panel + Stream * stream_bytes, at, bytes, spare),
                                                         line_bytes),
          tile_multiply<TileValues::bf16, Stream, 4, 6 + Stream % 2>()),
         ...);
      }
      (tile_store<Stream>(job.sums + (first + Stream * stream_panels) * panel_rows, stride), ...);
    }
  }

  /// A square of 32 tokens by two panels takes a slice at a time.
  [[gnu::noinline]] static void multiply_many(const Multiplication& job) {
    constexpr std::size_t slice_bytes = slice_fragments * sizeof(TileLines);
    const std::size_t bytes = panel_bytes(Format::bf16, job.cols);
    const std::size_t steps = std::size_t{2} * ceil_div(job.tokens, square_side) * slice_fragments;
    Tiles tiles(line_bytes);
    TileLines spares[2];
    for (std::size_t index = 0; index * slice_bytes < bytes; ++index) {
      const std::size_t end = std::min(bytes, (index + 1) * slice_bytes);
      ReadAhead<0, 0> ahead{weights_after(job, index, slice_cols, steps), nullptr, nullptr};
      for (int first = 0; first < strip_panels; first += 2) {
        const std::byte* const pair = job.weights + first * bytes;
        for (int top = 0; top < job.tokens; top += square_side) {
          const int rows = std::min(square_side, job.tokens - top);
          const std::byte* input = job.input + (index * job.tokens + top) * slice_fragments * line_bytes;
          float* const sums = job.sums + top * strip_rows + first * panel_rows;
          tiles.set_rows(rows);
          tiles.load_sums(sums, strip_rows);
          for (std::size_t at = index * slice_bytes; at < end; at += sizeof(TileLines), input += rows * line_bytes) {
            ahead.step();
            Tiles::load_right(weights_at(pair, at, bytes, spares[0]), weights_at(pair + bytes, at, bytes, spares[1]));
            tiles.multiply<TileValues::bf16, TileReuse::streamed>(input, line_bytes);
          }
          tiles.store_sums(sums, strip_rows);
        }
      }
    }
  }
};
