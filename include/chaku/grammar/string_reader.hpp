#pragma once

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "chaku/grammar/character_set.hpp"

namespace chaku::detail::schema {

/// Reads the inside of a JSON string a byte at a time. It refuses the first byte after which there could only be
/// invalid UTF-8, a raw control character or a lone surrogate.
class StringReader {
 public:
  enum Event { invalid, partial, character, end };

  Event read(char byte) {
    const auto value = static_cast<unsigned char>(byte);
    if (mode_ == between && value < 0x80 && value != '\\') {
      bits_ = value;
      return value == '"' ? end : value < 0x20 ? invalid : character;
    }
    if (!take(value) || !could_be([](char32_t, char32_t) { return true; })) return invalid;
    if (left_ > 0) return partial;
    if (mode_ == hex && bits_ >= first_surrogate && bits_ <= last_surrogate) {
      high_ = bits_;
      begin(pair_backslash, 1);
      return partial;
    }
    if (mode_ == low_hex) bits_ = paired(high_, bits_);
    mode_ = between;
    return character;
  }

  /// The character that has just ended.
  char32_t code() const { return bits_; }
  bool is_between_characters() const { return mode_ == between; }

  /// Whether `test(first, last)` holds for any range of the characters that the partial one may become.
  template <class Test>
  bool could_be(const Test& test) const {
    const auto any = [&](char32_t first, char32_t last) { return first <= last && test(first, last); };
    const auto any_scalar = [&](char32_t first, char32_t last) {
      return any(first, std::min<char32_t>(last, first_surrogate - 1)) ||
             any(std::max<char32_t>(first, last_surrogate + 1), std::min(last, last_code));
    };
    const int unknown_bits = left_ * (mode_ == utf8 ? 6 : 4);
    const char32_t first = bits_ << unknown_bits;
    const char32_t last = first + (1U << unknown_bits) - 1;
    switch (mode_) {
      case utf8:
        return any_scalar(std::max(first, least_), last);
      case escape:
        return any_scalar(0, last_code);
      case hex:
        return any_scalar(first, last) ||
               (last >= first_surrogate && first < first_low_surrogate &&
                any(paired(std::max(first, first_surrogate), first_low_surrogate),
                    paired(std::min<char32_t>(last, first_low_surrogate - 1), last_surrogate)));
      case low_hex:
        return last >= first_low_surrogate && first <= last_surrogate &&
               any(paired(high_, std::max(first, first_low_surrogate)), paired(high_, std::min(last, last_surrogate)));
      default:
        return any(paired(high_, first_low_surrogate), paired(high_, last_surrogate));
    }
  }

 private:
  enum Mode : std::uint8_t { between, utf8, escape, hex, pair_backslash, pair_u, low_hex };

  static char32_t paired(char32_t high, char32_t low) {
    return 0x10000 + ((high - first_surrogate) << 10) + (low - first_low_surrogate);
  }

  bool begin(Mode mode, int left, char32_t bits = 0) {
    mode_ = mode;
    left_ = left;
    bits_ = bits;
    return true;
  }

  bool take(unsigned char byte) {
    switch (mode_) {
      case between:
        return byte == '\\' ? begin(escape, 1) : take_lead(byte);
      case utf8:
        return byte >> 6 == 2 && begin(utf8, left_ - 1, bits_ << 6 | (byte & 0x3F));
      case escape:
        return take_escape(static_cast<char>(byte));
      case pair_backslash:
        return byte == '\\' && begin(pair_u, 1);
      case pair_u:
        return byte == 'u' && begin(low_hex, 4);
      default:
        return take_digit(static_cast<char>(byte));
    }
  }

  bool take_lead(unsigned char byte) {
    const int size = std::countl_one(byte);
    least_ = size == 2 ? 0x80 : size == 3 ? 0x800 : 0x10000;
    return size >= 2 && size <= 4 && begin(utf8, size - 1, byte & (0x7F >> size));
  }

  bool take_escape(char byte) {
    if (byte == 'u') return begin(hex, 4);
    const std::size_t at = std::string_view("\"\\/bfnrt").find(byte);
    return at != std::string_view::npos && begin(escape, 0, U"\"\\/\b\f\n\r\t"[at]);
  }

  bool take_digit(char byte) {
    unsigned digit = 0;
    return std::from_chars(&byte, &byte + 1, digit, 16).ptr != &byte && begin(mode_, left_ - 1, bits_ << 4 | digit);
  }

  Mode mode_ = between;
  std::uint8_t left_ = 0;  // bytes of this character, or of this half of a pair
  char32_t bits_ = 0;
  char32_t least_ = 0;  // of the characters that take as many bytes of UTF-8
  char32_t high_ = 0;   // the first half of a pair
};

}  // namespace chaku::detail::schema
