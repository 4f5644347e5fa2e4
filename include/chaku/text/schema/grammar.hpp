#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "chaku/text/schema/number_rule.hpp"
#include "chaku/text/schema/string_rule.hpp"
#include "chaku/text/schema/words.hpp"

// A compiled schema. A *rule* admits values of one type, and a *node* those of any of its rules.
namespace chaku::detail::schema {

using NodeId = int;
using RuleId = int;

/// The node that admits nothing.
inline constexpr NodeId no_value = 0;

/// Strings, numbers, booleans and null, as they are spelled.
struct LiteralRule {
  Words spellings;
};

struct ArrayRule {
  std::vector<NodeId> prefix{};
  NodeId rest = no_value;
  int min_items = 0;
  int max_items = unlimited;

  NodeId item(int index) const { return index < std::ssize(prefix) ? prefix[index] : rest; }
};

/// The named properties come in their order, and any others after them.
struct ObjectRule {
  struct Property {
    std::string spelling;  // of its name, with the quotes
    NodeId value;
    bool is_required = true;
  };

  explicit ObjectRule(std::vector<Property> named, NodeId other_values = no_value, int min = 0, int max = unlimited)
      : properties(std::move(named)),
        others(other_values),
        min_properties(min),
        max_properties(max),
        required(size() + 1, {0, size()}) {
    std::vector<Words::Word> words;
    for (int i = size() - 1; i >= 0; --i) {
      words.push_back({properties[i].spelling, i});
      required[i] = properties[i].is_required ? Required{required[i + 1].count + 1, i} : required[i + 1];
    }
    names = Words(std::move(words));
  }

  int size() const { return static_cast<int>(properties.size()); }

  struct Required {
    int count;
    int first;  // `size()` if there is none
  };

  std::vector<Property> properties;
  NodeId others;
  int min_properties;
  int max_properties;
  std::vector<Required> required;  // among the properties from each index on
  Words names;                     // with their indices
};

/// The `depth` of a rule or a node is the fewest levels of arrays and objects in any of its values. It is `unlimited`
/// if there is no value within `max_answer_depth`, and a matcher never enters such a one.
struct Grammar {
  struct Rule {
    std::variant<LiteralRule, StringRule, NumberRule, ArrayRule, ObjectRule> of;
    int depth = unlimited;
  };

  struct Node {
    std::vector<RuleId> rules{};  // sorted
    int depth = unlimited;
  };

  template <class Kind>
  RuleId add_rule(Kind rule) {
    rules.push_back({std::move(rule)});
    return static_cast<RuleId>(rules.size()) - 1;
  }

  NodeId add_node(std::vector<RuleId> of = {}) {
    nodes.push_back({std::move(of)});
    return static_cast<NodeId>(nodes.size()) - 1;
  }

  bool fits(NodeId node, int depth) const { return nodes[node].depth <= depth; }

  /// Sets the depths of the rules and the nodes that have been added since the last call.
  [[gnu::cold]] void measure_depths(Budget& budget) {
    for (int depth = 0; depth <= max_answer_depth; ++depth) {
      for (std::size_t i = measured_rules_; i < rules.size(); ++i) {
        budget.spend(1);
        const auto has_value_here = [&](const auto& rule) { return has_value(rule, depth, budget); };
        if (rules[i].depth == unlimited && std::visit(has_value_here, rules[i].of)) rules[i].depth = depth;
      }
      for (std::size_t i = measured_nodes_; i < nodes.size(); ++i) {
        budget.spend(1 + nodes[i].rules.size());
        for (const RuleId rule : nodes[i].rules) nodes[i].depth = std::min(nodes[i].depth, rules[rule].depth);
      }
    }
    measured_rules_ = rules.size();
    measured_nodes_ = nodes.size();
  }

  std::vector<Rule> rules;
  std::vector<Node> nodes{Node{}};
  std::map<std::vector<std::string>, std::shared_ptr<const Dfa>> dfas;  // by their patterns, for rules to share

 private:
  static bool has_value(const LiteralRule& rule, int /*depth*/, Budget& /*budget*/) {
    return rule.spellings.all().is_live();
  }
  static bool has_value(const StringRule& rule, int /*depth*/, Budget& /*budget*/) { return rule.is_live(0, 0); }
  static bool has_value(const NumberRule& rule, int depth, Budget& /*budget*/) {
    return depth == 0 && !rule.is_empty();
  }

  bool has_value(const ArrayRule& rule, int depth, Budget& budget) const {
    budget.spend(rule.prefix.size());
    for (int i = 0; i < rule.min_items && i <= std::ssize(rule.prefix); ++i) {
      if (!fits(rule.item(i), depth - 1)) return false;
    }
    return depth > 0 && rule.min_items <= rule.max_items;
  }

  bool has_value(const ObjectRule& rule, int depth, Budget& budget) const {
    budget.spend(rule.properties.size());
    int possible = 0;
    for (const ObjectRule::Property& property : rule.properties) {
      if (property.is_required && !fits(property.value, depth - 1)) return false;
      possible += fits(property.value, depth - 1) ? 1 : 0;
    }
    return depth > 0 && std::max(rule.required[0].count, rule.min_properties) <= rule.max_properties &&
           (possible >= rule.min_properties || fits(rule.others, depth - 1));
  }

  std::size_t measured_rules_ = 0;
  std::size_t measured_nodes_ = 0;
};

}  // namespace chaku::detail::schema
