// The arithmetic of block formats: exact integer sums over a group, scaled and added in F32. Activations have a scale
// to each 32 values, since real models have outliers.

inline constexpr int block_vectors = 32 / lanes;

/// Rounds 32 activations to integers within `limit`, and returns their scale, which is NaN if one of them is.
[[gnu::always_inline]] inline float round_block(const float* x, float limit, I (&levels)[block_vectors]) {
  I magnitudes{};
#pragma GCC unroll 8
  for (int v = 0; v < block_vectors; ++v) magnitudes = at_least(magnitudes, load<I>(x + v * lanes) & 0x7fffffff);
  const float largest = F(lane_maximum(magnitudes))[0];
  const float inverse = largest > 1e-30F ? limit / largest : 0;
#pragma GCC unroll 8
  for (int v = 0; v < block_vectors; ++v) levels[v] = nearest(load(x + v * lanes) * inverse);
  return largest / limit;
}

/// What `ByteDot` takes from each code, by starting a sum at `-centre * sum(x)`. With that, a group's sum fits a
/// 16-bit half for codes of up to 5 bits, or of 6 in groups of 16; it may wrap around on the way.
template <Format Kind>
inline constexpr int centre = PackedBlock<Kind>::is_wide               ? (signed_codes ? 0 : 128)
                              : sums_in_halves && info(Kind).bits == 5 ? 16
                                                                       : info(Kind).zero_point;

/// Codes times 8-bit activations. If `Paired`, for 4-bit codes, some pairs of quads take one multiplication and two
/// additions of bytes, by Winograd's identity
///   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
/// whose last two terms are known in advance. For the factors to fit an unsigned and a signed byte, |x| is at most 120,
/// w0 is the code plus 120, and w1 the code minus 8. The sum is exact, so `multiply_few` does without.
template <int Groups, bool Centred, bool HasMinimum, bool Paired>
struct ByteDot {
  static constexpr int cols = 32;
  static constexpr int chunk_blocks = 8;
  static constexpr int tile_tokens = 6;
  static constexpr int vectors = 2;
  static constexpr int pairs = Paired ? 3 : 0;  ///< more would leave the multipliers waiting for the adders

  struct Input {
    std::uint32_t quads[8];
    float scale;
    std::uint32_t starts[Groups + Paired];  ///< the last is for the paired form
    float totals[Groups];                   ///< of the rounded activations, which the minimums multiply
  };
  struct Block {
    U quads[8 + Paired];                    ///< the last is minus the sum of w0 w1
    F factors[HasMinimum ? 2 : 1][Groups];  ///< scales, then minimums
  };

  template <Format Kind>
  static void prepare(const float* x, int /*count*/, Input& input) {
    I levels[block_vectors];
    input.scale = round_block(x, Paired ? 120 : 127, levels);
    U sums[Groups] = {};
#pragma GCC unroll 8
    for (int v = 0; v < block_vectors; ++v) {
      store_i8(&input.quads[v * lanes / 4], levels[v]);
      sums[v * Groups / block_vectors] += U(levels[v]);
    }
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      const U columns = lane_sums<4>(sums[g]);
      const U halves = columns + swapped<1>(columns);  // lanes 0 and 2: the front and the back of the quads
      const U starts = -halves * centre<Kind>;
      input.starts[g] = sums_in_halves ? (starts[0] & 0xffffU) | starts[2] << 16 : starts[0] + starts[2];
      input.totals[g] = static_cast<float>(static_cast<std::int32_t>(halves[0] + halves[2])) * input.scale;
    }
    if constexpr (Paired) {
      const I terms = levels[0] * (levels[1] + 120) - 8 * levels[1];
      input.starts[1] = input.starts[0] - lane_sums(terms & (lane_indices() < 4 * pairs))[0];
    }
  }

  template <Format Kind, bool Many>
  [[gnu::always_inline]] static void unpack(const std::byte* panel, unsigned block, int row, Block& out) {
    const PackedBlock<Kind> packed(panel, block, row);
#pragma GCC unroll 8
    for (int q = 0; q < 8; ++q)
      out.quads[q] = packed.quad(q) ^ (PackedBlock<Kind>::is_wide && signed_codes ? 0x80808080U : 0);
    if constexpr (Many && Paired) {
      U products{};
#pragma GCC unroll 4
      for (int q = 0; q < pairs; ++q) {
        out.quads[q] += 0x78787878U;
        out.quads[q + 4] = add_bytes(out.quads[q + 4], splat(0xf8f8f8f8U));
        products = dot_bytes(products, out.quads[q], out.quads[q + 4]);
      }
      out.quads[8] = -products;
    }
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) {
      out.factors[0][g] = packed.scale(g);
      if constexpr (HasMinimum) {
        out.factors[1][g] =
            Centred ? fma(out.factors[0][g], splat(float{centre<Kind>}), packed.minimum(g)) : packed.minimum(g);
      }
    }
  }

  template <int Vectors, int Tokens, class Ahead>
  [[gnu::always_inline]] static void tile(const Block* blocks, const Input* inputs, int count, float* sums,
                                          Ahead& ahead) {
    constexpr int size = Tokens * Vectors;
    constexpr bool holds_sums = registers >= 32;
    F held[size];
#pragma GCC unroll 32
    for (int i = 0; holds_sums && i < size; ++i) held[i] = load(sum_at<Vectors>(sums, i));
    for (; count > 0; --count, blocks += Vectors, ++inputs) {
      ahead.step();
#pragma GCC unroll 2
      for (int g = 0; g < Groups; ++g) {
        U dots[size];
        dot_group<Vectors, Tokens>(blocks, inputs, g, dots);
        if (!holds_sums && Tokens > 1) reread_memory();
#pragma GCC unroll 32
        for (int i = 0; i < size; ++i) {
          const Input& input = inputs[i / Vectors * chunk_blocks];
          const auto& factors = blocks[i % Vectors].factors;
          F sum = holds_sums ? held[i] : load(sum_at<Vectors>(sums, i));
          sum = fma(to_float(total(dots[i])), factors[0][g] * input.scale, sum);
          if constexpr (HasMinimum) sum = fma(factors[1][g], splat(input.totals[g]), sum);
          held[i] = in_order(sum);
          if (!holds_sums) store(sum_at<Vectors>(sums, i), held[i]);
        }
      }
    }
#pragma GCC unroll 32
    for (int i = 0; holds_sums && i < size; ++i) store(sum_at<Vectors>(sums, i), held[i]);
  }

  /// One group's integer sums. Quad `q` pairs with `q + 4`, and paired steps alternate with plain ones.
  template <int Vectors, int Tokens>
  [[gnu::always_inline]] static void dot_group(const Block* blocks, const Input* inputs, int group,
                                               U (&dots)[Tokens * Vectors]) {
    constexpr bool uses_pairs = Paired && Tokens > 1;
    constexpr int paired_order[8] = {3, 0, 1, 7, 2};
#pragma GCC unroll 8
    for (int step = 0; step < 8 / Groups - (uses_pairs ? pairs : 0); ++step) {
      const int q = uses_pairs ? paired_order[step] : group * 8 / Groups + step;
#pragma GCC unroll 32
      for (int i = 0; i < Tokens * Vectors; ++i) {
        const Input& input = inputs[i / Vectors * chunk_blocks];
        const U* const quads = blocks[i % Vectors].quads;
        U so_far = step > 0 ? dots[i] : Centred ? splat(input.starts[group]) : U{};
        if constexpr (uses_pairs) {
          if (step == 0) so_far = quads[8] + input.starts[1];
          if (q < pairs) {
            dots[i] = in_order(dot_bytes(so_far, add_bytes(quads[q], splat(input.quads[q + 4])),
                                         add_bytes(quads[q + 4], splat(input.quads[q]))));
            continue;
          }
        }
        dots[i] = in_order(dot_bytes(so_far, quads[q], splat(input.quads[q])));
      }
    }
  }
};

/// Wide codes times 15-bit activations, where bytes would overflow a 16-bit sum. Winograd's identity
///   w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - w0 w1 - x0 x1
/// halves the multiplications, as the last two terms are known in advance. Sums wrap around, and end up exact.
template <class Words = U>  // a template, so that back ends without these operations never compile it
struct WordDot {
  static constexpr int cols = 32;
  static constexpr int chunk_blocks = 4;
  static constexpr int tile_tokens = 4;
  static constexpr int vectors = tile_vectors;

  struct Input {
    std::uint32_t even[8];  ///< columns 0 and 2 of each quad
    std::uint32_t odd[8];
    float scale;
    std::uint32_t start;
  };
  struct Block {
    Words even[8];
    Words odd[8];
    Words squares;  ///< the sum of w0 w1
    F scale;
  };

  template <Format>
  static void prepare(const float* x, int /*count*/, Input& input) {
    I levels[block_vectors];
    input.scale = round_block(x, 16383, levels);
    Words terms{};  // summed over the even lanes, 128 sum(x) + sum(x0 x1)
#pragma GCC unroll 8
    for (int v = 0; v < block_vectors; ++v) {
      const auto own = Words(levels[v]);
      terms += 128 * (own + swapped<1>(own)) + own * swapped<1>(own);
      const Words words = (own & 0xffffU) | swapped<2>(own) << 16;
#pragma GCC unroll 4
      for (int q = 0; q < lanes / 4; ++q) {
        input.even[v * lanes / 4 + q] = words[4 * q];
        input.odd[v * lanes / 4 + q] = words[4 * q + 1];
      }
    }
    input.start = -lane_sums<2>(terms)[0];
  }

  template <Format Kind, bool>
  [[gnu::always_inline]] static void unpack(const std::byte* panel, unsigned block, int row, Block& out) {
    const PackedBlock<Kind> packed(panel, block, row);
    Words squares{};
#pragma GCC unroll 8
    for (int q = 0; q < 8; ++q) {
      const Words quad = packed.quad(q);
      out.even[q] = quad & 0x00ff00ffU;
      out.odd[q] = high_bytes(quad);
      squares = dot_words(squares, out.even[q], out.odd[q]);
    }
    out.squares = squares;
    out.scale = packed.scale(0);
  }

  template <int Vectors, int Tokens, class Ahead>
  [[gnu::always_inline]] static void tile(const Block* blocks, const Input* inputs, int count, float* sums,
                                          Ahead& ahead) {
    for (; count > 0; --count, blocks += Vectors, ++inputs) {
      ahead.step();
      Words dots[Tokens * Vectors];
#pragma GCC unroll 8
      for (int q = 0; q < 8; ++q) {
#pragma GCC unroll 32
        for (int i = 0; i < Tokens * Vectors; ++i) {
          const Input& input = inputs[i / Vectors * chunk_blocks];
          const Block& block = blocks[i % Vectors];
          dots[i] = in_order(dot_words(q > 0 ? dots[i] : input.start - block.squares,
                                       add_words(block.even[q], splat(input.odd[q])),
                                       add_words(block.odd[q], splat(input.even[q]))));
        }
      }
      if (Tokens > 1) reread_memory();
#pragma GCC unroll 32
      for (int i = 0; i < Tokens * Vectors; ++i) {
        float* const at = sum_at<Vectors>(sums, i);
        store(at, fma(to_float(I(dots[i])), blocks[i % Vectors].scale * inputs[i / Vectors * chunk_blocks].scale,
                      load(at)));
      }
    }
  }
};
