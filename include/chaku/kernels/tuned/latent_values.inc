// A latent cache holds each position once, laid out as a key. Its many heads share a segment, so that is transposed
// once for them all into V's layout, and the usual second product follows.

/// Half of `a` and half of `b`, a value of each in turn.
template <std::size_t Half, class Vector, std::size_t... Lane>
[[gnu::always_inline]] inline Vector zipped(Vector a, Vector b, std::index_sequence<Lane...> /*unused*/) {
  constexpr std::size_t count = sizeof...(Lane);
  return __builtin_shufflevector(a, b, (Half * count / 2 + Lane / 2 + Lane % 2 * count)...);
}

/// From [dimension][position] to [position][dimension]. A perfect shuffle rotates the bits of each value's index by one
/// place, so a few of them exchange a block's two indices.
template <class Vector, class Value>
void transpose_page(const Value* keys, int value_dim, Value* values) {
  constexpr int count = sizeof(Vector) / sizeof(Value);
  int dim = 0;
  for (; dim + count <= value_dim; dim += count) {
    Vector block[page_positions];
#pragma GCC unroll 16
    for (int i = 0; i < page_positions; ++i) block[i] = load<Vector>(keys + dim * page_positions + i * count);
#pragma GCC unroll 5
    for (int done = 1; done < count; done *= 2) {
      Vector next[page_positions];
#pragma GCC unroll 8
      for (int i = 0; i < page_positions / 2; ++i) {
        next[2 * i] = zipped<0>(block[i], block[i + page_positions / 2], std::make_index_sequence<count>());
        next[2 * i + 1] = zipped<1>(block[i], block[i + page_positions / 2], std::make_index_sequence<count>());
      }
#pragma GCC unroll 16
      for (int i = 0; i < page_positions; ++i) block[i] = next[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < page_positions; ++i) store(values + i * value_dim + dim, F(block[i]));
  }
  for (; dim < value_dim; ++dim) {
    for (int i = 0; i < page_positions; ++i) values[i * value_dim + dim] = keys[dim * page_positions + i];
  }
}

/// Stores codes of [position][4 dimensions] as [4 dimensions][4 positions], with `quad_bytes` to each next 4 positions.
template <std::size_t... Byte>
[[gnu::always_inline]] inline void store_transposed(U codes, std::byte* to, std::size_t quad_bytes,
                                                    std::index_sequence<Byte...> /*unused*/) {
  const Bytes turned =
      __builtin_shufflevector(Bytes(codes), Bytes(codes), (Byte / 16 * 16 + Byte % 4 * 4 + Byte / 4 % 4)...);
#pragma GCC unroll 4
  for (int i = 0; i < lanes / 4; ++i)
    std::memcpy(to + i * quad_bytes, reinterpret_cast<const std::byte*>(&turned) + 16 * i, 16);
}

/// From the keys of `Pages` to the values of `Q8Pages`. Narrower codes move up to that type's centre.
template <class Pages>
void transpose_codes(const std::byte* slice, std::size_t value_dim, std::byte* values) {
  constexpr auto rise = static_cast<std::uint32_t>(Q8Pages::Value::centre - Pages::Key::centre) * 0x01010101U;
  constexpr std::make_index_sequence<sizeof(U)> bytes;
  for (std::size_t dim = 0; dim < value_dim; dim += 8) {
#pragma GCC unroll 4
    for (int v = 0; v < panel_vectors; ++v) {
      const Octet codes =
          load_octet<Pages, true>(slice + Pages::key_octet(dim) + sizeof(U) * v, Pages::key_quad_bytes, v);
      std::byte* const to = values + v * lanes * value_dim + 4 * dim;
      store_transposed(codes.low + rise, to, 4 * value_dim, bytes);
      store_transposed(codes.high + rise, to + 16, 4 * value_dim, bytes);
    }
  }
}

/// Fills the job's `latent_room`, for the pages that any of its queries sees.
inline void lay_out_latent_values(const SegmentAttention& job) {
  using Halves = std::uint16_t __attribute__((vector_size(sizeof(U))));
  const auto [first, last] = seen_by(job, 0, job.rows);
  for (int page = first / page_positions; page * page_positions < last; ++page) {
    const std::byte* const slice = job.pages[page];
    const int at = page * page_positions * job.value_dim;
    if (job.type == CacheType::f16) {
      transpose_page<Halves>(reinterpret_cast<const std::uint16_t*>(slice), job.value_dim,
                             reinterpret_cast<std::uint16_t*>(job.latent_room) + at);
    } else if (job.type == CacheType::f32) {
      transpose_page<F>(reinterpret_cast<const float*>(slice), job.value_dim,
                        reinterpret_cast<float*>(job.latent_room) + at);
    } else {
      (job.type == CacheType::q8 ? transpose_codes<Q8Pages> : transpose_codes<Q4Pages>)(slice, job.value_dim,
                                                                                        job.latent_room + at);
    }
  }
}
