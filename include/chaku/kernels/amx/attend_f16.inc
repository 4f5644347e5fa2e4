// Attention over an F16 cache, on tiles of BF16. No operand is rounded to BF16, but split into a sum of BF16 parts. An
// F16 value is exactly two of them, and a query three. A softmax weight is two, to within 2^-17 of itself. Every part
// meets every other, but for the two smallest of a score.
//
// Of 32 values that are to be summed, `k` and `k + 16` share a lane. So no value moves between lanes.

/// The upper halves of two vectors' floats, where the second's lower ones are 0.
[[gnu::always_inline]] inline F bf16_pairs(F first, F second) { return F(U(first) >> 16 | U(second)); }
[[gnu::always_inline]] inline F upper_half(U bits) { return F(bits & 0xffff0000U); }

/// 32 values of each of a square's rows, as left tiles: [part, largest first][upper or lower rows].
template <int Parts>
struct SplitRows {
  /// Rows are `stride` apart. Past `count` values, they count as 0.
  [[gnu::always_inline]] void split(const float* from, std::size_t stride, int rows, int count) {
    for (int row = 0; row < rows; ++row, from += stride) {
#pragma GCC unroll 4
      for (int i = 0; i < panel_rows; i += lanes) {
        F first = load(from + i, count - i);
        F second = load(from + panel_rows + i, count - panel_rows - i);
#pragma GCC unroll 3
        for (int part = 0; part < Parts; ++part) {
          const std::uint32_t half = part < 2 ? 0x8000U : 0;  // a third part needs no rounding, and so keeps any NaN
          const F first_part = upper_half(U(first) + half);
          const F second_part = upper_half(U(second) + half);
          store(parts[part][row] + i, bf16_pairs(first_part, second_part));
          first -= first_part;
          second -= second_part;
        }
      }
    }
  }

  alignas(line_bytes) std::uint32_t parts[Parts][square_side][panel_rows];
};

/// 32 by 32 F16 values, as right tiles.
struct SplitPiece {
  /// Fills the tiles of one `side` from 32 runs of 16 values. 16 runs start at `first` and 16 at `second`, `stride`
  /// apart. Those outside `valid` may hold anything, and count as 0. As many bytes from `ahead` on are prefetched.
  [[gnu::always_inline]] void split(int side, const std::uint16_t* first, const std::uint16_t* second,
                                    std::size_t stride, Interval valid, const void* ahead) {
    if (valid.first <= 0 && valid.last >= square_side) [[likely]]
      return split<true>(side, first, second, stride, valid, ahead);
    split<false>(side, first, second, stride, valid, ahead);
  }

  /// Adds the product of `left` and this piece to the square, from the smallest parts to the largest.
  template <int Parts>
  [[gnu::always_inline]] void multiply(const Tiles& tiles, const SplitRows<Parts>& left) const {
    Tiles::load_right(low, low + 1);
#pragma GCC unroll 2
    for (int part = 1; part >= 0; --part) tiles.multiply<TileValues::bf16>(left.parts[part], line_bytes);
    Tiles::load_right(high, high + 1);
#pragma GCC unroll 3
    for (int part = Parts - 1; part >= 0; --part) tiles.multiply<TileValues::bf16>(left.parts[part], line_bytes);
  }

  TileLines high[2];
  TileLines low[2];

 private:
  template <bool AreAllValid>
  [[gnu::always_inline]] void split(int side, const std::uint16_t* first, const std::uint16_t* second,
                                    std::size_t stride, Interval valid, const void* ahead) {
#pragma GCC unroll 2
    for (int k = 0; k < tile_height; ++k) {
      prefetch<Level::second>(ahead, k * line_bytes);
      const bool has_first = AreAllValid || (k >= valid.first && k < valid.last);
      const bool has_second = AreAllValid || (k + tile_height >= valid.first && k + tile_height < valid.last);
#pragma GCC unroll 4
      for (int i = 0; i < panel_rows; i += lanes) {
        const F a = has_first ? load_f16(first + k * stride + i) : F{};
        const F b = has_second ? load_f16(second + k * stride + i) : F{};
        store(high[side].lines[k] + i, bf16_pairs(a, upper_half(U(b))));
        store(low[side].lines[k] + i, bf16_pairs(a - upper_half(U(a)), b - upper_half(U(b))));
      }
    }
  }
};

/// S = Q K^T, for up to 128 of a head's dimensions. While K is in use, V is on its way.
struct F16Scores {
  using Piece = SplitPiece;
  static constexpr int most_dims = 128;

  [[gnu::noinline]] static void add(const Tiles& tiles, QuerySquare& square, Interval dims) {
    SplitRows<3> queries[most_dims / square_side];
    for (int dim = dims.first; dim < dims.last; dim += square_side) {
      queries[dim % most_dims / square_side].split(square.queries() + dim, square.job.head_dim, square.rows,
                                                   dims.last - dim);
    }
    F16Scores product{tiles, square, queries, dims};
    multiply_pieces(product, square.positions, dims);
  }

  [[gnu::always_inline]] void unpack(int position, int dim, Piece& piece) const {
    const SegmentAttention& job = square.job;
    const int to_values = job.latent_room != nullptr ? 0 : job.head_dim * page_positions;
    for (int side = 0; side < 2; ++side) {
      const auto* const keys =
          reinterpret_cast<const std::uint16_t*>(job.pages[position / page_positions + side]) + dim * page_positions;
      piece.split(side, keys, keys + tile_height * page_positions, page_positions, {0, dims.last - dim},
                  keys + to_values);
    }
  }

  [[gnu::always_inline]] void multiply(int position, int dim, const Piece& piece) const {
    float* const scores = square.scores[0] + position;
    if (dim == dims.first) dim == 0 ? tiles.zero_sums() : tiles.load_sums(scores, segment_positions);
    piece.multiply(tiles, queries[dim % most_dims / square_side]);
    if (dim + square_side >= dims.last) tiles.store_sums(scores, segment_positions);
  }

  const Tiles& tiles;
  QuerySquare& square;
  const SplitRows<3>* queries;
  Interval dims;
};

/// O = P V, while the next K is on its way. A position that a row cannot see adds exactly zero to it.
struct F16Mix {
  using Piece = SplitPiece;

  [[gnu::noinline]] static void write(const Tiles& tiles, const QuerySquare& square) {
    SplitRows<2> weights[segment_positions / square_side];
    for (int position = square.positions.first; position < square.positions.last; position += square_side)
      weights[position / square_side].split(square.scores[0] + position, segment_positions, square.rows, square_side);
    F16Mix product{tiles, square, weights};
    multiply_pieces(product, {0, square.job.value_dim}, square.positions);
  }

  [[gnu::always_inline]] const std::uint16_t* values(int page) const {
    const SegmentAttention& job = square.job;
    const int size = page_positions * job.value_dim;
    return job.latent_room != nullptr ? reinterpret_cast<const std::uint16_t*>(job.latent_room) + page * size
                                      : reinterpret_cast<const std::uint16_t*>(job.pages[page]) + size;
  }

  [[gnu::always_inline]] void unpack(int dim, int position, Piece& piece) const {
    const int page = position / page_positions;
    for (int side = 0; side < 2; ++side) {
      piece.split(side, values(page) + dim + side * panel_rows, values(page + 1) + dim + side * panel_rows,
                  square.job.value_dim, {square.seen.first - position, square.seen.last - position},
                  square.next_pages()[page + side] + sizeof(std::uint16_t) * dim * page_positions);
    }
  }

  [[gnu::always_inline]] void multiply(int dim, int position, const Piece& piece) const {
    if (position == square.positions.first) tiles.zero_sums();
    piece.multiply(tiles, weights[position / square_side]);
    if (position + square_side == square.positions.last)
      tiles.store_sums(square.partial(0) + dim, partial_size(square.job.value_dim));
  }

  const Tiles& tiles;
  const QuerySquare& square;
  const SplitRows<2>* weights;
};

inline void attend_f16(const SegmentAttention& job) {
  if (job.latent_room != nullptr) lay_out_latent_values(job);
  Tiles tiles(line_bytes);
  for (int top = 0; top < job.rows; top += square_side) {
    QuerySquare square(job, top);
    tiles.set_rows(square.rows);
    for (int dim = 0; dim < job.head_dim; dim += F16Scores::most_dims)
      F16Scores::add(tiles, square, {dim, std::min(dim + F16Scores::most_dims, job.head_dim)});
    square.take_softmax();
    F16Mix::write(tiles, square);
  }
}
