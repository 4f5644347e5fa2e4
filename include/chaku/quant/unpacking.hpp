#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "chaku/quant/blocks.hpp"
#include "chaku/quant/panel.hpp"

// From panels (panel.hpp) to floats, in plain C++.
namespace chaku::detail {

/// One row's block, for the formats whose codes are not simply fields of bits, and for NVFP4.
inline DecodedBlock unpack_block(Format format, const std::byte* unit, int row) {
  const FormatInfo& spec = info(format);
  const UnitLayout& layout = unit_layout(format);
  const auto* const bytes = reinterpret_cast<const std::uint8_t*>(unit);
  const auto lane = [&](int offset, int line, int byte) { return bytes[offset + line * line_bytes + 4 * row + byte]; };
  const auto field = [&](int first_line, int bits, int i) {
    const int bit = i % 32 / 4 * bits;
    const int line = i / 32 * (layout.low_bits + layout.high_bits) + first_line + bit / 8;
    return static_cast<std::uint8_t>(lane(layout.codes, line, i % 4) >> bit % 8 & ((1U << bits) - 1));
  };
  DecodedBlock block{};
  block.factor = read_as<std::uint16_t>(unit + 2 * row);
  if (format == Format::tq1_0) {
    for (int i = 0; i < 256; ++i) block.codes[i] = trit_of(lane(layout.codes, i / 20, i % 4), i / 4 % 5);
  } else if (format == Format::nvfp4) {
    for (int g = 0; g < 4; g += 2) std::memcpy(&block.scales[g], unit + g * panel_rows + 2 * row, 2);
    for (int i = 0; i < 64; ++i) block.codes[i] = field(0, 4, i);
  } else {
    for (int i = 0; i < 256 / spec.index.weights; ++i) {
      block.codes[i] = field(0, 8, i);
      if (layout.high_bits > 0) block.high_bits[i] = field(8, layout.high_bits, i) & 7;
    }
    const auto fourth = [&](int i) { return field(8, 4, i) >> 3; };
    for (int i = 0; i < 256; ++i) {
      const int sign = spec.index.has_signs() ? lane(layout.signs, i / 32, i % 4) >> ((i & 4) + i / 8 % 4) & 1
                                              : fourth(format == Format::iq1_s ? i / 8 | 3 : i / 8);
      block.signs[i / 8] |= sign << i % 8;
    }
    for (int g = 0; g < 256 / spec.group; ++g) {
      const int stored = format == Format::iq1_s ? fourth(4 * g) | fourth(4 * g + 1) << 1 | fourth(4 * g + 2) << 2
                                                 : bytes[layout.scales + g / 2 * panel_rows + row] >> (g % 2 * 4) & 15;
      block.scales[g] = static_cast<std::int8_t>(2 * stored + 1);
    }
  }
  return block;
}

inline void dequantize_by_rows(Format format, const std::byte* unit, float* out, std::size_t stride) {
  std::array<float, 256> floats;
  for (int row = 0; row < panel_rows; ++row) {
    dequantize_block(format, unpack_block(format, unit, row), floats.data());
    for (int k = 0; k < info(format).block; ++k) out[k * stride + row] = floats[k];
  }
}

/// Turns a unit into floats, [column][row], with columns `stride` apart. The loops over rows are ones that compilers
/// vectorise.
template <Format Kind>
void dequantize_unit(const std::byte* __restrict unit, float* __restrict out, std::size_t stride) {
  constexpr FormatInfo spec = info(Kind);
  constexpr UnitLayout layout(Kind);
  const auto half = [&](int index) { return read_as<std::uint16_t>(unit + 2 * index); };
  const auto word = [&](int index) { return read_as<std::uint32_t>(unit + 4 * index); };
  if constexpr (Kind == Format::f32) {
    for (int k = 0; k < layout.cols; ++k, out += stride) std::memcpy(out, unit + k * line_bytes, line_bytes);
  } else if constexpr (Kind == Format::f16) {
    for (int k = 0; k < layout.cols; ++k, out += stride) {
      for (int row = 0; row < panel_rows; ++row) out[row] = f16_to_float(half(k * panel_rows + row));
    }
  } else if constexpr (Kind == Format::bf16) {
    for (int k = 0; k < layout.cols; ++k, out += stride) {
      for (int row = 0; row < panel_rows; ++row)
        out[row] = bf16_to_float(word(k / 2 * panel_rows + row) >> (k % 2 * 16));
    }
  } else if constexpr (Kind == Format::fp8) {
    for (int k = 0; k < layout.cols; ++k, out += stride) {
      for (int row = 0; row < panel_rows; ++row) {
        const auto code = read_as<std::uint8_t>(unit + layout.codes + 2 * (k / 2 * panel_rows + row) + k % 2);
        out[row] = read_as<float>(unit + sizeof(float) * row) * e4m3_to_float(code);
      }
    }
  } else if constexpr (spec.has_codebook() || Kind == Format::tq1_0 || Kind == Format::nvfp4) {
    dequantize_by_rows(Kind, unit, out, stride);
  } else {
    std::array<float, panel_rows> scales{};
    std::array<float, panel_rows> minimums{};
    for (int k = 0; k < layout.cols; ++k, out += stride) {
      for (int row = 0; k % spec.group == 0 && row < panel_rows; ++row) {
        scales[row] = Kind == Format::mxfp4 ? fp4_scale(read_as<std::uint8_t>(unit + row)) : f16_to_float(half(row));
        if (spec.has_minimum) minimums[row] = f16_to_float(half(panel_rows + row));
        if (!spec.two_level()) continue;
        const int at = k / spec.group * panel_rows + row;
        scales[row] *= read_as<std::int8_t>(unit + layout.scales + at) & (Kind == Format::q2_k ? 15 : -1);
        minimums[row] *= -(read_as<std::uint8_t>(unit + layout.minimums + at) >> (Kind == Format::q2_k ? 4 : 0));
      }
      const auto field = [&](int first_line, int bits, int row) {
        const int bit = k % 32 / 4 * bits;
        const int line = k / 32 * spec.bits + first_line + bit / 8;
        return static_cast<int>(word(layout.codes / 4 + line * panel_rows + row) >> (k % 4 * 8 + bit % 8) &
                                ((1U << bits) - 1));
      };
      for (int row = 0; row < panel_rows; ++row) {
        int code = field(0, layout.low_bits, row);
        if (layout.high_bits > 0) code |= field(layout.low_bits, layout.high_bits, row) << layout.low_bits;
        out[row] = scales[row] * spec.level(code) + minimums[row];
      }
    }
  }
}

/// Columns that `dequantize_panel` takes at once: a whole number of any format's units.
inline constexpr int dequantize_cols = 256;

/// Turns the columns of a panel from `first`, a multiple of `dequantize_cols`, up to the next or to `cols` into floats.
inline void dequantize_panel(Format format, const std::byte* panel, int first, int cols, float* out,
                             std::size_t stride = panel_rows) {
  with_format(format, [&]<Format Kind>() {
    constexpr UnitLayout layout(Kind);
    for (int col = first; col < std::min(cols, first + dequantize_cols); col += layout.cols) {
      dequantize_unit<Kind>(panel + panel_bytes(Kind, col), out + (col - first) * stride, stride);
    }
  });
}

}  // namespace chaku::detail
