#pragma once

#include <array>
#include <bit>
#include <cmath>

// A head has a few values far larger than the rest, which would set its scale and leave the others no levels. An
// orthogonal transform spreads them over the whole head, and changes no dot product. Session files pin this one.
namespace chaku::detail {

/// They look random, so that no pattern in a head lines up with the Hadamard matrix's rows.
inline constexpr auto hadamard_signs = [] {
  std::array<float, 64> signs{};
  for (int i = 0; i < 64; ++i) signs[i] = (0x9e3779b97f4a7c15U >> i & 1U) != 0 ? -1.0F : 1.0F;
  return signs;
}();

/// Multiplies by those signs and then by Sylvester's Hadamard matrix, scaled to be orthogonal; or undoes that. `size`
/// is a power of two.
using Hadamard = void (*)(float* x, int size, bool inverse);

inline void plain_hadamard(float* x, int size, bool inverse) {
  const float factor = 1 / std::sqrt(static_cast<float>(size));
  for (int i = 0; i < size && !inverse; ++i) x[i] *= factor * hadamard_signs[i % 64];
  for (int distance = 1; distance < size; distance *= 2) {
    for (int block = 0; block < size; block += 2 * distance) {
      for (int i = block; i < block + distance; ++i) {
        const float low = x[i];
        x[i] = low + x[i + distance];
        x[i + distance] = low - x[i + distance];
      }
    }
  }
  for (int i = 0; i < size && inverse; ++i) x[i] *= factor * hadamard_signs[i % 64];
}

/// Takes a head into the basis that a quantised cache stores. One whose size is no power of two gets two transforms
/// that overlap: of its first values, and then of its last.
inline void spread_head(Hadamard hadamard, float* x, int head_dim) {
  const auto size = static_cast<int>(std::bit_floor(static_cast<unsigned>(head_dim)));
  hadamard(x, size, false);
  if (size < head_dim) hadamard(x + head_dim - size, size, false);
}

/// The inverse of `spread_head`.
inline void unspread_head(Hadamard hadamard, float* x, int head_dim) {
  const auto size = static_cast<int>(std::bit_floor(static_cast<unsigned>(head_dim)));
  if (size < head_dim) hadamard(x + head_dim - size, size, true);
  hadamard(x, size, true);
}

}  // namespace chaku::detail
