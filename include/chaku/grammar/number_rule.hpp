#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

#include "chaku/grammar/number_reader.hpp"
#include "chaku/grammar/number_set.hpp"

namespace chaku::detail::schema {

/// The ways to write some numbers.
template <class = void>
struct NumberRule {
  /// Whether a number that begins so can still be finished, as one that is not `taken`.
  bool is_live(const NumberReader& number, const ValueSet& taken) const {
    if (number.part == NumberReader::fraction && !allows_fraction) return false;
    if (number.part == NumberReader::exponent) return !is_plain && has_exponent(number, taken);
    if (numbers.is_all() && taken.empty() && number.size() <= max_digits_before_exponent) return true;
    if (!number.digits.empty()) return has_more_digits(number, taken);
    if (is_zero_allowed(number, taken)) return true;
    const std::optional<Decimal> least = numbers.first({}, number.is_negative, 0, taken);
    return least && leads_to(number, *least);
  }

  /// Of a live number.
  bool may_end(const NumberReader& number, const ValueSet& taken) const {
    if (number.part_size == 0) return false;
    return number.digits.empty() ? is_zero_allowed(number, taken) : numbers.contains(number.value(), taken);
  }

  NumberSet<> numbers{};
  bool is_plain = false;  // it has no exponent, and is not -0
  bool allows_fraction = true;

 private:
  bool is_zero_allowed(const NumberReader& number, const ValueSet& taken) const {
    return !(is_plain && number.is_negative) && numbers.contains({}, taken);
  }

  bool has_room_for_exponent(const NumberReader& number, int digits) const {
    return !is_plain && std::max(number.size(), number.zeros + digits) <= max_digits_before_exponent;
  }

  /// Whether `value`, whose digits begin with those read, has a form that begins so.
  bool leads_to(const NumberReader& number, const Decimal& value) const {
    if (has_room_for_exponent(number, value.size())) return true;
    if (std::max(value.point, 1) + std::max(value.size() - value.point, 0) > max_number_digits) return false;
    if (number.digits.empty()) return number.zeros == 0 || value.point <= number.point;
    return number.part == NumberReader::whole ? value.point >= number.point : value.point == number.point;
  }

  /// Tries each place that the point may end up in.
  bool has_more_digits(const NumberReader& number, const ValueSet& taken) const {
    const auto digits = static_cast<int>(number.digits.size());
    const bool may_move = has_room_for_exponent(number, 0);
    for (int point = may_move ? numbers.magnitudes(number.is_negative).min.point : number.point;;) {
      const Decimal from(number.digits, point);
      const std::optional<Decimal> found = numbers.first(from, number.is_negative, digits, taken);
      if (!found) return false;
      const Decimal cut(std::string_view(found->digits).substr(0, digits), found->point);
      if (cut == from && leads_to(number, *found)) return true;
      if (!may_move && number.part == NumberReader::fraction) return false;
      point = std::max(point + 1, found->point);
    }
  }

  bool has_exponent(const NumberReader& number, const ValueSet& taken) const {
    if (number.digits.empty()) return is_zero_allowed(number, taken);
    const bool is_signed = number.has_sign || number.part_size > 0;
    for (int size = number.part_size, scale = 1; size <= max_exponent_digits; ++size, scale *= 10) {
      const int low = number.power * scale;
      const int high = low + scale - 1;
      if (!number.is_power_negative && has_power(number, low, high, taken)) return true;
      if ((number.is_power_negative || !is_signed) && has_power(number, -high, -low, taken)) return true;
    }
    return false;
  }

  bool has_power(const NumberReader& number, int low, int high, const ValueSet& taken) const {
    const NumberSet<>::Magnitudes& some = numbers.magnitudes(number.is_negative);
    Decimal value(number.digits, 0, number.is_negative);
    value.point = std::max(number.point + low, some.min.point);
    int last = std::min(number.point + high, some.max.point);
    if (const std::optional<Factor>& factor = numbers.factor()) {
      value.point = std::max(value.point, value.size() + factor->exponent);
      last = std::min(last, value.point + 64);  // its units have no more twos or fives than that
    }
    for (; value.point <= last; ++value.point) {
      if (numbers.contains(value, taken)) return true;
    }
    return false;
  }
};

}  // namespace chaku::detail::schema
