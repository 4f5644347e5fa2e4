#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "chaku/base/wide_vectors.hpp"

namespace chaku::detail {

/// Whether no value is a NaN or has a magnitude over `limit`. It compares bits, which -ffast-math cannot assume away,
/// in runs of a fixed length, which compilers vectorise at -O2.
inline bool all_within(std::span<const float> values, float limit) {
  constexpr std::size_t run = 64;
  const auto margin = [bound = std::bit_cast<std::int32_t>(limit)](float value) {
    return bound - (std::bit_cast<std::int32_t>(value) & 0x7fffffff);
  };
  return with_wide_vectors([=] {
    std::int32_t signs = 0;
    const std::size_t whole = values.size() / run * run;
    for (std::size_t at = 0; at < whole; at += run) {
      for (std::size_t i = 0; i < run; ++i) signs |= margin(values[at + i]);
    }
    for (const float value : values.subspan(whole)) signs |= margin(value);
    return signs >= 0;
  });
}

inline bool all_finite(std::span<const float> values) { return all_within(values, std::numeric_limits<float>::max()); }

}  // namespace chaku::detail
