// The GEMM of block formats, as a `Gemm` of tuned/block_gemm.inc. Each group has scales of its own, so a tile takes
// just one: 16 tokens by a panel. Vectors then scale its integer sums as `ByteDot` does, and that work is the limit.

template <class Dot, bool HasMinimum>
class BlockTiles {
 public:
  /// Inputs lie as [slice][16 tokens][group]. `Pipeline` runs on into one more of those 16.
  static std::size_t input_bytes(int tokens, int cols) {
    return sizeof(InputGroup) * slice_groups * (ceil_div(cols, slice_cols) * ceil_div(tokens, tile_height) + 1);
  }

  [[gnu::flatten]] static void prepare(const float* x, int token, int tokens, int cols, std::byte* input) {
    const int row = token % tile_height;
    auto* slice = reinterpret_cast<InputGroup*>(input) + token / tile_height * slice_groups;
    for (int first = 0; first < cols; first += slice_cols, slice += ceil_div(tokens, tile_height) * slice_groups) {
      InputGroup* to = slice;
      for (int col = first; col < std::min(cols, first + slice_cols); col += Dot::cols) {
        const auto rounded = rounded_input<Dot>(x + col);
#pragma GCC unroll 2
        for (int g = 0; g < groups; ++g, ++to) {
          std::memcpy(to->quads[row], rounded.quads + g * group_quads, sizeof to->quads[row]);
          to->factors[0][row] = rounded.scale;
          if constexpr (HasMinimum) to->factors[1][row] = rounded.totals[g];
        }
      }
    }
  }

  template <auto Unpack, int Centre>
  static void multiply(const Multiplication& job) {
    multiply_slices(job, Unpack, Centre);
  }

 private:
  static constexpr int groups = Dot::groups;
  static constexpr int group_quads = 8 / groups;
  static constexpr int slice_groups = Dot::slice_fragments * groups;
  static constexpr int slice_cols = Dot::slice_fragments * Dot::cols;
  static constexpr int factor_lines = HasMinimum ? 2 : 1;

  /// A left tile, and its tokens' scales and totals.
  struct alignas(line_bytes) InputGroup {
    std::uint32_t quads[tile_height][group_quads];
    float factors[factor_lines][tile_height];
  };
  /// A right tile, and its rows' scales and minimums.
  struct alignas(line_bytes) WeightGroup {
    std::uint32_t quads[group_quads][panel_rows];
    float factors[factor_lines][panel_rows];
  };

  /// The integer sums of a slice, by [16 tokens][panel][group]. A tile is slow to multiply and slower to store. So each
  /// step multiplies one, stores the one before, and hands out the one that was stored two steps earlier.
  class Pipeline {
   public:
    [[gnu::always_inline]] Pipeline(const WeightGroup* slice, int count, const InputGroup* inputs, TileLines* stored)
        : slice_(slice), weights_(slice), input_(inputs), inputs_end_(inputs + count), stored_(stored), count_(count) {
      for (int i = 0; i < 3; ++i) next();
    }

    [[gnu::always_inline]] const TileLines& next() {
      TileLines* const to = stored_ + (turn_ + 3) % 4;
      if (turn_ < 2) {
        turn_ == 0 ? step<0>(to) : step<1>(to);
      } else {
        turn_ == 2 ? step<2>(to) : step<3>(to);
      }
      ++weights_;
      if (++input_ == inputs_end_) [[unlikely]] {
        if (weights_ == slice_ + strip_panels * count_) {
          weights_ = slice_;
          inputs_end_ += slice_groups;
        }
        input_ = inputs_end_ - count_;
      }
      turn_ = (turn_ + 1) % 4;
      return stored_[turn_];
    }

   private:
    /// Tiles are not renamed as vector registers are, so each step takes others than the last.
    template <int Turn>
    [[gnu::always_inline]] void step(TileLines* earlier) const {
      tile_load<4 + Turn % 2>(input_->quads, sizeof input_->quads[0]);
      tile_load<6 + Turn % 2>(weights_->quads, line_bytes);
      tile_zero<Turn>();
      tile_multiply<TileValues::signed_by_signed, Turn, 4 + Turn % 2, 6 + Turn % 2>();
      tile_store<(Turn + 3) % 4>(earlier, line_bytes);
    }

    const WeightGroup* slice_;
    const WeightGroup* weights_;
    const InputGroup* input_;
    const InputGroup* inputs_end_;  // of these 16 tokens
    TileLines* stored_;
    std::size_t count_;  // of a panel's groups
    std::size_t turn_ = 0;
  };

  /// Unpacks `count` fragments of a strip, from `first` on, as [panel][group].
  [[gnu::noinline]] static void unpack_strip(const Multiplication& job, UnpackSlice<typename Dot::Fragment> unpack,
                                             int centre, int first, int count, WeightGroup* slice) {
    const std::size_t bytes = panel_bytes(job.format, job.cols);
    typename Dot::Fragment fragments[Dot::slice_fragments];
    for (int v = 0; v < strip_rows / lanes; ++v) {
      const int row = v % panel_vectors * lanes;
      unpack(job.weights + v / panel_vectors * bytes, first, count, row, fragments, 1);
      WeightGroup* to = slice + v / panel_vectors * count * groups;
      for (int i = 0; i < count; ++i, to += groups) {
#pragma GCC unroll 8
        for (int q = 0; q < 8; ++q)
          store(to[q / group_quads].quads[q % group_quads] + row, F(signed_quad(fragments[i].quad(q), centre)));
#pragma GCC unroll 4
        for (int f = 0; f < factor_lines * groups; ++f)
          store(to[f % groups].factors[f / groups] + row, fragments[i].factors[f / groups][f % groups]);
      }
    }
  }

  /// Up to 16 tokens by the `count` groups of each panel. Their sums stay in registers while the groups pass.
  template <bool AreAll>
  [[gnu::always_inline]] static void multiply_tokens(Pipeline& pipeline, const WeightGroup* weights, int count,
                                                     const InputGroup* inputs, int tokens, float* sums,
                                                     NextWeights& next) {
    constexpr int size = tile_height * panel_vectors;
    constexpr int pair = 2 * panel_vectors;  // tokens come in even numbers
    ReadAhead<sizeof(InputGroup) / strip_panels, sizeof(TileLines) / slice_groups> ahead{
        next, inputs + slice_groups, sums + tile_height * strip_rows};
    for (int panel = 0; panel < strip_panels; ++panel, sums += panel_rows) {
      F held[size];
#pragma GCC unroll 16
      for (int i = 0; i < size; ++i)
        held[i] = AreAll || i / pair * 2 < tokens ? load(sum_at<panel_vectors>(sums, i)) : F{};
      const InputGroup* input = inputs;
      do {  // g++ would copy the sums around a loop that might not run
        ahead.step();
        const TileLines& dots = pipeline.next();
#pragma GCC unroll 16
        for (int i = 0; i < size; ++i) {
          if (!AreAll && i / pair * 2 >= tokens) continue;
          const int token = i / panel_vectors;
          const int row = i % panel_vectors * lanes;
          held[i] = fma(to_float(load<I>(dots.lines[token] + row)),
                        load(weights->factors[0] + row) * input->factors[0][token], held[i]);
          if constexpr (HasMinimum)
            held[i] = fma(load(weights->factors[1] + row), splat(input->factors[1][token]), held[i]);
        }
        ++weights;
      } while (++input != inputs + count);
#pragma GCC unroll 16
      for (int i = 0; i < size; ++i) {
        if (AreAll || i / pair * 2 < tokens) store(sum_at<panel_vectors>(sums, i), held[i]);
      }
    }
    next.at = ahead.weights.at;
  }

  [[gnu::noinline]] static void multiply_slice(const WeightGroup* slice, int count, const InputGroup* inputs,
                                               int tokens, float* sums, NextWeights next) {
    TileLines stored[4];
    Pipeline pipeline(slice, count, inputs, stored);
    for (; tokens >= tile_height; tokens -= tile_height, inputs += slice_groups, sums += tile_height * strip_rows) {
      multiply_tokens<true>(pipeline, slice, count, inputs, tile_height, sums, next);
    }
    if (tokens > 0) multiply_tokens<false>(pipeline, slice, count, inputs, tokens, sums, next);
  }

  [[gnu::noinline]] static void multiply_slices(const Multiplication& job, UnpackSlice<typename Dot::Fragment> unpack,
                                                int centre) {
    const int blocks = ceil_div(job.tokens, tile_height);
    const auto* inputs = reinterpret_cast<const InputGroup*>(job.input);
    Tiles tiles(4 * group_quads);
    tiles.set_rows(square_side);
    WeightGroup slice[strip_panels * slice_groups];
    for (int index = 0; index * slice_cols < job.cols; ++index, inputs += blocks * slice_groups) {
      const int count = std::min(slice_cols, job.cols - index * slice_cols) / Dot::cols;
      unpack_strip(job, unpack, centre, index * Dot::slice_fragments, count, slice);
      multiply_slice(slice, count * groups, inputs, job.tokens, job.sums,
                     weights_after(job, index, slice_cols, blocks * strip_panels * slice_groups));
    }
  }
};
