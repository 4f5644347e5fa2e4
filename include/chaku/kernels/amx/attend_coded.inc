// Attention over a quantised cache, on tiles of int8. The integer sums are those of tuned/attend_coded.inc, and they
// are scaled as they are there, so the bits are the same. Until then, they lie in arrays of floats.

/// 32 by 32 codes, as right tiles.
struct CodedPiece {
  static constexpr int octets = square_side / 8;

  /// Vector `v` of a side's octet.
  [[gnu::always_inline]] void put(int side, int octet, int v, Octet codes) {
    store(quads[side][2 * octet] + v * lanes, F(codes.low));
    store(quads[side][2 * octet + 1] + v * lanes, F(codes.high));
  }

  /// Adds the product of some rows' levels and this piece to the square.
  [[gnu::always_inline]] void multiply(const Tiles& tiles, const std::byte* levels, std::size_t stride) const {
    Tiles::load_right(quads[0], quads[1]);
    tiles.multiply<TileValues::signed_by_unsigned>(levels, stride);
  }

  alignas(line_bytes) std::uint32_t quads[2][2 * octets][panel_rows];
};

/// S = Q K^T. As each line is read, the same one of the next segment is on its way.
template <class Pages>
struct CodedScores {
  using Piece = CodedPiece;

  [[gnu::noinline]] static void write(const Tiles& tiles, QuerySquare& square) {
    const SegmentAttention& job = square.job;
    CodedScores product{tiles, square};
    multiply_pieces(product, square.positions, {0, job.head_dim});
    const int rows = square.rows;
    const std::size_t stride = job.head_dim;
    for (int position = square.positions.first; position < square.positions.last; position += square_side) {
      F scales[square_side / lanes];
#pragma GCC unroll 8
      for (int v = 0; v < square_side / lanes; ++v) scales[v] = F(scales_at(job, position + v * lanes) << 16);
      const float* queries = square.queries();
      for (int row = 0; row < rows; ++row, queries += stride) {
        const auto query = read_as<Rounding>(queries);
#pragma GCC unroll 8
        for (int v = 0; v < square_side / lanes; ++v) {
          float* const scores = square.scores[row] + position + v * lanes;
          store(scores, centred_sums(load<U>(scores), query, Pages::Key::centre) * (scales[v] * query.scale));
        }
      }
    }
  }

  [[gnu::always_inline]] void unpack(int position, int first_dim, Piece& piece) const {
    const int dims = square.job.head_dim - first_dim;
    for (int side = 0; side < 2; ++side) {
      const std::byte* const slice = square.job.pages[position / page_positions + side];
      const std::byte* const next = square.next_pages()[position / page_positions + side];
#pragma GCC unroll 4
      for (int octet = 0; octet < Piece::octets; ++octet) {
        const std::size_t at = Pages::key_octet(first_dim + 8 * octet);
        prefetch_run<2 * line_bytes, Level::second>(next, at - line_bytes);
        for (int v = 0; v < panel_vectors; ++v) {
          piece.put(side, octet, v,
                    8 * octet < dims ? load_octet<Pages, true>(slice + at + sizeof(U) * v, Pages::key_quad_bytes, v)
                                     : Octet{});
        }
      }
    }
  }

  [[gnu::always_inline]] void multiply(int position, int dim, const Piece& piece) const {
    const int head_dim = square.job.head_dim;
    if (dim == 0) tiles.zero_sums();
    piece.multiply(tiles, reinterpret_cast<const std::byte*>(square.queries()) + sizeof(Rounding) + dim,
                   sizeof(float) * head_dim);
    if (dim + square_side >= head_dim) tiles.store_sums(square.scores[0] + position, segment_positions);
  }

  const Tiles& tiles;
  QuerySquare& square;
};

/// O = P V, with V's scales folded into the weights.
template <class Pages>
class CodedMix {
 public:
  using Piece = CodedPiece;

  CodedMix(const Tiles& tiles, const QuerySquare& square)
      : tiles_(tiles),
        square_(square),
        first_(square.positions.first),
        count_(square.positions.last - first_),
        blocks_(ceil_div(count_, block_positions)) {}

  [[gnu::noinline]] void write() {
    round_weights();
    multiply_pieces(*this, {0, square_.job.value_dim}, square_.positions);
  }

  [[gnu::always_inline]] void unpack(int dim, int position, Piece& piece) const {
    const std::size_t value_dim = square_.job.value_dim;
#pragma GCC unroll 4
    for (int octet = 0; octet < Piece::octets; ++octet) {
      const int page = position / page_positions + octet / 2;
      const std::size_t at = Pages::value_octet(value_dim, octet % 2 * 8) + 4 * dim;
      const std::byte* const values = square_.job.pages[page] + at;
      prefetch_run<2 * line_bytes, Level::second>(square_.next_pages()[page], at);
      if (!Pages::has_nibbles)
        prefetch_run<2 * line_bytes, Level::second>(square_.next_pages()[page], at + 4 * value_dim);
#pragma GCC unroll 2
      for (int v = 0; v < 2 * panel_vectors; ++v) {
        piece.put(v / panel_vectors, octet, v % panel_vectors,
                  load_octet<Pages, false>(values + sizeof(U) * v, 4 * value_dim, v));
      }
    }
  }

  [[gnu::always_inline]] void multiply(int dim, int position, const Piece& piece) {
    const int at = position - first_;
    const bool is_last = at + square_side == count_;
    if (at % block_positions == 0) tiles_.zero_sums();
    piece.multiply(tiles_, levels_[0] + at, segment_positions);
    if (is_last || block_positions == square_side) tiles_.store_sums(sums_[at / block_positions][0], square_side);
    if (is_last) add_blocks(dim);
  }

 private:
  /// The weights that share a scale, as in `CodedTile`.
  static constexpr int block_positions = Pages::has_nibbles ? segment_positions : square_side;
  static constexpr int most_blocks = segment_positions / block_positions;

  [[gnu::always_inline]] void round_weights() {
    for (int at = 0; at < count_; at += block_positions) {
      const int count = block_positions == square_side ? square_side : count_ / square_side * square_side;
      F scales[block_positions / lanes];
      for (int i = 0; i < count; i += lanes)
        scales[i / lanes] = F(scales_at(square_.job, first_ + at + i) & 0xffff0000U);
      for (int row = 0; row < square_.rows; ++row) {
        alignas(line_bytes) float weights[block_positions];
        for (int i = 0; i < count; i += lanes)
          store(weights + i, load(square_.scores[row] + first_ + at + i) * scales[i / lanes]);
        roundings_[at / block_positions][row] = round_levels<false>(weights, count, levels_[row] + at);
      }
    }
  }

  /// Scales the blocks' sums for 32 dimensions, and adds them in order.
  [[gnu::always_inline]] void add_blocks(int dim) const {
    const int rows = square_.rows;
    const int blocks = most_blocks == 1 ? 1 : blocks_;
    const std::size_t stride = partial_size(square_.job.value_dim);
    float* to = square_.partial(0) + dim;
    for (int row = 0; row < rows; ++row, to += stride) {
      F out[square_side / lanes] = {};
      for (int block = 0; block < blocks; ++block) {
        const Rounding rounding = roundings_[block][row];
#pragma GCC unroll 8
        for (int v = 0; v < square_side / lanes; ++v) {
          out[v] = fma(centred_sums(load<U>(sums_[block][row] + v * lanes), rounding, Pages::Value::centre),
                       splat(rounding.scale), out[v]);
        }
      }
#pragma GCC unroll 8
      for (int v = 0; v < square_side / lanes; ++v) store(to + v * lanes, out[v]);
    }
  }

  alignas(line_bytes) std::byte levels_[square_side][segment_positions];
  alignas(line_bytes) float sums_[most_blocks][square_side][square_side];
  Rounding roundings_[most_blocks][square_side];
  const Tiles& tiles_;
  const QuerySquare& square_;
  int first_;  // of the positions
  int count_;
  int blocks_;
};

/// Not for a latent cache.
template <class Pages>
void attend_coded(const SegmentAttention& job) {
  Tiles tiles(square_side);
  for (int top = 0; top < job.rows; top += square_side) {
    QuerySquare square(job, top);
    tiles.set_rows(square.rows);
    CodedScores<Pages>::write(tiles, square);
    square.take_softmax();
    CodedMix<Pages>(tiles, square).write();
  }
}
