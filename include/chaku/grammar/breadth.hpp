#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "chaku/grammar/grammar.hpp"

namespace chaku::detail::schema {

/// Bounds the work for any token before the first one. A matcher follows all the rules that a value may still meet, so
/// this visits each set of rules that can be open at one place in an answer.
template <class = void>
class BreadthCheck {
 public:
  BreadthCheck(const Grammar<>& grammar, Budget& budget) : grammar_(grammar), budget_(budget) {}

  /// Throws if an answer for the node may pass a limit.
  [[gnu::cold]] void run(NodeId root) {
    add({root});
    while (!pending_.empty()) {
      const std::vector<RuleId>& rules = *pending_.back();
      pending_.pop_back();
      visit_objects(rules);
      visit_arrays(rules);
    }
  }

 private:
  using Nodes = std::vector<NodeId>;

  template <class Kind>
  const Kind* rule_if(RuleId rule) const {
    return std::get_if<Kind>(&grammar_.rules[rule].of);
  }

  static void check(std::size_t alternatives, std::size_t patterns) {
    if (alternatives <= max_alternatives && patterns <= max_alternative_patterns) return;
    throw PastLimit(concat("the schema has too many alternatives for one value: the limit is ", max_alternatives,
                           ", of which ", max_alternative_patterns, " may have a pattern or a format"));
  }

  /// One value may be of any of these nodes.
  void add(const Nodes& nodes) {
    std::vector<RuleId> rules;
    for (const NodeId node : nodes) {
      budget_.spend(8 + 8 * grammar_.nodes[node].rules.size());
      rules.insert(rules.end(), grammar_.nodes[node].rules.begin(), grammar_.nodes[node].rules.end());
    }
    check(rules.size() / 64, 0);  // a repeat costs a matcher only as the value begins and ends
    std::sort(rules.begin(), rules.end());
    rules.erase(std::unique(rules.begin(), rules.end()), rules.end());
    std::erase_if(rules, [&](RuleId rule) { return grammar_.rules[rule].depth == unlimited; });
    check(rules.size(), std::ranges::count_if(rules, [&](RuleId rule) {
            return rule_if<StringRule<>>(rule) != nullptr && rule_if<StringRule<>>(rule)->dfa() != nullptr;
          }));
    std::erase_if(rules, [&](RuleId rule) { return grammar_.rules[rule].depth == 0; });
    if (const auto [entry, is_new] = seen_.insert(std::move(rules)); is_new) pending_.push_back(&*entry);
  }

  void visit_objects(const std::vector<RuleId>& rules) {
    std::map<std::string_view, Nodes> named;
    std::set<NodeId> others;
    std::size_t keys = 0;
    std::size_t patterns = 0;
    for (const RuleId id : rules) {
      const auto* const rule = rule_if<ObjectRule>(id);
      if (rule == nullptr) continue;
      budget_.spend(64 * (rule->properties.size() + rule->others.size()));
      for (const ObjectRule::Property& property : rule->properties) named[property.name].push_back(property.value);
      keys += rule->others.size();
      for (const ObjectRule::Others& some : rule->others) {
        others.insert(some.value);
        patterns += some.keys.dfa() != nullptr ? 1 : 0;
      }
    }
    check(keys, patterns);
    add({others.begin(), others.end()});
    for (auto& [name, nodes] : named) {
      nodes.insert(nodes.end(), others.begin(), others.end());
      add(nodes);
    }
  }

  void visit_arrays(const std::vector<RuleId>& rules) {
    for (int index = 0, last = 0; index <= last; ++index) {
      budget_.spend(rules.size());
      Nodes items;
      for (const RuleId id : rules) {
        const auto* const rule = rule_if<ArrayRule>(id);
        if (rule == nullptr) continue;
        last = std::max(last, static_cast<int>(rule->prefix.size()));
        items.push_back(rule->item(index));
      }
      add(items);
    }
  }

  const Grammar<>& grammar_;
  Budget& budget_;
  std::set<std::vector<RuleId>> seen_;  // sets of arrays' and objects' rules
  std::vector<const std::vector<RuleId>*> pending_;
};

}  // namespace chaku::detail::schema
