// The arithmetic of block formats: exact integer sums over a group, scaled and added in F32. Activations have a scale
// to each 32 values, since real models have outliers.

inline constexpr int fragment_vectors = 32 / lanes;

/// Rounds 32 activations to integers within `limit`, and returns their scale, which is NaN if one of them is.
[[gnu::always_inline]] inline float round_fragment(const float* x, float limit, I (&levels)[fragment_vectors]) {
  I magnitudes{};
#pragma GCC unroll 8
  for (int v = 0; v < fragment_vectors; ++v) magnitudes = at_least(magnitudes, load<I>(x + v * lanes) & 0x7fffffff);
  const float largest = F(lane_maximum(magnitudes))[0];
  const float inverse = largest > 1e-30F ? limit / largest : 0;
#pragma GCC unroll 8
  for (int v = 0; v < fragment_vectors; ++v) levels[v] = nearest(load(x + v * lanes) * inverse);
  return largest / limit;
}

/// What `ByteDot` takes from each code, by starting a sum at `-centre * sum(x)`. With that, a group's sum fits a
/// 16-bit half for codes of up to 5 bits, or of 6 in groups of 16; it may wrap around on the way.
template <Format Kind>
inline constexpr int centre = info(Kind).is_wide()                     ? (signed_codes ? 0 : 128)
                              : sums_in_halves && info(Kind).bits == 5 ? 16
                                                                       : info(Kind).zero_point;

/// The same for wider levels: how many groups a fragment's sums need, and then the largest activation.
template <Format Kind>
inline constexpr int sum_groups = info(Kind).group == 16 || (sums_in_halves && centre<Kind> > 16) ? 2 : 1;
template <Format Kind>
inline constexpr int activation_limit = sums_in_halves && centre<Kind> > 32 ? 32767 / 8 / centre<Kind> : 127;

/// A group's integer sums, with one multiplication to each quad.
struct PlainSteps {
  static constexpr int limit = 127;  ///< of a rounded activation
  static constexpr int extra = 0;    ///< words that it adds to an input, and vectors to a fragment
  static constexpr int block_tokens = 96;

  template <class Input>
  [[gnu::always_inline]] static void prepare(const I (& /*levels*/)[fragment_vectors], Input& /*input*/) {}
  template <class Fragment>
  [[gnu::always_inline]] static void unpack(Fragment& /*out*/) {}

  template <class Dot, int Vectors, int Tokens>
  [[gnu::always_inline]] static void sum(const auto* fragments, const typename Dot::Input* inputs, int group,
                                         U (&dots)[Tokens * Vectors]) {
#pragma GCC unroll 8
    for (int step = 0; step < 8 / Dot::groups; ++step) {
      const int q = group * 8 / Dot::groups + step;
#pragma GCC unroll 32
      for (int i = 0; i < Tokens * Vectors; ++i) {
        const auto& input = inputs[i / Vectors * Dot::slice_fragments];
        const U so_far = step > 0 ? dots[i] : Dot::centred ? splat(input.starts[group]) : U{};
        dots[i] = in_order(dot_bytes(so_far, fragments[i % Vectors].quad(q), splat(input.quads[q])));
      }
    }
  }
};

/// The same sums for 4-bit codes on Zen 4 and 5, which have pipes that add bytes but cannot multiply them. Quad `q`
/// pairs with `q + 4`, and a pair takes one multiplication and two additions of bytes, by Winograd's identity
///   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
/// whose last two terms are known in advance. For the factors to fit an unsigned and a signed byte, w0 is the code plus
/// the `limit` of |x|, and w1 the code minus `middle`: 120 and 8 if the `HighestCode` is 15. The sum is exact, so a
/// single token takes the plain steps.
template <int HighestCode>
struct WinogradSteps {
  static constexpr int limit = (255 - HighestCode) / 2;
  static constexpr int middle = (HighestCode + 1) / 2;
  static constexpr int extra = 1;
  static constexpr int block_tokens = 264;  ///< unpacking costs more, and Zen's second-level cache keeps up
  static constexpr int pairs = 3;           ///< more would leave the multipliers waiting for the adders

  /// The extra start holds the terms in x alone.
  template <class Input>
  [[gnu::always_inline]] static void prepare(const I (&levels)[fragment_vectors], Input& input) {
    const I terms = levels[0] * (levels[1] + limit) - middle * levels[1];
    input.starts[1] = input.starts[0] - lane_sums(terms & (lane_indices() < 4 * pairs))[0];
  }

  /// The extra quad is minus the sum of w0 w1.
  template <class Fragment>
  [[gnu::always_inline]] static void unpack(Fragment& out) {
    U products{};
#pragma GCC unroll 4
    for (int q = 0; q < pairs; ++q) {
      out.quads[q] += limit * 0x01010101U;
      out.quads[q + 4] = add_bytes(out.quads[q + 4], splat((256 - middle) * 0x01010101U));
      products = dot_bytes(products, out.quads[q], out.quads[q + 4]);
    }
    out.quads[8] = -products;
  }

  template <class Dot, int Vectors, int Tokens>
  [[gnu::always_inline]] static void sum(const typename Dot::Fragment* fragments, const typename Dot::Input* inputs,
                                         int /*group*/, U (&dots)[Tokens * Vectors]) {
    constexpr int order[8 - pairs] = {3, 0, 1, 7, 2};  // paired steps alternate with plain ones
#pragma GCC unroll 8
    for (int step = 0; step < 8 - pairs; ++step) {
      const int q = order[step];
#pragma GCC unroll 32
      for (int i = 0; i < Tokens * Vectors; ++i) {
        const auto& input = inputs[i / Vectors * Dot::slice_fragments];
        const U* const quads = fragments[i % Vectors].quads;
        const U so_far = step > 0 ? dots[i] : quads[8] + input.starts[1];
        dots[i] = in_order(q < pairs ? dot_bytes(so_far, add_bytes(quads[q], splat(input.quads[q + 4])),
                                                 add_bytes(quads[q + 4], splat(input.quads[q])))
                                     : dot_bytes(so_far, quads[q], splat(input.quads[q])));
      }
    }
  }
};

/// Codes times 8-bit activations. `Steps` says how a group's integer sums are made. Unless it is `Sliced`, the inputs
/// lie as suits stationary weights.
template <int Groups, bool Centred, bool HasMinimum, class Steps, bool Sliced>
struct ByteDot {
  static constexpr int groups = Groups;
  static constexpr bool centred = Centred;
  static constexpr int cols = 32;
  static constexpr int slice_fragments = Sliced ? 8 : 1;
  static constexpr int chains = sums_in_halves ? 1 : Sliced ? registers / 4 : 4;
  static constexpr int block_tokens = Steps::block_tokens;
  static constexpr int tile_tokens = 6;
  static constexpr int vectors = 2;

  struct Input {
    std::uint32_t quads[8];
    float scale;
    std::uint32_t starts[Groups + Steps::extra];
    float totals[Groups];  ///< of the rounded activations, which the minimums multiply
  };
  using Fragment = ByteFragment<8 + Steps::extra, Groups, HasMinimum>;
  /// The same values, taken from the panel as they are asked for.
  template <Format Kind>
  struct Packed {
    PackedFragment<Kind> fields;

    [[gnu::always_inline]] U quad(int index) const {
      return fields.quad(index) ^ (info(Kind).is_wide() && signed_codes ? 0x80808080U : 0);
    }
    [[gnu::always_inline]] F scale(int group) const { return fields.scale(group); }
    [[gnu::always_inline]] F minimum(int group) const {
      return Centred ? fma(scale(group), splat(float{centre<Kind>}), fields.minimum(group)) : fields.minimum(group);
    }
  };

  static void prepare(InputRange range, const float* x, int /*count*/, Input& input) {
    I levels[fragment_vectors];
    input.scale = round_fragment(x, static_cast<float>(std::min(range.limit, Steps::limit)), levels);
    U sums[Groups] = {};
#pragma GCC unroll 8
    for (int v = 0; v < fragment_vectors; ++v) {
      store_i8(&input.quads[v * lanes / 4], levels[v]);
      sums[v * Groups / fragment_vectors] += U(levels[v]);
    }
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      const U columns = lane_sums<4>(sums[g]);
      const U halves = columns + swapped<1>(columns);  // lanes 0 and 2: the front and the back of the quads
      const U starts = -halves * static_cast<std::uint32_t>(range.centre);
      input.starts[g] = sums_in_halves ? (starts[0] & 0xffffU) | starts[2] << 16 : starts[0] + starts[2];
      input.totals[g] = static_cast<float>(static_cast<std::int32_t>(halves[0] + halves[2])) * input.scale;
    }
    Steps::prepare(levels, input);
  }

  template <Format Kind, bool Many>
  [[gnu::always_inline]] static void unpack(const std::byte* panel, unsigned fragment, int row, Fragment& out) {
    const Packed<Kind> packed{{panel, fragment, row}};
#pragma GCC unroll 8
    for (int q = 0; q < 8; ++q) out.quads[q] = packed.quad(q);
    if constexpr (Many) Steps::unpack(out);
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      out.factors[0][g] = packed.scale(g);
      if constexpr (HasMinimum) out.factors[1][g] = packed.minimum(g);
    }
  }

  template <int Vectors, int Tokens, bool Many>
  [[gnu::always_inline]] static void tile(const auto* fragments, const Input* inputs, float* sums) {
    constexpr int size = Tokens * Vectors;
    constexpr bool holds_sums = size <= 4;
    F held[size];
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      U dots[size];
      std::conditional_t<Many, Steps, PlainSteps>::template sum<ByteDot, Vectors, Tokens>(fragments, inputs, g, dots);
      if (!holds_sums) reread_memory();
      F scales[Vectors];
      [[maybe_unused]] F minimums[Vectors];
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) {
        scales[v] = fragments[v].scale(g);
        if constexpr (HasMinimum) minimums[v] = fragments[v].minimum(g);
      }
#pragma GCC unroll 32
      for (int i = 0; i < size; ++i) {
        const Input& input = inputs[i / Vectors * slice_fragments];
        F sum = holds_sums && g > 0 ? held[i] : load(sum_at<Vectors>(sums, i));
        sum = fma(to_float(total(dots[i])), scales[i % Vectors] * input.scale, sum);
        if constexpr (HasMinimum) sum = fma(minimums[i % Vectors], splat(input.totals[g]), sum);
        held[i] = in_order(sum);
        if (!holds_sums || g + 1 == Groups) store(sum_at<Vectors>(sums, i), held[i]);
      }
    }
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

/// Wide codes times 15-bit activations, where bytes would overflow a 16-bit sum. Winograd's identity
///   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
/// halves the multiplications, as the last two terms are known in advance. Sums wrap around, and end up exact. A
/// single token would share w0 w1 with no other, so it takes the plain products.
template <class Words = U>  // a template, so that back ends without these operations never compile it
struct WordDot {
  static constexpr int cols = 32;
  static constexpr int slice_fragments = 4;
  static constexpr int chains = 1;
  static constexpr int block_tokens = 96;
  static constexpr int tile_tokens = 4;
  static constexpr int vectors = tile_vectors;

  struct Input {
    std::uint32_t even[8];  ///< columns 0 and 2 of each quad
    std::uint32_t odd[8];
    float scale;
    std::uint32_t plain_start;  ///< -128 sum(x), as the codes are unsigned
    std::uint32_t start;        ///< that, less sum(x0 x1)
  };
  struct Fragment {
    Words evens[8];
    Words odds[8];
    Words squares;  ///< the sum of w0 w1
    F factor;

    [[gnu::always_inline]] Words even(int quad) const { return evens[quad]; }
    [[gnu::always_inline]] Words odd(int quad) const { return odds[quad]; }
    [[gnu::always_inline]] F scale() const { return factor; }
  };
  /// The same values but for `squares`, taken from the panel as they are asked for.
  template <Format Kind>
  struct Packed {
    PackedFragment<Kind> fields;

    [[gnu::always_inline]] Words even(int quad) const { return fields.quad(quad) & 0x00ff00ffU; }
    [[gnu::always_inline]] Words odd(int quad) const { return high_bytes(Words(fields.quad(quad))); }
    [[gnu::always_inline]] F scale() const { return fields.scale(0); }
  };

  static void prepare(InputRange /*range*/, const float* x, int /*count*/, Input& input) {
    I levels[fragment_vectors];
    input.scale = round_fragment(x, 16383, levels);
    Words total{};
    Words products{};  // x0 x1, in both lanes of a pair
#pragma GCC unroll 8
    for (int v = 0; v < fragment_vectors; ++v) {
      const auto own = Words(levels[v]);
      total += own;
      products += own * swapped<1>(own);
      const Words words = (own & 0xffffU) | swapped<2>(own) << 16;
#pragma GCC unroll 4
      for (int q = 0; q < lanes / 4; ++q) {
        input.even[v * lanes / 4 + q] = words[4 * q];
        input.odd[v * lanes / 4 + q] = words[4 * q + 1];
      }
    }
    input.plain_start = -(128 * lane_sums(total)[0]);
    input.start = input.plain_start - lane_sums<2>(products)[0];
  }

  template <Format Kind, bool>
  [[gnu::always_inline]] static void unpack(const std::byte* panel, unsigned fragment, int row, Fragment& out) {
    const Packed<Kind> packed{{panel, fragment, row}};
    Words squares{};
#pragma GCC unroll 8
    for (int q = 0; q < 8; ++q) {
      out.evens[q] = packed.even(q);
      out.odds[q] = packed.odd(q);
      squares = dot_words(squares, out.evens[q], out.odds[q]);
    }
    out.squares = squares;
    out.factor = packed.scale();
  }

  template <int Vectors, int Tokens, bool Many, class Weights>
  [[gnu::always_inline]] static void tile(const Weights* fragments, const Input* inputs, float* sums) {
    constexpr bool is_unpacked = std::is_same_v<Weights, Fragment>;
    Words dots[Tokens * Vectors];
    Words squares[Vectors] = {};  // of weights that are still packed
#pragma GCC unroll 8
    for (int q = 0; q < 8; ++q) {
#pragma GCC unroll 32
      for (int i = 0; i < Tokens * Vectors; ++i) {
        const Input& input = inputs[i / Vectors * slice_fragments];
        const Weights& fragment = fragments[i % Vectors];
        if constexpr (Tokens == 1 && !Many) {
          const Words evens =
              dot_words(q > 0 ? dots[i] : splat(input.plain_start), fragment.even(q), splat(input.even[q]));
          dots[i] = in_order(dot_words(evens, fragment.odd(q), splat(input.odd[q])));
          continue;
        }
        Words start = splat(input.start);
        if constexpr (is_unpacked) {
          start -= fragment.squares;
        } else if (i < Vectors) {
          squares[i] = in_order(dot_words(squares[i], fragment.even(q), fragment.odd(q)));
        }
        dots[i] = in_order(dot_words(q > 0 ? dots[i] : start, add_words(fragment.even(q), splat(input.odd[q])),
                                     add_words(fragment.odd(q), splat(input.even[q]))));
      }
    }
    if (Tokens > 1) reread_memory();
#pragma GCC unroll 32
    for (int i = 0; i < Tokens * Vectors; ++i) {
      float* const at = sum_at<Vectors>(sums, i);
      store(at, fma(to_float(I(dots[i] - squares[i % Vectors])),
                    fragments[i % Vectors].scale() * inputs[i / Vectors * slice_fragments].scale, load(at)));
    }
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
