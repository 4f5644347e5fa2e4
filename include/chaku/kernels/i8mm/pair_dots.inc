// The GEMM of block formats by `dot_pairs`, which multiplies eight columns of two tokens with those of two rows. So a
// vector of sums is [token][row], two by two. It is a `Gemm` of tuned/block_gemm.inc, and the `Dot` of its own slices.

template <class Dot, bool HasMinimum>
class PairDot {
 public:
  static constexpr int groups = Dot::groups;
  static constexpr int cols = Dot::cols;
  static constexpr int slice_fragments = Dot::slice_fragments;
  static constexpr int tile_tokens = 6;
  static constexpr int vectors = 2;

  /// A fragment of two tokens. Each factor is there twice, to match the sums.
  struct TokenPair {
    std::uint32_t octets[4][2][2];                       ///< [8 columns][token][quad]
    float factors[1 + (HasMinimum ? groups : 0)][2][2];  ///< the scale, and then each group's total
  };
  /// A token's share of the memory.
  struct Input {
    std::byte bytes[sizeof(TokenPair) / 2];
  };
  /// A vector of rows, as two pairs.
  struct Fragment {
    U octets[4][2];
    F factors[HasMinimum ? 2 : 1][groups][2];
  };

  static std::size_t input_bytes(int tokens, int width) { return input_size<PairDot>(tokens, width); }

  [[gnu::flatten]] static void prepare(const float* x, int token, int tokens, int width, std::byte* input) {
    const int side = token % 2;
    auto* const pairs = reinterpret_cast<TokenPair*>(input) + token / 2 * slice_fragments;
    for (int fragment = 0; fragment < width / cols; ++fragment) {
      const auto rounded = rounded_input<Dot>(x + fragment * cols);
      TokenPair& pair = pairs[fragment / slice_fragments * slice_fragments * (tokens / 2) + fragment % slice_fragments];
      for (int k = 0; k < 4; ++k) std::memcpy(pair.octets[k][side], rounded.quads + 2 * k, 8);
      std::fill_n(pair.factors[0][side], 2, rounded.scale);
      if constexpr (HasMinimum) {
        for (int g = 0; g < groups; ++g) std::fill_n(pair.factors[1 + g][side], 2, rounded.totals[g]);
      }
    }
  }

  template <auto Unpack, int Centre>
  static void multiply(const Multiplication& job) {
    multiply_sliced<PairDot>(job, unpack<Unpack, Centre>);
  }

  /// The sums stay in registers for the whole slice.
  template <int Tokens, class Ahead>
  [[gnu::always_inline]] static void tiles(const Fragment* fragments, const Input* inputs, int count, float* sums,
                                           Ahead& ahead) {
    F held[Tokens / 2 * row_pairs];
#pragma GCC unroll 8
    for (int i = 0; i < Tokens / 2 * vectors; ++i) {
      const float* const from = sums + i / vectors * 2 * strip_rows + i % vectors * lanes;
      held[2 * i] = halves<0>(load(from), load(from + strip_rows));
      held[2 * i + 1] = halves<1>(load(from), load(from + strip_rows));
    }
    const auto* pairs = reinterpret_cast<const TokenPair*>(inputs);
    for (; count > 0; --count, fragments += vectors, ++pairs) {
      ahead.step();
#pragma GCC unroll 2
      for (int g = 0; g < groups; ++g) add_group(fragments, pairs, g, held);
    }
#pragma GCC unroll 8
    for (int i = 0; i < Tokens / 2 * vectors; ++i) {
      float* const to = sums + i / vectors * 2 * strip_rows + i % vectors * lanes;
      store(to, halves<0>(held[2 * i], held[2 * i + 1]));
      store(to + strip_rows, halves<1>(held[2 * i], held[2 * i + 1]));
    }
  }

 private:
  static constexpr int row_pairs = 2 * vectors;

  /// The low or the high half of `a`, and then that of `b`.
  template <int Half>
  [[gnu::always_inline]] static F halves(F a, F b) {
    return __builtin_shufflevector(a, b, 2 * Half, 2 * Half + 1, 2 * Half + 4, 2 * Half + 5);
  }

  /// An `UnpackSlice`.
  template <auto Unpack, int Centre>
  static void unpack(const std::byte* panel, unsigned first, int count, int row, Fragment* out, int stride) {
    typename Dot::Fragment quads[slice_fragments];
    Unpack(panel, first, count, row, quads, 1);
    pair_rows(quads, count, Centre, out, stride);
  }

  [[gnu::noinline]] static void pair_rows(const typename Dot::Fragment* from, int count, int centre, Fragment* out,
                                          int stride) {
    for (; count > 0; --count, ++from, out += stride) {
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) {
        const U front = signed_quad(from->quad(2 * k), centre);
        const U back = signed_quad(from->quad(2 * k + 1), centre);
        out->octets[k][0] = __builtin_shufflevector(front, back, 0, 4, 1, 5);
        out->octets[k][1] = __builtin_shufflevector(front, back, 2, 6, 3, 7);
      }
#pragma GCC unroll 4
      for (int i = 0; i < (HasMinimum ? 2 : 1) * groups; ++i) {
        const F factors = from->factors[i / groups][i % groups];
        out->factors[i / groups][i % groups][0] = halves<0>(factors, factors);
        out->factors[i / groups][i % groups][1] = halves<1>(factors, factors);
      }
    }
  }

  template <int Size>
  [[gnu::always_inline]] static void add_group(const Fragment* fragments, const TokenPair* pairs, int group,
                                               F (&sums)[Size]) {
    U dots[Size];
#pragma GCC unroll 4
    for (int step = 0; step < 4 / groups; ++step) {
      const int k = group * 4 / groups + step;
      reread_memory();  // loads that came sooner would spill the sums
#pragma GCC unroll 16
      for (int i = 0; i < Size; ++i) {
        const U tokens = load<U>(pairs[i / row_pairs * slice_fragments].octets[k]);
        dots[i] = in_order(dot_pairs(step > 0 ? dots[i] : U{}, tokens, fragments[i % row_pairs / 2].octets[k][i % 2]));
      }
    }
    reread_memory();
#pragma GCC unroll 16
    for (int i = 0; i < Size; ++i) {
      const auto& weights = fragments[i % row_pairs / 2].factors;
      const auto& tokens = pairs[i / row_pairs * slice_fragments].factors;
      sums[i] = in_order(fma(to_float(I(dots[i])), weights[0][group][i % 2] * load(tokens[0]), sums[i]));
    }
    if constexpr (HasMinimum) {
#pragma GCC unroll 16
      for (int i = 0; i < Size; ++i) {
        const F totals = load(pairs[i / row_pairs * slice_fragments].factors[1 + group]);
        sums[i] = in_order(fma(fragments[i % row_pairs / 2].factors[1][group][i % 2], totals, sums[i]));
      }
    }
  }
};
