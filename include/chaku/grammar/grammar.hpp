#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "chaku/grammar/number_rule.hpp"
#include "chaku/grammar/string_rule.hpp"
#include "chaku/grammar/words.hpp"

// A compiled schema. A *rule* admits values of one type, and a *node* those of any of its rules.
//
// Much of this folder is `template <class = void>`, for the compile time of programs that make no constraint. A
// compiler instantiates every container and algorithm that an inline function uses, even if nothing calls it, but
// leaves a template alone until it is used. So whatever calls one of these should be a template too.
namespace chaku::detail::schema {

using NodeId = int;
using RuleId = int;

/// The node that admits nothing.
inline constexpr NodeId no_value = 0;
/// The node that admits everything.
inline constexpr NodeId any_value = 1;

/// Strings, booleans and null, by their canonical texts.
struct LiteralRule {
  Words texts;
};

struct ArrayRule {
  std::vector<NodeId> prefix{};
  NodeId rest = no_value;
  int min_items = 0;
  int max_items = unlimited;
  bool is_unique = false;  // no string, number, boolean or null comes twice

  NodeId item(int index) const { return index < std::ssize(prefix) ? prefix[index] : rest; }
};

struct ObjectRule {
  struct Property {
    std::string name;  // canonical
    NodeId value;
    bool is_required = true;
  };

  /// Properties that are not named.
  struct Others {
    StringRule<> keys;
    NodeId value;
  };

  template <class = void>
  explicit ObjectRule(std::vector<Property> named, std::vector<Others> unnamed = {})
      : properties(std::move(named)), others(std::move(unnamed)) {
    std::vector<Words::Word> words;
    for (const Property& property : properties) {
      words.push_back({property.name, static_cast<int>(words.size())});
      required += property.is_required ? 1 : 0;
    }
    names = Words(std::move(words));
  }

  std::vector<Property> properties;
  std::vector<Others> others;
  Words names;       // with their indices
  int required = 0;  // properties
  int min_properties = 0;
  int max_properties = unlimited;
  bool is_ordered = false;  // the named properties, which are all required, come first and in their order
};

/// The `depth` of a rule or a node is the fewest levels of arrays and objects in any of its values. It is `unlimited`
/// if there is no value within `max_answer_depth`, and a matcher never enters such a one.
template <class = void>
struct Grammar {
  struct Rule {
    std::variant<LiteralRule, StringRule<>, NumberRule<>, ArrayRule, ObjectRule> of;
    int depth = unlimited;
    bool has_plain_words = false;  // its names or literals take no needless escape
  };

  struct Node {
    std::vector<RuleId> rules{};
    int depth = unlimited;
  };

  [[gnu::cold]] Grammar() : nodes(2) {
    nodes[any_value].rules = {add_rule(LiteralRule{Words({{"null"}, {"true"}, {"false"}})}), add_rule(NumberRule<>()),
                              add_rule(StringRule<>()), add_rule(ArrayRule{.rest = any_value}),
                              add_rule(ObjectRule({}, {{StringRule<>(), any_value}}))};
  }

  template <class Kind>
  RuleId add_rule(Kind rule) {
    rules.emplace_back().of.template emplace<Kind>(std::move(rule));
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
  std::vector<Node> nodes;

 private:
  static bool has_value(const LiteralRule& rule, int /*depth*/, Budget& /*budget*/) {
    return rule.texts.all().is_live();
  }
  static bool has_value(const StringRule<>& rule, int depth, Budget& budget) {
    return depth == 0 && rule.count(1, budget) > 0;
  }
  static bool has_value(const NumberRule<>& rule, int depth, Budget& /*budget*/) {
    return depth == 0 && rule.numbers.has_any(ValueSet::none());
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
    int most_others = 0;  // the keys of two may overlap
    for (const auto& [keys, value] : rule.others) {
      if (possible < rule.min_properties && fits(value, depth - 1)) {
        most_others = std::max(most_others, keys.count(rule.min_properties, budget));
      }
    }
    return depth > 0 && std::max(rule.required, rule.min_properties) <= rule.max_properties &&
           most_others >= rule.min_properties - possible;
  }

  std::size_t measured_rules_ = 0;
  std::size_t measured_nodes_ = 0;
};

}  // namespace chaku::detail::schema
