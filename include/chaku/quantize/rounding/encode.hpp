#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/quant/format.hpp"

// Rounding without calibration text.
namespace chaku::detail {

/// Stored rows, by their tensor's place in a plan.
using RoundedMatrices = std::map<std::size_t, std::vector<std::byte>>;

/// What an error costs in each of a matrix's columns, by its place in a plan.
using ColumnCosts = std::map<std::size_t, std::vector<float>>;

/// Whether `encode_rows` writes this format.
constexpr bool can_encode(Format format) {
  using enum Format;
  for (const Format known : {f32, f16, bf16, q8_0, q4_0, q4_1, q5_0, q5_1, q4_k, q5_k, q6_k, iq4_nl, iq4_xs}) {
    if (format == known) return true;
  }
  return false;
}

/// Whether calibration can help with a tensor that is written as `wanted`: floats have no codes, and a copy keeps its
/// own.
constexpr bool has_codes_to_choose(Format stored, Format wanted) {
  return can_encode(wanted) && !info(wanted).is_float() && wanted != stored;
}

/// Throws unless these weights, of the tensor `name`, are finite and within the format's range.
CHAKU_INLINE void check_encodable(Format format, std::span<const float> weights, std::string_view name);

/// Rounds weights that have passed that check, a whole number of blocks, with a search for each block's scales. A
/// block's bytes depend on its own weights alone, and it is quickest with some hundred blocks at once. `costs` has one
/// for each column, or is empty.
CHAKU_INLINE void encode_rows(Format format, std::span<const float> rows, std::byte* out,
                              std::span<const float> costs = {});

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/quantize/rounding/encode.ipp"
#endif
