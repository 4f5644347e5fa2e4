#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/grammar/formats.hpp"
#include "chaku/grammar/number_rule.hpp"
#include "chaku/grammar/string_rule.hpp"
#include "chaku/grammar/terms.hpp"

namespace chaku::detail::schema {

/// From terms to the rules for numbers and strings.
template <class = void>
class ScalarRules {
 public:
  ScalarRules(const Policy& policy, Patterns<>& patterns, Budget& budget)
      : policy_(policy), patterns_(patterns), budget_(budget) {}

  [[gnu::cold]] NumberRule<> number_rule(const Terms& terms) const {
    NumberSet<> numbers;
    std::vector<std::string> excluded;
    for (const Term& term : terms) add_bounds(numbers, excluded, term);
    for (const Json* value : excluded_values(terms)) {
      if (value->is_number()) excluded.push_back(policy_.document.number(*value).str());
    }
    budget_.spend(256 * excluded.size());
    numbers.exclude(ValueSet(std::move(excluded)));
    const unsigned types = allowed_types(terms);
    std::vector<Decimal> factors((types & fraction_type) == 0 ? 1 : 0, Factor().value());
    if (!factors.empty()) numbers.keep_multiples({});
    for (const Json* json : given(terms, "multipleOf")) {
      if (const std::optional<Factor> common = add_factor(factors, *json)) numbers.keep_multiples(*common);
    }
    if ((types & integer_type) == 0) numbers.exclude_multiples({});
    for (const Json* json : broken(terms, "multipleOf")) {
      std::vector<Decimal> alone;
      if (const std::optional<Factor> factor = add_factor(alone, *json)) numbers.exclude_multiples(*factor);
    }
    return number_rule_of(std::move(numbers), (types & fraction_type) != 0);
  }

  NumberRule<> number_rule_of(NumberSet<> numbers, bool has_fractions) const {
    const bool is_plain = policy_.is_strict() && !numbers.is_all();
    return {std::move(numbers), is_plain, !is_plain || has_fractions};
  }

  /// What terms say of a string, but for the values that they exclude.
  struct StringDemands {
    Counts lengths{};
    Strings strings{};
  };

  [[gnu::cold]] StringDemands string_demands(const Terms& terms) const {
    StringDemands demands{allowed_counts(terms, "minLength", "maxLength")};
    for (const Json* pattern : given(terms, "pattern")) {
      intersect(demands.strings, *pattern, string_in(*pattern), [&](Budget& budget) {
        return policy_.is_lenient() ? patterns_.loosely_matching(string_in(*pattern), budget)
                                    : patterns_.matching(string_in(*pattern), budget);
      });
    }
    for (const Json* name : given(terms, "format")) add_format(demands, *name, !given(terms, "pattern").empty());
    for (const Json* pattern : broken(terms, "pattern")) {
      intersect(demands.strings, *pattern, string_in(*pattern),
                [&](Budget& budget) { return patterns_.failing(string_in(*pattern), budget); });
    }
    return demands;
  }

  /// `excluded` are canonical texts, to leave out with those that the terms do.
  [[gnu::cold]] StringRule<> string_rule(const StringDemands& demands, const Terms& terms,
                                         std::vector<std::string> excluded = {}) const {
    StringRule<> rule(demands.lengths.min, demands.lengths.max, demands.strings, budget_);
    for (const Json* value : excluded_values(terms)) {
      if (value->is_string()) excluded.push_back(canonical(string_in(*value)));
    }
    rule.exclude(std::move(excluded), budget_);
    return rule;
  }

  /// Keeps those of `strings` that `compile(budget)` gives for a pattern. Returns false if the policy leaves it out.
  template <class Compile>
  bool intersect(Strings& strings, const Json& location, std::string_view pattern, const Compile& compile) const try {
    Budget half = budget_.half();
    Budget& budget = policy_.is_lenient() ? half : budget_;
    strings = patterns_.both(strings, compile(budget), budget);
    return true;
  } catch (const Error& error) {
    if (!policy_.is_lenient())
      policy_.document.reject(error.code(), location,
                              concat("in the pattern ", in_quotes(pattern), ", ", error.what()));
    return false;
  }

 private:
  void add_bounds(NumberSet<>& numbers, std::vector<std::string>& excluded, const Term& term) const {
    if (term.kind != Term::schema && term.kind != Term::broken) return;
    for (const bool is_maximum : {false, true}) {
      const char* const exclusive = is_maximum ? "exclusiveMaximum" : "exclusiveMinimum";
      for (const char* keyword : {is_maximum ? "maximum" : "minimum", exclusive}) {
        const Json& limit = field(*term.json, keyword);
        const bool is_broken = term.kind == Term::broken;
        if (!limit.is_number() || (is_broken && term.name != keyword)) continue;
        const bool is_upper = is_maximum != is_broken;
        const bool is_exclusive = (keyword == exclusive || field(*term.json, exclusive) == true) != is_broken;
        // A validator compares doubles, so what rounds to an exclusive bound is out. It reads long integers exactly.
        const double value = limit.get<double>();
        const bool has_neighbour = is_exclusive && value != 0 && std::abs(value) < 0x1p53;
        const Decimal exact = policy_.document.number(limit);
        numbers.bound(has_neighbour ? Decimal::of(std::nextafter(value, is_upper ? -0x1p60 : 0x1p60)) : exact,
                      is_upper);
        if (is_exclusive && !has_neighbour) excluded.push_back(exact.str());
      }
    }
  }

  /// Returns the least common multiple of all, unless the policy leaves this one out.
  std::optional<Factor> add_factor(std::vector<Decimal>& factors, const Json& json) const {
    factors.push_back(policy_.document.number(json));
    budget_.spend(64 * factors.size());
    const std::optional<Factor> common = Factor::common_to(factors);
    if (common) return common;
    policy_.give_up(json, "a \"multipleOf\" of more than 18 digits");
    factors.pop_back();
    return std::nullopt;
  }

  /// A format yields to a pattern that contradicts it, as in Zod's `time`, which has no offset.
  void add_format(StringDemands& demands, const Json& name, bool has_pattern) const {
    if (is_irregular_format(string_in(name))) policy_.give_up(name, "\"format\" " + in_quotes(string_in(name)));
    const StringFormat* const format = find_format(string_in(name));
    if (format == nullptr) return;
    Strings strings = demands.strings;
    if (!intersect(strings, name, format->name, [&](Budget&) { return strings_of(*format); })) return;
    if (has_pattern && strings->is_empty()) return;
    demands.strings = std::move(strings);
    demands.lengths.max = std::min(demands.lengths.max, format->max_length);
  }

  const Policy& policy_;
  Patterns<>& patterns_;
  Budget& budget_;
};

}  // namespace chaku::detail::schema
