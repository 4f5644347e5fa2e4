#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/grammar/breadth.hpp"
#include "chaku/grammar/key_rules.hpp"
#include "chaku/grammar/one_of.hpp"

namespace chaku::detail::schema {

/// A grammar in the making, with what the schemas that are added to it share.
template <class = void>
struct GrammarBuilder {
  Grammar<>& grammar;
  Patterns<> patterns{};
  std::map<std::tuple<const Dfa<>*, int, int>, RuleId> string_rules{};  // by their lengths too
};

/// Adds one schema to a grammar. Each list of terms becomes a node once, which is what ends a recursion.
template <class = void>
class Compiler {
 public:
  Compiler(const Json& schema, const Policy& policy, GrammarBuilder<>& builder, Budget& budget)
      : schema_(schema),
        policy_(policy),
        builder_(builder),
        grammar_(builder.grammar),
        budget_(budget),
        expander_(schema, policy, budget),
        one_of_(expander_, budget),
        scalars_(policy, builder.patterns, budget) {}

  /// The node of the values that are valid for the schema, and meet `more`. Throws if there is none.
  [[gnu::cold]] NodeId compile(Terms more) {
    more.push_back({&schema_});
    const std::size_t first_rule = grammar_.rules.size();
    const NodeId root = node_of(more);
    while (!pending_.empty()) {
      const auto [terms, node] = *pending_.back();
      pending_.pop_back();
      fill(node, terms);
    }
    for (std::size_t rule = first_rule; rule < grammar_.rules.size(); ++rule)
      grammar_.rules[rule].has_plain_words = policy_.is_strict();
    for (const auto& [rule, keyword] : unique_arrays_)
      check_unique_items(std::get<ArrayRule>(grammar_.rules[rule].of), *keyword);
    grammar_.measure_depths(budget_);
    if (!grammar_.fits(root, max_answer_depth)) {
      policy_.document.reject(ErrorCode::bad_argument, schema_,
                              concat("it admits no value, or none within the limit of ", max_answer_depth, " levels"));
    }
    BreadthCheck<>(grammar_, budget_).run(root);
    return root;
  }

 private:
  using Nodes = std::map<Terms, NodeId>;
  using Rules = std::vector<RuleId>;

  NodeId node_of(const Terms& terms) {
    if (terms.empty()) return any_value;
    budget_.spend(160 + 32 * terms.size());
    const auto [entry, is_new] = nodes_.try_emplace(terms);
    if (is_new) {
      entry->second = grammar_.add_node();
      pending_.push_back(entry);
    }
    return entry->second;
  }

  [[gnu::cold]] std::vector<Terms> alternatives(const Terms& terms) {
    std::vector<Terms> all = one_of_.settle(expander_.expand(terms));
    for (const Terms& alternative : all) {
      for (const Term& term : alternative) {
        if (term.kind == Term::broken && !can_break(term.name) && allowed_types(alternative) != 0) {
          policy_.give_up(*term.json,
                          concat("negating ", in_quotes(term.name), ", as \"not\", \"if\" or \"oneOf\" does here,"));
        }
      }
    }
    return all;
  }

  static bool can_break(std::string_view keyword) {
    return keyword.starts_with("min") || keyword.starts_with("max") || keyword.starts_with("exclusive") ||
           includes(std::array{"type", "const", "enum", "pattern", "multipleOf"}, keyword);
  }

  /// The alternatives that list values share their rules, so a union of constants costs what an `enum` does.
  [[gnu::cold]] void fill(NodeId node, const Terms& terms) {
    std::set<RuleId> rules;
    const auto add = [&](const Rules& some) {
      budget_.spend(16 * some.size());
      rules.insert(some.begin(), some.end());
    };
    std::vector<Terms> listing;
    for (Terms& alternative : alternatives(terms)) {
      budget_.spend(32 * alternative.size());
      if (lists_values(alternative)) {
        listing.push_back(std::move(alternative));
        continue;
      }
      const auto [entry, is_new] = rules_.try_emplace({alternative});
      if (is_new) entry->second = rules_of_types(alternative);
      add(entry->second);
    }
    const auto [entry, is_new] = rules_.try_emplace(listing);
    if (is_new) entry->second = rules_of_values(listing);
    add(entry->second);
    grammar_.nodes[node].rules.assign(rules.begin(), rules.end());
  }

  [[gnu::cold]] Rules rules_of_types(const Terms& terms) {
    if (terms.empty()) return grammar_.nodes[any_value].rules;
    const unsigned types = allowed_types(terms);
    budget_.spend(768 * std::popcount(types) + 192 * terms.size());
    std::vector<Words::Word> literals;
    if ((types & null_type) != 0) literals.push_back({"null"});
    if ((types & boolean_type) != 0) literals.insert(literals.end(), {{"true"}, {"false"}});
    for (const Json* value : excluded_values(terms)) {
      const std::string text = expander_.values().canonical_text(*value);
      std::erase_if(literals, [&](const Words::Word& word) { return word.text == text; });
      if (value->is_structured() && (type_of(*value) & types) != 0)
        policy_.give_up(*value, "excluding an array or an object");
    }
    Rules rules;
    if (!literals.empty()) rules.push_back(grammar_.add_rule(LiteralRule{Words(literals)}));
    if ((types & number_type) != 0) rules.push_back(grammar_.add_rule(scalars_.number_rule(terms)));
    if ((types & string_type) != 0) rules.push_back(string_rule(terms));
    if ((types & array_type) != 0) rules.push_back(array_rule(terms));
    if ((types & object_type) != 0) rules.push_back(object_rule(terms));
    return rules;
  }

  /// The other keywords are tried on a scalar here. An array or an object takes them on to its parts.
  [[gnu::cold]] Rules rules_of_values(const std::vector<Terms>& listing) {
    Rules rules;
    std::set<std::string> texts;
    std::vector<Decimal> numbers;
    bool has_fractions = false;
    for (const Terms& terms : listing) {
      budget_.spend(512 + 192 * terms.size());
      const NumberSet<> allowed_numbers = scalars_.number_rule(terms).numbers;
      const StringRule<> allowed_strings = scalars_.string_rule(scalars_.string_demands(terms), terms);
      for (const Json* value : expander_.values().of(terms)) {
        if (value->is_structured()) {
          budget_.spend(1024 + 192 * terms.size());
          Terms exact{{value, Term::value}};
          exact.insert(exact.end(), terms.begin(), terms.end());
          rules.push_back(value->is_array() ? array_rule(exact) : object_rule(exact));
        } else if (value->is_number()) {
          Decimal number = policy_.document.number(*value);
          if (allowed_numbers.contains(number, ValueSet::none())) numbers.push_back(std::move(number));
          has_fractions = has_fractions || type_of(*value) == fraction_type;
        } else if (!value->is_string()) {
          texts.insert(value->dump());
        } else if (std::string text = canonical(string_in(*value)); allowed_strings.accepts(text)) {
          texts.insert(std::move(text));
        }
      }
    }
    std::vector<Words::Word> literals(texts.size());
    std::ranges::transform(texts, literals.begin(), [](const std::string& text) { return Words::Word{text}; });
    if (!literals.empty()) rules.push_back(grammar_.add_rule(LiteralRule{Words(std::move(literals))}));
    if (!numbers.empty())
      rules.push_back(grammar_.add_rule(scalars_.number_rule_of(NumberSet<>(numbers), has_fractions)));
    return rules;
  }

  /// Equal ones are one rule, so ten models with a UUID each cost the mask one pattern.
  [[gnu::cold]] RuleId string_rule(const Terms& terms) {
    const ScalarRules<>::StringDemands demands = scalars_.string_demands(terms);
    const auto add = [&] { return grammar_.add_rule(scalars_.string_rule(demands, terms)); };
    if (!excluded_values(terms).empty()) return add();
    const std::tuple key(demands.strings.get(), demands.lengths.min, demands.lengths.max);
    const auto found = builder_.string_rules.find(key);
    return found != builder_.string_rules.end() ? found->second
                                                : builder_.string_rules.emplace(key, add()).first->second;
  }

  [[gnu::cold]] RuleId array_rule(const Terms& terms) {
    auto [min, max] = allowed_counts(terms, "minItems", "maxItems");
    std::size_t placed = 0;
    for (const Term& term : terms)
      placed = std::max(placed, term.kind == Term::schema ? prefix_items(*term.json).size() : 0);
    const Json* unique = nullptr;
    for (const Json* keyword : given(terms, "uniqueItems")) unique = *keyword == true ? keyword : unique;
    if (const Json* value = exact_value(terms)) {
      std::set<std::string> distinct;
      for (const Json& item : *value) distinct.insert(expander_.values().canonical_text(item));
      placed = value->size();
      min = std::max(min, static_cast<int>(placed));
      max = std::min(max, static_cast<int>(unique != nullptr ? distinct.size() : placed));
      unique = nullptr;
    }
    budget_.spend(16 * terms.size() * placed);
    ArrayRule rule{.rest = node_of(item_terms(terms, placed)), .min_items = min, .max_items = max};
    for (std::size_t i = 0; i < placed; ++i) rule.prefix.push_back(node_of(item_terms(terms, i)));
    const RuleId id = grammar_.add_rule(std::move(rule));
    if (unique != nullptr && max > 1) unique_arrays_.emplace_back(id, unique);
    return id;
  }

  /// It comes once the items' rules are known. There must be enough values for `minItems`, or the mask would run out.
  [[gnu::cold]] void check_unique_items(ArrayRule& array, const Json& keyword) {
    if (!array.prefix.empty()) return policy_.give_up(keyword, "\"uniqueItems\" in a tuple");
    array.is_unique = true;
    std::set<std::string_view> literals;
    int strings = 0;  // those of two rules may overlap
    int numbers = 0;
    for (const RuleId id : grammar_.nodes[array.rest].rules) {
      const auto& rule = grammar_.rules[id].of;
      budget_.spend(std::size_t{64} * array.min_items);
      if (const auto* literal = std::get_if<LiteralRule>(&rule)) {
        for (int i = 0; i < std::min(literal->texts.all().end, array.min_items); ++i)
          literals.insert(literal->texts[i].text);
      } else if (const auto* string = std::get_if<StringRule<>>(&rule)) {
        strings = std::max(strings, string->count(array.min_items, budget_));
      } else if (const auto* number = std::get_if<NumberRule<>>(&rule)) {
        numbers = std::max(numbers, number->numbers.count(array.min_items));
      } else {
        return policy_.give_up(keyword, "\"uniqueItems\" for arrays or objects");
      }
    }
    const auto listed = std::ranges::count_if(literals, [](std::string_view text) { return text.starts_with('"'); });
    if (std::ssize(literals) + std::max<std::ptrdiff_t>(strings - listed, 0) + numbers < array.min_items)
      array.max_items = -1;
  }

  [[gnu::cold]] RuleId object_rule(const Terms& terms) {
    const auto [min, max] = allowed_counts(terms, "minProperties", "maxProperties");
    const Json* const value = exact_value(terms);
    Terms for_names;
    for (const Json* schema : given(terms, "propertyNames")) for_names.push_back({schema});
    const KeyRules<> keys(terms, alternatives(for_names), scalars_, expander_.values(), builder_.patterns, budget_);
    std::vector<std::string_view> names;
    for (const Json* listed : value != nullptr ? std::vector{value} : given(terms, "properties")) {
      budget_.spend(32 * listed->size());
      for (const std::string_view name : policy_.document.keys(*listed)) names.push_back(name);
    }
    // Where it lists properties, a strict schema has others only if it asks for them.
    const bool is_open = value == nullptr &&
                         (!policy_.is_strict() || names.empty() || min > std::ssize(names) ||
                          !given(terms, "additionalProperties").empty() || !given(terms, "patternProperties").empty());
    std::vector<std::string_view> required = required_names(terms);
    if (value != nullptr) {
      if (!std::ranges::all_of(required, [&](std::string_view name) { return value->contains(name); })) {
        return grammar_.add_rule(LiteralRule{});
      }
      required = names;
    }
    names.insert(names.end(), required.begin(), required.end());
    if (is_open) names.insert(names.end(), keys.listed().begin(), keys.listed().end());
    for (const Term& term : terms) {
      if (is_open && term.kind == Term::absent) names.push_back(term.name);
    }
    ObjectRule rule(properties(keys, names, {required.begin(), required.end()}));
    if (is_open) rule.others = others(keys, rule.properties);
    rule.min_properties = min;
    rule.max_properties = max;
    // With an optional property, an order would lose it once the model had written a later one.
    rule.is_ordered = policy_.is_strict() && rule.required == std::ssize(rule.properties);
    return grammar_.add_rule(std::move(rule));
  }

  std::vector<ObjectRule::Property> properties(const KeyRules<>& keys, const std::vector<std::string_view>& names,
                                               const std::set<std::string_view>& required) {
    std::vector<ObjectRule::Property> properties;
    std::set<std::string_view> seen;
    for (const std::string_view name : names) {
      budget_.spend(64 + name.size());
      if (seen.insert(name).second)
        properties.push_back({canonical(name), node_of(keys.value_of(name)), required.contains(name)});
    }
    return properties;
  }

  std::vector<ObjectRule::Others> others(const KeyRules<>& keys, const std::vector<ObjectRule::Property>& named) {
    std::vector<std::string> names(named.size());
    for (std::size_t i = 0; i < named.size(); ++i) names[i] = named[i].name;
    std::vector<ObjectRule::Others> others;
    for (KeyRules<>::Group& group : keys.others(names)) {
      const auto is_false = [](const Term& term) { return *term.json == false; };
      if (std::ranges::none_of(group.value, is_false)) others.push_back({std::move(group.keys), node_of(group.value)});
    }
    return others;
  }

  const Json& schema_;
  const Policy& policy_;
  GrammarBuilder<>& builder_;
  Grammar<>& grammar_;
  Budget& budget_;
  Expander<> expander_;
  OneOf<> one_of_;
  ScalarRules<> scalars_;
  Nodes nodes_;
  std::vector<Nodes::iterator> pending_;                       // the nodes that have no rules yet
  std::map<std::vector<Terms>, Rules> rules_;                  // of one alternative, or of a node's that list values
  std::vector<std::pair<RuleId, const Json*>> unique_arrays_;  // with their `uniqueItems`
};

/// As `Compiler::compile`. Negations can multiply a schema past the limits, so a lenient policy then does without them.
template <class = void>
[[gnu::cold]] NodeId compile_schema(const Json& schema, Policy policy, GrammarBuilder<>& builder, Budget& budget,
                                    const Terms& more = {}) {
  if (!policy.is_lenient()) return Compiler<>(schema, policy, builder, budget).compile(more);
  try {
    Budget half = budget.half();
    return Compiler<>(schema, policy, builder, half).compile(more);
  } catch (const PastLimit&) {
    policy.skips_negations = true;
  }
  return Compiler<>(schema, policy, builder, budget).compile(more);
}

}  // namespace chaku::detail::schema
