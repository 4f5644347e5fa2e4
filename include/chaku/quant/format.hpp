#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "chaku/base/error.hpp"

namespace chaku {

/// How a weight matrix is stored: as floats, or as blocks of small integers with scales.
enum class Format {
  // clang-format off
  f32, f16, bf16, q8_0, q4_0, q4_1, q5_0, q5_1, q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs, mxfp4,
  iq3_s, iq3_xxs, iq2_s, iq2_xs, iq2_xxs, iq1_m, iq1_s, tq2_0, tq1_0, q2_0, q1_0, nvfp4, fp8
  // clang-format on
};

namespace detail {

/// The integer that each code stands for.
using Levels = std::array<std::int8_t, 16>;

/// Those of IQ4.
inline constexpr Levels nonlinear_levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
/// Twice the FP4 (E2M1) number that each code is.
inline constexpr Levels fp4_levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
inline constexpr Levels q1_levels{-1, 1};
// A codebook gives a code's low three bits. The fourth is a sign: in IQ1, that of an eighth which is added to -1, 0
// or 1.
inline constexpr Levels iq3_s_levels{1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};
inline constexpr Levels iq3_xxs_levels{2, 6, 10, 14, 18, 22, 26, 31, -2, -6, -10, -14, -18, -22, -26, -31};
inline constexpr Levels iq2_levels{8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43};
inline constexpr Levels iq1_levels{-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7};

/// How a format stores several weights' codes as one index into its codebook (codebooks.hpp).
struct Indexing {
  int weights = 0;  ///< to an index; 0 if there is no codebook
  int bits = 0;     ///< of an index
  float step = 1;   ///< what a level of 1 is, before any scale

  /// Whether each weight has a sign of its own. In IQ1, each index has at most one.
  constexpr bool has_signs() const { return bits < 11; }
};

/// What the packer and the kernels know of a format. A block format's weight is
/// `scale * level(code) + minimum`, with one scale and minimum to each `group` weights.
struct FormatInfo {
  std::string_view name;
  int block;           ///< weights in a stored block; a row is a whole number of blocks
  int block_bytes;     ///< size of a stored block
  int bits;            ///< of a code or a float
  int group = 0;       ///< 0 for the float formats
  int zero_point = 0;  ///< what makes the levels unsigned, unless they are IQ4's
  bool has_minimum = false;
  Levels levels{};  ///< zeros if they are evenly spaced
  Indexing index{};
  bool nonlinear = levels[0] == nonlinear_levels[0];

  constexpr bool is_float() const { return group == 0; }
  constexpr bool has_levels() const { return levels[1] != 0; }
  constexpr bool has_codebook() const { return index.weights != 0; }
  /// Whether the levels need all eight bits of a byte.
  constexpr bool is_wide() const { return bits == 8 || nonlinear; }
  /// A group's scale and minimum are small integers, times an F16 factor of the block.
  constexpr bool two_level() const { return block == 256 && group < block; }
  constexpr int level(int code) const { return has_levels() ? levels[code] : code - zero_point; }
  /// `levels` plus the zero point or, if they are wide, plus 128.
  constexpr Levels unsigned_levels() const {
    Levels shifted = levels;
    for (std::int8_t& one : shifted) one = static_cast<std::int8_t>(one + (is_wide() ? 128 : zero_point));
    return shifted;
  }
};

/// All but the last are GGUF's. A block of `fp8` is an F32 scale and 64 E4M3 floats, where files have the scales apart.
inline constexpr std::array<FormatInfo, 29> formats{{
    {"f32", 1, 4, 32},
    {"f16", 1, 2, 16},
    {"bf16", 1, 2, 16},
    {"q8_0", 32, 34, 8, 32, 128},
    {"q4_0", 32, 18, 4, 32, 8},
    {"q4_1", 32, 20, 4, 32, 0, true},
    {"q5_0", 32, 22, 5, 32, 16},
    {"q5_1", 32, 24, 5, 32, 0, true},
    {"q2_k", 256, 84, 2, 16, 0, true},
    {"q3_k", 256, 110, 3, 16, 4},
    {"q4_k", 256, 144, 4, 32, 0, true},
    {"q5_k", 256, 176, 5, 32, 0, true},
    {"q6_k", 256, 210, 6, 16, 32},
    {"iq4_nl", 32, 18, 4, 32, 0, false, nonlinear_levels},
    {"iq4_xs", 256, 136, 4, 32, 0, false, nonlinear_levels},
    {"mxfp4", 32, 17, 4, 32, 12, false, fp4_levels},
    {"iq3_s", 256, 110, 4, 32, 15, false, iq3_s_levels, {4, 9}},
    {"iq3_xxs", 256, 98, 4, 32, 31, false, iq3_xxs_levels, {4, 8, 0.5F}},
    {"iq2_s", 256, 82, 4, 16, 43, false, iq2_levels, {8, 10, 0.125F}},
    {"iq2_xs", 256, 74, 4, 16, 43, false, iq2_levels, {8, 9, 0.125F}},
    {"iq2_xxs", 256, 66, 4, 32, 43, false, iq2_levels, {8, 8, 0.125F}},
    {"iq1_m", 256, 56, 4, 16, 9, false, iq1_levels, {8, 11, 0.125F}},
    {"iq1_s", 256, 50, 4, 32, 9, false, iq1_levels, {8, 11, 0.125F}},
    {"tq2_0", 256, 66, 2, 256, 1},
    {"tq1_0", 256, 54, 2, 256, 1},
    {"q2_0", 64, 18, 2, 64, 1},
    {"q1_0", 128, 18, 1, 128, 1, false, q1_levels},
    {"nvfp4", 64, 36, 4, 16, 12, false, fp4_levels},
    {"fp8", 64, 68, 8, 64},
}};

constexpr const FormatInfo& info(Format format) { return formats[static_cast<std::size_t>(format)]; }

/// Calls `body.template operator()<format>()`.
template <std::size_t Index = 0, class Body>
void with_format(Format format, const Body& body) {
  if (static_cast<std::size_t>(format) == Index) return body.template operator()<static_cast<Format>(Index)>();
  if constexpr (Index + 1 < formats.size()) with_format<Index + 1>(format, body);
}

/// The size of `weights` consecutive weights as files store them.
constexpr std::size_t stored_bytes(Format format, std::size_t weights) {
  return weights / info(format).block * info(format).block_bytes;
}

}  // namespace detail

/// The format's lower-case name, such as "q4_0".
constexpr std::string_view to_string(Format format) {
  return detail::formats[detail::index_of(format, detail::formats.size(), "Format")].name;
}

}  // namespace chaku
