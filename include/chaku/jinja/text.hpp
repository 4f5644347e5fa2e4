#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/unicode.hpp"
#include "chaku/jinja/limits.hpp"

// Python's strings, in which each character also knows where it came from.
namespace chaku::detail::jinja {

/// Set on a character of the template's own words, which alone may spell a control token. It lies in the character, so
/// it goes along through every copy, slice and split; a character that is made anew lacks it.
inline constexpr char32_t markup_bit = 0x8000'0000;

constexpr char32_t code_of(char32_t character) { return character & ~markup_bit; }

/// Comparisons look past the markup bit.
struct TextTraits : std::char_traits<char32_t> {
  static constexpr bool eq(char32_t a, char32_t b) { return code_of(a) == code_of(b); }
  static constexpr bool lt(char32_t a, char32_t b) { return code_of(a) < code_of(b); }
  static constexpr int compare(const char32_t* a, const char32_t* b, std::size_t size) {
    for (std::size_t i = 0; i < size; ++i) {
      if (!eq(a[i], b[i])) return lt(a[i], b[i]) ? -1 : 1;
    }
    return 0;
  }
  static constexpr const char32_t* find(const char32_t* text, std::size_t size, char32_t wanted) {
    for (std::size_t i = 0; i < size; ++i) {
      if (eq(text[i], wanted)) return text + i;
    }
    return nullptr;
  }
};

using Text = std::basic_string<char32_t, TextTraits>;
using View = std::basic_string_view<char32_t, TextTraits>;
inline constexpr std::size_t npos = View::npos;

/// Decodes valid UTF-8, and sets `origin`, which is 0 or `markup_bit`, on each character.
[[gnu::noinline]] inline Text to_text(std::string_view utf8, char32_t origin = 0) {
  Text text;
  text.reserve(utf8.size());
  for (Character next; (next = first_character(utf8)).size > 0; utf8.remove_prefix(next.size)) {
    text += static_cast<char32_t>(next.code) | origin;
  }
  return text;
}

inline Text markup(std::string_view utf8) { return to_text(utf8, markup_bit); }

[[gnu::noinline]] inline std::string to_utf8(View text) {
  spend(text.size() / 2);
  std::string utf8;
  for (const char32_t character : text) append_character(utf8, static_cast<std::int32_t>(code_of(character)));
  return utf8;
}

inline void append(Text& text, View more) {
  spend_on_text(more.size());
  text += more;
}

[[gnu::noinline]] inline Text repeated(View text, std::int64_t count) {
  if (text.empty() || count <= 0) return {};
  spend_on_text(text.size() * std::min<std::uint64_t>(count, npos / text.size()));
  Text result;
  result.reserve(text.size() * count);
  while (count-- > 0) result += text;
  return result;
}

/// Where `part` first lies from `from` on, or with `last`, where it last lies. Unlike `View::find` it counts its work,
/// which can be the product of the two lengths.
inline std::size_t find(View text, View part, std::size_t from = 0, bool last = false) {
  if (part.size() > text.size() || from > text.size() - part.size()) return npos;
  const std::size_t places = text.size() - part.size() - from + 1;
  for (std::size_t i = 0; i < places; ++i) {
    const std::size_t at = from + (last ? places - 1 - i : i);
    std::size_t same = 0;
    while (same < part.size() && TextTraits::eq(text[at + same], part[same])) ++same;
    if (same > 0 || i % 8 == 0) spend_on_text(same);
    if (same == part.size()) return at;
  }
  return npos;
}

inline utf8proc_category_t category(char32_t character) {
  return utf8proc_category(static_cast<std::int32_t>(code_of(character)));
}

/// Python's white space: Unicode's, and four separators of ASCII.
inline bool is_blank(char32_t character) {
  const char32_t code = code_of(character);
  return (code >= 0x1c && code <= 0x1f) || is_space(static_cast<std::int32_t>(code));
}

inline bool is_upper(char32_t c) { return category(c) == UTF8PROC_CATEGORY_LU; }
inline bool is_lower(char32_t c) { return category(c) == UTF8PROC_CATEGORY_LL; }
inline bool is_cased(char32_t c) { return category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_LT; }
inline bool is_letter(char32_t c) { return category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_LO; }
inline bool is_decimal(char32_t c) { return category(c) == UTF8PROC_CATEGORY_ND; }
inline bool is_numeral(char32_t c) {
  return category(c) >= UTF8PROC_CATEGORY_ND && category(c) <= UTF8PROC_CATEGORY_NO;
}
inline bool is_alphanumeric(char32_t c) { return is_letter(c) || is_numeral(c); }

enum class Ends { left, right, both };

/// `text` without any of `characters` at its ends, or for null, without white space.
inline View strip(View text, Ends ends = Ends::both, const Text* characters = nullptr) {
  const auto goes = [&](char32_t character) {
    spend_on_text(characters != nullptr ? characters->size() : 0);
    return characters != nullptr ? characters->find(character) != npos : is_blank(character);
  };
  while (ends != Ends::right && !text.empty() && goes(text.front())) text.remove_prefix(1);
  while (ends != Ends::left && !text.empty() && goes(text.back())) text.remove_suffix(1);
  return text;
}

/// At most `count` replacements, or all if that is negative.
inline Text replaced(View text, View from, View to, std::int64_t count = -1) {
  Text result;
  std::size_t done = 0;
  for (std::size_t at = 0; count != 0 && (at = find(text, from, at)) != npos; --count) {
    append(result, text.substr(done, at - done));
    append(result, to);
    done = at + from.size();
    at = done + (from.empty() ? 1 : 0);
  }
  result += text.substr(done);
  return result;
}

inline std::vector<View> split_lines(View text, bool keep_ends = false) {
  spend(text.size() / 2);
  std::vector<View> lines;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"), text.size());
    const std::size_t next = std::min(end + (text.substr(end).starts_with(U"\r\n") ? 2 : 1), text.size());
    lines.push_back(text.substr(0, keep_ends ? next : end));
    text.remove_prefix(next);
  }
  return lines;
}

enum class Case { lower, upper, title };

/// Appends `text[at]` in another case, by Unicode's full mapping: "ß" becomes "SS", and sigma ends a word as "ς".
inline void append_in_case(Text& result, View text, std::size_t at, Case wanted) {
  spend(1);
  const auto code = static_cast<std::int32_t>(code_of(text[at]));
  const auto put = [&](std::int32_t other) { result += static_cast<char32_t>(other | (text[at] & markup_bit)); };
  if (wanted == Case::lower) {
    const bool ends_word = at > 0 && is_cased(text[at - 1]) && (at + 1 == text.size() || !is_cased(text[at + 1]));
    put(code == U'Σ' && ends_word ? U'ς' : utf8proc_tolower(code));
    if (code == U'İ') put(0x307);
    return;
  }
  std::array<std::int32_t, 4> parts{};
  const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || is_upper(text[at]))
    return put(wanted == Case::upper ? utf8proc_toupper(code) : utf8proc_totitle(code));
  for (int i = 0; i < count; ++i) put(wanted == Case::upper || i == 0 ? utf8proc_toupper(parts[i]) : parts[i]);
}

/// `choose(i)` gives the case of character i.
template <class Choose>
Text in_case(View text, const Choose& choose) {
  Text result;
  for (std::size_t i = 0; i < text.size(); ++i) append_in_case(result, text, i, choose(i));
  return result;
}

inline Text lower(View text) {
  return in_case(text, [](std::size_t) { return Case::lower; });
}

}  // namespace chaku::detail::jinja
