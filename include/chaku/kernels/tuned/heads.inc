// What turns a head into a quantised cache's codes.

/// The Hadamard transform's butterflies between the lanes of one vector.
template <int Distance = 1>
[[gnu::always_inline]] inline F butterflies(F x) {
  if constexpr (Distance < lanes) {
    const F signs = (lane_indices() & Distance) == 0 ? splat(1.0F) : splat(-1.0F);
    return butterflies<2 * Distance>(fma(x, signs, swapped<Distance>(x)));
  }
  return x;
}

inline void hadamard(float* x, int size, bool inverse) {
  if (size < lanes) return plain_hadamard(x, size, inverse);
  const float factor = 1 / std::sqrt(static_cast<float>(size));
  for (int i = 0; i < size; i += lanes) {
    store(x + i, butterflies(load(x + i) * (inverse ? splat(factor) : load(&hadamard_signs[i % 64]) * factor)));
  }
  for (int distance = lanes; distance < size; distance *= 2) {
    for (int block = 0; block < size; block += 2 * distance) {
      for (int i = block; i < block + distance; i += lanes) {
        const F low = load(x + i);
        const F high = load(x + i + distance);
        store(x + i, low + high);
        store(x + i + distance, low - high);
      }
    }
  }
  for (int i = 0; i < size && inverse; i += lanes) store(x + i, load(x + i) * load(&hadamard_signs[i % 64]));
}

/// `inverse` is that of the scale.
[[gnu::always_inline]] inline I nearest_codes(F x, float inverse, float centre) {
  return nearest(at_most(at_least(fma(x, splat(inverse), splat(centre)), F{}), splat(2 * centre)));
}

/// Of the `clipped_ranges`, the least-squares scale of the one that leaves the least error.
inline float best_scale(const float* x, int count, float largest, float centre) {
  constexpr int ranges = clipped_ranges.size();
  const float unit = 1 / largest;
  F products[ranges] = {};
  F squares[ranges] = {};
  for (int i = 0; i < count; i += lanes) {
    const F scaled = load(x + i, count - i) * unit;
#pragma GCC unroll 4
    for (int r = 0; r < ranges; ++r) {
      const F level = to_float(nearest_codes(scaled, centre * (1 / clipped_ranges[r]), centre)) - centre;
      products[r] = fma(level, scaled, products[r]);
      squares[r] = fma(lane_indices() < count - i ? level : F{}, level, squares[r]);
    }
  }
  F best_fit{};
  F best{};
#pragma GCC unroll 4
  for (int r = 0; r < ranges; ++r) {
    const F product = lane_sums(products[r]);
    const F ratio = product / lane_sums(squares[r]);
    best = product * ratio > best_fit ? ratio : best;
    best_fit = at_least(best_fit, product * ratio);
  }
  return best[0] * largest;
}

inline bool to_codes(const float* x, int count, int bits, std::uint8_t* codes, std::uint16_t& scale) {
  I magnitudes{};  // as bits, in which a NaN is above every number
  for (int i = 0; i < count; i += lanes) magnitudes = at_least(magnitudes, I(load(x + i, count - i)) & 0x7fffffff);
  magnitudes = lane_maximum(magnitudes);
  if (magnitudes[0] > std::bit_cast<std::int32_t>(largest_coded)) return false;
  const float largest = F(magnitudes)[0];
  const float centre = centre_of_codes(bits);
  scale = largest < 1 / largest_coded
              ? 0
              : float_to_bf16(bits == 8 ? largest / centre : best_scale(x, count, largest, centre));
  const float inverse = scale == 0 ? 0 : 1 / bf16_to_float(scale);
  for (int i = 0; i < count; i += lanes) {
    store_i8(codes + i, (nearest_codes(load(x + i, count - i), inverse, centre) ^ 128) - 128);  // as signed bytes
  }
  return true;
}
