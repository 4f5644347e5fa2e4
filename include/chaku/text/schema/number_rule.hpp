#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>

#include "chaku/io/json.hpp"
#include "chaku/text/schema/number_reader.hpp"

namespace chaku::detail::schema {

inline constexpr Decimal largest_number = std::numeric_limits<std::int64_t>::max() * decimal_one;

/// The Decimals on either side of a number, which are the same if it is one.
struct Rounded {
  Decimal down, up;
};

/// A double counts as its shortest spelling. One beyond `largest_number` comes out just beyond it.
[[gnu::cold]] inline Rounded to_decimal(const Json& number) {
  if (number.is_number_integer())
    return {number.get<std::int64_t>() * decimal_one, number.get<std::int64_t>() * decimal_one};
  const double value = number.get<double>();
  Rounded magnitude{largest_number + decimal_one, largest_number + decimal_one};
  if (std::abs(value) < 0x1p63) {
    std::array<char, 400> text{};
    const char* const begin = text.data();
    const char* const end =
        std::to_chars(text.data(), text.data() + text.size(), std::abs(value), std::chars_format::fixed).ptr;
    NumberReader reader;
    for (const char byte : std::string_view(begin, end)) reader.read(byte);
    magnitude = {reader.magnitude, reader.magnitude + (reader.digits > exact_digits ? 1 : 0)};
  }
  return value < 0 ? Rounded{-magnitude.up, -magnitude.down} : magnitude;
}

/// The numbers within a range, and perhaps only the multiples of an integer. One with a bound is written without an
/// exponent, and has a fraction only within `exact_digits`.
struct NumberRule {
  Decimal min = -largest_number;
  Decimal max = largest_number;
  Decimal multiple = 0;    // 0 for any number, with a fraction or without
  bool has_bound = false;  // even one beyond `largest_number`

  void raise_min(Decimal bound) {
    min = std::max(min, bound);
    has_bound = true;
  }

  void lower_max(Decimal bound) {
    max = std::min(max, bound);
    has_bound = true;
  }

  /// Whether a number that begins so can still be finished.
  bool is_live(const NumberReader& number) const {
    if (is_free()) return number.magnitude <= largest_number;
    if (number.part == NumberReader::exponent) return false;
    if (number.part == NumberReader::fraction) {
      const bool has_room = multiple == 0 && number.whole_digits + std::max<int>(number.digits, 1) <= exact_digits;
      return has_room &&
             has_any(number, number.magnitude, powers_of_ten[exact_digits - number.digits], number.whole_digits);
    }
    if (number.digits == 0) return has_any_after_sign(number);
    const int most_digits = number.magnitude == 0 ? 1 : max_whole_digits;
    for (int more = 0; number.digits + more <= most_digits; ++more) {
      const Decimal scale = powers_of_ten[more];
      if (has_any(number, number.magnitude * scale, decimal_one * scale, number.digits + more)) return true;
    }
    return false;
  }

  /// Of a live number.
  bool may_end(const NumberReader& number) const {
    return number.digits > 0 && (is_free() || has_any(number, number.magnitude, 1, number.whole_digits));
  }

  bool is_empty() const { return !has_any_after_sign({}) && !has_any_after_sign({.is_negative = true}); }

  bool accepts(const Json& number) const {
    const auto [down, up] = to_decimal(number);
    return down >= min && up <= max && (multiple == 0 || (down == up && down % multiple == 0));
  }

 private:
  bool is_free() const { return multiple == 0 && !has_bound; }

  bool has_any_after_sign(const NumberReader& number) const {
    for (int digits = 1; digits <= max_whole_digits; ++digits) {
      const Decimal first = digits == 1 ? 0 : powers_of_ten[exact_digits + digits - 1];
      if (has_any(number, first, powers_of_ten[exact_digits + digits] - first, digits)) return true;
    }
    return false;
  }

  /// Whether an allowed number of this sign, with so many digits before the point, has a magnitude in
  /// [first, first + width). Zero has no minus sign.
  bool has_any(const NumberReader& number, Decimal first, Decimal width, int whole_digits) const {
    const Decimal step = multiple > 0 ? multiple : powers_of_ten[std::min(whole_digits, exact_digits)];
    const Decimal low = std::max(first, number.is_negative ? std::max<Decimal>(-max, 1) : min);
    const Decimal high = std::min(first + width - 1, number.is_negative ? -min : max);
    return low <= high && high - high % step >= low;
  }
};

}  // namespace chaku::detail::schema
