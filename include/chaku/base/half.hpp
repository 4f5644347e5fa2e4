#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

// Eigen::half changes its definition with the -m flags, so these conversions work on plain bits. None passes through a
// subnormal float, which a process linked with -ffast-math would flush to zero.
namespace chaku::detail {

inline constexpr float largest_f16 = 65504;

inline float f16_to_float(std::uint16_t half) {
  const std::uint32_t magnitude = half & 0x7fffU;
  const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(int(magnitude)) * 0x1p-24F);
  const std::uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00U ? 224U << 23 : 112U << 23);
  const std::uint32_t is_subnormal = magnitude < 0x400U ? ~0U : 0U;  // a mask, so that loops over this vectorise
  return std::bit_cast<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) | (half & 0x8000U) << 16);
}

/// Rounds to nearest, ties to even, and saturates at the largest finite value, 65504.
inline std::uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = bits >> 16 & 0x8000U;
  if ((bits & 0x7fffffffU) > 0x7f800000U) return static_cast<std::uint16_t>(sign | 0x7e00U);
  const std::uint32_t magnitude = std::min(bits & 0x7fffffffU, 0x477fe000U);
  if (magnitude < 113U << 23) {  // subnormal: floats near 0.5 are 2^-24 apart, so this addition does the rounding
    return static_cast<std::uint16_t>(sign |
                                      (std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7ffU));
  }
  return static_cast<std::uint16_t>(sign | (magnitude - (112U << 23) + 0xfffU + (magnitude >> 13 & 1U)) >> 13);
}

/// An E4M3 float of 8 bits has F16's layout with one bit less of exponent, and no infinity.
inline float e4m3_to_float(std::uint8_t code) {
  if ((code & 0x7fU) == 0x7fU) return std::bit_cast<float>(0x7fc00000U);
  return 256 * f16_to_float(static_cast<std::uint16_t>((code & 0x80U) << 8 | (code & 0x7fU) << 7));
}

inline float bf16_to_float(std::uint16_t half) { return std::bit_cast<float>(std::uint32_t{half} << 16); }

/// Rounds a finite value to nearest, ties to even.
inline std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

}  // namespace chaku::detail
