#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>

#include "chaku/jinja/format.hpp"
#include "chaku/jinja/print.hpp"

// Python's arithmetic and slices.
namespace chaku::detail::jinja {

/// `op` is any but `/`. Division rounds down, and a remainder has the divisor's sign.
inline std::int64_t integer_arithmetic(std::string_view op, std::int64_t a, std::int64_t b) {
  std::int64_t result = 1;
  bool overflows = false;
  if (op == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (op == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (op == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (op == "**") {
    spend(static_cast<std::size_t>(std::min<std::int64_t>(b, 66)));
    b = std::min(b, 64 + b % 2);  // no more of it matters to 0, 1 and -1, and the others have overflowed
    while (b-- > 0 && !overflows) overflows = __builtin_mul_overflow(result, a, &result);
  } else if (b == -1) {
    return op == "%" ? 0 : integer_arithmetic("-", 0, a);
  } else {
    const bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
    result = op == "%" ? a % b + (rounds_up ? b : 0) : a / b - (rounds_up ? 1 : 0);
  }
  if (overflows) not_implemented("an integer of more than 63 bits");
  return result;
}

[[gnu::cold]] inline double real_arithmetic(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "/") return a / b;
  spend(32);  // a remainder's time grows with the exponent
  if (op == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == "%" ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

inline Value joined(const Value& a, const Value& b) {
  if (a.is(Type::string) && b.is(Type::string)) return a.text() + b.text();
  if (a.is_string()) {
    b.expect(b.is_string(), "a string");
    return {escape_html(a).text() + escape_html(b).text(), Type::safe_string};
  }
  const List& more = b.expect(b.type() == a.type(), "a sequence of the same type").items();
  List items = a.items();
  items.insert(items.end(), more.begin(), more.end());
  return {std::move(items), a.type()};
}

[[gnu::cold]] inline Value multiplied(const Value& sequence, std::int64_t count) {
  if (sequence.is_string()) return {repeated(sequence.text(), count), sequence.type()};
  List items;
  while (count-- > 0 && !sequence.items().empty()) {
    spend(sequence.items().size());
    items.insert(items.end(), sequence.items().begin(), sequence.items().end());
  }
  return {std::move(items), sequence.type()};
}

/// `op` is an operator as a template spells it.
[[gnu::noinline]] inline Value arithmetic(std::string_view op, const Value& a, const Value& b) {
  const auto is_sequence = [](const Value& value) { return value.is_indexed() && !value.is(Type::range); };
  if (op == "+" && is_sequence(a)) return joined(a, b);
  if (op == "*" && is_sequence(a)) return multiplied(a, b.integer());
  if (op == "*" && is_sequence(b)) return multiplied(b, a.integer());
  if (op == "%" && a.is(Type::string)) return format_with_percent(a.text(), b);
  if (op == "%" && a.is(Type::safe_string)) not_implemented("formatting with a safe string");
  const double x = a.real();
  const double y = b.real();
  if (op == "**" ? x == 0 && y < 0 : y == 0 && (op.front() == '/' || op == "%")) raise("a division by zero");
  if (a.is_integer() && b.is_integer() && op != "/" && !(op == "**" && y < 0)) {
    return integer_arithmetic(op, a.integer(), b.integer());
  }
  return real_arithmetic(op, x, y);
}

/// One bound of a slice, counted from the end if it is negative, and brought within [lowest, lowest + size].
inline std::int64_t slice_bound(const Value& bound, std::int64_t size, std::int64_t if_none, std::int64_t lowest = 0) {
  if (bound.is(Type::none)) return if_none;
  return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), lowest, lowest + size);
}

[[gnu::noinline]] inline Value slice(const Value& sequence, const Value& start, const Value& stop,
                                     const Value& stride) {
  const auto size = static_cast<std::int64_t>(length(sequence.expect(sequence.is_indexed(), "a string or a list")));
  const std::int64_t step = stride.is(Type::none) ? 1 : std::clamp(stride.integer(), -size - 1, size + 1);
  if (step == 0) raise("a slice's step is zero");
  const std::int64_t lowest = step < 0 ? -1 : 0;
  const std::int64_t end = slice_bound(stop, size, step < 0 ? -1 : size, lowest);
  Text text;
  List items;
  for (std::int64_t i = slice_bound(start, size, step < 0 ? size - 1 : 0, lowest); step < 0 ? i > end : i < end;
       i += step) {
    sequence.is_string() ? text.push_back(sequence.text()[i]) : items.push_back(sequence.items()[i]);
  }
  spend(text.size() / 4);
  return sequence.is_string() ? Value(std::move(text), sequence.type()) : Value(std::move(items), sequence.type());
}

}  // namespace chaku::detail::jinja
