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

/// Stores those levels as quads, and gives each group's sum of them, in lanes that are yet to be added.
template <int Groups>
[[gnu::always_inline]] inline void store_levels(const I (&levels)[fragment_vectors], std::uint32_t (&quads)[8],
                                                U (&sums)[Groups]) {
#pragma GCC unroll 8
  for (int v = 0; v < fragment_vectors; ++v) {
    store_i8(&quads[v * lanes / 4], levels[v]);
    sums[v * Groups / fragment_vectors] += U(levels[v]);
  }
}

/// What `ByteDot` takes from each code, by starting a sum at `-centre * sum(x)`.
template <Format Kind>
inline constexpr int centre = info(Kind).is_wide() ? (signed_codes ? 0 : 128) : info(Kind).zero_point;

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
  [[gnu::always_inline]] static void sum(const typename Dot::Fragment* fragments, const typename Dot::Input* inputs,
                                         int group, U (&dots)[Tokens * Vectors]) {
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
  static constexpr int chains = Sliced ? registers / 4 : 4;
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

  static void prepare(InputRange range, const float* x, int /*count*/, Input& input) {
    I levels[fragment_vectors];
    input.scale = round_fragment(x, static_cast<float>(std::min(range.limit, Steps::limit)), levels);
    U sums[Groups] = {};
    store_levels(levels, input.quads, sums);
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      const std::uint32_t total = lane_sums(sums[g])[0];
      input.starts[g] = -total * static_cast<std::uint32_t>(range.centre);
      input.totals[g] = static_cast<float>(static_cast<std::int32_t>(total)) * input.scale;
    }
    Steps::prepare(levels, input);
  }

  template <Format Kind, bool Many>
  [[gnu::always_inline]] static void unpack(const std::byte* panel, unsigned fragment, int row, Fragment& out) {
    const PackedFragment<Kind> packed(panel, fragment, row);
#pragma GCC unroll 8
    for (int q = 0; q < 8; ++q)
      out.quads[q] = packed.quad(q) ^ (info(Kind).is_wide() && signed_codes ? 0x80808080U : 0);
    if constexpr (Many) Steps::unpack(out);
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      out.factors[0][g] = packed.scale(g);
      if constexpr (HasMinimum) out.factors[1][g] = packed.minimum(g);
    }
  }

  template <int Vectors, int Tokens, bool Many>
  [[gnu::always_inline]] static void tile(const Fragment* fragments, const Input* inputs, float* sums) {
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
        sum = fma(to_float(I(dots[i])), scales[i % Vectors] * input.scale, sum);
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
