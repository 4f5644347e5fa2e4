#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/unicode.hpp"
#include "chaku/formats/diagnose.hpp"
#include "chaku/grammar/character_set.hpp"
#include "chaku/grammar/limits.hpp"

namespace chaku::detail::schema {

/// How a pattern is read.
struct Reading {
  bool is_wide = false;  // it matches what either ECMA-262 or Python's `re` would, and not only what both would
  bool skips_look_arounds = false;  // they always hold, and are not refused
  bool skips_upper_counts = false;  // `{2,50}` is `{2,}`
  bool has_unicode_words = false;   // for `\b`, as in Python

  auto operator<=>(const Reading&) const = default;
};

/// The size of what `pattern` begins with: a whole group, a class, an escape or a byte.
inline std::size_t item_size(std::string_view pattern) {
  std::size_t size = 0;
  int depth = 0;
  for (bool in_class = false; size < pattern.size() && (size == 0 || depth > 0 || in_class);) {
    const char byte = pattern[size];
    if (byte == '[' || byte == ']') in_class = byte == '[';
    if (!in_class) depth += byte == '(' ? 1 : byte == ')' ? -1 : 0;
    size += byte == '\\' ? 2 : 1;
  }
  return std::min(size, pattern.size());
}

/// Rewrites a schema's `pattern` for PCRE2, with its sets of characters apart. What PCRE2's DFA matcher cannot follow a
/// character at a time, such as a look-behind, is refused.
class Pcre2Spelling {
 public:
  [[gnu::cold]] Pcre2Spelling(std::string_view pattern, Reading reading, Budget& budget)
      : rest_(pattern), reading_(reading), budget_(budget) {
    while (!rest_.empty()) rewrite_item();
    require(open_groups_ == 0, "a parenthesis is not closed");
  }

  /// Each `set_mark` in it stands for the next of `sets`.
  const std::string& text() const { return text_; }
  const std::vector<CharacterSet>& sets() const { return sets_; }

  /// The characters of words, if the pattern looks for their boundaries.
  const CharacterSet& words() const { return words_; }

  static constexpr char set_mark = '#';

 private:
  [[noreturn]] static void refuse(std::string_view what) {
    fail(ErrorCode::unsupported, in_quotes(what), " is not supported");
  }

  bool accept(std::string_view text) {
    const bool is_next = rest_.starts_with(text);
    if (is_next) rest_.remove_prefix(text.size());
    return is_next;
  }

  char32_t take() {
    const Character next = first_character(rest_);
    require(next.size > 0, "it ends too soon");
    rest_.remove_prefix(next.size);
    return next.code;
  }

  void rewrite_item() {
    require(quantifier_size() == 0, "a quantifier has nothing to repeat");
    if (reading_.skips_look_arounds && is_at_look_around()) {
      rest_.remove_prefix(item_size(rest_));
    } else if (!reading_.is_wide && (rest_.starts_with("\\b") || rest_.starts_with("\\B"))) {
      text_ += rest_.substr(0, 2);
      rest_.remove_prefix(2);
      if (words_.empty()) words_ = complement(complement(shorthand('w', reading_.has_unicode_words)));
    } else if (accept("^") || accept("\\A")) {
      text_ += '^';
    } else if (accept("$")) {
      text_ += reading_.is_wide ? add({{'\n', '\n'}}) + "?$" : "$";
    } else if (accept("\\z") || accept("\\Z")) {
      text_ += '$';
    } else if (accept("(")) {
      open_group();
    } else if (accept(")")) {
      require(open_groups_-- > 0, "a parenthesis is not opened");
      text_ += ")" + take_quantifier();
    } else if (accept("|")) {
      text_ += '|';
    } else {
      const std::string set = add(take_set());
      const std::string quantifier = take_quantifier();
      // PCRE2 counts a set's repeats but not a group's, and a count without end would make states without end.
      text_ += quantifier == "+" || quantifier.ends_with(",}") ? "(?:" + set + ")" + quantifier : set + quantifier;
    }
  }

  bool is_at_look_around() const {
    return std::ranges::any_of(std::array{"(?=", "(?!", "(?<=", "(?<!"},
                               [&](const char* opening) { return rest_.starts_with(opening); });
  }

  void open_group() {
    const bool looks_behind = rest_.starts_with("?<=") || rest_.starts_with("?<!");
    if (!looks_behind && (accept("?P<") || accept("?<"))) {
      while (take() != '>') {
      }
    } else if (!accept("?:") && rest_.starts_with('?')) {
      refuse(concat("(", rest_.substr(0, looks_behind ? 3 : 2)));
    }
    ++open_groups_;
    text_ += "(?:";
  }

  /// 0 if none is next.
  std::size_t quantifier_size() const {
    if (rest_.empty()) return 0;
    if (!rest_.starts_with('{')) return contains("*+?", rest_.substr(0, 1)) ? 1 : 0;
    if (rest_.starts_with("{,")) refuse("{,");
    const auto after_digits = [&](std::size_t at) {
      return std::min(rest_.find_first_not_of("0123456789", at), rest_.size());
    };
    std::size_t end = after_digits(1);
    if (rest_.substr(end).starts_with(',')) end = after_digits(end + 1);
    return end > 1 && rest_.substr(end).starts_with('}') ? end + 1 : 0;
  }

  /// A lazy one matches the same strings as a greedy one.
  std::string take_quantifier() {
    std::string quantifier(rest_.substr(0, quantifier_size()));
    rest_.remove_prefix(quantifier.size());
    if (!quantifier.empty() && !accept("?") && rest_.starts_with('+')) refuse(quantifier + "+");
    if (!reading_.skips_upper_counts || !quantifier.starts_with('{')) return quantifier;
    return quantifier.substr(0, quantifier.find_first_of(",}")) + ",}";
  }

  CharacterSet take_set() {
    if (accept(".")) {
      const CharacterSet line_feed{{'\n', '\n'}};
      return complement(reading_.is_wide ? line_feed : united(line_feed, {{'\r', '\r'}, {0x2028, 0x2029}}));
    }
    if (!accept("[")) return take_member(reading_.is_wide);
    const bool is_negated = accept("^");
    if (rest_.starts_with(']')) refuse(is_negated ? "[^]" : "[]");
    CharacterSet set;
    while (!accept("]")) set = united(std::move(set), take_range(is_negated != reading_.is_wide));
    return is_negated ? complement(set) : set;
  }

  CharacterSet take_range(bool is_wide) {
    if (rest_.starts_with("[:")) refuse("[:");
    const auto is_single = [](const CharacterSet& set) { return set.size() == 1 && set[0].first == set[0].second; };
    CharacterSet first = take_member(is_wide);
    if (rest_.starts_with("-]") || !accept("-")) return first;
    const CharacterSet last = take_member(is_wide);
    if (!is_single(first) || !is_single(last)) return united(united(first, last), {{'-', '-'}});
    require(first[0].first <= last[0].first, "a range is out of order");
    return {{first[0].first, last[0].first}};
  }

  /// A character, a shorthand or a category. Where it `is_wide`, the doubtful characters count as in it.
  CharacterSet take_member(bool is_wide) {
    const bool is_escape = accept("\\");
    const char32_t code = take();
    if (!is_escape) return {{code, code}};
    if (std::u32string_view(U"dswpDSWP").find(code) == std::string::npos) {
      const char32_t meant = unescaped(code);
      return {{meant, meant}};
    }
    const char32_t letter = code | 0x20;
    const CharacterSet set = letter == 'p' ? take_category(code) : shorthand(letter, is_wide == (code == letter));
    budget_.spend(32 * set.size());
    return code == letter ? set : complement(set);
  }

  CharacterSet take_category(char32_t letter) {
    const std::string_view braced = rest_.substr(0, rest_.starts_with('{') ? rest_.find('}') + 1 : 0);
    CharacterSet set = braced.size() > 2 ? unicode_category(braced.substr(1, braced.size() - 2)) : CharacterSet();
    if (set.empty()) refuse(std::string{'\\', static_cast<char>(letter)}.append(braced));
    rest_.remove_prefix(braced.size());
    return set;
  }

  char32_t unescaped(char32_t code) {
    if (const std::size_t at = std::u32string_view(U"tnvfr").find(code); at != std::string::npos) return '\t' + at;
    if (code == 'x' || code == 'u') return take_hex(code == 'x' ? 2 : 4);
    const bool is_letter = (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
    if (is_letter || (code >= '0' && code <= '9')) refuse(std::string{'\\', static_cast<char>(code)});
    return code;
  }

  char32_t take_hex(std::size_t size) {
    const std::string_view digits = rest_.substr(0, size);
    std::uint32_t code = 0;
    const char* const end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
    if (std::cmp_less(end - digits.data(), size) || (code >= first_surrogate && code <= last_surrogate)) {
      refuse(concat(size == 2 ? "\\x" : "\\u", digits));
    }
    rest_.remove_prefix(size);
    return code;
  }

  std::string add(CharacterSet set) {
    sets_.push_back(complement(complement(std::move(set))));
    return {set_mark};
  }

  std::string_view rest_;
  Reading reading_;
  Budget& budget_;
  std::string text_;
  std::vector<CharacterSet> sets_;
  CharacterSet words_;
  int open_groups_ = 0;
};

}  // namespace chaku::detail::schema
