#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <numeric>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/text/schema/expander.hpp"
#include "chaku/text/schema/grammar.hpp"

namespace chaku::detail::schema {

/// Adds one schema to a grammar. Each list of terms becomes a node once, which is what ends a recursion.
class Compiler {
 public:
  Compiler(const Document& document, const Json& schema, Grammar& grammar, Budget& budget)
      : document_(document), schema_(schema), grammar_(grammar), budget_(budget), expander_(document, schema, budget) {}

  /// The node of the values that are valid for the schema, and meet `more`. Throws if there is none.
  [[gnu::cold]] NodeId compile(Terms more = {}) {
    more.push_back({&schema_});
    const NodeId root = node_of(more);
    while (!pending_.empty()) {
      const auto [terms, node] = *pending_.back();
      pending_.pop_back();
      std::set<RuleId> rules;
      for (const Terms& alternative : expander_.alternatives(terms)) {
        const std::vector<RuleId>& some = rules_of(alternative);
        budget_.spend(16 * (some.size() + alternative.size()));
        rules.insert(some.begin(), some.end());
      }
      grammar_.nodes[node].rules.assign(rules.begin(), rules.end());
    }
    grammar_.measure_depths(budget_);
    if (!grammar_.fits(root, max_answer_depth)) {
      document_.reject(ErrorCode::bad_argument, schema_,
                       concat("it admits no value, or none within the limits of ", max_answer_depth, " levels and ",
                              exact_digits, " digits"));
    }
    return root;
  }

 private:
  using Nodes = std::map<Terms, NodeId>;

  NodeId node_of(const Terms& terms) {
    budget_.spend(64 + 16 * terms.size());
    const auto [entry, is_new] = nodes_.try_emplace(terms);
    if (is_new) {
      entry->second = grammar_.add_node();
      pending_.push_back(entry);
    }
    return entry->second;
  }

  const std::vector<RuleId>& rules_of(const Terms& terms) {
    const auto [entry, is_new] = rules_.try_emplace(terms);
    if (!is_new) return entry->second;
    budget_.spend(512 + 128 * terms.size());
    const auto values = expander_.listed_values(terms);
    return entry->second = values ? rules_of_values(terms, *values) : rules_of_types(terms);
  }

  [[gnu::cold]] std::vector<RuleId> rules_of_types(const Terms& terms) {
    const unsigned types = allowed_types(terms);
    std::vector<Words::Word> literals;
    if ((types & null_type) != 0) literals.push_back({"null"});
    if ((types & boolean_type) != 0) literals.insert(literals.end(), {{"true"}, {"false"}});
    std::vector<RuleId> rules;
    if (!literals.empty()) rules.push_back(grammar_.add_rule(LiteralRule{Words(literals)}));
    if ((types & integer_type) != 0) rules.push_back(grammar_.add_rule(number_rule(terms)));
    if ((types & string_type) != 0) rules.push_back(grammar_.add_rule(string_rule(terms)));
    if ((types & array_type) != 0) rules.push_back(grammar_.add_rule(array_rule(terms)));
    if ((types & object_type) != 0) rules.push_back(grammar_.add_rule(object_rule(terms)));
    return rules;
  }

  /// The other keywords are tried on a scalar here. An array or an object takes them on to its parts.
  [[gnu::cold]] std::vector<RuleId> rules_of_values(const Terms& terms, const std::vector<const Json*>& values) {
    const NumberRule numbers = number_rule(terms);
    const StringRule strings = string_rule(terms);
    std::vector<RuleId> rules;
    std::vector<Words::Word> literals;
    for (const Json* value : values) {
      if (value->is_number() && !NumberRule().accepts(*value)) {
        document_.reject(ErrorCode::unsupported, *value, "a \"const\" or an \"enum\" beyond 63 bits is not supported");
      }
      if (value->is_structured()) {
        budget_.spend(512 + 128 * terms.size());
        Terms exact{{value, Term::value}};
        exact.insert(exact.end(), terms.begin(), terms.end());
        rules.push_back(value->is_array() ? grammar_.add_rule(array_rule(exact))
                                          : grammar_.add_rule(object_rule(exact)));
      } else if (value->is_number() ? numbers.accepts(*value)
                                    : !value->is_string() || strings.accepts(string_in(*value))) {
        literals.push_back({expander_.spelling(*value)});
      }
    }
    rules.push_back(grammar_.add_rule(LiteralRule{Words(std::move(literals))}));
    return rules;
  }

  [[gnu::cold]] static NumberRule number_rule(const Terms& terms) {
    NumberRule rule;
    for (const Json* bound : given(terms, "minimum")) rule.raise_min(to_decimal(*bound).up);
    for (const Json* bound : given(terms, "maximum")) rule.lower_max(to_decimal(*bound).down);
    for (const Json* bound : given(terms, "exclusiveMinimum")) rule.raise_min(to_decimal(*bound).down + 1);
    for (const Json* bound : given(terms, "exclusiveMaximum")) rule.lower_max(to_decimal(*bound).up - 1);
    const std::vector<const Json*> factors = given(terms, "multipleOf");
    if (factors.empty() && (allowed_types(terms) & fraction_type) != 0) return rule;
    Decimal multiple = 1;
    for (const Json* json : factors) {
      const auto factor = json->get<std::int64_t>();
      multiple *= factor / std::gcd(factor, static_cast<std::int64_t>(multiple % factor));
      multiple = std::min(multiple, largest_number / decimal_one + 1);  // only 0 is a multiple then
    }
    rule.multiple = multiple * decimal_one;
    return rule;
  }

  [[gnu::cold]] StringRule string_rule(const Terms& terms) {
    auto [min, max] = allowed_counts(terms, "minLength", "maxLength");
    std::vector<const Json*> keywords = given(terms, "pattern");
    std::vector<std::string> patterns;
    for (const Json* pattern : keywords) {
      if (patterns.emplace_back(string_in(*pattern)).size() <= max_pattern_bytes) continue;
      document_.reject(ErrorCode::bad_argument, *pattern,
                       concat("it is longer than the limit of ", max_pattern_bytes, " bytes"));
    }
    for (const Json* name : given(terms, "format")) {
      const StringFormat& format = *find_format(string_in(*name));
      max = std::min(max, format.max_length);
      if (format.pattern.empty()) continue;
      keywords.push_back(name);
      patterns.push_back("^(" + format.pattern + ")$");
    }
    return {min, max, patterns.empty() ? nullptr : dfa_of(patterns, keywords), budget_};
  }

  /// `keywords` are where the patterns come from.
  [[gnu::cold]] std::shared_ptr<const Dfa> dfa_of(const std::vector<std::string>& patterns,
                                                  const std::vector<const Json*>& keywords) {
    for (const std::string& pattern : patterns) budget_.spend(pattern.size());
    std::shared_ptr<const Dfa>& dfa = grammar_.dfas[patterns];
    if (dfa) return dfa;
    std::vector<Search> searches;
    try {
      for (const std::string& pattern : patterns) searches.emplace_back(pattern, budget_);
      return dfa = std::make_shared<const Dfa>(searches, budget_);
    } catch (const Error& error) {
      const std::size_t culprit = searches.size() % patterns.size();
      document_.reject(error.code(), *keywords[culprit],
                       concat("in the \"pattern\" ", in_quotes(patterns[culprit]), ", ", error.what()));
    }
  }

  [[gnu::cold]] ArrayRule array_rule(const Terms& terms) {
    auto [min, max] = allowed_counts(terms, "minItems", "maxItems");
    std::size_t placed = 0;
    for (const Json* prefix : given(terms, "prefixItems")) placed = std::max(placed, prefix->size());
    if (const Json* value = exact_value(terms)) {
      placed = value->size();
      min = std::max(min, static_cast<int>(placed));
      max = std::min(max, static_cast<int>(placed));
    }
    budget_.spend(16 * terms.size() * placed);
    ArrayRule rule{.rest = node_of(item_terms(terms, placed)), .min_items = min, .max_items = max};
    for (std::size_t i = 0; i < placed; ++i) rule.prefix.push_back(node_of(item_terms(terms, i)));
    return rule;
  }

  /// Where properties are listed, others are written only if `additionalProperties` or `minProperties` asks for them.
  [[gnu::cold]] ObjectRule object_rule(const Terms& terms) {
    const auto [min, max] = allowed_counts(terms, "minProperties", "maxProperties");
    const Json* const value = exact_value(terms);
    std::vector<std::string_view> required = required_names(terms);
    budget_.spend(16 * required.size());
    std::vector<std::string_view> names;
    for (const Json* listed : value != nullptr ? std::vector{value} : given(terms, "properties")) {
      budget_.spend(32 * listed->size());
      std::ranges::copy(document_.keys(*listed), std::back_inserter(names));
    }
    const bool is_open = names.empty() || !given(terms, "additionalProperties").empty() || min > std::ssize(names);
    if (value != nullptr) {
      if (!std::ranges::all_of(required, [&](std::string_view name) { return value->contains(name); })) {
        return ObjectRule({}, no_value, 1);
      }
      required = names;
    }
    names.insert(names.end(), required.begin(), required.end());
    const NodeId others = is_open && value == nullptr ? node_of(property_terms(terms, {})) : no_value;
    return ObjectRule(properties(terms, names, {required.begin(), required.end()}), others, min, max);
  }

  std::vector<ObjectRule::Property> properties(const Terms& terms, const std::vector<std::string_view>& names,
                                               const std::set<std::string_view>& required) {
    std::vector<ObjectRule::Property> properties;
    std::set<std::string_view> seen;
    for (const std::string_view name : names) {
      budget_.spend((4 + terms.size()) * (16 + name.size() / 8));
      if (!seen.insert(name).second) continue;
      properties.push_back({expander_.spelling(name), node_of(property_terms(terms, name)), required.contains(name)});
    }
    return properties;
  }

  const Document& document_;
  const Json& schema_;
  Grammar& grammar_;
  Budget& budget_;
  Expander expander_;
  Nodes nodes_;
  std::vector<Nodes::iterator> pending_;  // the nodes that have no rules yet
  std::map<Terms, std::vector<RuleId>> rules_;
};

}  // namespace chaku::detail::schema
