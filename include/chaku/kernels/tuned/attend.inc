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

/// A position's place in the job's segment, or the nearer end.
inline int within(const SegmentAttention& job, int position) {
  return std::clamp(position - job.position, 0, segment_positions);
}

/// Turns `Count` vectors of a row's scores into weights, and adds those to `total` in order.
template <int Count>
[[gnu::always_inline]] inline void weigh(float* scores, F highest, float scale, F& total) {
  F weights[Count];
#pragma GCC unroll 4
  for (int v = 0; v < Count; ++v) weights[v] = (load(scores + v * lanes) - highest) * scale;
  exp(weights);
#pragma GCC unroll 4
  for (int v = 0; v < Count; ++v) {
    store(scores + v * lanes, weights[v]);
    total += weights[v];
  }
}

/// Masks the scores of `rows` queries from `top` on, which reach from position `first` to `last` of the segment, and
/// takes their exponentials. The division by their sum waits for the last segment. All the rows' maxima come first, as
/// one row alone would wait for each of its own steps.
[[gnu::noinline]] inline void softmax(const SegmentAttention& job, int top, int rows, int first, int last,
                                      float (*scores)[segment_positions]) {
  constexpr float masked = -1e30F;
  constexpr int together = registers / 8;
  const int begin = first / page_positions * page_positions;
  const int end = round_up(last, page_positions);
  F highest[tallest_tile];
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
  for (int row = 0; row < rows; ++row) {
    F total{};
    int i = begin;
    for (; i + together * lanes <= end; i += together * lanes)
      weigh<together>(scores[row] + i, highest[row], scale, total);
    for (; i < end; i += lanes) weigh<1>(scores[row] + i, highest[row], scale, total);
    if (top + row >= job.rows) continue;
    float* const tail = job.partials + (top + row) * partial_size(job.head_dim) + partial_tail(job.head_dim);
    tail[0] = highest[row][0] * scale;
    tail[1] = lane_sums(total)[0];
  }
}

/// `Rows` queries, of which the last may be padding, and the positions [first, last) of the segment that any of them
/// sees.
template <int Rows>
class TileExtent {
 public:
  TileExtent(const SegmentAttention& job, int row) : job_(job), row_(row), rows_(std::min(Rows, job.rows - row)) {
    for (int i = row; i < row + rows_; ++i) {
      first_ = std::min(first_, within(job, job.visible[i].first));
      last_ = std::max(last_, within(job, job.visible[i].last));
    }
  }

 protected:
  /// Enough independent sums to hide their latency.
  static constexpr int vectors = std::min(widest_tile / lanes, std::max(tile_vectors, 8 / Rows));
  static constexpr int width = vectors * lanes;

  float* partial(int row) const { return job_.partials + (row_ + row) * partial_size(job_.head_dim); }

  const SegmentAttention& job_;
  int row_;
  int rows_;
  int first_ = segment_positions;
  int last_ = 0;
};

/// `Rows` queries against one segment of a cache of floats.
template <class Value, int Rows>
class FloatTile : TileExtent<Rows> {
  using Extent = TileExtent<Rows>;
  using Extent::first_, Extent::last_, Extent::job_, Extent::row_, Extent::rows_, Extent::partial;
  using Extent::vectors, Extent::width;

 public:
  using Extent::Extent;

  [[gnu::noinline]] void run() {
    score();
    softmax(job_, row_, Rows, first_, last_, scores_);
    mix();
  }

 private:
  const Value* keys(int page) const { return reinterpret_cast<const Value*>(job_.pages[page]); }

  /// S = Q K^T, with positions in the lanes.
  void score() {
    const std::size_t depth = job_.head_dim;
    const float* queries = job_.queries + row_ * depth;
    for (int position = first_ / width * width; position < last_; position += width) {
      const int page = position / page_positions;
      F sums[Rows][vectors] = {};
      for (std::size_t k = 0; k < depth; ++k) {
        F right[vectors];
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) {
          const Value* line = keys(page + v / panel_vectors) + k * page_positions;
          if (v % panel_vectors == 0) prefetch<Level::second>(line, depth * page_positions * sizeof(Value));
          right[v] = load_cached(line + v % panel_vectors * lanes);
        }
        add_outer_product(sums, queries + k, depth, right);
      }
#pragma GCC unroll 32
      for (int i = 0; i < Rows * vectors; ++i)
        store(&scores_[i / vectors][position + i % vectors * lanes], sums[i / vectors][i % vectors]);
    }
  }

  /// O = P V, with a head's dimensions in the lanes. A position that a row cannot see adds exactly zero to it.
  void mix() {
    const std::size_t head_dim = job_.head_dim;
    for (std::size_t dim = 0; dim < head_dim; dim += width) {
      F sums[Rows][vectors] = {};
      for (int page = first_ / page_positions; page * page_positions < last_; ++page) {
        const Value* values = keys(page) + page_positions * head_dim + dim;
        const std::byte* next = job_.next_pages[page];
        const int count = std::min(page_positions, last_ - page * page_positions);
        for (int k = 0; k < count; ++k, values += head_dim) {
          F right[vectors];
#pragma GCC unroll 8
          for (int v = 0; v < vectors; ++v) {
            if (v * lanes * sizeof(Value) % line_bytes == 0)
              prefetch<Level::second>(next, (dim * page_positions + k * width + v * lanes) * sizeof(Value));
            right[v] = load_cached(values + v * lanes);
          }
          add_outer_product(sums, &scores_[0][page * page_positions + k], segment_positions, right);
        }
      }
#pragma GCC unroll 32
      for (int i = 0; i < Rows * vectors; ++i) {
        if (i / vectors < rows_)
          store(partial(i / vectors) + dim + i % vectors * lanes, sums[i / vectors][i % vectors]);
      }
    }
  }

  alignas(line_bytes) float scores_[Rows][segment_positions];
};

template <template <class, int> class Tile, class Stored>
void attend_rows(const SegmentAttention& job) {
  for (int row = 0; row < job.rows;) {
    const int left = job.rows - row;
    if (left == 1) {
      Tile<Stored, 1>(job, row++).run();
    } else if (left == 2) {
      Tile<Stored, 2>(job, std::exchange(row, row + 2)).run();
    } else if (left <= 4 || left == 7 || left == 8) {
      Tile<Stored, 4>(job, std::exchange(row, row + 4)).run();
    } else {
      Tile<Stored, tallest_tile>(job, std::exchange(row, row + tallest_tile)).run();
    }
  }
}

/// The online softmax: two partial results become one. The side with the lower highest score is scaled down to the
/// other's, by a factor that is found for a vector of rows at a time.
inline void merge(float* totals, const float* partials, int rows, int head_dim) {
  const int tail = partial_tail(head_dim);
  const int size = partial_size(head_dim);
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
      for (int i = 0; i < head_dim; i += lanes) store(totals + i, fma(load(lower + i), factor, load(higher + i)));
      totals[tail + 1] = fma(splat(lower[tail + 1]), factor, splat(higher[tail + 1]))[0];
      totals[tail] = higher[tail];
    }
  }
}
