// What attention on tiles shares between the types of cache. Queries, and then their softmax weights, are the left
// tiles. K, and then V, are unpacked into right ones.

/// The indices [first, last).
struct Interval {
  int first;
  int last;
};

/// Up to 32 queries, and their scores against one segment.
struct QuerySquare {
  QuerySquare(const SegmentAttention& whole, int row)
      : job(whole),
        top(row),
        rows(std::min(square_side, job.rows - row)),
        seen(seen_by(job, top, rows)),
        positions{seen.first / square_side * square_side, round_up(seen.last, square_side)} {}

  const float* queries() const { return job.queries + top * job.head_dim; }
  float* partial(int row) const { return job.partials + (top + row) * partial_size(job.value_dim); }

  /// What to prefetch, as for a `Tile`.
  const SegmentPages& next_pages() const { return top == 0 ? job.next_pages : job.pages; }

  /// Turns the scores into weights. Those of the `positions` that a row cannot see become 0.
  void take_softmax() {
    for (int row = 0; row < rows; row += whole_group)
      softmax(job, top + row, std::min(whole_group, rows - row), positions.first, positions.last, scores + row);
  }

  const SegmentAttention& job;
  int top;
  int rows;
  Visible seen;
  Interval positions;  ///< those, in whole squares
  alignas(line_bytes) float scores[square_side][segment_positions];
};

/// Takes a product's right matrix in pieces of 32 by 32, down each column of them. A tile cannot load what is still on
/// its way to the cache, so each piece is unpacked before the one before it is multiplied.
template <class Product>
[[gnu::always_inline]] inline void multiply_pieces(Product& product, Interval cols, Interval depth) {
  if (cols.first == cols.last || depth.first == depth.last) return;
  typename Product::Piece pieces[2];
  int earlier_col = -1;
  int earlier_k = 0;
  for (int col = cols.first, k = depth.first, turn = 0;; turn ^= 1) {
    if (col < cols.last) product.unpack(col, k, pieces[turn]);
    if (earlier_col >= 0) product.multiply(earlier_col, earlier_k, pieces[turn ^ 1]);
    if (col >= cols.last) return;
    earlier_col = col;
    earlier_k = k;
    k += square_side;
    if (k < depth.last) continue;
    k = depth.first;
    col += square_side;
  }
}
