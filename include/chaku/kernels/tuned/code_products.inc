// The inner loop of attention over a quantised cache: a few of the cache's codes times each query's levels.

/// Two products of 8-bit codes overflow a 16-bit half, so a back end that sums in halves multiplies those as words.
template <class Pages>
inline constexpr bool in_words = sums_in_halves && !Pages::has_nibbles;

/// Eight codes to a lane.
struct Octet {
  U low;
  U high;
};

/// Byte `i` of a lane becomes 16 if its bit `4 + i` is set, and otherwise 0.
[[gnu::always_inline]] inline U fifth_bits(U x) {
  const auto own = Bytes(x & 0x80402010U);
  const auto sixteen = Bytes(splat(0x10101010U));
  return U(own < sixteen ? own : sixteen);
}

/// Column `v` of a tile's codes. Keys have their fifth bits after the page's quad.
template <class Pages, bool AreKeys>
[[gnu::always_inline]] inline Octet load_octet(const std::byte* from, std::size_t quad_bytes, int v) {
  const U first = load<U>(from);
  if constexpr (!Pages::has_nibbles) return {first, load<U>(from + quad_bytes)};
  const Octet nibbles{first & 0x0f0f0f0fU, first >> 4 & 0x0f0f0f0fU};
  if constexpr (!AreKeys) return nibbles;
  const int slot = v % panel_vectors * lanes;
  const U fifths = look_up(from - 4 * slot + quad_bytes, U(lane_indices() + slot) * 0x01010101U);
  return {nibbles.low | fifth_bits(fifths << 4), nibbles.high | fifth_bits(fifths)};
}

/// Where a step's codes are, for one column of a tile.
struct ColumnCodes {
  const std::byte* first;
  std::size_t quad_bytes;
  std::size_t octet_bytes;
  int column;
};

template <class Pages>
struct CodeProducts {
  /// A half holds the products of four quads of 5-bit codes.
  static constexpr bool in_halves = sums_in_halves && Pages::has_nibbles;
  /// The dimensions or positions that `add` takes.
  static constexpr std::size_t step = in_halves ? 16 : 8;
  /// A back end that takes its codes as signed flips the top bit of 8-bit ones, which takes 128 from them.
  static constexpr bool flips = signed_codes && !Pages::has_nibbles;

  /// Adds the products of each column's codes and each row's levels, which are `stride` apart, to the sums.
  template <bool AreKeys, class Vector, int Rows, int Vectors>
  [[gnu::always_inline]] static void add(Vector (&sums)[Rows][Vectors], const ColumnCodes (&codes)[Vectors],
                                         const std::byte* levels, std::size_t stride) {
    if constexpr (in_words<Pages>) {
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part) add_words_of(part, sums, codes, levels + 4 * part, stride);
    } else {
#pragma GCC unroll 16
      for (int v = 0; v < Vectors; ++v) {
        U quads[step / 4];
#pragma GCC unroll 2
        for (std::size_t i = 0; i < step / 8; ++i) {
          const auto [first, quad_bytes, octet_bytes, column] = codes[v];
          const Octet octet = load_octet<Pages, AreKeys>(first + i * octet_bytes, quad_bytes, column);
          quads[2 * i] = octet.low ^ (flips ? 0x80808080U : 0);
          quads[2 * i + 1] = octet.high ^ (flips ? 0x80808080U : 0);
        }
        if (in_halves) reread_memory();  // or the last column's levels would be kept, and spilled
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) sums[row][v] = in_order(dot(sums[row][v], quads, levels + row * stride));
      }
    }
  }

 private:
  [[gnu::always_inline]] static U splat_at(const std::byte* from) { return splat(read_as<std::uint32_t>(from)); }

  [[gnu::always_inline]] static U dot(U sum, const U (&quads)[step / 4], const std::byte* levels) {
    U dots = in_halves ? U{} : sum;
#pragma GCC unroll 4
    for (std::size_t q = 0; q < step / 4; ++q) dots = in_order(dot_bytes(dots, quads[q], splat_at(levels + 4 * q)));
    return in_halves ? sum + U(total(dots)) : dots;
  }

  /// The even or the odd codes of one of the two quads.
  template <class Vector, int Rows, int Vectors>
  [[gnu::always_inline]] static void add_words_of(int part, Vector (&sums)[Rows][Vectors],
                                                  const ColumnCodes (&codes)[Vectors], const std::byte* levels,
                                                  std::size_t stride) {
    reread_memory();  // a quad that stayed in a register for its odd words would spill a sum
    Vector words[Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      const auto quad = load<Vector>(codes[v].first + part / 2 * codes[v].quad_bytes);
      words[v] = in_order(part % 2 == 0 ? quad & 0x00ff00ffU : high_bytes(quad));
    }
#pragma GCC unroll 32
    for (int i = 0; i < Rows * Vectors; i += 2) {
      const U x = splat_at(levels + i / Vectors * stride);
      const Vector first = in_order(dot_words(U{}, words[i % Vectors], x));
      const Vector second = in_order(dot_words(U{}, words[i % Vectors + 1], x));
      Vector* const own = &sums[i / Vectors][i % Vectors];
      own[0] = in_order(own[0] + first);
      own[1] = in_order(own[1] + second);
    }
  }
};
