#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

#include "chaku/kernels/amx/tile_config.hpp"

// AMX's instructions in plain C++, after the pseudo-code in Intel's manual. They throw where the CPU would fault.
namespace chaku::test::plain_tiles {

using detail::TileConfig;
using detail::TileReuse;
using detail::TileValues;

/// A tile's row, as integers or as floats.
using Words = std::int32_t __attribute__((vector_size(64)));
using Floats = float __attribute__((vector_size(64)));

/// What each thread has.
struct TileState {
  TileConfig config{.palette = 0};
  Words tiles[8][16] = {};
};
inline thread_local TileState state;

inline void fault_if(bool is_wrong, const char* why) {
  if (is_wrong) throw std::logic_error(std::string("AMX would fault: ") + why);
}

inline void tile_release() { state = {}; }

inline void tile_configure(const TileConfig& config) {
  fault_if(config.palette > 1, "no such palette");
  if (config.palette == 0) return tile_release();
  for (const std::uint8_t byte : config.reserved) fault_if(byte != 0, "a reserved byte is set");
  for (int tile = 0; tile < 16; ++tile) {
    fault_if(config.rows[tile] > (tile < 8 ? 16 : 0) || config.row_bytes[tile] > 64, "a tile is too large");
    fault_if((config.rows[tile] == 0) != (config.row_bytes[tile] == 0), "a tile has only rows or only bytes");
  }
  state = {.config = config};
}

struct TileShape {
  int rows;
  int words;
};

inline TileShape shape_of(int tile) {
  fault_if(state.config.palette == 0, "the tiles are not configured");
  fault_if(tile >= 8 || state.config.rows[tile] == 0, "the tile is not in use");
  fault_if(state.config.row_bytes[tile] % 4 != 0, "a row is not of whole words");
  fault_if(state.config.start_row != 0, "an instruction would skip rows");
  return {state.config.rows[tile], state.config.row_bytes[tile] / 4};
}

template <int To>
void tile_zero() {
  shape_of(To);
  std::memset(state.tiles[To], 0, sizeof state.tiles[To]);
}

template <int To, TileReuse = TileReuse::cached>
void tile_load(const void* from, std::size_t stride) {
  const auto [rows, words] = shape_of(To);
  tile_zero<To>();
  for (int row = 0; row < rows; ++row)
    std::memcpy(&state.tiles[To][row], static_cast<const std::byte*>(from) + row * stride, 4 * words);
}

template <int From>
void tile_store(void* to, std::size_t stride) {
  const auto [rows, words] = shape_of(From);
  for (int row = 0; row < rows; ++row)
    std::memcpy(static_cast<std::byte*>(to) + row * stride, &state.tiles[From][row], 4 * words);
}

/// `tdpbssd` and `tdpbsud`.
inline void multiply_bytes(Words* sums, const Words* left, const Words* right, TileShape shape, bool is_right_signed) {
  for (int k = 0; k < shape.words; ++k) {
    for (int byte = 0; byte < 4; ++byte) {
      Words column = right[k] >> (8 * byte) & 0xff;
      if (is_right_signed) column = (column ^ 128) - 128;
      for (int m = 0; m < shape.rows; ++m) sums[m] += column * static_cast<std::int8_t>(left[m][k] >> (8 * byte));
    }
  }
}

/// Subnormal floats become zeros, and keep their signs.
inline void flush(Floats& x) { x = Floats(Words(x) & (((Words(x) & 0x7f800000) != 0) | INT32_MIN)); }

/// `tdpbf16ps`. The first values of the pairs are summed apart from the second, from zero. A double holds each product
/// exactly, so each step rounds as a fused one does.
inline void multiply_bf16(Words* sums, const Words* left, const Words* right, TileShape shape) {
  using Doubles = double __attribute__((vector_size(128)));
  const auto widen = [](const Words& pairs, int which, Doubles& out) {
    auto values = Floats(which == 0 ? pairs << 16 : pairs & ~0xffff);
    flush(values);
    out = __builtin_convertvector(values, Doubles);
  };
  Floats halves[2][16] = {};
  for (int which = 0; which < 2; ++which) {
    Doubles columns[16];
    for (int k = 0; k < shape.words; ++k) widen(right[k], which, columns[k]);
    for (int m = 0; m < shape.rows; ++m) {
      Doubles row;
      widen(left[m], which, row);
      Floats& sum = halves[which][m];
      for (int k = 0; k < shape.words; ++k) {
        sum = __builtin_convertvector(__builtin_convertvector(sum, Doubles) + row[k] * columns[k], Floats);
        flush(sum);
      }
    }
  }
  for (int m = 0; m < shape.rows; ++m) {
    Floats both = halves[0][m] + halves[1][m];
    auto sum = Floats(sums[m]);
    flush(both);
    flush(sum);
    sum += both;
    flush(sum);
    sums[m] = Words(sum);
  }
}

template <TileValues Values, int Sums, int Left, int Right>
void tile_multiply() {
  fault_if(Sums == Left || Sums == Right || Left == Right, "a product needs three tiles");
  const TileShape sums = shape_of(Sums);
  const TileShape left = shape_of(Left);
  const TileShape right = shape_of(Right);
  fault_if(sums.rows != left.rows || left.words != right.rows || sums.words != right.words, "the shapes disagree");
  if (Values == TileValues::bf16) return multiply_bf16(state.tiles[Sums], state.tiles[Left], state.tiles[Right], left);
  multiply_bytes(state.tiles[Sums], state.tiles[Left], state.tiles[Right], left,
                 Values == TileValues::signed_by_signed);
}

}  // namespace chaku::test::plain_tiles
