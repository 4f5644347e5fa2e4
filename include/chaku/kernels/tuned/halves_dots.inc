// The arithmetic of block formats where `dot_bytes` keeps two 16-bit sums to a lane, as on AVX2. The count of vector
// operations is its limit, so each format takes the fewest with which no sum overflows.

/// How a group's products are kept within range.
enum class Summing {
  plain,    ///< they fit a half as they are
  centred,  ///< they fit if the sum starts at `-centre * sum(x)`; it may wrap around on the way
  widened   ///< only two products fit, so each quad's go into a 32-bit sum
};

/// What a sum takes from each code. 5-bit codes with a minimum are centred too, and their minimum makes up for it.
template <Format Kind>
inline constexpr int halves_centre = info(Kind).bits == 5 ? 16 : centre<Kind>;

/// A half holds 16 products of levels within 16, or 8 of levels within 32. Larger levels need smaller activations.
template <Format Kind>
inline constexpr int halves_groups =
    info(Kind).group == 16 || (!info(Kind).is_wide() && halves_centre<Kind> > 16) ? 2 : 1;
template <Format Kind>
inline constexpr int halves_limit =
    !info(Kind).is_wide() && halves_centre<Kind> > 32 ? 32767 / 8 / halves_centre<Kind> : 127;

template <Format Kind>
inline constexpr Summing summing = info(Kind).is_wide()                             ? Summing::widened
                                   : halves_centre<Kind> <= 8 * halves_groups<Kind> ? Summing::plain
                                                                                    : Summing::centred;

/// As `round_fragment`, for 8-bit codes: two of their products fit a half only if the two levels add up to at most 128.
/// That often takes a larger scale than the largest value does. To win some precision back, each lane tries one that is
/// a little larger still, and the one with the least error is taken.
[[gnu::always_inline]] inline float round_in_pairs(const float* x, I (&levels)[fragment_vectors]) {
  constexpr float whole = 0x1.8p23F;  // adding it rounds to an integer
  I magnitudes{};
#pragma GCC unroll 8
  for (int v = 0; v < fragment_vectors; ++v) {
    const F own = load(x + v * lanes);
    magnitudes = at_least(magnitudes, I(own) & 0x7fffffff);
    magnitudes = at_least(magnitudes, I((own + swapped<1>(own)) * (127.0F / 128)) & 0x7fffffff);
  }
  const F largest = F(lane_maximum(magnitudes));
  const F limits = 127.0F - to_float(lane_indices());
  const F inverses = largest > 1e-30F ? limits / largest : F{};
  F squares[4] = {};
#pragma GCC unroll 32
  for (int i = 0; i < 32; ++i) {
    const F error = fma(splat(x[i]), inverses, whole - in_order(fma(splat(x[i]), inverses, splat(whole))));
    squares[i % 4] = fma(error, error, squares[i % 4]);
  }
  const F errors = (squares[0] + squares[1] + (squares[2] + squares[3])) / (limits * limits);
  // Positive floats are ordered as their bits are, so the lowest bits can carry the lane.
  const int best = -lane_maximum(-((I(errors) & 0x7ffffff0) | lane_indices()))[0] & 15;
#pragma GCC unroll 8
  for (int v = 0; v < fragment_vectors; ++v) levels[v] = nearest(load(x + v * lanes) * inverses[best]);
  return largest[0] / limits[best];
}

/// Codes times 8-bit activations. Where a sum has no start, the centre comes off in the multiply-add that scales it.
template <int Groups, Summing Sums, bool HasMinimum>
struct HalvesDot {
  static constexpr int groups = Groups;
  static constexpr int cols = 32;
  static constexpr int slice_fragments = 8;
  static constexpr int chains = 1;
  static constexpr int block_tokens = 96;
  static constexpr int tile_tokens = 6;
  static constexpr int vectors = 2;
  static constexpr bool suits_packed_gemv = Groups == 1;  ///< with two, a vector at a time is quicker
  static constexpr bool has_start = Sums == Summing::centred;

  struct Input {
    std::uint32_t quads[8];
    float scale;
    /// For each group, its start if it has one. Then the sum of the rounded activations, if there are minimums for it
    /// to multiply. With neither, that sum times `-centre`.
    std::uint32_t terms[has_start && HasMinimum ? 2 : 1][Groups];

    [[gnu::always_inline]] U start(int group) const { return splat(terms[0][group]); }
    [[gnu::always_inline]] F total(int group) const { return F(splat(terms[std::size(terms) - 1][group])); }
  };
  using Fragment = ByteFragment<8, Groups, HasMinimum>;
  /// The same values, taken from the panel as they are asked for.
  template <Format Kind>
  struct Packed {
    PackedFragment<Kind> fields;

    [[gnu::always_inline]] U quad(int index) const { return fields.quad(index); }
    [[gnu::always_inline]] F scale(int group) const { return fields.scale(group); }
    [[gnu::always_inline]] F minimum(int group) const {
      return has_start ? fma(scale(group), splat(float{halves_centre<Kind>}), fields.minimum(group))
                       : fields.minimum(group);
    }
  };

  static void prepare(InputRange range, const float* x, int /*count*/, Input& input) {
    I levels[fragment_vectors];
    input.scale = Sums == Summing::widened ? round_in_pairs(x, levels)
                                           : round_fragment(x, static_cast<float>(range.limit), levels);
    U sums[Groups] = {};
    store_levels(levels, input.quads, sums);
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      const U columns = lane_sums<4>(sums[g]);
      const U halves = columns + swapped<1>(columns);  // lanes 0 and 2: the front and the back of the quads
      const U starts = -halves * static_cast<std::uint32_t>(range.centre);
      const U total = HasMinimum ? halves : starts;
      if (has_start) input.terms[0][g] = (starts[0] & 0xffffU) | starts[2] << 16;
      if (HasMinimum || !has_start) {
        const float term = static_cast<float>(static_cast<std::int32_t>(total[0] + total[2])) * input.scale;
        input.terms[std::size(input.terms) - 1][g] = std::bit_cast<std::uint32_t>(term);
      }
    }
  }

  template <Format Kind, bool>
  [[gnu::always_inline]] static void unpack(const std::byte* panel, unsigned fragment, int row, Fragment& out) {
    const Packed<Kind> packed{{panel, fragment, row}};
#pragma GCC unroll 8
    for (int q = 0; q < 8; ++q) out.quads[q] = packed.quad(q);
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      out.factors[0][g] = packed.scale(g);
      if constexpr (HasMinimum) out.factors[1][g] = packed.minimum(g);
    }
  }

  /// A token's multiplications come before its additions, which would else take the multipliers' turns.
  template <int Vectors, int Tokens>
  [[gnu::always_inline]] static void sum(const auto* fragments, const Input* inputs, int group,
                                         U (&dots)[Tokens][Vectors]) {
#pragma GCC unroll 8
    for (int step = 0; step < 8 / Groups; ++step) {
      const int q = group * 8 / Groups + step;
      U quads[Vectors];
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) quads[v] = fragments[v].quad(q);
#pragma GCC unroll 8
      for (int token = 0; token < Tokens; ++token) {
        const Input& input = inputs[token * slice_fragments];
        U products[Vectors];
#pragma GCC unroll 2
        for (int v = 0; v < Vectors; ++v) products[v] = in_order(dot_bytes(U{}, quads[v], splat(input.quads[q])));
#pragma GCC unroll 2
        for (int v = 0; v < Vectors; ++v) {
          if (Sums == Summing::widened) products[v] = in_order(U(total(products[v])));
        }
#pragma GCC unroll 2
        for (int v = 0; v < Vectors; ++v) {
          const U so_far = step > 0 ? dots[token][v] : has_start ? input.start(group) : U{};
          dots[token][v] = in_order(Sums == Summing::widened ? so_far + products[v] : add_words(so_far, products[v]));
        }
      }
    }
  }

  /// Adds `Count` of a group's sums, from `first` on, to the floats. They take each step together, as one alone would
  /// wait for each of its own.
  template <int Count, int Stride, int Vectors, int Tokens>
  [[gnu::always_inline]] static void add_scaled(const U (&dots)[Tokens][Vectors], int first, const F (&scales)[Vectors],
                                                const F (&minimums)[Vectors], const Input* inputs, int group,
                                                float* sums) {
    I whole[Count];
    F x[Count];
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) {
      const U dot = dots[(first + i) / Vectors][i % Vectors];
      whole[i] = in_order(Sums == Summing::widened ? I(dot) : total(dot));
    }
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) x[i] = in_order(to_float(whole[i]));
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) {
      const Input& input = inputs[(first + i) / Vectors * slice_fragments];
      x[i] = in_order(has_start || HasMinimum ? x[i] * input.scale : fma(x[i], splat(input.scale), input.total(group)));
    }
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i)
      x[i] = in_order(fma(x[i], scales[i % Vectors], load(sum_at<Vectors, Stride>(sums, first + i))));
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) {
      const Input& input = inputs[(first + i) / Vectors * slice_fragments];
      if (HasMinimum) x[i] = in_order(fma(minimums[i % Vectors], input.total(group), x[i]));
      store(sum_at<Vectors, Stride>(sums, first + i), x[i]);
    }
  }

  /// `Stride` floats lie from one token's sums to the next one's.
  template <int Vectors, int Tokens, bool, int Stride = strip_rows>
  [[gnu::always_inline]] static void tile(const auto* fragments, const Input* inputs, float* sums) {
    constexpr int together = Vectors * (Tokens % 3 == 0 ? 3 : Tokens % 2 == 0 ? 2 : 1);
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      U dots[Tokens][Vectors];
      sum(fragments, inputs, g, dots);
      if (Tokens > 1) reread_memory();
      F scales[Vectors];
      F minimums[Vectors] = {};
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) {
        scales[v] = fragments[v].scale(g);
        if constexpr (HasMinimum) minimums[v] = fragments[v].minimum(g);
      }
#pragma GCC unroll 8
      for (int first = 0; first < Tokens * Vectors; first += together)
        add_scaled<together, Stride>(dots, first, scales, minimums, inputs, g, sums);
    }
  }

  /// A tile of a whole panel's fragment, which is unpacked on the way.
  template <Format Kind, int Tokens, int Stride = strip_rows>
  [[gnu::always_inline]] static void packed_tile(const std::byte* panel, unsigned fragment, const Input* inputs,
                                                 float* sums) {
    const Packed<Kind> packed[] = {{{panel, fragment, 0}}, {{panel, fragment, lanes}}};
    tile<panel_vectors, Tokens, false, Stride>(packed, inputs, sums);
  }

  template <int Tokens, class Ahead>
  [[gnu::always_inline]] static void tiles(const Fragment* fragments, const Input* inputs, int count, float* sums,
                                           Ahead& ahead) {
    for (; count > 0; --count, fragments += vectors, ++inputs) {
      ahead.step();
      tile<vectors, Tokens, true>(fragments, inputs, sums);
    }
  }
};
