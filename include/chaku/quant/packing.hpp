#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "chaku/quant/blocks.hpp"
#include "chaku/quant/panel.hpp"
#include "chaku/quant/transpose.hpp"

// From rows as files store them to panels (panel.hpp).
namespace chaku::detail {

/// Writes `Bits` bits of 32 codes, from bit `from` up, to one lane of `Bits` lines.
template <int Bits>
void pack_codes(const std::uint8_t* codes, int from, std::byte* lane) {
#pragma GCC unroll 8
  for (int line = 0; line < Bits; ++line) {
    std::uint32_t word = 0;
#pragma GCC unroll 8
    for (int field = 0; field < 8 / Bits; ++field, codes += 4) {
      word |= (read_as<std::uint32_t>(codes) >> from & quad_mask(Bits)) << (field * Bits);
    }
    write_as(lane + line * line_bytes, word);
  }
}

/// Writes 256 codes from 0 to 2 to one lane, five quads to a line.
inline void pack_trits(const std::uint8_t* codes, std::byte* lane) {
  for (int first = 0; first < 256; first += 20, lane += line_bytes) {
    std::uint32_t numbers = 0;  // one to a byte
    for (int col = first; col < first + 20; col += 4)
      numbers = 3 * numbers + (col < 256 ? read_as<std::uint32_t>(codes + col) : 0);
    for (int i = 0; i < 4; ++i) lane[i] = static_cast<std::byte>(ceil_div(256 * (numbers >> (8 * i) & 255), 243U));
  }
}

/// All but the factor of a block of IQ1 to IQ3.
inline void pack_indices(Format format, const DecodedBlock& block, int row, std::byte* unit) {
  const FormatInfo& spec = info(format);
  const UnitLayout& layout = unit_layout(format);
  for (int at = layout.scales, g = 0; at < layout.codes; at += panel_rows, g += 2) {
    unit[at + row] = static_cast<std::byte>(block.scales[g] / 2 | block.scales[g + 1] / 2 << 4);
  }
  std::array<std::uint8_t, 64> high_bits = block.high_bits;
  for (int i = 0; !spec.index.has_signs() && i < 32; ++i) {
    const int fourth = format == Format::iq1_s && i % 4 < 3 ? block.scales[i / 4] / 2 >> i % 4 : block.signs[i];
    high_bits[i] |= (fourth & 1) << 3;
  }
  std::byte* lane = unit + layout.codes + 4 * row;
  for (int first = 0; first < 256 / spec.index.weights; first += 32, lane += layout.high_bits * line_bytes) {
    pack_codes<8>(&block.codes[first], 0, lane);
    lane += 8 * line_bytes;
    if (layout.high_bits == 1) pack_codes<1>(&high_bits[first], 0, lane);
    if (layout.high_bits == 2) pack_codes<2>(&high_bits[first], 0, lane);
    if (layout.high_bits == 4) pack_codes<4>(&high_bits[first], 0, lane);
  }
  for (int part = 0; spec.index.has_signs() && part < 8; ++part, lane += line_bytes) {
    std::uint64_t bytes = 0;  // one to each of 8 columns
    for (int j = 0; j < 4; ++j) bytes |= one_bit_to_a_byte(block.signs[4 * part + j]) << j;
    write_as(lane, static_cast<std::uint32_t>(bytes | bytes >> 28));
  }
}

/// All of a block but its codes. With a codebook, only its factor.
template <Format Kind>
void pack_scales(const DecodedBlock& block, int row, std::byte* unit) {
  constexpr FormatInfo spec = info(Kind);
  constexpr UnitLayout layout(Kind);
  if constexpr (Kind == Format::nvfp4) {
    for (int g = 0; g < 4; g += 2) std::memcpy(unit + g * panel_rows + 2 * row, &block.scales[g], 2);
  } else if constexpr (Kind == Format::mxfp4) {
    unit[row] = static_cast<std::byte>(block.factor);
  } else {
    write_as(unit + 2 * row, block.factor);
  }
  if constexpr (spec.has_minimum) write_as(unit + UnitLayout::minimum_factor + 2 * row, block.minimum_factor);
  if constexpr (spec.two_level() && !spec.has_codebook()) {
    constexpr int groups = spec.block / spec.group;
#pragma GCC unroll 16
    for (int g = 0; g < groups; ++g) {
      const int at = g * panel_rows + row;
      if (spec.has_minimum) unit[layout.minimums + at] = std::byte{block.minimums[g]};
      unit[layout.scales + at] =
          static_cast<std::byte>(block.scales[g] | (Kind == Format::q2_k ? block.minimums[g] << 4 : 0));
    }
  }
}

/// One row's block, in a format that has no `code_fields`.
template <Format Kind>
void pack_block(const std::byte* stored, int row, std::byte* unit, DecodedBlock& block) {
  constexpr FormatInfo spec = info(Kind);
  constexpr UnitLayout layout(Kind);
  decode_block<Kind>(stored, block);
  pack_scales<Kind>(block, row, unit);
  std::byte* lane = unit + layout.codes + 4 * row;
  if constexpr (spec.has_codebook()) {
    pack_indices(Kind, block, row, unit);
  } else if constexpr (Kind == Format::tq1_0) {
    pack_trits(block.codes.data(), lane);
  } else {
    for (int col = 0; col < spec.block; col += 32, lane += spec.bits * line_bytes) {
      pack_codes<layout.low_bits>(&block.codes[col], 0, lane);
      if constexpr (layout.high_bits > 0) {
        pack_codes<layout.high_bits>(&block.codes[col], layout.low_bits, lane + layout.low_bits * line_bytes);
      }
    }
  }
}

/// The kernels' conversion knows no NaN, so a block that holds one gets it as its scale.
inline void pack_fp8(const std::byte* stored, int row, std::byte* unit) {
  auto scale = read_as<std::uint32_t>(stored);
  std::uint32_t carries = 0;
  for (int pair = 0; pair < 32; ++pair) {
    const auto codes = read_as<std::uint16_t>(stored + sizeof scale + 2 * pair);
    carries |= (codes & 0x7f7fU) + 0x0101U;
    write_as(unit + line_bytes + 2 * (pair * panel_rows + row), codes);
  }
  if ((carries & 0x8080U) != 0) scale = 0x7fc00000U;
  write_as(unit + sizeof scale * row, scale);
}

/// A unit of a block format, from the blocks of 16 rows that are `stride` apart. `block` is scratch memory.
template <Format Kind>
void pack_blocks(const std::byte* stored, std::size_t stride, std::byte* unit, DecodedBlock& block) {
  constexpr CodeFields fields = code_fields(Kind);
  if constexpr (fields.low.bits > 0) {
    constexpr FormatInfo spec = info(Kind);
    constexpr UnitLayout layout(Kind);
#pragma GCC unroll 4
    for (int row = 0; row < panel_rows; ++row) {
      DecodedBlock scales;
      decode_scales<Kind>(reinterpret_cast<const std::uint8_t*>(stored + row * stride), scales);
      pack_scales<Kind>(scales, row, unit);
    }
    transpose_field<spec.block, spec.bits, fields.low>(stored, stride, unit + layout.codes);
    if constexpr (fields.high.bits > 0) {
      transpose_field<spec.block, spec.bits, fields.high>(stored, stride,
                                                          unit + layout.codes + fields.low.bits * line_bytes);
    }
  } else {
    for (int row = 0; row < panel_rows; ++row, stored += stride) {
      if constexpr (Kind == Format::fp8) {
        pack_fp8(stored, row, unit);
      } else {
        pack_block<Kind>(stored, row, unit, block);
      }
    }
  }
}

/// Makes a panel of 16 stored rows. The columns that fill up its last unit are zero.
inline void pack_panel(Format format, const std::byte* stored, int cols, std::byte* panel) {
  with_format(format, [&]<Format Kind>() {
    constexpr UnitLayout layout(Kind);
    constexpr std::size_t step = stored_bytes(Kind, layout.cols);
    const std::size_t stride = stored_bytes(Kind, cols);
    const std::byte* from = stored;
    std::byte* unit = panel;
    if constexpr (info(Kind).is_float()) {
      for (; from + step <= stored + stride; from += step, unit += layout.bytes)
        transpose_floats<Kind>(from, stride, unit);
      const std::size_t rest = stride % step;
      if (rest == 0) return;
      std::array<std::byte, panel_rows * step> last{};
      for (int row = 0; row < panel_rows; ++row) std::memcpy(&last[row * step], from + row * stride, rest);
      transpose_floats<Kind>(last.data(), step, unit);
    } else {
      DecodedBlock block{};
      for (; from < stored + stride; from += step, unit += layout.bytes) pack_blocks<Kind>(from, stride, unit, block);
    }
  });
}

}  // namespace chaku::detail
