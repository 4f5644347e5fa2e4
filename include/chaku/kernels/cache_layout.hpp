#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "chaku/base/error.hpp"
#include "chaku/kernels/coded_pages.hpp"
#include "chaku/kernels/float_pages.hpp"

namespace chaku {
namespace detail {

/// How the pages of one `CacheType` store their values. A page has a part for each KV head, and a part has a slot for
/// each of the page's positions.
struct CacheLayout {
  CacheType type;
  std::string_view name;
  int key_bits;
  int value_bits;
  int scale_bytes;  ///< of each key and each value

  /// Rounds a key and a value into a slot. Returns false if they are beyond the type's range.
  bool (*write)(const Kernels& kernels, const float* key, const float* value, int head_dim, int slot, std::byte* part);
  /// Writes a part's keys as [head_dim][`stride`], and its values as [position][head_dim]. Those of a quantised type
  /// are as `spread_head` left them.
  void (*dequantize_page)(const std::byte* part, int head_dim, float* keys, int stride, float* values);
  /// Between a slot and the `key_bytes` and `value_bytes` that a session file holds.
  void (*export_slot)(const std::byte* part, int head_dim, int slot, std::byte* key, std::byte* value);
  void (*import_slot)(const std::byte* key, const std::byte* value, int head_dim, int slot, std::byte* part);

  constexpr bool is_quantised() const { return scale_bytes > 0; }
  constexpr bool takes_heads_of(int head_dim) const { return !is_quantised() || head_dim % 8 == 0; }
  constexpr std::size_t key_bytes(int head_dim) const { return head_dim * key_bits / 8 + scale_bytes; }
  constexpr std::size_t value_bytes(int head_dim) const { return head_dim * value_bits / 8 + scale_bytes; }

  std::string head_size_error(int head_dim) const {
    return concat("the ", name, " cache needs a head size that is a multiple of 8, not ", head_dim,
                  ". Use --cache f16, which is CacheType::f16 in the API");
  }
};

template <class Pages>
constexpr CacheLayout layout_with(CacheType type, std::string_view name) {
  return {type,
          name,
          Pages::key_bits,
          Pages::value_bits,
          Pages::scale_bytes,
          Pages::write,
          Pages::dequantize_page,
          Pages::export_slot,
          Pages::import_slot};
}

/// In the order of `CacheType`.
inline constexpr std::array cache_layouts{
    layout_with<FloatPages<Format::f16>>(CacheType::f16, "f16"),
    layout_with<FloatPages<Format::f32>>(CacheType::f32, "f32"),
    layout_with<Q8Pages>(CacheType::q8, "q8"),
    layout_with<Q4Pages>(CacheType::q4, "q4"),
};

constexpr const CacheLayout& layout_of(CacheType type) {
  return cache_layouts[index_of(type, cache_layouts.size(), "CacheType")];
}

}  // namespace detail

/// The cache type's name, such as "f16".
constexpr std::string_view to_string(CacheType type) { return detail::layout_of(type).name; }

}  // namespace chaku
