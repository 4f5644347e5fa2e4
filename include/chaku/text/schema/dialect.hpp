#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/io/diagnose.hpp"
#include "chaku/text/schema/character_set.hpp"
#include "chaku/text/unicode.hpp"

namespace chaku::detail::schema {

/// Rewrites a schema's `pattern` for PCRE2, so that it matches only what both ECMA-262 and Python's `re` would. Every
/// set of characters is spelled out. What no finite automaton can follow, such as a look-ahead, is refused.
class Pcre2Spelling {
 public:
  [[gnu::cold]] explicit Pcre2Spelling(std::string_view pattern) : rest_(pattern) {
    while (!rest_.empty()) rewrite_item();
    require(open_groups_ == 0, "a parenthesis is not closed");
  }

  const std::string& text() const { return text_; }
  /// The pattern treats alike all the code points from one of these up to the next.
  const std::set<char32_t>& cuts() const { return cuts_; }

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
    if (accept("(")) {
      open_group();
    } else if (accept(")")) {
      require(open_groups_-- > 0, "a parenthesis is not opened");
      text_ += ")" + take_quantifier();
    } else if (contains("^$|", rest_.substr(0, 1))) {
      text_ += static_cast<char>(take());
    } else {
      const std::string set = spell(take_set());
      const std::string quantifier = take_quantifier();
      // PCRE2 counts a set's repeats but not a group's, and a count without end would make states without end.
      text_ += quantifier == "+" || quantifier.ends_with(",}") ? "(?:" + set + ")" + quantifier : set + quantifier;
    }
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
    return quantifier;
  }

  CharacterSet take_set() {
    if (accept(".")) return complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
    if (!accept("[")) return take_member(false);
    const bool is_negated = accept("^");
    if (rest_.starts_with(']')) refuse(is_negated ? "[^]" : "[]");
    CharacterSet set;
    while (!accept("]")) set = united(std::move(set), take_range(is_negated));
    return is_negated ? complement(set) : set;
  }

  CharacterSet take_range(bool is_negated) {
    if (rest_.starts_with("[:")) refuse("[:");
    const auto is_single = [](const CharacterSet& set) { return set.size() == 1 && set[0].first == set[0].second; };
    CharacterSet first = take_member(is_negated);
    if (rest_.starts_with("-]") || !accept("-")) return first;
    const CharacterSet last = take_member(is_negated);
    if (!is_single(first) || !is_single(last)) return united(united(first, last), {{'-', '-'}});
    require(first[0].first <= last[0].first, "a range is out of order");
    return {{first[0].first, last[0].first}};
  }

  /// A character or a shorthand. Where it `is_negated`, the doubtful characters count as in it.
  CharacterSet take_member(bool is_negated) {
    const bool is_escape = accept("\\");
    const char32_t code = take();
    if (is_escape && (code == 'd' || code == 's' || code == 'w')) return shorthand(code, is_negated);
    if (is_escape && (code == 'D' || code == 'S' || code == 'W'))
      return complement(shorthand(code | 0x20, !is_negated));
    const char32_t meant = is_escape ? unescaped(code) : code;
    return {{meant, meant}};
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

  std::string spell(const CharacterSet& set) {
    const auto escape = [](std::uint32_t code) {
      std::array<char, 8> digits{};
      return "\\x{" + std::string(digits.data(), std::to_chars(digits.data(), digits.data() + 8, code, 16).ptr) + "}";
    };
    std::string ranges;
    for (const auto& [first, last] : complement(complement(set))) {
      ranges += first == last ? escape(first) : escape(first) + "-" + escape(last);
      cuts_.insert({first, last + 1});
    }
    return ranges.empty() ? "[^\\x{0}-\\x{10ffff}]" : "[" + ranges + "]";
  }

  std::string_view rest_;
  std::string text_;
  std::set<char32_t> cuts_;
  int open_groups_ = 0;
};

}  // namespace chaku::detail::schema
