#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/grammar/listed_values.hpp"
#include "chaku/grammar/scalar_rules.hpp"

namespace chaku::detail::schema {

/// The keys that one object may have, by its `propertyNames`, and how its `patternProperties` divide them.
template <class = void>
class KeyRules {
 public:
  /// The keys that match the same patterns, and the terms for their values.
  struct Group {
    StringRule<> keys;
    Terms value;
  };

  /// `names` are the alternatives of its `propertyNames`.
  [[gnu::cold]] KeyRules(const Terms& terms, const std::vector<Terms>& names, const ScalarRules<>& scalars,
                         ListedValues<>& values, Patterns<>& patterns, Budget& budget)
      : terms_(terms), scalars_(scalars), patterns_(patterns), budget_(budget) {
    for (const Terms& name : names) {
      if ((allowed_types(name) & string_type) == 0) continue;
      const ScalarRules<>::StringDemands demands = scalars.string_demands(name);
      StringRule<> rule = scalars.string_rule(demands, name);
      if (!lists_values(name)) {
        open_.push_back({name, demands, std::move(rule)});
        continue;
      }
      for (const Json* value : values.of(name)) {
        const std::string_view key = string_in(*value);
        if (value->is_string() && rule.accepts(canonical(key)) && is_listed_.insert(key).second) listed_.push_back(key);
      }
    }
    for (const Json* all : given(terms, "patternProperties")) {
      for (auto one = all->begin(); one != all->end(); ++one) add_pattern(one.key(), *one);
    }
  }

  /// Those that `propertyNames` lists.
  const std::vector<std::string_view>& listed() const { return listed_; }

  /// The terms for the value of one key.
  [[gnu::cold]] Terms value_of(std::string_view name) const {
    budget_.spend((4 + terms_.size() + open_.size() + compiled_.size()) * (16 + name.size()));
    const std::string text = canonical(name);
    if (!is_listed_.contains(name) &&
        std::ranges::none_of(open_, [&](const Open& one) { return one.rule.accepts(text); })) {
      return {{&false_schema()}};
    }
    return property_terms(terms_, name, [&](const std::string& pattern) -> std::optional<bool> {
      const auto found = compiled_.find(pattern);
      return found == compiled_.end() ? std::nullopt : std::optional(found->second.rule.accepts(text));
    });
  }

  /// All the keys but `named`, which are canonical texts.
  [[gnu::cold]] std::vector<Group> others(const std::vector<std::string>& named) const {
    std::vector<Group> groups;
    for (const Open& open : open_) {
      for (const Part& part : divide(open.demands.strings)) {
        const auto matches = [&](const std::string& pattern) {
          return compiled_.contains(pattern) ? std::optional(part.matched.contains(pattern)) : std::nullopt;
        };
        groups.push_back({scalars_.string_rule({open.demands.lengths, part.strings}, open.terms, named),
                          property_terms(terms_, {}, matches)});
      }
    }
    return groups;
  }

 private:
  /// An alternative of `propertyNames` that lists no values.
  struct Open {
    Terms terms;
    ScalarRules<>::StringDemands demands;
    StringRule<> rule;
  };

  struct Pattern {
    Strings matching;
    Strings failing;
    StringRule<> rule;  // of those that match
  };

  struct Part {
    Strings strings;
    std::set<std::string_view> matched{};
  };

  void add_pattern(const std::string& pattern, const Json& location) {
    Strings matching;
    Strings failing;
    if (scalars_.intersect(matching, location, pattern,
                           [&](Budget& budget) { return patterns_.matching(pattern, budget); }) &&
        scalars_.intersect(failing, location, pattern,
                           [&](Budget& budget) { return patterns_.failing(pattern, budget); })) {
      compiled_.emplace(pattern, Pattern{matching, failing, StringRule<>(0, unlimited, matching, budget_)});
    }
  }

  std::vector<Part> divide(const Strings& keys) const {
    std::vector<Part> parts{{keys}};
    for (const auto& [text, pattern] : compiled_) {
      for (const Part& part : std::exchange(parts, {})) {
        budget_.spend(256 + 64 * part.matched.size());
        parts.push_back({patterns_.both(part.strings, pattern.failing, budget_), part.matched});
        parts.push_back({patterns_.both(part.strings, pattern.matching, budget_), part.matched});
        parts.back().matched.insert(text);
      }
      std::erase_if(parts, [](const Part& part) { return part.strings->is_empty(); });
    }
    return parts;
  }

  const Terms& terms_;
  const ScalarRules<>& scalars_;
  Patterns<>& patterns_;
  Budget& budget_;
  std::vector<std::string_view> listed_;
  std::set<std::string_view> is_listed_;
  std::vector<Open> open_;
  std::map<std::string_view, Pattern> compiled_;
};

}  // namespace chaku::detail::schema
