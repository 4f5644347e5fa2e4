#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace chaku::detail::schema {

/// A number of any size, exactly: 0.`digits` × 10^`point`.
struct Decimal {
  Decimal() = default;

  /// `written` may have zeros at either end.
  Decimal(std::string_view written, int whole_digits, bool has_minus = false) {
    const std::size_t first = written.find_first_not_of('0');
    if (first == std::string_view::npos) return;
    digits = written.substr(first, written.find_last_not_of('0') + 1 - first);
    point = whole_digits - static_cast<int>(first);
    is_negative = has_minus;
  }

  /// `text` is a JSON number.
  static Decimal parse(std::string_view text) {
    const bool has_minus = text.starts_with('-');
    text.remove_prefix(has_minus ? 1 : 0);
    std::string mantissa(text.substr(0, text.find_first_of("eE")));
    const int exponent = mantissa.size() < text.size() ? std::stoi(std::string(text.substr(mantissa.size() + 1))) : 0;
    const auto whole_digits = static_cast<int>(std::min(mantissa.find('.'), mantissa.size()));
    return {mantissa.erase(whole_digits, 1), whole_digits + exponent, has_minus};
  }

  /// A double counts as its shortest decimal form.
  static Decimal of(double value) {
    std::array<char, 32> text{};
    const char* const begin = text.data();
    return parse(
        {begin, std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::scientific).ptr});
  }

  bool is_zero() const { return digits.empty(); }
  int size() const { return static_cast<int>(digits.size()); }
  Decimal with_sign(bool has_minus) const { return {digits, point, has_minus}; }
  /// One text for each value.
  std::string str() const { return (is_negative ? "-0." : "0.") + digits + "e" + std::to_string(point); }

  bool operator==(const Decimal&) const = default;

  /// Orders magnitudes.
  static bool is_smaller(const Decimal& a, const Decimal& b) {
    if (a.is_zero() || b.is_zero()) return !b.is_zero();
    return a.point != b.point ? a.point < b.point : a.digits < b.digits;
  }

  std::string digits;  // with no zero at either end
  int point = 0;
  bool is_negative = false;
};

/// What a number is a multiple of: `units` × 10^`exponent`.
struct Factor {
  /// The least common multiple of numbers above 0. Unset if it has more than 18 digits.
  [[gnu::cold]] static std::optional<Factor> common_to(std::span<const Decimal> numbers) {
    constexpr std::uint64_t limit = 1'000'000'000'000'000'000;
    std::uint64_t units = 1;
    const auto multiply = [&](std::uint64_t by) { units = by > limit / units ? limit : units * by; };
    std::array<std::pair<unsigned, int>, 2> powers{{{2, -1000}, {5, -1000}}};
    for (const Decimal& number : numbers) {
      if (number.size() > 18) return std::nullopt;
      std::uint64_t rest = std::stoull(number.digits);
      for (auto& [prime, highest] : powers) {
        int power = number.point - number.size();
        for (; rest % prime == 0; rest /= prime) ++power;
        highest = std::max(highest, power);
      }
      multiply(rest / std::gcd(rest, units));
    }
    const int exponent = std::min(powers[0].second, powers[1].second);
    for (const auto& [prime, highest] : powers) {
      for (int power = exponent; power < highest; ++power) multiply(prime);
    }
    return units < limit ? std::optional(Factor{units, exponent}) : std::nullopt;
  }

  Decimal value() const {
    const std::string digits = std::to_string(units);
    return {digits, static_cast<int>(digits.size()) + exponent};
  }

  bool divides(const Decimal& number) const {
    return number.is_zero() || (number.size() <= number.point - exponent && remainder(in_units(number)) == 0);
  }

  /// The least multiple that is above a magnitude.
  Decimal next_multiple(const Decimal& magnitude) const {
    std::string digits = in_units(magnitude);
    std::uint64_t carry = units - remainder(digits);
    for (auto digit = digits.rbegin(); digit != digits.rend() && carry > 0; ++digit, carry /= 10) {
      carry += *digit - '0';
      *digit = static_cast<char>('0' + carry % 10);
    }
    if (carry > 0) digits.insert(0, std::to_string(carry));
    return {digits, static_cast<int>(digits.size()) + exponent};
  }

  std::uint64_t units = 1;
  int exponent = 0;

 private:
  /// The digits of the magnitude over 10^`exponent`, rounded down.
  std::string in_units(const Decimal& number) const {
    std::string digits = number.digits;
    digits.resize(std::max(number.point - exponent, 0), '0');
    return digits;
  }

  std::uint64_t remainder(std::string_view digits) const {
    std::uint64_t rest = 0;
    for (std::size_t i = 0; units > 1 && i < digits.size(); ++i) rest = (10 * rest + (digits[i] - '0')) % units;
    return rest;
  }
};

}  // namespace chaku::detail::schema
