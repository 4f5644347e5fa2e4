#pragma once

#include <cstdint>

// AMX has eight registers, its tiles, each of up to 16 rows of 64 bytes. An instruction adds the product of a left tile
// and a right one to a tile of 32-bit sums. A lane of the right tile holds four int8 or two BF16 values of one column,
// as a lane of a panel does.
namespace chaku::detail {

/// What `ldtilecfg` reads. A tile that is not in use has no rows and no bytes.
struct alignas(64) TileConfig {
  std::uint8_t palette = 1;
  std::uint8_t start_row = 0;
  std::uint8_t reserved[14] = {};
  std::uint16_t row_bytes[16] = {};
  std::uint8_t rows[16] = {};
};
static_assert(sizeof(TileConfig) == 64);

/// What the left and the right tile hold.
enum class TileValues { signed_by_signed, signed_by_unsigned, bf16 };

/// Rows that are `streamed` should not push others out of the first-level cache.
enum class TileReuse { cached, streamed };

}  // namespace chaku::detail
