#pragma once

#include "chaku/chat/constraint.hpp"
#include "chaku/chat/constraint/start_mask.hpp"
#include "chaku/chat/constraint/tool_rules.hpp"

namespace chaku::detail::schema {

template <class Void>
CHAKU_INLINE Constraint::ApplyMask ConstraintCompiler<Void, void>::make_mask(const Constraint::Rules& rules,
                                                                             const MaskedSequence& sequence) {
  return start_mask(rules, sequence);
}

template <class Void>
[[gnu::cold]] CHAKU_INLINE Constraint ConstraintCompiler<Void, void>::json_schema(std::string_view schema,
                                                                                  const SchemaOptions& options) {
  index_of(options.mode, 3, "SchemaMode");
  const Document<> document(repair_json(schema), "the schema");
  Budget budget;
  auto rules = std::make_shared<ReplyRules>();
  GrammarBuilder<> builder{rules->grammar};
  rules->unmarked = rules->answer = compile_schema(document.root(), {document, options.mode}, builder, budget);
  rules->allows_trailing_blanks = options.mode != SchemaMode::strict;
  return {std::move(rules), make_mask};
}

template <class Void>
[[gnu::cold]] CHAKU_INLINE Constraint ConstraintCompiler<Void, void>::tool_calls(const ChatFormat& format,
                                                                                 const ToolOptions& options) {
  index_of(options.choice, 3, "ToolChoice");
  require(options.name.empty() || options.choice != ToolChoice::none,
          "a tool is named that must be called, but the choice is none");
  require(!options.answer || (options.answer->rules_->tools.empty() && !options.answer->rules_->allows_text),
          "the constraint on the answer must be one of JSON");
  const bool must_call = options.choice == ToolChoice::required || !options.name.empty();
  auto rules = std::make_shared<ReplyRules>(options.answer && !must_call ? *options.answer->rules_ : ReplyRules());
  rules->allows_text = !options.answer && !must_call;
  rules->allows_calls = options.choice != ToolChoice::none;
  rules->allows_more_calls = options.parallel;
  if (rules->allows_calls && !options.tools.empty() && options.tools != "[]") rules->form = &format.call_form();
  ToolCompiler<>(*rules, repair_json(options.tools)).compile(options.name);
  require(!must_call || !rules->tools.empty(), "a call is required, but there are no tools");
  if (rules->tools.empty()) rules->allows_calls = false;
  return {std::move(rules), make_mask};
}

template <class Void>
CHAKU_INLINE bool ConstraintCompiler<Void, void>::accepts(const Constraint& constraint, std::string_view text) {
  const ReplyGraph graph = ReplyGraphBuilder<>::build(constraint.rules_, Markers(dialect_of("")));
  ReplyMatcher<> matcher(graph, ReplyGraphBuilder<>::answer);
  return matcher.read(text) && matcher.is_complete();
}

}  // namespace chaku::detail::schema
