#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include "chaku/base/bytes.hpp"

// A head has a few values far larger than the rest, which would set its scale and leave the others no levels. An
// orthogonal transform spreads them over the whole head, and changes no dot product. Session files pin this one.
namespace chaku::detail {

/// Four floats, which every CPU has registers for. This code is the same for all back ends.
using Floats4 = float __attribute__((vector_size(16)));
using Ints4 = std::int32_t __attribute__((vector_size(16)));

/// Multiplies by signs that look random, so that no pattern in a head lines up with the Hadamard matrix's rows, and by
/// the factor that makes that matrix orthogonal.
[[gnu::noinline]] inline void flip_signs(float* x, int size) {
  static constexpr auto signs = [] {
    std::array<float, 64> table{};
    for (int i = 0; i < 64; ++i) table[i] = (0x9e3779b97f4a7c15U >> i & 1U) != 0 ? -1.0F : 1.0F;
    return table;
  }();
  const float factor = 1 / std::sqrt(static_cast<float>(size));
  for (int i = 0; i < size; i += 4)
    write_as(x + i, read_as<Floats4>(x + i) * read_as<Floats4>(&signs[i % 64]) * factor);
}

/// The fast Walsh-Hadamard transform, in Sylvester's order. `size` is a power of two, and at least 8.
[[gnu::noinline]] inline void hadamard(float* x, int size) {
  for (int i = 0; i < size; i += 8) {
    auto low = read_as<Floats4>(x + i);
    auto high = read_as<Floats4>(x + i + 4);
#pragma GCC unroll 3
    for (int stage = 0; stage < 3; ++stage) {
      const Floats4 even = __builtin_shufflevector(low, high, 0, 2, 4, 6);
      const Floats4 odd = __builtin_shufflevector(low, high, 1, 3, 5, 7);
      low = even + odd;
      high = even - odd;
    }
    write_as(x + i, low);
    write_as(x + i + 4, high);
  }
  for (int distance = 8; distance < size; distance *= 2) {
    for (int block = 0; block < size; block += 2 * distance) {
      for (int i = block; i < block + distance; i += 4) {
        const auto low = read_as<Floats4>(x + i);
        const auto high = read_as<Floats4>(x + i + distance);
        write_as(x + i, low + high);
        write_as(x + i + distance, low - high);
      }
    }
  }
}

/// Takes a head into the basis that a quantised cache stores. One whose size is no power of two gets two transforms
/// that overlap: of its first values, and then of its last.
inline void spread_head(float* x, int head_dim) {
  const auto size = static_cast<int>(std::bit_floor(static_cast<unsigned>(head_dim)));
  flip_signs(x, size);
  hadamard(x, size);
  if (size == head_dim) return;
  flip_signs(x + head_dim - size, size);
  hadamard(x + head_dim - size, size);
}

/// The inverse of `spread_head`.
inline void unspread_head(float* x, int head_dim) {
  const auto size = static_cast<int>(std::bit_floor(static_cast<unsigned>(head_dim)));
  if (size < head_dim) {
    hadamard(x + head_dim - size, size);
    flip_signs(x + head_dim - size, size);
  }
  hadamard(x, size);
  flip_signs(x, size);
}

}  // namespace chaku::detail
