#pragma once

#include <cstddef>
#include <optional>

#include "chaku/model/parts.hpp"
#include "chaku/quant/panel.hpp"
#include "chaku/quant/quantize.hpp"

namespace chaku::detail {

/// The format that a part is held in, given the one that its file has and `LoadOptions::quantize`.
inline Format format_after_load(const Part& part, Format stored, std::optional<Format> quantize) {
  if (part.kind == PartKind::router) return Format::f32;  // it is small, and any rounding could change its choices
  if (!quantize || !part.is_matrix()) return stored;
  check_can_narrow(*quantize, 256);
  // Four bits cost the most in the output matrix, which the embedding may be too.
  const Format format = *quantize == Format::q4_0 && part.layer < 0 ? Format::q8_0 : *quantize;
  const bool gains = info(stored).is_float() || stored_bytes(format, 256) < stored_bytes(stored, 256);
  return gains && part.cols % info(format).block == 0 ? format : stored;
}

/// The memory that a part's tensor takes in that format.
inline std::size_t bytes_after_load(const Part& part, const Tensor& tensor, Format format) {
  if (!part.is_matrix()) return sizeof(float) * tensor.cols;
  const std::size_t own = packed_bytes(format, tensor.rows, tensor.cols);
  if (!tensor.update) return own;
  const Tensor& right = tensor.update->right;
  return own + right.bytes() + (tensor.update->left ? packed_bytes(Format::f32, tensor.rows, right.rows) : 0);
}

}  // namespace chaku::detail
