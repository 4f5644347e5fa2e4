#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "chaku/base/bytes.hpp"
#include "chaku/base/error.hpp"
#include "chaku/base/finite.hpp"
#include "chaku/base/half.hpp"
#include "chaku/quant/format.hpp"

namespace chaku::detail {

inline void scale_floats(std::span<float> values, float factor) {
  for (float& value : values) value *= factor;
}

/// Throws unless `quantize_floats` can write rows of `cols` weights in this format.
inline void check_can_quantize(Format format, int cols) {
  const std::string_view name = to_string(format);
  if (!info(format).is_float() && format != Format::q8_0 && format != Format::q4_0) {
    fail(ErrorCode::unsupported, "chaku reads ", name, " but cannot quantise to it: use q8_0, q4_0, f16, bf16 or f32");
  }
  require(cols % info(format).block == 0, "a row of ", cols, " weights cannot be stored as ", name,
          ", which needs a multiple of ", info(format).block);
}

/// Throws unless `quantize_floats` can hold these weights. It would turn a NaN into an ordinary weight, and clamp a
/// huge one.
inline void check_in_range(Format format, std::span<const float> weights, std::string_view name, ErrorCode code) {
  // A block's scale is an F16, and multiplies levels of up to 127 or 8.
  const float limit = format == Format::f16    ? largest_f16
                      : format == Format::q8_0 ? 127 * largest_f16
                      : format == Format::q4_0 ? 8 * largest_f16
                                               : 0x1.fep127F;  // the largest BF16
  if (all_within(weights, limit)) return;
  if (!all_finite(weights)) fail(code, name, " holds a NaN or an infinity: the weights are damaged");
  if (format != Format::f32) fail(code, name, " holds a weight that is too large for ", to_string(format));
}

/// One block of Q8_0 or Q4_0. Q4_0 has one more negative level than positive, so its extreme weight goes to -8.
inline void quantize_block(Format format, const float* weights, std::byte* out) {
  float lowest = 0;
  float highest = 0;
  for (int i = 0; i < 32; ++i) {
    lowest = std::min(lowest, weights[i]);
    highest = std::max(highest, weights[i]);
  }
  const float extreme = highest > -lowest ? highest : lowest;
  const bool is_byte = format == Format::q8_0;
  const std::uint16_t scale = float_to_f16(is_byte ? std::max(highest, -lowest) / 127 : extreme / -8);
  const float inverse = (scale & 0x7fffU) == 0 ? 0 : 1 / f16_to_float(scale);
  const float zero_point = info(format).zero_point + 0.5F;
  const auto code = [&](int i) {
    return static_cast<int>(std::min(2 * zero_point - 2, std::max(0.0F, weights[i] * inverse + zero_point)));
  };
  write_as(out, scale);
  if (is_byte) {
    for (int i = 0; i < 32; ++i) out[2 + i] = static_cast<std::byte>(code(i) ^ 128);
  } else {
    for (int i = 0; i < 16; ++i) out[2 + i] = static_cast<std::byte>(code(i) | code(16 + i) << 4);
  }
}

/// Rounds `count` floats to a format that has passed `check_can_quantize`.
inline void quantize_floats(Format format, const float* weights, int count, std::byte* out) {
  if (format == Format::f32) {
    std::memcpy(out, weights, sizeof(float) * count);
  } else if (info(format).is_float()) {
    for (int i = 0; i < count; ++i) {
      write_as(out + 2 * i, format == Format::f16 ? float_to_f16(weights[i]) : float_to_bf16(weights[i]));
    }
  } else {
    for (int i = 0; i < count; i += 32) quantize_block(format, weights + i, out + stored_bytes(format, i));
  }
}

}  // namespace chaku::detail
