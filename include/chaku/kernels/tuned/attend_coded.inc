// Attention over a quantised cache, in integers. A query is rounded to bytes, and so are its softmax weights, so both
// of attention's products are exact sums of bytes. K's scales multiply the scores, and V's are folded into the weights.

/// Floats that have been rounded: each is `scale` times its level.
struct Rounding {
  float scale;
  float sum;  ///< of the levels
};

/// The low words of each four lanes, in the order that `dot_words` meets them: lanes 0 and 2, and then 1 and 3.
template <std::size_t... Lane>
[[gnu::always_inline]] inline auto even_then_odd(I x, std::index_sequence<Lane...> /*unused*/) {
  using Words = std::int16_t __attribute__((vector_size(sizeof(I))));
  return __builtin_shufflevector(Words(x), Words(x), (Lane / 4 * 8 + Lane % 2 * 4 + Lane / 2 % 2 * 2)...);
}

/// Stores a vector of levels as signed words or bytes, from the `index`th on.
template <bool InWords>
[[gnu::always_inline]] inline void store_levels_at(std::byte* levels, std::size_t index, I x) {
  if constexpr (InWords) {
    write_as(levels + 2 * index, even_then_odd(x, std::make_index_sequence<lanes>()));
  } else {
    store_i8(levels + index, x);
  }
}

template <bool InWords>
inline constexpr float largest_level = InWords ? 4095 : 127;

/// Rounds `count` floats, in whole vectors.
template <bool InWords>
[[gnu::always_inline]] inline Rounding round_levels(const float* x, int count, std::byte* levels) {
  constexpr float limit = largest_level<InWords>;
  I magnitudes{};
  for (int i = 0; i < count; i += lanes) magnitudes = at_least(magnitudes, I(load(x + i, count - i)) & 0x7fffffff);
  const float largest = F(lane_maximum(magnitudes))[0];
  const float inverse = largest > 1e-33F ? limit / largest : 0;
  I sums{};
  for (int i = 0; i < count; i += lanes) {
    const I nearby = nearest(load(x + i, count - i) * inverse);
    sums += nearby;
    store_levels_at<InWords>(levels, i, nearby);
  }
  return {largest * (1 / limit), static_cast<float>(I(lane_sums(U(sums)))[0])};
}

/// A query's floats give way to its `Rounding`, its levels, and an octet of zeros.
template <class Pages>
void round_query_for(float* query, int head_dim) {
  const std::size_t bytes = std::size_t{in_words<Pages> ? 2 : 1} * head_dim;
  std::byte levels[2 * max_head_dim + 8];
  const Rounding rounding = round_levels<in_words<Pages>>(query, head_dim, levels);
  std::memset(levels + bytes, 0, 8);
  std::memcpy(query, &rounding, sizeof rounding);
  std::memcpy(query + 2, levels, bytes + 8);
}

inline void round_query(CacheType type, float* query, int head_dim) {
  (type == CacheType::q8 ? round_query_for<Q8Pages> : round_query_for<Q4Pages>)(query, head_dim);
}

/// Sums of products with codes become those with what the codes stand for, in units of the two scales.
[[gnu::always_inline]] inline F centred_sums(U sums, Rounding rounding, float centre) {
  return fma(splat(rounding.sum), splat(-centre), to_float(I(sums)));
}

/// K's in the low halves, and V's in the high.
[[gnu::always_inline]] inline U scales_at(const SegmentAttention& job, std::size_t position) {
  return load<U>(job.pages[position / page_positions] + 4 * (position % page_positions));
}

/// The two products of a tile over a cache of `Pages`.
template <class Pages, int Rows>
class CodedTile {
 public:
  explicit CodedTile(Tile<Rows>& tile) : tile_(tile), job_(tile.job) {}

  /// S = Q K^T, with positions in the lanes. As each line is read, the same one of the next segment is on its way.
  [[gnu::noinline]] void score() {
    const std::size_t depth = job_.value_dim;  // the rest of a latent cache's key is floats
    const std::size_t stride = sizeof(float) * job_.head_dim;
    const auto* const queries = reinterpret_cast<const std::byte*>(tile_.queries());
    const SegmentPages& next = tile_.next_pages();
    const std::size_t last = tile_.seen.last;
    for (std::size_t position = tile_.seen.first / width * width; position < last; position += width) {
      const std::size_t page = position / page_positions;
      const std::size_t slot = width < page_positions ? position % page_positions : 0;
      U sums[Rows][vectors] = {};
      const std::byte* levels = queries + sizeof(Rounding);
      for (std::size_t at = Pages::key_octet(0); at < Pages::key_octet(depth);
           at += key_step, levels += level_bytes * step) {
        ColumnCodes codes[vectors];
#pragma GCC unroll 16
        for (int v = 0; v < vectors; ++v) {
          const std::size_t own = page + v / panel_vectors;
          if (v % panel_vectors == 0) prefetch_run<key_step, Level::second>(next[own], at - line_bytes);
          codes[v] = {job_.pages[own] + at + 4 * (slot + v % panel_vectors * lanes), Pages::key_quad_bytes,
                      key_step / 2, static_cast<int>(slot / lanes) + v};
        }
        Products::template add<true>(sums, codes, levels, stride);
      }
      F scales[vectors];
#pragma GCC unroll 16
      for (int v = 0; v < vectors; ++v) scales[v] = F(scales_at(job_, position + v * lanes) << 16);
#pragma GCC unroll 32
      for (int i = 0; i < Rows * vectors; ++i) {
        const auto query = read_as<Rounding>(queries + i / vectors * stride);
        store(&tile_.scores[i / vectors][position + i % vectors * lanes],
              centred_sums(sums[i / vectors][i % vectors], query, key_centre) * (scales[i % vectors] * query.scale));
      }
    }
  }

  /// O = P V
  [[gnu::noinline]] void mix() {
    const auto [first, last] = tile_.seen;
    if (first >= last) return;
    for (int block = first / block_positions * block_positions; block < last; block += block_positions) {
      const int begin = std::max(block, first / page_positions * page_positions);
      const int end = std::min(block + block_positions, round_up(last, page_positions));
      round_weights(begin, end);
      mix(begin, end, block > first);
    }
  }

 private:
  using Products = CodeProducts<Pages>;
  static constexpr int vectors = Products::in_halves ? 8 / Rows : Tile<Rows>::vectors;
  static constexpr int width = vectors * lanes;
  static constexpr std::size_t step = Products::step;
  static constexpr std::size_t key_step = Pages::key_octet(step) - Pages::key_octet(0);
  static constexpr std::size_t level_bytes = in_words<Pages> ? 2 : 1;
  /// The weights that share a scale. In a byte, a small one is lost beside a large one, which only 8-bit values are
  /// fine enough to show.
  static constexpr int block_positions = Pages::has_nibbles || in_words<Pages> ? segment_positions : 32;
  static constexpr float key_centre = Pages::Key::centre - (Products::flips ? 128 : 0);
  static constexpr float value_centre = Pages::Value::centre - (Products::flips ? 128 : 0);

  /// As `round_levels` of each row's weights times V's scales. The rows take each step together.
  [[gnu::noinline]] void round_weights(std::size_t begin, std::size_t end) {
    constexpr float limit = largest_level<in_words<Pages>>;
    const bool is_latent = job_.latent_room != nullptr;
    float(*const scores)[segment_positions] = tile_.scores;
    I magnitudes[Rows] = {};
    for (std::size_t i = begin; i < end; i += lanes) {
      const F scales = F(is_latent ? scales_at(job_, i) << 16 : scales_at(job_, i) & 0xffff0000U);
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        const F weights = load(scores[row] + i) * scales;
        store(scores[row] + i, weights);
        magnitudes[row] = at_least(magnitudes[row], I(weights) & 0x7fffffff);
      }
    }
    F inverses[Rows];
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const F largest = F(lane_maximum(magnitudes[row]));
      inverses[row] = largest > 1e-33F ? limit / largest : F{};
      weights_[row].scale = largest[0] * (1 / limit);
    }
    I sums[Rows] = {};
    for (std::size_t i = begin; i < end; i += lanes) {
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        const I nearby = nearest(load(scores[row] + i) * inverses[row]);
        sums[row] += nearby;
        store_levels_at<in_words<Pages>>(levels_[row], i - begin, nearby);
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) weights_[row].sum = static_cast<float>(I(lane_sums(U(sums[row])))[0]);
  }

  /// O = P V over the positions [begin, end), with a head's dimensions in the lanes; or O += P V.
  void mix(std::size_t begin, std::size_t end, bool adds) {
    const std::size_t value_dim = job_.value_dim;
    const std::size_t keys_bytes = Pages::key_octet(value_dim);
    const std::size_t octet_bytes = Pages::value_bits * value_dim;
    const SegmentPages& next = tile_.next_pages();
    const std::byte* pages[segment_pages];
    for (std::size_t page = begin / page_positions; page < end / page_positions; ++page)
      pages[page] = tile_.values(page, keys_bytes, 1);
    float* const partials = tile_.partial(0);
    const std::size_t partial_stride = partial_size(job_.value_dim);
    const int rows = tile_.rows;
    for (std::size_t dim = 0; dim < value_dim; dim += width) {
      U sums[Rows][vectors] = {};
      const std::byte* levels = levels_[0];
      for (std::size_t position = begin; position < end; position += step, levels += level_bytes * step) {
        const std::size_t page = position / page_positions;
        const std::size_t at = position % page_positions / 8 * octet_bytes + 4 * dim;
        ColumnCodes codes[vectors];
#pragma GCC unroll 16
        for (int v = 0; v < vectors; ++v) {
          const std::size_t own = at + sizeof(U) * v;
          if (v % panel_vectors == 0) {
            prefetch<Level::second>(next[page], keys_bytes + own);
            if (Products::in_halves || !Pages::has_nibbles)
              prefetch<Level::second>(next[page], keys_bytes + own + 4 * value_dim);
          }
          codes[v] = {pages[page] + own, 4 * value_dim, octet_bytes, v};
        }
        Products::template add<false>(sums, codes, levels, sizeof levels_[0]);
      }
#pragma GCC unroll 32
      for (int i = 0; i < Rows * vectors; ++i) {
        if (i / vectors >= rows) continue;
        const Rounding weights = weights_[i / vectors];
        float* const out = partials + i / vectors * partial_stride + dim + i % vectors * lanes;
        const F so_far = block_positions < segment_positions && adds ? load(out) : F{};
        store(out,
              fma(centred_sums(sums[i / vectors][i % vectors], weights, value_centre), splat(weights.scale), so_far));
      }
    }
  }

  Tile<Rows>& tile_;
  const SegmentAttention& job_;
  alignas(line_bytes) std::byte levels_[Rows][level_bytes * block_positions];  // of a block's weights
  Rounding weights_[Rows];
};
