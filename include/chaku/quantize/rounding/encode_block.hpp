#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "chaku/quant/blocks.hpp"

// The inverse of quant/blocks.hpp, for the formats that chaku writes. Each function sets bits in bytes that are zero.
namespace chaku::detail {

/// This many blocks are rounded side by side, each in its own lane of a vector. No lane's result depends on another's.
inline constexpr int block_lanes = 32;

/// The inverse of `gather_field`: stores `Bits` bits of each code, from bit `from` up.
template <int Count, int Bits, int Run>
void scatter_fields(const std::uint8_t* codes, int from, std::uint8_t* bytes) {
  using Word = std::uint64_t;
  constexpr Word mask = 0x0101010101010101U * ((1U << Bits) - 1);
  constexpr int fields = 8 / Bits;
  for (int i = 0; i < Count; i += 8) {
    std::uint8_t* const to = bytes + i / (Run * fields) * Run + i % Run;
    write_as(to, read_as<Word>(to) | (read_as<Word>(codes + i) >> from & mask) << (i / Run % fields * Bits));
  }
}

inline void scatter_fifth_bits(const std::uint8_t* codes, std::uint8_t* bytes) {
  for (int i = 0; i < 32; ++i) bytes[i / 8] |= (codes[i] >> 4) << (i % 8);
}

inline void encode_k_header(const DecodedBlock& block, std::uint8_t* bytes) {
  std::uint8_t* const six = bytes + 4;
  for (int g = 0; g < 4; ++g) {
    six[g] = block.scales[g] | block.scales[4 + g] >> 4 << 6;
    six[4 + g] = block.minimums[g] | block.minimums[4 + g] >> 4 << 6;
    six[8 + g] = (block.scales[4 + g] & 15) | (block.minimums[4 + g] & 15) << 4;
  }
}

inline void encode_block(Format format, const DecodedBlock& block, std::byte* stored) {
  auto* const bytes = reinterpret_cast<std::uint8_t*>(stored);
  const std::uint8_t* const codes = block.codes.data();
  std::fill_n(bytes, info(format).block_bytes, 0);
  write_as(bytes + (format == Format::q6_k ? 208 : 0), block.factor);
  if (info(format).has_minimum) write_as(bytes + 2, block.minimum_factor);
  switch (format) {
    case Format::q8_0:
      for (int i = 0; i < 32; ++i) bytes[2 + i] = codes[i] ^ 128;
      break;
    case Format::q4_0:
    case Format::iq4_nl:
      scatter_fields<32, 4, 16>(codes, 0, bytes + 2);
      break;
    case Format::q4_1:
      scatter_fields<32, 4, 16>(codes, 0, bytes + 4);
      break;
    case Format::q5_0:
      scatter_fifth_bits(codes, bytes + 2);
      scatter_fields<32, 4, 16>(codes, 0, bytes + 6);
      break;
    case Format::q5_1:
      scatter_fifth_bits(codes, bytes + 4);
      scatter_fields<32, 4, 16>(codes, 0, bytes + 8);
      break;
    case Format::q4_k:
      encode_k_header(block, bytes);
      scatter_fields<256, 4, 32>(codes, 0, bytes + 16);
      break;
    case Format::q5_k:
      encode_k_header(block, bytes);
      scatter_fields<256, 1, 32>(codes, 4, bytes + 16);
      scatter_fields<256, 4, 32>(codes, 0, bytes + 48);
      break;
    case Format::q6_k:
      scatter_fields<256, 4, 64>(codes, 0, bytes);
      scatter_fields<256, 2, 32>(codes, 4, bytes + 128);
      std::memcpy(bytes + 192, block.scales.data(), 16);
      break;
    case Format::iq4_xs:
      for (int g = 0; g < 8; ++g) {
        const int scale = block.scales[g] + 32;
        bytes[2 + g / 4] |= scale >> 4 << (g % 4 * 2);
        bytes[4 + g / 2] |= (scale & 15) << (g % 2 * 4);
      }
      scatter_fields<256, 4, 16>(codes, 0, bytes + 8);
      break;
    default:
      fail(ErrorCode::unsupported, "chaku cannot write blocks of ", to_string(format));
  }
}

}  // namespace chaku::detail
