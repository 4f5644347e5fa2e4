#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "chaku/grammar/dfa.hpp"

namespace chaku::detail::schema {

/// The strings that a DFA accepts; null for all.
using Strings = std::shared_ptr<const Dfa<>>;

/// A pattern that must match, or must not.
struct Condition {
  std::string pattern;
  bool must_match = true;
};

/// Takes a pattern apart where it begins `^(?=a)(?!b)c`: each look-ahead there is a condition on the whole string.
template <class = void>
[[gnu::cold]] std::vector<Condition> conditions_of(std::string_view pattern) {
  bool is_anchored = pattern.starts_with('^');
  for (std::string_view rest = pattern; !rest.empty(); rest.remove_prefix(item_size(rest))) {
    is_anchored = is_anchored && !rest.starts_with('|');
  }
  if (!is_anchored) return {{std::string(pattern)}};
  std::vector<Condition> conditions(1);
  std::string_view rest = pattern.substr(1);
  for (; rest.starts_with("(?=") || rest.starts_with("(?!"); rest.remove_prefix(item_size(rest))) {
    conditions.push_back({concat("^(?:", rest.substr(3, item_size(rest) - 3)), rest[2] == '='});
  }
  conditions[0].pattern = concat("^", rest);
  return conditions;
}

/// Compiles each pattern once, however often it is used.
template <class = void>
class Patterns {
 public:
  /// Those that match in both ECMA-262 and Python.
  Strings matching(std::string_view pattern, Budget& budget) { return meeting(conditions_of(pattern), {}, budget); }

  /// Those that match in neither.
  Strings failing(std::string_view pattern, Budget& budget) {
    const Strings matches = meeting(conditions_of(pattern), {.is_wide = true}, budget);
    return combined(search("", {}, budget), matches, false, budget);
  }

  /// Those that match, and more: what cannot be compiled is left out.
  [[gnu::cold]] Strings loosely_matching(std::string_view pattern, Budget& budget) {
    Strings strings;
    for (const Condition& condition : conditions_of(pattern)) {
      // What must not match can only be left out whole.
      for (const bool skips_upper_counts : {false, condition.must_match}) {
        try {
          Budget some = budget.half();
          const Strings more = meeting({condition}, {false, condition.must_match, skips_upper_counts}, some);
          strings = both(strings, more, some);
          break;
        } catch (const Error&) {
          continue;
        }
      }
    }
    return strings;
  }

  Strings both(const Strings& a, const Strings& b, Budget& budget) {
    return !a || a == b ? b : !b ? a : combined(a, b, true, budget);
  }

 private:
  /// A failure is kept too, as it may have been costly.
  struct Outcome {
    Strings strings;
    std::exception_ptr error;
  };

  template <class Make>
  static Strings once(Outcome& outcome, const Make& make) {
    if (outcome.error) std::rethrow_exception(outcome.error);
    try {
      if (!outcome.strings) outcome.strings = make();
    } catch (const Error&) {
      outcome.error = std::current_exception();
      throw;
    }
    return outcome.strings;
  }

  [[gnu::cold]] Strings meeting(const std::vector<Condition>& conditions, Reading reading, Budget& budget) {
    Strings strings;
    for (const auto& [pattern, must_match] : conditions) {
      Reading own = reading;
      own.is_wide = reading.is_wide == must_match;
      Strings found = search(pattern, own, budget);
      if (!own.is_wide && (contains(pattern, "\\b") || contains(pattern, "\\B"))) {
        own.has_unicode_words = true;
        found = both(found, search(pattern, own, budget), budget);
      }
      strings = must_match ? both(strings, found, budget)
                           : combined(strings ? strings : search("", {}, budget), found, false, budget);
    }
    return strings;
  }

  [[gnu::cold]] Strings search(const std::string& pattern, Reading reading, Budget& budget) {
    budget.spend(64 + 4 * pattern.size());
    require(pattern.size() <= max_pattern_bytes, "it is longer than the limit of ", max_pattern_bytes, " bytes");
    return once(searches_[{pattern, reading}],
                [&] { return std::make_shared<const Dfa<>>(Search<>(pattern, reading, budget), budget); });
  }

  [[gnu::cold]] Strings combined(const Strings& a, const Strings& b, bool b_accepts, Budget& budget) {
    return once(products_[{a.get(), b.get(), b_accepts}],
                [&] { return std::make_shared<const Dfa<>>(*a, *b, b_accepts, budget); });
  }

  std::map<std::pair<std::string, Reading>, Outcome> searches_;
  std::map<std::tuple<const Dfa<>*, const Dfa<>*, bool>, Outcome> products_;
};

}  // namespace chaku::detail::schema
