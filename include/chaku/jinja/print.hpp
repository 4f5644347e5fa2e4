#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "chaku/jinja/value.hpp"

// Python's `str` and `repr`.
namespace chaku::detail::jinja {

/// `options` are those of `std::to_chars`.
template <class Number, class... Options>
std::string digits(Number number, Options... options) {
  spend(4);
  std::array<char, 512> buffer{};
  const auto [end, error] = std::to_chars(buffer.data(), buffer.data() + buffer.size(), number, options...);
  if (error != std::errc()) not_implemented("a number of more than ", buffer.size(), " digits");
  return {buffer.data(), end};
}

/// The fewest digits that read back as `number`, laid out as Python does.
[[gnu::cold]] inline std::string float_repr(double number) {
  std::string scientific = digits(number, std::chars_format::scientific);
  const std::size_t e = scientific.find('e');
  if (e == npos) return scientific == "-nan" ? "nan" : scientific;
  if (const int exponent = std::stoi(scientific.substr(e + 1)); exponent < -4 || exponent >= 16) return scientific;
  const std::string fixed = digits(number, std::chars_format::fixed);
  return contains(fixed, ".") ? fixed : fixed + ".0";
}

/// Appends a backslash, `letter`, and `code` in `width` hexadecimal digits.
inline void append_escape(Text& out, char32_t letter, char32_t code, int width) {
  spend(2);
  out.append({U'\\', letter});
  while (width-- > 0) out += U"0123456789abcdef"[code >> (4 * width) & 15];
}

[[gnu::cold]] inline void append_quoted(Text& out, View text) {
  spend(text.size());
  const char32_t quote = text.find(U'\'') != npos && text.find(U'"') == npos ? U'"' : U'\'';
  out += quote;
  for (const char32_t character : text) {
    const char32_t code = code_of(character);
    const bool is_printable =
        code == U' ' || (category(code) != UTF8PROC_CATEGORY_CN && category(code) < UTF8PROC_CATEGORY_ZS);
    if (const std::size_t at = View(U"\n\r\t").find(code); at != npos) {
      out.append({U'\\', U"nrt"[at]});
    } else if (is_printable) {
      if (code == quote || code == U'\\') out += U'\\';
      out += character;
    } else {
      const int size = code < 0x100 ? 0 : code < 0x10000 ? 1 : 2;
      append_escape(out, U"xuU"[size], code, 2 << size);
    }
  }
  out += quote;
}

[[gnu::noinline]] inline void append_repr(Text& out, const Value& value) {
  spend(2);
  const char32_t* comma = U"";
  switch (value.type()) {
    case Type::undefined:
      return append(out, U"Undefined");
    case Type::none:
      return append(out, U"None");
    case Type::boolean:
      return append(out, value.is_true() ? U"True" : U"False");
    case Type::integer:  // as markup, for a template that numbers its tokens: '<|extra_' ~ i ~ '|>'
      return append(out, markup(digits(value.integer())));
    case Type::real:
      return append(out, value.long_digits() != nullptr ? *value.long_digits() : to_text(float_repr(value.real())));
    case Type::string:
      return append_quoted(out, value.text());
    case Type::list:
    case Type::tuple:
      out += value.is(Type::list) ? U'[' : U'(';
      for (const Value& item : value.items()) append_repr(out += std::exchange(comma, U", "), item);
      return append(out, value.is(Type::list) ? U"]" : value.items().size() == 1 ? U",)" : U")");
    case Type::dict:
      out += U'{';
      for (const auto& [key, item] : value.dict()) {
        append_repr(out += std::exchange(comma, U", "), key);
        append_repr(out += U": ", item);
      }
      return append(out, U"}");
    default:
      not_implemented("printing a value of the type ", value.type_name());
  }
}

inline void append_str(Text& out, const Value& value) {
  if (value.is_string()) return append(out, value.text());
  if (value.is_defined()) append_repr(out, value);
}

[[gnu::noinline]] inline Text str(const Value& value) {
  Text text;
  append_str(text, value);
  return text;
}

/// A string stays as it is, safe or not.
inline Value as_string(const Value& value) { return value.is_string() ? value : Value(str(value)); }

[[gnu::cold]] inline Value escape_html(const Value& value) {
  if (value.is(Type::safe_string)) return value;
  Text text = str(value);
  for (const View pair : {U"&&amp;", U"<&lt;", U">&gt;", U"'&#39;", U"\"&#34;"}) {
    text = replaced(text, pair.substr(0, 1), pair.substr(1));
  }
  return {std::move(text), Type::safe_string};
}

}  // namespace chaku::detail::jinja
