// The arithmetic of float weights. Like ByteDot and WordDot in integer_dots.inc, it has:
//
//   cols, Input, prepare   a fragment's width; one token's activations for it; how to make them
//   Fragment, unpack       `cols` columns of one vector of rows, ready to multiply; how to get them from a panel
//   slice_fragments        the width of a slice
//   vectors, tile_tokens   the size of a tile
//   tile                   sums[token][vector] += inputs[token][f] * fragments[f][vector], for each f below `count`

/// Where sum `i` of a tile lies.
template <int Vectors>
[[gnu::always_inline]] inline float* sum_at(float* sums, int i) {
  return sums + i / Vectors * strip_rows + i % Vectors * lanes;
}

/// Products in F32, or with `Pairs` two at a time in BF16.
template <bool Pairs>
struct FloatDot {
  static constexpr int cols = 8;
  static constexpr int steps = Pairs ? cols / 2 : cols;
  static constexpr int slice_fragments = 64 / steps;
  static constexpr int tile_tokens = 6;
  static constexpr int vectors = tile_vectors;

  struct Input {
    std::conditional_t<Pairs, std::uint32_t, float> values[steps];
  };
  struct Fragment {
    std::conditional_t<Pairs, U, F> values[steps];
  };

  template <Format>
  static void prepare(const float* x, int count, Input& input) {
    float values[cols] = {};
    if (count < cols) {
      std::memcpy(values, x, sizeof(float) * count);
      x = values;
    }
    if constexpr (Pairs) {
      for (int k = 0; k < steps; ++k)
        input.values[k] = float_to_bf16(x[2 * k]) | std::uint32_t{float_to_bf16(x[2 * k + 1])} << 16;
    } else {
      std::memcpy(input.values, x, sizeof values);
    }
  }

  template <Format Kind, bool>
  [[gnu::always_inline]] static void unpack(const std::byte* panel, unsigned fragment, int row, Fragment& out) {
    constexpr UnitLayout layout(Kind);
    const std::byte* unit = panel + std::size_t{fragment} * layout.bytes;
#pragma GCC unroll 8
    for (int k = 0; k < steps; ++k) {
      if constexpr (Kind == Format::f16) {
        out.values[k] = load_f16(unit + 2 * (k * panel_rows + row));
      } else if constexpr (Kind == Format::bf16 && !Pairs) {
        const U pairs = load<U>(unit + 4 * (k / 2 * panel_rows + row));
        out.values[k] = F(k % 2 == 0 ? pairs << 16 : pairs & 0xffff0000U);
      } else {
        std::memcpy(&out.values[k], unit + 4 * (k * panel_rows + row), sizeof(F));
      }
    }
  }

  template <int Vectors, int Tokens, class Ahead>
  [[gnu::always_inline]] static void tile(const Fragment* fragments, const Input* inputs, int count, float* sums,
                                          Ahead& ahead) {
    F tile[Tokens * Vectors];
#pragma GCC unroll 32
    for (int i = 0; i < Tokens * Vectors; ++i) tile[i] = load(sum_at<Vectors>(sums, i));
    for (; count > 0; --count, fragments += Vectors, ++inputs) {
      ahead.step();
#pragma GCC unroll 8
      for (int k = 0; k < steps; ++k) {
#pragma GCC unroll 32
        for (int i = 0; i < Tokens * Vectors; ++i) {
          const auto x = splat(inputs[i / Vectors * slice_fragments].values[k]);
          if constexpr (Pairs) {
            tile[i] = in_order(dot_bf16(tile[i], fragments[i % Vectors].values[k], x));
          } else {
            tile[i] = in_order(fma(fragments[i % Vectors].values[k], x, tile[i]));
          }
        }
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < Tokens * Vectors; ++i) store(sum_at<Vectors>(sums, i), tile[i]);
  }
};
