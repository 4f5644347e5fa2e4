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

/// What a row's errors `e` cost: the sum of `columns[j] * e[j]^2`, plus the square of `direction . e`.
struct ErrorCosts {
  std::vector<float> columns;
  std::vector<float> direction;  ///< the main one of the matrix's inputs

  bool operator==(const ErrorCosts&) const = default;
};

/// By their matrix's place in a plan.
using MatrixCosts = std::map<std::size_t, ErrorCosts>;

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

/// Rounds weights that have passed that check, a whole number of blocks, with a search for each block's scales. With
/// `costs` they are whole rows. A row's bytes depend on its own weights alone, and it is quickest with a multiple of
/// `block_lanes` rows.
CHAKU_INLINE void encode_rows(Format format, std::span<const float> rows, std::byte* out, const ErrorCosts& costs = {});

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/quantize/rounding/encode.ipp"
#endif
