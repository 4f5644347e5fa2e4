// The arithmetic of float weights. Like those in integer_dots.inc, each struct here has:
//
//   cols, Input, prepare   a block's width; one token's activations for it; how to make them
//   Block, unpack          one vector of rows of a block, ready to multiply; how to get it from a panel
//   tile                   sums[token][vector] += inputs[token][block] * blocks[block][vector], over `count` blocks

/// The weights that the next chunk will need, which a tile asks for a few lines at a time while it works.
struct ReadAhead {
  const std::byte* strip = nullptr;
  std::size_t panel_bytes = 0;
  std::size_t at = 0;
  std::size_t end = 0;
  std::size_t pace = 0;  ///< bytes of each panel to a step

  [[gnu::always_inline]] void step() {
    if (at >= end) [[likely]]
      return;
    for (const std::size_t stop = at + pace; at < stop; at += line_bytes) {
#pragma GCC unroll 4
      for (int panel = 0; panel < strip_panels; ++panel) prefetch(strip, panel * panel_bytes + at);
    }
  }
};

/// Products in F32, or with `Pairs` two at a time in BF16.
template <bool Pairs>
struct FloatDot {
  static constexpr int cols = 8;
  static constexpr int steps = Pairs ? cols / 2 : cols;
  static constexpr int chunk_blocks = 64 / steps;
  static constexpr int tile_tokens = 6;

  struct Input {
    std::conditional_t<Pairs, std::uint32_t, float> values[steps];
  };
  struct Block {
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

  template <Format Kind>
  [[gnu::always_inline]] static void unpack(const std::byte* panel, unsigned block, int row, Block& out) {
    constexpr UnitLayout layout(Kind);
    const std::byte* unit = panel + std::size_t{block} * layout.bytes;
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

  template <int Vectors, int Tokens>
  [[gnu::always_inline]] static void tile(const Block* blocks, const Input* inputs, int count, float* sums,
                                          ReadAhead& ahead) {
    F tile[Tokens][Vectors];
#pragma GCC unroll 32
    for (int i = 0; i < Tokens * Vectors; ++i)
      tile[i / Vectors][i % Vectors] = load(sums + i / Vectors * strip_rows + i % Vectors * lanes);
    for (; count > 0; --count, blocks += Vectors, ++inputs) {
      ahead.step();
#pragma GCC unroll 8
      for (int k = 0; k < steps; ++k) {
#pragma GCC unroll 32
        for (int i = 0; i < Tokens * Vectors; ++i) {
          F& sum = tile[i / Vectors][i % Vectors];
          const auto x = splat(inputs[i / Vectors * chunk_blocks].values[k]);
          if constexpr (Pairs) {
            sum = dot_bf16(sum, blocks[i % Vectors].values[k], x);
          } else {
            sum = fma(blocks[i % Vectors].values[k], x, sum);
          }
        }
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < Tokens * Vectors; ++i)
      store(sums + i / Vectors * strip_rows + i % Vectors * lanes, tile[i / Vectors][i % Vectors]);
  }
};
