#pragma once

#include <cstddef>
#include <cstdint>

#include "chaku/kernels/coded_head.hpp"

namespace chaku::detail {

/// A KV head's part of a page of a quantised cache, laid out for dot products of bytes. A lane takes four codes that
/// are to be summed, a quad, and codes come two quads at a time, an octet:
///
///   scales   [position] of 32 bits: K's in the low half, V's in the high
///   K        [octet of dimensions] of [position][4 dimensions], once for each quad
///   V        [octet of positions] of [dimension][4 positions], once for each quad
///
/// Below 8 bits an octet's two quads share their bytes, with the first in the low nibbles. Keys suffer more from
/// rounding than values do, and have a fifth bit: a byte for each position, after each octet's nibbles.
/// `CacheLayout` says what the functions do.
template <int KeyBits, int ValueBits>
struct CodedPages {
  static_assert((KeyBits == 8 && ValueBits == 8) || (KeyBits == 5 && ValueBits == 4));
  using Key = CodedHead<KeyBits>;
  using Value = CodedHead<ValueBits>;
  static constexpr int key_bits = KeyBits;
  static constexpr int value_bits = ValueBits;
  static constexpr int scale_bytes = 2;
  static constexpr bool has_nibbles = ValueBits == 4;
  static constexpr std::size_t key_quad_bytes = std::size_t{4} * page_positions;

  /// Where the octet begins that holds a dimension of K, or a position of V.
  static constexpr std::size_t key_octet(std::size_t dim) { return (4 + dim / 8 * KeyBits) * page_positions; }
  static constexpr std::size_t value_octet(std::size_t head_dim, std::size_t slot) {
    return key_octet(head_dim) + slot / 8 * ValueBits * head_dim;
  }

  static bool write(const Kernels& kernels, const float* key, const float* value, int head_dim, int slot,
                    std::byte* part) {
    Key coded_key;
    Value coded_value;
    if (!coded_key.encode(kernels, key, head_dim) || !coded_value.encode(kernels, value, head_dim)) return false;
    put(coded_key, coded_value, head_dim, slot, part);
    return true;
  }

  static void dequantize_page(const std::byte* part, int head_dim, float* keys, int stride, float* values) {
    Key key;
    Value value;
    for (int slot = 0; slot < page_positions; ++slot) {
      get(part, head_dim, slot, key, value);
      for (int k = 0; k < head_dim; ++k) keys[k * stride + slot] = key.value(k);
      for (int k = 0; k < head_dim; ++k) values[slot * head_dim + k] = value.value(k);
    }
  }

  static void export_slot(const std::byte* part, int head_dim, int slot, std::byte* key, std::byte* value) {
    Key coded_key;
    Value coded_value;
    get(part, head_dim, slot, coded_key, coded_value);
    coded_key.pack(head_dim, key);
    coded_value.pack(head_dim, value);
  }

  static void import_slot(const std::byte* key, const std::byte* value, int head_dim, int slot, std::byte* part) {
    Key coded_key;
    Value coded_value;
    coded_key.unpack(key, head_dim);
    coded_value.unpack(value, head_dim);
    put(coded_key, coded_value, head_dim, slot, part);
  }

 private:
  static constexpr std::uint32_t nibbles = 0x0f0f0f0fU;

  /// The byte of a position's first value. Each further dimension is four bytes on.
  static constexpr std::size_t value_at(int head_dim, int slot) {
    return value_octet(head_dim, slot) + (has_nibbles ? 0 : slot / 4 % 2 * 4 * head_dim) + slot % 4;
  }

  static void put(const Key& key, const Value& value, int head_dim, int slot, std::byte* part) {
    write_as(part + 4 * slot, key.scale | std::uint32_t{value.scale} << 16);
    for (int dim = 0; dim < head_dim; dim += 8) {
      std::byte* const octet = part + key_octet(dim);
      const auto low = read_as<std::uint32_t>(&key.codes[dim]);
      const auto high = read_as<std::uint32_t>(&key.codes[dim + 4]);
      if constexpr (has_nibbles) {
        write_as(octet + 4 * slot, (low & nibbles) | (high & nibbles) << 4);
        const std::uint32_t fifths = (low & ~nibbles) >> 4 | (high & ~nibbles);
        octet[key_quad_bytes + slot] = static_cast<std::byte>(fifths * 0x01020408U >> 24);  // byte i moves up i bits
      } else {
        write_as(octet + 4 * slot, low);
        write_as(octet + key_quad_bytes + 4 * slot, high);
      }
    }
    auto* const column = reinterpret_cast<std::uint8_t*>(part + value_at(head_dim, slot));
    const int shift = has_nibbles ? slot & 4 : 0;
    const int others = has_nibbles ? 0xf0 >> shift : 0;
    for (int k = 0; k < head_dim; ++k) column[4 * k] = (column[4 * k] & others) | value.codes[k] << shift;
  }

  static void get(const std::byte* part, int head_dim, int slot, Key& key, Value& value) {
    key.scale = read_as<std::uint16_t>(part + 4 * slot);
    value.scale = read_as<std::uint16_t>(part + 4 * slot + 2);
    for (int dim = 0; dim < head_dim; dim += 8) {
      const std::byte* const octet = part + key_octet(dim);
      const auto first = read_as<std::uint32_t>(octet + 4 * slot);
      if constexpr (has_nibbles) {
        const std::uint32_t fifths = fifths_of(read_as<std::uint8_t>(octet + key_quad_bytes + slot));
        write_as(&key.codes[dim], (first & nibbles) | (fifths << 4 & 0x10101010U));
        write_as(&key.codes[dim + 4], (first >> 4 & nibbles) | (fifths & 0x10101010U));
      } else {
        write_as(&key.codes[dim], first);
        write_as(&key.codes[dim + 4], read_as<std::uint32_t>(octet + key_quad_bytes + 4 * slot));
      }
    }
    const auto* const column = reinterpret_cast<const std::uint8_t*>(part + value_at(head_dim, slot));
    const int shift = has_nibbles ? slot & 4 : 0;
    for (int k = 0; k < head_dim; ++k) value.codes[k] = column[4 * k] >> shift & ((1 << ValueBits) - 1);
  }

  /// Byte `i` gets bits `i` and `i + 4` as its bits 0 and 4.
  static constexpr std::uint32_t fifths_of(std::uint32_t byte) { return byte | byte << 7 | byte << 14 | byte << 21; }
};

using Q8Pages = CodedPages<8, 8>;
using Q4Pages = CodedPages<5, 4>;

}  // namespace chaku::detail
