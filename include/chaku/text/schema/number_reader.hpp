#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace chaku::detail::schema {

/// A decimal number, exactly, in units of 10^-15.
__extension__ using Decimal = __int128;

/// Decimals of up to this many digits are distinct as doubles, so a validator orders them as exact arithmetic does.
inline constexpr int exact_digits = 15;
inline constexpr int max_whole_digits = 19;

inline constexpr auto powers_of_ten = [] {
  std::array<Decimal, exact_digits + max_whole_digits + 1> powers{1};
  for (std::size_t i = 1; i < powers.size(); ++i) powers[i] = 10 * powers[i - 1];
  return powers;
}();
inline constexpr Decimal decimal_one = powers_of_ten[exact_digits];

/// Reads a JSON number a byte at a time. Each part has a limit on its digits.
struct NumberReader {
  enum Part : std::uint8_t { whole, fraction, exponent };

  /// Returns false if no number goes on so.
  bool read(char byte) {
    if (byte >= '0' && byte <= '9') return read_digit(byte - '0');
    if (byte == '-' || byte == '+') {
      if (digits > 0 || has_sign || part == fraction || (part == whole && byte == '+')) return false;
      if (part == whole) is_negative = true;
      return has_sign = true;
    }
    const Part next = byte == '.' ? fraction : byte == 'e' || byte == 'E' ? exponent : whole;
    if (digits == 0 || next <= part) return false;
    part = next;
    digits = 0;
    has_sign = false;
    return true;
  }

  Decimal magnitude = 0;  // without the exponent, and the digits that a Decimal has no room for
  Part part = whole;
  std::uint8_t digits = 0;  // of this part
  std::uint8_t whole_digits = 0;
  bool has_sign = false;  // this part has
  bool is_negative = false;

 private:
  bool read_digit(int digit) {
    constexpr std::array most_digits{max_whole_digits, 20, 2};
    if (digits == most_digits[part] || (part == whole && digits > 0 && magnitude == 0)) return false;
    ++digits;
    if (part == whole) {
      magnitude = 10 * magnitude + digit * decimal_one;
      whole_digits = digits;
    } else if (part == fraction && digits <= exact_digits) {
      magnitude += digit * powers_of_ten[exact_digits - digits];
    }
    return true;
  }
};

}  // namespace chaku::detail::schema
