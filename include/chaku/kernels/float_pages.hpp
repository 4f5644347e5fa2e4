#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "chaku/kernels/kernels.hpp"
#include "chaku/quant/blocks.hpp"

namespace chaku::detail {

/// A KV head's part of a page of F16 or F32 values: K as [head_dim][position], so that positions lie in a vector's
/// lanes, and then V as [position][head_dim]. `CacheLayout` says what the functions do.
template <Format Kind>
struct FloatPages {
  static constexpr std::size_t bytes = stored_bytes(Kind, 1);
  static constexpr int key_bits = 8 * bytes;
  static constexpr int value_bits = 8 * bytes;
  static constexpr int scale_bytes = 0;

  static bool write(const Kernels& kernels, const float* key, const float* value, int head_dim, int slot,
                    std::byte* part) {
    alignas(float) std::array<std::byte, bytes * max_head_dim> rounded;
    const bool key_fits = encode(kernels, key, head_dim, rounded.data());
    scatter_key(rounded.data(), head_dim, slot, part);
    return encode(kernels, value, head_dim, part + value_at(head_dim, slot)) && key_fits;
  }

  static void dequantize_page(const std::byte* part, int head_dim, float* keys, int stride, float* values) {
    for (int k = 0; k < head_dim; ++k) dequantize(Kind, part + key_at(k, 0), page_positions, keys + k * stride);
    dequantize(Kind, part + value_at(head_dim, 0), page_positions * head_dim, values);
  }

  static void export_slot(const std::byte* part, int head_dim, int slot, std::byte* key, std::byte* value) {
    for (int k = 0; k < head_dim; ++k) std::memcpy(key + k * bytes, part + key_at(k, slot), bytes);
    std::memcpy(value, part + value_at(head_dim, slot), head_dim * bytes);
  }

  static void import_slot(const std::byte* key, const std::byte* value, int head_dim, int slot, std::byte* part) {
    scatter_key(key, head_dim, slot, part);
    std::memcpy(part + value_at(head_dim, slot), value, head_dim * bytes);
  }

 private:
  static constexpr std::size_t key_at(int dim, int slot) { return (dim * page_positions + slot) * bytes; }
  static constexpr std::size_t value_at(int head_dim, int slot) { return bytes * (page_positions + slot) * head_dim; }

  static void scatter_key(const std::byte* key, int head_dim, int slot, std::byte* part) {
    for (int k = 0; k < head_dim; ++k) std::memcpy(part + key_at(k, slot), key + k * bytes, bytes);
  }

  static bool encode(const Kernels& kernels, const float* x, int count, std::byte* out) {
    if constexpr (Kind == Format::f16) return kernels.to_f16(x, count, reinterpret_cast<std::uint16_t*>(out));
    std::memcpy(out, x, bytes * count);
    return true;
  }
};

}  // namespace chaku::detail
