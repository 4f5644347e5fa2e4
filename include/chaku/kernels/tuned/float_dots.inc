// The arithmetic of float weights. Like `ByteDot` and `HalvesDot`, it has:
//
//   cols, Input, prepare   a fragment's width; one token's activations for it; how to make them
//   Fragment, unpack       `cols` columns of one vector of rows, ready to multiply; how to get them from a panel
//   tile                   sums[token][vector] += inputs[token] * fragments[vector]
//   chains                 how many sums a tile needs, so as not to wait for each step of one
//   block_tokens           the most that pass stationary weights at a time, so that their sums stay in a near cache
//   slice_fragments        the width of a slice
//   vectors, tile_tokens   the size of a slice's tile
//   tiles                  that tile, for each of `count` fragments of a slice
//
// `Many` says that a fragment serves several tokens, so that more work in `unpack` may pay.

/// What a format asks of activations that become bytes: see integer_dots.inc.
struct InputRange {
  int centre;
  int limit;
};

/// Where sum `i` of a tile lies.
template <int Vectors, int Stride = strip_rows>
[[gnu::always_inline]] inline float* sum_at(float* sums, int i) {
  return sums + i / Vectors * Stride + i % Vectors * lanes;
}

/// Products in F32, or with `Pairs` two at a time in BF16.
template <bool Pairs>
struct FloatDot {
  static constexpr int cols = 8;
  static constexpr int steps = Pairs ? cols / 2 : cols;
  static constexpr int slice_fragments = 64 / steps;
  static constexpr int chains = 4;
  static constexpr int block_tokens = 96;
  static constexpr int tile_tokens = 6;
  static constexpr int vectors = tile_vectors;

  struct Input {
    std::conditional_t<Pairs, std::uint32_t, float> values[steps];
  };
  struct Fragment {
    std::conditional_t<Pairs, U, F> values[steps];
  };

  static void prepare(InputRange /*range*/, const float* x, int count, Input& input) {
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
    constexpr unsigned fragments = layout.cols / cols;
    const std::byte* unit = panel + std::size_t{fragment / fragments} * layout.bytes;
#pragma GCC unroll 8
    for (int k = 0; k < steps; ++k) {
      if constexpr (Kind == Format::fp8) {
        const std::byte* const pairs = unit + layout.codes + std::size_t{fragment % fragments} * cols * panel_rows;
        const F scale = load(unit + sizeof(float) * row) * 256.0F;
        out.values[k] = load_e4m3(pairs + 2 * (k / 2 * panel_rows + row), k % 2) * scale;
      } else if constexpr (Kind == Format::f16) {
        out.values[k] = load_f16(unit + 2 * (k * panel_rows + row));
      } else if constexpr (Kind == Format::bf16 && !Pairs) {
        const U pairs = load<U>(unit + 4 * (k / 2 * panel_rows + row));
        out.values[k] = F(k % 2 == 0 ? pairs << 16 : pairs & 0xffff0000U);
      } else {
        std::memcpy(&out.values[k], unit + 4 * (k * panel_rows + row), sizeof(F));
      }
    }
  }

  template <int Vectors, int Tokens, bool>
  [[gnu::always_inline]] static void tile(const Fragment* fragments, const Input* inputs, float* sums) {
    F held[Tokens * Vectors];
#pragma GCC unroll 32
    for (int i = 0; i < Tokens * Vectors; ++i) held[i] = load(sum_at<Vectors>(sums, i));
    add_products<Vectors>(fragments, inputs, held);
#pragma GCC unroll 32
    for (int i = 0; i < Tokens * Vectors; ++i) store(sum_at<Vectors>(sums, i), held[i]);
  }

  template <int Tokens, class Ahead>
  [[gnu::always_inline]] static void tiles(const Fragment* fragments, const Input* inputs, int count, float* sums,
                                           Ahead& ahead) {
    F held[Tokens * vectors];
#pragma GCC unroll 32
    for (int i = 0; i < Tokens * vectors; ++i) held[i] = load(sum_at<vectors>(sums, i));
    for (; count > 0; --count, fragments += vectors, ++inputs) {
      ahead.step();
      add_products<vectors>(fragments, inputs, held);
    }
#pragma GCC unroll 32
    for (int i = 0; i < Tokens * vectors; ++i) store(sum_at<vectors>(sums, i), held[i]);
  }

  template <int Vectors, int Size>
  [[gnu::always_inline]] static void add_products(const Fragment* fragments, const Input* inputs, F (&sums)[Size]) {
#pragma GCC unroll 8
    for (int k = 0; k < steps; ++k) {
#pragma GCC unroll 32
      for (int i = 0; i < Size; ++i) {
        const auto x = splat(inputs[i / Vectors * slice_fragments].values[k]);
        if constexpr (Pairs) {
          sums[i] = in_order(dot_bf16(sums[i], fragments[i % Vectors].values[k], x));
        } else {
          sums[i] = in_order(fma(fragments[i % Vectors].values[k], x, sums[i]));
        }
      }
    }
  }
};
