#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "chaku/base/types.hpp"
#include "chaku/quant/format.hpp"

// The one layout of weights in memory, for every back end. docs/architecture.md draws it, and has a glossary.
//
// A panel is 16 rows, one to each 32-bit lane of a 64-byte line, so a dot product needs no sum across lanes. It is a
// run of units, each of 8 columns of floats or of one stored block:
//
//   floats   [column][row], but BF16 as [pair of columns][row][2]
//   blocks   F16 factor [row], F16 minimum factor [row], int8 scales [group][row], uint8 minimums [group][row],
//            then `bits` lines to each 32 columns. A format has only the fields that it needs.
//
// A lane of those lines holds four neighbouring columns, a quad, one to a byte. A code's low 8, 4, 2 or 1 bits lie in
// the first lines, with as many quads to a line as fit, and its other bits likewise in the rest. These differ:
//
//   MXFP4    its factor is one byte
//   NVFP4    no factor; E4M3 scales [pair of groups][row][2]
//   FP8      F32 scale [row], then [pair of columns][row][2]
//   TQ1_0    five quads to a line, as trits (see `trit_of`)
//   IQ1-3    A scale is an odd number, 2s + 1, with s in nibbles, [pair of groups][row]. The lines hold indices as they
//            would codes. A line of signs to each 32 columns follows: bit `j` of each nibble is for the columns of
//            line `j` of 4-bit codes. IQ1 has its signs as a fourth high bit of the indices. IQ1_S needs only the last
//            of each four of those, and has s in the others.
namespace chaku::detail {

inline constexpr int panel_rows = 16;
inline constexpr int line_bytes = 64;
/// A matrix is padded to whole strips of four panels, the rows that a kernel takes at once for many tokens.
inline constexpr int strip_panels = 4;
inline constexpr int strip_rows = strip_panels * panel_rows;

/// The size of a unit, and where its fields begin.
struct UnitLayout {
  int cols = 8;
  int bytes = 0;
  int scales = 0;
  int minimums = 0;  ///< equal to `scales` where the two are the nibbles of one byte
  int codes = 0;
  int signs = 0;
  int low_bits = 0;  ///< of a code, or of an index
  int high_bits = 0;

  static constexpr int minimum_factor = 2 * panel_rows;

  constexpr explicit UnitLayout(Format format) {
    const FormatInfo& spec = info(format);
    if (spec.is_float()) {
      bytes = cols * spec.block_bytes * panel_rows;
      return;
    }
    cols = spec.block;
    const int groups = spec.group < cols && format != Format::iq1_s ? cols / spec.group : 0;
    const int field = groups * panel_rows / (spec.has_codebook() ? 2 : 1);
    const int factor_bytes = format == Format::nvfp4                     ? 0
                             : format == Format::mxfp4                   ? 1
                             : spec.has_minimum || format == Format::fp8 ? 4
                                                                         : 2;
    scales = factor_bytes * panel_rows;
    minimums = spec.has_minimum && format != Format::q2_k ? scales + field : scales;
    codes = minimums + field;
    const int bits = !spec.has_codebook() ? spec.bits : spec.index.has_signs() ? spec.index.bits : 12;
    low_bits = bits >= 8 ? 8 : bits >= 4 ? 4 : bits >= 2 ? 2 : 1;
    high_bits = bits - low_bits;
    const int count = spec.has_codebook() ? cols / spec.index.weights : cols;
    signs = codes + (format == Format::tq1_0 ? ceil_div(count / 4, 5) : count * bits / 32) * line_bytes;
    bytes = signs + (spec.has_codebook() && spec.index.has_signs() ? cols / 32 * line_bytes : 0);
  }
};

/// As the kernels' callers ask for a layout with each call.
inline constexpr auto unit_layouts = []<std::size_t... Index>(std::index_sequence<Index...>) {
  return std::array{UnitLayout(static_cast<Format>(Index))...};
}(std::make_index_sequence<formats.size()>());

constexpr const UnitLayout& unit_layout(Format format) { return unit_layouts[static_cast<std::size_t>(format)]; }

constexpr std::size_t panel_bytes(Format format, int cols) {
  const UnitLayout& unit = unit_layout(format);
  return static_cast<std::size_t>(ceil_div(cols, unit.cols)) * unit.bytes;
}

/// The size of a matrix in memory.
constexpr std::size_t packed_bytes(Format format, int rows, int cols) {
  return ceil_div(rows, strip_rows) * panel_bytes(format, cols) * strip_panels;
}

/// The lowest `bits` bits of each of four bytes.
constexpr std::uint32_t quad_mask(int bits) { return 0x01010101U * ((1U << bits) - 1); }

}  // namespace chaku::detail
