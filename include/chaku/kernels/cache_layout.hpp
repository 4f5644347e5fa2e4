#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "chaku/base/error.hpp"
#include "chaku/base/format.hpp"
#include "chaku/kernels/kernels.hpp"

namespace chaku {
namespace detail {

/// How the pages of one `CacheType` store their values. For each KV head, a page holds K as [head_dim][position], so
/// that positions lie in a vector's lanes, and then V as [position][head_dim].
struct CacheLayout {
  CacheType type;
  std::string_view name;
  Format format;  ///< of a value
  /// Rounds `count` floats to values. Returns false if one is beyond their range.
  bool (*encode)(const Kernels& kernels, const float* x, int count, std::byte* out);
  /// Writes a key's `count` values down their column of a page.
  void (*scatter)(const std::byte* key, int count, std::byte* column);

  constexpr std::size_t value_bytes() const { return stored_bytes(format, 1); }
};

inline bool encode_f16(const Kernels& kernels, const float* x, int count, std::byte* out) {
  return kernels.to_f16(x, count, reinterpret_cast<std::uint16_t*>(out));
}

inline bool encode_f32(const Kernels& /*kernels*/, const float* x, int count, std::byte* out) {
  std::memcpy(out, x, sizeof(float) * count);
  return true;
}

template <std::size_t Bytes>
void scatter_key(const std::byte* key, int count, std::byte* column) {
  for (int k = 0; k < count; ++k) std::memcpy(column + k * Bytes * page_positions, key + k * Bytes, Bytes);
}

/// In the order of `CacheType`.
inline constexpr std::array<CacheLayout, 2> cache_layouts{{
    {CacheType::f16, "f16", Format::f16, encode_f16, scatter_key<2>},
    {CacheType::f32, "f32", Format::f32, encode_f32, scatter_key<4>},
}};

constexpr const CacheLayout& layout_of(CacheType type) {
  return cache_layouts[index_of(type, cache_layouts.size(), "CacheType")];
}

}  // namespace detail

/// The cache type's name, such as "f16".
constexpr std::string_view to_string(CacheType type) { return detail::layout_of(type).name; }

}  // namespace chaku
