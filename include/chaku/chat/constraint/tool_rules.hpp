#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "chaku/chat/constraint/pair_formats.hpp"
#include "chaku/chat/constraint/reply_rules.hpp"
#include "chaku/grammar/compiler.hpp"

// From a list of tools to the rules for calling them.
namespace chaku::detail::schema {

/// Adds tools to rules that have their form, and perhaps an answer.
template <class = void>
class ToolCompiler {
 public:
  ToolCompiler(ReplyRules& rules, std::string_view tools)
      : rules_(rules),
        grammar_(rules.grammar),
        builder_{rules.grammar},
        document_(tools.empty() ? "[]" : tools, "the list of tools") {}

  /// With a name, only that tool is added.
  [[gnu::cold]] void compile(std::string_view only) {
    const Json& tools = document_.root();
    require(tools.is_array(), "the tools must be a JSON array of objects");
    require(tools.size() <= max_tools, "there are more than the limit of ", max_tools, " tools");
    std::set<std::string_view> names;
    for (const Json& entry : tools) {
      const Json& tool = entry.contains("function") ? field(entry, "function") : entry;
      const std::string_view name = string_in(field(tool, "name"));
      if (name.empty() || !names.insert(name).second) {
        document_.reject(ErrorCode::bad_argument, tool, "a tool needs a \"name\" of its own");
      }
      if (only.empty() || name == only) add_tool(tool, name);
    }
    require(only.empty() || names.contains(only), "there is no tool ", in_quotes(only), " to call");
    add_calls();
  }

 private:
  void add_tool(const Json& tool, std::string_view name) {
    const Json& parameters = field(tool, "parameters");
    const bool is_strict = field(tool, "strict") == true;
    NodeId arguments = no_value;
    try {
      arguments = parameters.is_null() ? node(ObjectRule({})) : objects_of(parameters, is_strict);
    } catch (const Error& error) {
      if (is_strict) fail(error.code(), "the strict tool ", in_quotes(name), ": ", error.what());
      arguments = objects_of(object_schema(), false);
    }
    rules_.tools.push_back({std::string(name), arguments});
  }

  NodeId objects_of(const Json& schema, bool is_strict) {
    const Policy policy{document_, is_strict ? SchemaMode::strict : SchemaMode::lenient, !is_strict};
    const NodeId node = compile_schema(schema, policy, builder_, budget_, {{&object_schema()}});
    // A list of calls, and a call, are two more levels.
    require(grammar_.fits(node, max_answer_depth - 2), "its arguments nest deeper than the limit of ",
            max_answer_depth - 2);
    const CallForm& form = *rules_.form;
    for (const RuleId rule : grammar_.nodes[node].rules) {
      const auto* const object = std::get_if<ObjectRule>(&grammar_.rules[rule].of);
      if (object != nullptr && has_pairs(form) && form.pairs.quote.empty()) require_bare_keys(*object);
      if (object != nullptr && form.body == CallForm::tagged) keep_integers_plain(*object);
    }
    return node;
  }

  /// A raw value that may be a string or an integer is read as the string if it is 2.0 or 2e0.
  void keep_integers_plain(const ObjectRule& arguments) {
    const auto is_string = [&](RuleId id) {
      const auto* const literals = std::get_if<LiteralRule>(&grammar_.rules[id].of);
      return literals != nullptr ? literals->texts.after(literals->texts.all(), '"').is_live()
                                 : std::holds_alternative<StringRule<>>(grammar_.rules[id].of);
    };
    const auto restrict_value = [&](NodeId value) {
      if (std::ranges::none_of(grammar_.nodes[value].rules, is_string)) return;
      for (const RuleId id : grammar_.nodes[value].rules) {
        auto* const number = std::get_if<NumberRule<>>(&grammar_.rules[id].of);
        if (number == nullptr || !number->numbers.has_only_integers()) continue;
        number->is_plain = true;
        number->allows_fraction = false;
      }
    };
    for (const ObjectRule::Property& property : arguments.properties) restrict_value(property.value);
    for (const ObjectRule::Others& others : arguments.others) restrict_value(others.value);
  }

  /// An optional property whose name cannot be written is only never offered.
  void require_bare_keys(const ObjectRule& arguments) const {
    const BareKeys keys = bare_keys(*rules_.form);
    for (const ObjectRule::Property& property : arguments.properties) {
      const std::string_view name = std::string_view(property.name).substr(1);
      require(!property.is_required || keys.can_write(name), "this model's calls cannot have the parameter ",
              in_quotes(name));
    }
  }

  template <class Rule>
  NodeId node(Rule rule) {
    return grammar_.add_node({grammar_.add_rule(std::move(rule))});
  }

  NodeId literal(std::string_view text) { return node(LiteralRule{Words({{canonical(text)}})}); }

  /// Arguments that come before the name are checked against every tool's schema at once. Where that is past the
  /// limits, the name must come first.
  void add_calls() {
    if (rules_.tools.empty()) return;
    std::vector<Words::Word> names;
    names.reserve(rules_.tools.size());
    for (const ReplyRules::Tool& tool : rules_.tools) names.push_back({canonical(tool.name)});
    Budget budget;
    StringRule<> other_keys;
    other_keys.exclude({canonical("name")}, budget);
    rules_.naming =
        node(ObjectRule({{canonical("name"), node(LiteralRule{Words(std::move(names))})}}, {{other_keys, any_value}}));
    try {
      add_call_rules(false);
      BreadthCheck<>(grammar_, budget)
          .run(rules_.form->may_be_bare && rules_.unmarked != no_value ? rules_.unmarked : rules_.call);
    } catch (const PastLimit&) {
      add_call_rules(true);
    }
  }

  void add_call_rules(bool is_name_first) {
    const CallForm& form = *rules_.form;
    const NodeId function = literal("function");
    std::vector<RuleId> calls;
    for (const ReplyRules::Tool& tool : rules_.tools) {
      std::vector<ObjectRule::Property> properties{{canonical("name"), literal(tool.name)},
                                                   {canonical(form.arguments_key), tool.arguments}};
      if (form.may_have_type && !is_name_first) properties.push_back({canonical("type"), function, false});
      ObjectRule call(std::move(properties));
      call.is_ordered = is_name_first;
      calls.push_back(grammar_.add_rule(std::move(call)));
    }
    rules_.calls = rules_.call = grammar_.add_node(calls);
    if (form.body == CallForm::list) {
      rules_.calls =
          node(ArrayRule{.rest = rules_.call, .min_items = 1, .max_items = rules_.allows_more_calls ? unlimited : 1});
    }
    if (form.may_be_bare && rules_.allows_calls && !rules_.allows_text) {
      const std::vector<RuleId>& answers = grammar_.nodes[rules_.answer].rules;
      calls.insert(calls.begin(), answers.begin(), answers.end());
      rules_.unmarked = grammar_.add_node(calls);
    }
    Budget budget;
    grammar_.measure_depths(budget);
  }

  ReplyRules& rules_;
  Grammar<>& grammar_;
  GrammarBuilder<> builder_;
  Document<> document_;
  Budget budget_;
};

}  // namespace chaku::detail::schema
