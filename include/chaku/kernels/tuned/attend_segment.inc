// Attention over one segment, for each type of cache: its queries are cut into tiles.

template <class Value, int Rows>
void attend_floats(const SegmentAttention& job, int top) {
  Tile<Rows> tile(job, top);
  score_floats<Value>(tile);
  softmax(job, top, Rows, tile.seen.first, tile.seen.last, tile.scores);
  mix_floats<Value>(tile);
}

template <class Pages, int Rows>
void attend_codes(const SegmentAttention& job, int top) {
  Tile<Rows> tile(job, top);
  CodedTile<Pages, Rows>(tile).score();
  if (job.value_dim < job.head_dim) score_floats<std::uint16_t>(tile, job.value_dim, Pages::key_octet(job.value_dim));
  softmax(job, top, Rows, tile.seen.first, tile.seen.last, tile.scores);
  job.latent_room != nullptr ? CodedTile<Q8Pages, Rows>(tile).mix() : CodedTile<Pages, Rows>(tile).mix();
}

/// Returns how many rows it took.
template <int Rows>
int attend_tile(const SegmentAttention& job, int top) {
  static constexpr std::array by_layout{attend_floats<std::uint16_t, Rows>, attend_floats<float, Rows>,
                                        attend_codes<Q8Pages, Rows>, attend_codes<Q4Pages, Rows>};
  by_layout[static_cast<int>(job.type)](job, top);  // in the order of `cache_layouts`
  return Rows;
}

/// Where sums are in halves, unpacking a 4-bit cache's keys takes as long as three rows' products. So it pays to take
/// more rows at once, in narrower tiles.
inline int attend_narrow_tile(const SegmentAttention& job, int top) {
  Tile<whole_group> tile(job, top);
  CodedTile<Q4Pages, whole_group>(tile).score();
  softmax(job, top, whole_group, tile.seen.first, tile.seen.last, tile.scores);
  CodedTile<Q4Pages, whole_group>(tile).mix();
  return whole_group;
}

inline void attend(const SegmentAttention& job) {
  if (job.latent_room != nullptr) lay_out_latent_values(job);
  if constexpr (lanes == page_positions) {
    if (job.rows == whole_group && job.type == CacheType::f16) return attend_floats<std::uint16_t, whole_group>(job, 0);
  }
  const bool suits_narrow = sums_in_halves && job.type == CacheType::q4 && job.latent_room == nullptr;
  for (int top = 0; top < job.rows;) {
    const int left = job.rows - top;
    if (suits_narrow && (left == 7 || left == 8 || left > 12)) {
      top += attend_narrow_tile(job, top);
      continue;
    }
    top += left == 1                             ? attend_tile<1>(job, top)
           : left == 2                           ? attend_tile<2>(job, top)
           : left <= 4 || left == 7 || left == 8 ? attend_tile<4>(job, top)
                                                 : attend_tile<tallest_tile>(job, top);
  }
}
