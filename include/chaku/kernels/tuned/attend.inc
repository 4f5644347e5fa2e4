// FlashAttention's inner step: one segment, a few queries at a time. The queries are the heads of a group and the
// tokens alike, so K and V come from memory once for all of them. While K is in use V is on its way, and while V is,
// the next K.

[[gnu::always_inline]] inline F load_cached(const float* from) { return load(from); }
[[gnu::always_inline]] inline F load_cached(const std::uint16_t* from) { return load_f16(from); }

/// `sums[row][v] += left[row][k] * right[v]`, for one `k`.
template <int Rows, int Vectors>
[[gnu::always_inline]] inline void add_outer_product(F (&sums)[Rows][Vectors], const float* left, std::size_t stride,
                                                     const F (&right)[Vectors]) {
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    F& sum = sums[i / Vectors][i % Vectors];
    sum = fma(right[i % Vectors], splat(left[i / Vectors * stride]), sum);
  }
}

/// The usual count of query heads to a wide KV head. One token's are one tile where the registers allow: a second tile
/// would find nothing left to prefetch, and so leave memory idle.
inline constexpr int whole_group = 8;

/// A position's place in the job's segment, or the nearer end.
inline int within(const SegmentAttention& job, int position) {
  return std::clamp(position - job.position, 0, segment_positions);
}

/// Turns `Count` vectors of a row's scores into weights, 2^((score - highest) * factor), and adds those to `total` in
/// order. That is 2^n 2^r, with a minimax polynomial for |r| <= 1/2, good to 2e-7. Below 2^-86 a weight is 0, which
/// keeps subnormal floats out of later products and lets a very low score stand for a mask.
template <int Count>
[[gnu::always_inline]] inline void weigh(float* scores, F highest, F factor, F lowest, F& total) {
  constexpr float shift = 0x1.8p23F + 127;  // adding it leaves n in a float's lowest bits, with an exponent's bias
  constexpr float terms[] = {0.00967151672F, 0.0555073358F, 0.240222424F, 0.693147004F, 1};
  F powers[Count];
  F r[Count];
  F series[Count];
#pragma GCC unroll 4
  for (int v = 0; v < Count; ++v) {
    const F below = at_least(load(scores + v * lanes) - highest, lowest);
    const F shifted = in_order(fma(below, factor, splat(shift)));
    r[v] = fma(below, factor, shift - shifted);
    powers[v] = shifted < shift - 86 ? F{} : F(U(shifted) << 23);
    series[v] = splat(0.00132647366F);
  }
#pragma GCC unroll 20
  for (int i = 0; i < 5 * Count; ++i) series[i % Count] = fma(series[i % Count], r[i % Count], splat(terms[i / Count]));
#pragma GCC unroll 4
  for (int v = 0; v < Count; ++v) {
    const F weights = in_order(series[v] * powers[v]);
    store(scores + v * lanes, weights);
    total += weights;
  }
}

/// Masks the scores of `rows` queries from `top` on, which reach from position `first` to `last` of the segment, and
/// takes their exponentials. The division by their sum waits for the last segment. All the rows' maxima come first, as
/// one row alone would wait for each of its own steps.
[[gnu::noinline]] inline void softmax(const SegmentAttention& job, int top, int rows, int first, int last,
                                      float (*scores)[segment_positions]) {
  constexpr float masked = -1e30F;
  constexpr int together = 4;
  const int begin = first / page_positions * page_positions;
  const int end = round_up(last, page_positions);
  F highest[whole_group];
  for (int row = 0; row < rows; ++row) {
    const Visible seen = top + row < job.rows ? job.visible[top + row] : Visible{0, 0};
    if (job.soft_cap > 0) soft_cap(scores[row] + begin, job.soft_cap / job.scale, end - begin);
    F maxima = splat(masked);
    if (seen.first <= job.position && seen.last >= job.position + segment_positions) {  // as most of a long text is
#pragma GCC unroll 32
      for (int i = 0; i < segment_positions; i += lanes) maxima = at_least(maxima, load(scores[row] + i));
    } else {
      const int from = within(job, seen.first);
      const int to = within(job, seen.last);
      std::fill(scores[row] + begin, scores[row] + std::max(begin, from), masked);
      std::fill(scores[row] + std::max(begin, to), scores[row] + end, masked);
      if (from == to) maxima = F{};  // a row that sees nothing gets weights of 0
      for (int i = begin; i < end; i += lanes) maxima = at_least(maxima, load(scores[row] + i));
    }
    highest[row] = lane_maximum(maxima);
  }
  const float scale = job.scale;
  const F factor = splat(scale * std::numbers::log2e_v<float>);
  const F lowest = -100.0F / factor;  // keeps a masked score's r small
  for (int row = 0; row < rows; ++row) {
    F total{};
    int i = begin;
    for (; i + together * lanes <= end; i += together * lanes)
      weigh<together>(scores[row] + i, highest[row], factor, lowest, total);
    for (; i < end; i += lanes) weigh<1>(scores[row] + i, highest[row], factor, lowest, total);
    if (top + row >= job.rows) continue;
    float* const tail = job.partials + (top + row) * partial_size(job.value_dim) + partial_tail(job.value_dim);
    tail[0] = highest[row][0] * scale;
    tail[1] = lane_sums(total)[0];
  }
}

/// The positions [first, last) of the segment that any of `rows` queries from `top` on sees.
inline Visible seen_by(const SegmentAttention& job, int top, int rows) {
  Visible seen{segment_positions, 0};
  for (int i = top; i < top + rows; ++i) {
    seen = {std::min(seen.first, within(job, job.visible[i].first)),
            std::max(seen.last, within(job, job.visible[i].last))};
  }
  return seen;
}

/// `Rows` queries, of which the last may be padding, and their scores against one segment.
template <int Rows>
struct Tile {
  /// Enough independent sums to hide their latency.
  static constexpr int vectors = Rows > tallest_tile ? 2
                                                     : std::min(widest_tile / lanes, std::max(tile_vectors, 8 / Rows));
  static constexpr int width = vectors * lanes;

  Tile(const SegmentAttention& whole, int row)
      : job(whole), top(row), rows(std::min(Rows, job.rows - row)), seen(seen_by(job, top, rows)) {}

  const float* queries() const { return job.queries + top * job.head_dim; }
  float* partial(int row) const { return job.partials + (top + row) * partial_size(job.value_dim); }

  /// What to prefetch. The first tile asks for the next segment, and the others only for lines that they have.
  const SegmentPages& next_pages() const { return top == 0 ? job.next_pages : job.pages; }

  /// A page's values, which lie `offset` bytes into its slice, or are a latent's at `size` bytes each.
  const std::byte* values(int page, std::size_t offset, std::size_t size) const {
    return job.latent_room != nullptr ? job.latent_room + size * page * page_positions * job.value_dim
                                      : job.pages[page] + offset;
  }

  const SegmentAttention& job;
  int top;
  int rows;
  Visible seen;
  alignas(line_bytes) float scores[Rows][segment_positions];
};

/// S = Q K^T, with positions in the lanes, for keys that are floats from `offset` bytes into each slice. If those begin
/// after dimension 0, their products are added to the scores.
template <class Value, int Rows>
[[gnu::noinline]] void score_floats(Tile<Rows>& tile, int first_dim = 0, std::size_t offset = 0) {
  constexpr int vectors = Tile<Rows>::vectors;
  constexpr int width = Tile<Rows>::width;
  const SegmentAttention& job = tile.job;
  const std::size_t stride = job.head_dim;
  const std::size_t depth = stride - first_dim;
  const std::size_t to_values = job.latent_room != nullptr ? 0 : depth * page_positions * sizeof(Value);
  const float* const queries = tile.queries() + first_dim;
  for (int position = tile.seen.first / width * width; position < tile.seen.last; position += width) {
    const int page = position / page_positions;
    F sums[Rows][vectors] = {};
    for (std::size_t k = 0; k < depth; ++k) {
      F right[vectors];
#pragma GCC unroll 8
      for (int v = 0; v < vectors; ++v) {
        const Value* line =
            reinterpret_cast<const Value*>(job.pages[page + v / panel_vectors] + offset) + k * page_positions;
        if (v % panel_vectors == 0) prefetch<Level::second>(line, to_values);
        right[v] = load_cached(line + v % panel_vectors * lanes);
      }
      add_outer_product(sums, queries + k, stride, right);
    }
#pragma GCC unroll 32
    for (int i = 0; i < Rows * vectors; ++i) {
      float* const to = &tile.scores[i / vectors][position + i % vectors * lanes];
      store(to, first_dim > 0 ? load(to) + sums[i / vectors][i % vectors] : sums[i / vectors][i % vectors]);
    }
  }
}

/// O = P V, with a head's dimensions in the lanes. A position that a row cannot see adds exactly zero to it.
template <class Value, int Rows>
[[gnu::noinline]] void mix_floats(const Tile<Rows>& tile) {
  constexpr int vectors = Tile<Rows>::vectors;
  constexpr int width = Tile<Rows>::width;
  const std::size_t value_dim = tile.job.value_dim;
  const auto [first, last] = tile.seen;
  for (std::size_t dim = 0; dim < value_dim; dim += width) {
    F sums[Rows][vectors] = {};
    for (int page = first / page_positions; page * page_positions < last; ++page) {
      const Value* values =
          reinterpret_cast<const Value*>(tile.values(page, sizeof(Value) * page_positions * value_dim, sizeof(Value))) +
          dim;
      const std::byte* next = tile.next_pages()[page];
      const int count = std::min(page_positions, last - page * page_positions);
      for (int k = 0; k < count; ++k, values += value_dim) {
        F right[vectors];
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) {
          if (v * lanes * sizeof(Value) % line_bytes == 0)
            prefetch<Level::second>(next, (dim * page_positions + k * width + v * lanes) * sizeof(Value));
          right[v] = load_cached(values + v * lanes);
        }
        add_outer_product(sums, &tile.scores[0][page * page_positions + k], segment_positions, right);
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < Rows * vectors; ++i) {
      if (i / vectors < tile.rows)
        store(tile.partial(i / vectors) + dim + i % vectors * lanes, sums[i / vectors][i % vectors]);
    }
  }
}

/// The online softmax: two partial results become one. The side with the lower highest score is scaled down to the
/// other's, by a factor that is found for a vector of rows at a time.
inline void merge(float* totals, const float* partials, int rows, int value_dim) {
  const int tail = partial_tail(value_dim);
  const int size = partial_size(value_dim);
  for (int top = 0; top < rows; top += lanes) {
    const int count = std::min(lanes, rows - top);
    float factors[lanes] = {};
    for (int row = 0; row < count; ++row)
      factors[row] = -std::abs(totals[row * size + tail] - partials[row * size + tail]);
    store(factors, exp(load(factors)));
    for (int row = 0; row < count; ++row, totals += size, partials += size) {
      if (partials[tail + 1] == 0) continue;
      if (totals[tail + 1] == 0) {
        std::memcpy(totals, partials, sizeof(float) * size);
        continue;
      }
      const bool rises = partials[tail] > totals[tail];
      const float* lower = rises ? totals : partials;
      const float* higher = rises ? partials : totals;
      const F factor = splat(factors[row]);
      for (int i = 0; i < value_dim; i += lanes) store(totals + i, fma(load(lower + i), factor, load(higher + i)));
      totals[tail + 1] = fma(splat(lower[tail + 1]), factor, splat(higher[tail + 1]))[0];
      totals[tail] = higher[tail];
    }
  }
}
