#pragma once

#include <algorithm>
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
#include "chaku/grammar/nfa.hpp"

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

/// Turns a schema's `pattern` into an NFA. What no NFA can follow, such as a back-reference, is refused.
template <class = void>
class PatternParser {
 public:
  [[gnu::cold]] PatternParser(std::string_view pattern, Reading reading, Budget& budget)
      : rest_(pattern), reading_(reading), budget_(budget) {
    // A search skips any characters before its match.
    nfa_ = repeated(character(complement({})), 0, unlimited, budget);
    while (!rest_.empty()) parse_item();
    require(open_groups_.size() == 1, "a parenthesis is not closed");
    append(nfa_, alternation(open_groups_[0], budget), budget);
  }

  const Nfa& nfa() const { return nfa_; }
  /// Those that the NFA's nodes number. Each is sorted.
  const std::vector<CharacterSet>& sets() const { return sets_; }
  /// The characters of words, if the pattern looks for their boundaries.
  const CharacterSet& words() const { return words_; }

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

  void parse_item() {
    require(quantifier_size() == 0, "a quantifier has nothing to repeat");
    if (reading_.skips_look_arounds && is_at_look_around()) {
      rest_.remove_prefix(item_size(rest_));
    } else if (!reading_.is_wide && (rest_.starts_with("\\b") || rest_.starts_with("\\B"))) {
      add({{rest_[1] == 'b' ? NfaNode::word_boundary : NfaNode::no_word_boundary}});
      rest_.remove_prefix(2);
      if (words_.empty()) words_ = complement(complement(shorthand('w', reading_.has_unicode_words)));
    } else if (accept("^") || accept("\\A")) {
      add({{NfaNode::start}});
    } else if (accept("$")) {
      if (reading_.is_wide) add(repeated(character({{'\n', '\n'}}), 0, 1, budget_));
      add({{NfaNode::end}});
    } else if (accept("\\z") || accept("\\Z")) {
      add({{NfaNode::end}});
    } else if (accept("(")) {
      open_group();
    } else if (accept(")")) {
      require(open_groups_.size() > 1, "a parenthesis is not opened");
      const Nfa group = alternation(open_groups_.back(), budget_);
      open_groups_.pop_back();
      add_quantified(group);
    } else if (accept("|")) {
      open_groups_.back().emplace_back();
    } else {
      add_quantified(character(take_set()));
    }
  }

  void add(const Nfa& item) { append(open_groups_.back().back(), item, budget_); }

  bool is_at_look_around() const {
    return rest_.starts_with("(?=") || rest_.starts_with("(?!") || rest_.starts_with("(?<=") ||
           rest_.starts_with("(?<!");
  }

  void open_group() {
    const bool looks_behind = rest_.starts_with("?<=") || rest_.starts_with("?<!");
    if (!looks_behind && (accept("?P<") || accept("?<"))) {
      while (take() != '>') {
      }
    } else if (!accept("?:") && rest_.starts_with('?')) {
      refuse(concat("(", rest_.substr(0, looks_behind ? 3 : 2)));
    }
    open_groups_.emplace_back(1);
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

  /// Repeats `item` if a quantifier is next. A lazy one matches the same strings as a greedy one.
  void add_quantified(const Nfa& item) {
    const std::string_view quantifier = rest_.substr(0, quantifier_size());
    if (quantifier.empty()) return add(item);
    rest_.remove_prefix(quantifier.size());
    if (!accept("?") && rest_.starts_with('+')) refuse(concat(quantifier, "+"));
    int min = quantifier == "+" ? 1 : 0;
    int max = quantifier == "?" ? 1 : unlimited;
    if (quantifier.starts_with('{')) {
      min = leading_count(quantifier.substr(1));
      const bool has_max = !reading_.skips_upper_counts && !quantifier.ends_with(",}");
      if (has_max) max = leading_count(quantifier.substr(quantifier.find_last_of("{,") + 1));
      require(min <= max, "a quantifier's counts are out of order");
    }
    add(repeated(item, min, max, budget_));
  }

  /// One too large for an `int` is still past any budget.
  static int leading_count(std::string_view digits) {
    int count = unlimited - 1;
    std::from_chars(digits.data(), digits.data() + digits.size(), count);
    return std::min(count, unlimited - 1);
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

  Nfa character(CharacterSet set) {
    sets_.push_back(complement(complement(std::move(set))));
    return {{NfaNode::character, static_cast<int>(sets_.size()) - 1}};
  }

  std::string_view rest_;
  Reading reading_;
  Budget& budget_;
  Nfa nfa_;
  std::vector<CharacterSet> sets_;
  CharacterSet words_;
  std::vector<std::vector<Nfa>> open_groups_{std::vector<Nfa>(1)};  // each one's alternatives; the first is the pattern
};

}  // namespace chaku::detail::schema
