#pragma once

#include <string_view>
#include <utility>

#include "chaku/jinja/methods.hpp"

namespace chaku::detail::jinja {

/// The operator that a test of this name stands for, or nothing.
inline std::string_view comparison_named(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> names[] = {{"==", " == eq equalto "},
                                                                     {"!=", " != ne "},
                                                                     {"<", " < lt lessthan "},
                                                                     {">", " > gt greaterthan "},
                                                                     {"<=", " <= le "},
                                                                     {">=", " >= ge "},
                                                                     {"in", " in "}};
  for (const auto& [op, list] : names) {
    if (is_among(name, list)) return op;
  }
  return {};
}

/// `value is name(arguments)`
[[gnu::cold]] inline bool passes_test(std::string_view name, const Value& value, Arguments& arguments) {
  if (name == "defined" || name == "undefined") return value.is_defined() == (name == "defined");
  if (name == "none") return value.is(Type::none);
  if (name == "string") return value.is_string();
  if (name == "mapping") return value.is(Type::dict);
  if (name == "sequence") return value.is_indexed() || value.is(Type::dict) || !value.is_defined();
  if (name == "iterable") return value.is_string() || value.has_items() || value.is(Type::dict) || !value.is_defined();
  if (name == "true" || name == "false") return value.is_same(name == "true");
  if (name == "boolean") return value.is(Type::boolean);
  if (name == "integer") return value.is(Type::integer);
  if (name == "float") return value.is(Type::real);
  if (name == "number") return value.is_number();
  if (name == "escaped") return value.is(Type::safe_string);
  if (name == "callable") return !value.is_defined() || (value.is(Type::object) && value.object().call);
  if (name == "sameas") return value.is_same(arguments.take(U"other")) && value.is_defined();
  if (name == "odd" || name == "even") return equal(arithmetic("%", value, 2), name == "odd");
  if (name == "divisibleby") return equal(arithmetic("%", value, arguments.take(U"num")), 0);
  if (name == "lower" || name == "upper") return *classify(name == "lower" ? "islower" : "isupper", str(value));
  const std::string_view op = comparison_named(name);
  if (op.empty()) not_implemented("the test ", in_quotes(name));
  return compare(op, value, arguments.take(op == "in" ? U"seq" : U"other"));
}

}  // namespace chaku::detail::jinja
