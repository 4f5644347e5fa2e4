#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace chaku::detail::schema {

inline constexpr char32_t last_code = 0x10FFFF;
inline constexpr char32_t first_surrogate = 0xD800;
inline constexpr char32_t first_low_surrogate = 0xDC00;
inline constexpr char32_t last_surrogate = 0xDFFF;

/// Ranges of code points, each with its first and its last, in any order.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;

template <class = void>
CharacterSet united(CharacterSet set, const CharacterSet& more) {
  set.insert(set.end(), more.begin(), more.end());
  return set;
}

/// It is sorted, and has no surrogate.
template <class = void>
CharacterSet complement(CharacterSet set) {
  set.emplace_back(first_surrogate, last_surrogate);
  std::sort(set.begin(), set.end());
  CharacterSet rest;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= last_code) rest.emplace_back(next, last_code);
  return rest;
}

/// The characters of the general categories whose names begin so: `Nd`, or `L` for all letters.
template <class = void>
[[gnu::cold]] CharacterSet unicode_category(std::string_view name) {
  static const auto categories = [] {
    std::array<CharacterSet, UTF8PROC_CATEGORY_CO + 1> sets;
    for (char32_t code = 0; code <= last_code; ++code) {
      CharacterSet& set = sets[utf8proc_category(static_cast<std::int32_t>(code))];
      if (set.empty() || set.back().second + 1 != code) set.emplace_back(code, code);
      set.back().second = code;
    }
    return sets;
  }();
  CharacterSet all;
  for (const CharacterSet& set : categories) {
    const std::string_view own = set.empty() ? "" : utf8proc_category_string(static_cast<std::int32_t>(set[0].first));
    if (own.starts_with(name)) all = united(std::move(all), set);
  }
  return all;
}

/// `\d`, `\s` or `\w`, on which ECMA-262 and Python differ: what it holds in both, or if `is_wide`, in either.
template <class = void>
CharacterSet shorthand(char32_t letter, bool is_wide) {
  if (letter == 'd') return is_wide ? unicode_category("Nd") : CharacterSet{{'0', '9'}};
  if (letter == 'w') {
    const CharacterSet word{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    return is_wide ? united(united(word, unicode_category("L")), unicode_category("N")) : word;
  }
  const CharacterSet spaces{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                            {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
  return is_wide ? united(spaces, {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}}) : spaces;
}

}  // namespace chaku::detail::schema
