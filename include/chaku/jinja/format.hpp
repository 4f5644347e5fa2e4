#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>

#include "chaku/jinja/object.hpp"
#include "chaku/jinja/print.hpp"

// Python's two ways to fill in a string: `%` and `format`.
namespace chaku::detail::jinja {

/// `align` is '<', '>' or '^', which puts an odd fill on the right.
[[gnu::cold]] inline Text padded(View text, std::int64_t width, char32_t align, char32_t fill) {
  const std::int64_t missing = width > std::ssize(text) ? width - std::ssize(text) : 0;
  const std::int64_t left = align == U'<' ? 0 : align == U'^' ? missing / 2 : missing;
  return repeated({&fill, 1}, left).append(text).append(repeated({&fill, 1}, missing - left));
}

/// Zeros go after a sign.
[[gnu::cold]] inline Text zero_padded(View text, std::int64_t width) {
  const int sign = text.starts_with(U'-') || text.starts_with(U'+') ? 1 : 0;
  return Text(text.substr(0, sign)) + padded(text.substr(sign), width > 0 ? width - sign : 0, U'>', U'0');
}

/// How one value is written. The two ways share all but their flags.
struct FormatSpec {
  char32_t align = 0;
  char32_t fill = U' ';
  bool zeros = false;
  int width = 0;
  int precision = -1;
  char32_t kind = 0;

  /// Takes the width, the precision and the kind from the front of `spec`.
  [[gnu::cold]] void read(View& spec) {
    zeros = spec.starts_with(U'0');
    width = take_number(spec);
    if (spec.starts_with(U'.')) precision = take_number(spec = spec.substr(1));
    if (spec.empty()) return;
    kind = code_of(spec.front());
    spec.remove_prefix(1);
  }

  [[gnu::cold]] Text write(const Value& value) const {
    Text text;
    if (kind == U'd' || kind == U'i' || kind == U'x') {
      text = markup(digits(value.integer(), kind == U'x' ? 16 : 10));
    } else if (kind == U'f') {
      text = to_text(digits(value.real(), std::chars_format::fixed, precision < 0 ? 6 : precision));
    } else if (kind == U's' || kind == U'r' || (kind == 0 && (value.is_string() || precision < 0))) {
      (kind == U'r' ? append_repr : append_str)(text, value);
      text = text.substr(0, precision);
    } else {
      not_implemented("the format ", in_quotes(kind == 0 ? "." : to_utf8({&kind, 1})));
    }
    return zeros && align == U'=' ? zero_padded(text, width) : padded(text, width, align, fill);
  }

  static int take_number(View& text) {
    int number = 0;
    for (; !text.empty() && code_of(text.front()) - U'0' < 10; text.remove_prefix(1)) {
      number = std::min(10 * number + static_cast<int>(code_of(text.front()) - U'0'), 100'000'000);
    }
    return number;
  }
};

/// `pattern % values`
[[gnu::cold]] inline Text format_with_percent(View pattern, const Value& values) {
  spend(pattern.size() / 2);
  Arguments arguments;
  arguments.positional = values.is(Type::tuple) ? iterate(values) : List{values};
  Text result;
  for (std::size_t at = 0; (at = find(pattern, U"%")) != npos;) {
    append(result, pattern.substr(0, at));
    pattern.remove_prefix(at + 1);
    if (pattern.starts_with(U'%')) {
      result += pattern.front();
      pattern.remove_prefix(1);
      continue;
    }
    const Value* named = nullptr;
    if (const std::size_t end = pattern.starts_with(U'(') ? find(pattern, U")") : npos; end != npos) {
      named = lookup(values.dict(), pattern.substr(1, end - 1));
      if (named == nullptr) raise("a format names a key that is missing");
      pattern.remove_prefix(end + 1);
    }
    FormatSpec spec{.align = pattern.starts_with(U'-') ? U'<' : U'='};
    spec.read(pattern = pattern.substr(spec.align == U'<' ? 1 : 0));
    if (spec.kind == 0) raise("a format is incomplete");
    spec.zeros = spec.zeros && spec.kind != U's' && spec.kind != U'r';
    append(result, spec.write(named != nullptr ? *named : arguments.take(U"a value to format")));
  }
  if (values.is_defined() && !values.is(Type::dict) && !values.is(Type::list)) arguments.finish();
  return result.append(pattern);
}

/// One field of `format`, without its braces. `next` counts the fields that have no name.
[[gnu::cold]] inline Text format_field(View field, const List& positional, const Dict& named, std::size_t& next) {
  const View name = field.substr(0, field.find_first_of(U"!:"));
  field.remove_prefix(name.size());
  if (name.find_first_of(U".[") != npos || field.find(U'{') != npos) not_implemented("a nested field in a format");
  View rest = name;
  const std::size_t index = name.empty() ? next++ : FormatSpec::take_number(rest);
  const Value* const found = !rest.empty()               ? lookup(named, name)
                             : index < positional.size() ? &positional[index]
                                                         : nullptr;
  if (found == nullptr) raise("a format has a field with no argument");
  Value value = *found;
  if (field.starts_with(U"!r") || field.starts_with(U"!s")) {
    value = FormatSpec{.kind = code_of(field[1])}.write(value);
    field.remove_prefix(2);
  }
  if (field.starts_with(U':')) field.remove_prefix(1);
  if (field.empty()) return str(value);
  if (value.is(Type::boolean)) value = value.integer();
  FormatSpec spec{
      .align = value.expect(value.is_number() || value.is_string(), "a number or a string").is_number() ? U'=' : U'<'};
  if (const std::size_t at = field.substr(0, 2).find_last_of(U"<>^"); at != npos) {
    spec.align = code_of(field[at]);
    if (at == 1) spec.fill = field.front();
    if (at == 0 && field.substr(1).starts_with(U'0')) spec.fill = U'0';
    field.remove_prefix(at + 1);
  } else if (field.starts_with(U'0')) {
    spec.fill = U'0';
  }
  spec.read(field);
  if (!field.empty()) not_implemented("the format flag ", in_quotes(to_utf8({&spec.kind, 1})));
  return spec.write(value);
}

/// `pattern.format(arguments)`
[[gnu::cold]] inline Text format_with_braces(View pattern, Arguments& arguments) {
  spend(pattern.size());
  const List positional = arguments.take_positional();
  const Dict named = arguments.take_named();
  Text result;
  std::size_t next = 0;
  for (std::size_t at = 0; (at = pattern.find_first_of(U"{}")) != npos;) {
    result += pattern.substr(0, at);
    pattern.remove_prefix(at);
    if (pattern.starts_with(U"{{") || pattern.starts_with(U"}}")) {
      result += pattern.front();
      pattern.remove_prefix(2);
      continue;
    }
    const std::size_t end = pattern.find(U'}');
    if (end == 0 || end == npos) raise("a format has a single brace");
    append(result, format_field(pattern.substr(1, end - 1), positional, named, next));
    pattern.remove_prefix(end + 1);
  }
  return result.append(pattern);
}

}  // namespace chaku::detail::jinja
