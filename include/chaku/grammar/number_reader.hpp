#pragma once

#include <cstdint>
#include <string>

#include "chaku/grammar/decimal.hpp"

namespace chaku::detail::schema {

/// Room for any double, written out.
inline constexpr int max_number_digits = 400;
inline constexpr int max_digits_before_exponent = 24;
inline constexpr int max_exponent_digits = 3;

/// Reads a JSON number a byte at a time.
struct NumberReader {
  enum Part : std::uint8_t { whole, fraction, exponent };

  /// Returns false if no number goes on so.
  bool read(char byte) {
    if (byte >= '0' && byte <= '9') return read_digit(byte);
    if (byte == '-' || byte == '+') {
      if (part_size > 0 || has_sign || part == fraction || (part == whole && byte == '+')) return false;
      (part == whole ? is_negative : is_power_negative) = byte == '-';
      return has_sign = true;
    }
    const Part next = byte == '.' ? fraction : byte == 'e' || byte == 'E' ? exponent : whole;
    if (part_size == 0 || next <= part) return false;
    part = next;
    part_size = 0;
    has_sign = false;
    return next == fraction ? size() <= max_number_digits : size() <= max_digits_before_exponent;
  }

  Decimal value() const { return {digits, point + (is_power_negative ? -power : power), is_negative}; }

  /// The digits before any exponent, with the one that a bare point needs.
  int size() const { return zeros + static_cast<int>(digits.size()) + (part == fraction && part_size == 0 ? 1 : 0); }

  std::string digits{};  // from the first that is not 0
  int zeros = 0;         // before those
  int point = 0;         // as a `Decimal`'s, without the exponent
  int power = 0;         // the exponent's magnitude
  int part_size = 0;     // in digits
  Part part = whole;
  bool has_sign = false;  // this part has
  bool is_negative = false;
  bool is_power_negative = false;

 private:
  bool read_digit(char digit) {
    ++part_size;
    if (part == exponent) {
      power = 10 * power + (digit - '0');
      return part_size <= max_exponent_digits;
    }
    if (part == whole && zeros > 0) return false;
    if (digit == '0' && digits.empty()) {
      ++zeros;
      if (part == fraction) --point;
    } else {
      digits += digit;
      if (part == whole) ++point;
    }
    return size() <= max_number_digits;
  }
};

}  // namespace chaku::detail::schema
