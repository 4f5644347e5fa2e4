#pragma once

#include <cstddef>
#include <cstdint>

#include "chaku/base/bytes.hpp"
#include "chaku/quant/blocks.hpp"
#include "chaku/quant/panel.hpp"

// From 16 stored rows, `stride` bytes apart, to the lines of a unit (panel.hpp), several rows at once. Every model's
// load waits for these loops. Their vectors are those that all CPUs have, SSE2's or NEON's.
namespace chaku::detail {

/// A quarter of a line: 32 bits of each of four rows.
using FourLanes = std::uint32_t __attribute__((vector_size(16)));

/// Turns 16 bytes of each of four rows into `out[0]` to `out[3]`.
[[gnu::always_inline]] inline void read_lanes(const std::byte* rows, std::size_t stride, FourLanes* out) {
  const auto a = read_as<FourLanes>(rows);
  const auto b = read_as<FourLanes>(rows + stride);
  const auto c = read_as<FourLanes>(rows + 2 * stride);
  const auto d = read_as<FourLanes>(rows + 3 * stride);
  const FourLanes ab_front = __builtin_shufflevector(a, b, 0, 4, 1, 5);
  const FourLanes cd_front = __builtin_shufflevector(c, d, 0, 4, 1, 5);
  const FourLanes ab_back = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const FourLanes cd_back = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  out[0] = __builtin_shufflevector(ab_front, cd_front, 0, 1, 4, 5);
  out[1] = __builtin_shufflevector(ab_front, cd_front, 2, 3, 6, 7);
  out[2] = __builtin_shufflevector(ab_back, cd_back, 0, 1, 4, 5);
  out[3] = __builtin_shufflevector(ab_back, cd_back, 2, 3, 6, 7);
}

/// A whole unit of F32, F16 or BF16.
template <Format Kind>
void transpose_floats(const std::byte* stored, std::size_t stride, std::byte* unit) {
  FourLanes words[8];
  if constexpr (Kind == Format::f16) {  // a word has two columns of one row, and must get two rows of one column
    for (int row = 0; row < panel_rows; row += 8) {
      read_lanes(stored + row * stride, 2 * stride, words);
      read_lanes(stored + (row + 1) * stride, 2 * stride, words + 4);
#pragma GCC unroll 4
      for (int pair = 0; pair < 4; ++pair) {
        std::byte* const first = unit + pair * line_bytes + 2 * row;
        write_as(first, (words[pair] & 0xffffU) | words[4 + pair] << 16);
        write_as(first + 2 * panel_rows, words[pair] >> 16 | (words[4 + pair] & 0xffff0000U));
      }
    }
  } else {
    constexpr int lines = Kind == Format::f32 ? 8 : 4;
    for (int row = 0; row < panel_rows; row += 4) {
      read_lanes(stored + row * stride, stride, words);
      if constexpr (lines == 8) read_lanes(stored + row * stride + sizeof(FourLanes), stride, words + 4);
#pragma GCC unroll 8
      for (int line = 0; line < lines; ++line) write_as(unit + line * line_bytes + 4 * row, words[line]);
    }
  }
}

/// One field of blocks of `Count` codes. It takes the first of the `CodeBits` lines that each 32 columns have.
template <int Count, int CodeBits, CodeField Field>
void transpose_field(const std::byte* stored, std::size_t stride, std::byte* lines) {
  constexpr int bits = Field.bits;
  constexpr int per_byte = 8 / bits;
  constexpr int run_words = Field.run / 4;  // and so the lines that a run fills
  constexpr std::uint32_t signs = bits == 8 ? 0x80808080U : 0;
  stored += Field.offset;
  for (int col = 0; col < Count; col += Field.run * per_byte, stored += Field.run) {
    for (int row = 0; row < panel_rows; row += 4) {
      FourLanes words[run_words];
#pragma GCC unroll 4
      for (int word = 0; word < run_words; word += 4)
        read_lanes(stored + row * stride + 4 * word, stride, words + word);
      std::byte* const first = lines + col / 32 * CodeBits * line_bytes + 4 * row;
#pragma GCC unroll 16
      for (int line = 0; line < run_words; ++line) {
        FourLanes packed{};
#pragma GCC unroll 8
        for (int place = 0; place < per_byte; ++place) {
          const int quad = line * per_byte + place;
          const int rise = (place - quad / run_words) * bits;
          const FourLanes word = words[quad % run_words];
          packed |= (rise < 0 ? word >> -rise : word << rise) & quad_mask(bits) << place * bits;
        }
        write_as(first + (line / bits * CodeBits + line % bits) * line_bytes, packed ^ signs);
      }
    }
  }
}

}  // namespace chaku::detail
