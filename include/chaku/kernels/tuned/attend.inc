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

/// `Rows` queries, of which the last may be padding, against the positions [first, last) of the segment.
template <class Value, int Rows>
class AttentionTile {
 public:
  AttentionTile(const SegmentAttention& job, int row)
      : job_(job),
        row_(row),
        rows_(std::min(Rows, job.rows - row)),
        first_(within(job.visible[row].first)),
        last_(within(job.visible[row + rows_ - 1].last)) {}

  [[gnu::noinline]] void run() {
    score();
    for (int row = 0; row < Rows; ++row) softmax(row);
    mix();
  }

 private:
  /// Enough independent sums to hide their latency.
  static constexpr int vectors = std::min(widest_tile / lanes, std::max(tile_vectors, 8 / Rows));
  static constexpr int width = vectors * lanes;

  int within(int position) const { return std::clamp(position - job_.position, 0, segment_positions); }
  float* partial(int row) const { return job_.partials + (row_ + row) * partial_size(job_.head_dim); }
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
          if (v % panel_vectors == 0) prefetch(line, depth * page_positions * sizeof(Value));
          right[v] = load_cached(line + v % panel_vectors * lanes);
        }
        add_outer_product(sums, queries + k, depth, right);
      }
#pragma GCC unroll 32
      for (int i = 0; i < Rows * vectors; ++i)
        store(&scores_[i / vectors][position + i % vectors * lanes], sums[i / vectors][i % vectors]);
    }
  }

  /// Masks a row of scores and takes their exponentials. The division by their sum waits for the last segment.
  void softmax(int row) {
    constexpr float masked = -1e30F;
    float* scores = scores_[row];
    const int begin = first_ / page_positions * page_positions;
    const int end = round_up(last_, lanes);
    const int first = row < rows_ ? within(job_.visible[row_ + row].first) : 0;
    const int last = row < rows_ ? within(job_.visible[row_ + row].last) : 0;
    if (first == last) {
      for (int i = begin; i < end; i += lanes) store(scores + i, F{});
      if (row < rows_) partial(row)[partial_tail(job_.head_dim) + 1] = 0;
      return;
    }
    std::fill(scores + begin, scores + first, masked);
    std::fill(scores + last, scores + end, masked);
    F highest = splat(masked);
    for (int i = begin; i < end; i += lanes) highest = at_least(highest, load(scores + i));
    highest = lane_maximum(highest);
    F total{};
    for (int i = begin; i < end; i += lanes) {
      const F weights = exp((load(scores + i) - highest) * job_.scale);
      store(scores + i, weights);
      total += weights;
    }
    partial(row)[partial_tail(job_.head_dim)] = highest[0] * job_.scale;
    partial(row)[partial_tail(job_.head_dim) + 1] = lane_sums(total)[0];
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
              prefetch(next, (dim * page_positions + k * width + v * lanes) * sizeof(Value));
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
  const SegmentAttention& job_;
  int row_;
  int rows_;
  int first_;
  int last_;
};

template <class Value>
void attend_rows(const SegmentAttention& job) {
  for (int row = 0; row < job.rows;) {
    const int left = job.rows - row;
    if (left == 1) {
      AttentionTile<Value, 1>(job, row++).run();
    } else if (left == 2) {
      AttentionTile<Value, 2>(job, std::exchange(row, row + 2)).run();
    } else if (left <= 4 || left == 7 || left == 8) {
      AttentionTile<Value, 4>(job, std::exchange(row, row + 4)).run();
    } else {
      AttentionTile<Value, tallest_tile>(job, std::exchange(row, row + tallest_tile)).run();
    }
  }
}

inline void attend(const SegmentAttention& job) {
  static constexpr std::array by_layout{attend_rows<std::uint16_t>, attend_rows<float>};  // as in `cache_layouts`
  by_layout[static_cast<int>(job.type)](job);
}

/// The online softmax: two partial results become one.
inline void merge(float* totals, const float* partials, int rows, int head_dim) {
  const int tail = partial_tail(head_dim);
  const int size = partial_size(head_dim);
  for (int row = 0; row < rows; ++row, totals += size, partials += size) {
    if (partials[tail + 1] == 0) continue;
    if (totals[tail + 1] == 0) {
      std::memcpy(totals, partials, sizeof(float) * size);
      continue;
    }
    // The side with the lower highest score is scaled down to the other's.
    const bool rises = partials[tail] > totals[tail];
    const float* lower = rises ? totals : partials;
    const float* higher = rises ? partials : totals;
    const F factor = exp(splat(lower[tail] - higher[tail]));
    for (int i = 0; i < head_dim; i += lanes) store(totals + i, fma(load(lower + i), factor, load(higher + i)));
    totals[tail + 1] = fma(splat(lower[tail + 1]), factor, splat(higher[tail + 1]))[0];
    totals[tail] = higher[tail];
  }
}
