#pragma once

#include <cstddef>
#include <ctime>
#include <exception>
#include <optional>
#include <span>
#include <utility>

#include "chaku/base/loops.hpp"
#include "chaku/chat/prompt/loss_probe.hpp"
#include "chaku/chat/prompt/message_rewrites.hpp"
#include "chaku/chat/prompt/tools_as_text.hpp"
#include "chaku/jinja/template.hpp"

namespace chaku::detail {

/// Whether `enable_thinking` goes by the name `thinking` in this template.
inline bool reads_thinking(const jinja::Template& source) {
  return source.mentions("thinking") && !source.mentions("enable_thinking");
}

/// Writes one conversation with one template, in the least changed form of which the template drops nothing. The first
/// form is what transformers would give it.
class TemplateFitter {
 public:
  /// `variables` has all but the messages, and `spent` is as for `Template::render`.
  [[gnu::cold]] TemplateFitter(const jinja::Template& source, jinja::Dict variables, std::time_t now, std::size_t spent)
      : source_(source), variables_(std::move(variables)), tools_(variable(U"tools")), now_(now), spent_(spent) {
    const jinja::Value* const think = jinja::lookup(variables_, U"enable_thinking");
    if (think != nullptr && jinja::lookup(variables_, U"thinking") == nullptr && reads_thinking(source))
      jinja::put(variables_, U"thinking", *think);
    translate_effort();
  }

  /// Whether the template drops nothing of these messages, as they are.
  [[gnu::cold]] bool keeps(const jinja::List& messages, const jinja::Value& tools = nullptr) {
    LossProbe probe;
    const auto text = render(probe.tag_messages(messages), probe.tag_tools(tools));
    return text && probe.finds_all(*text);
  }

  /// For a template that `keeps` a sample of turns, the usual conversation needs no probe. Nothing for any other
  /// conversation, or if the template fails on it.
  std::optional<jinja::Text> write_plain(const jinja::List& messages) {
    if (tools_.is_true() || !needed_instruction().empty() || !is_plain(messages)) return std::nullopt;
    return render(messages, tools_);
  }

  [[gnu::cold]] jinja::Text write(const jinja::List& messages) {
    if (auto text = fit(messages)) return std::move(*text);
    // No form helps. So either the template refuses every conversation, or it does not even write a user's message.
    first_error_ = nullptr;
    for (const Form form : field_forms) {
      if (!may_help(form)) continue;
      if (auto text = render(rewritten(messages, form), tools_)) return std::move(*text);
    }
    std::rethrow_exception(first_error_);
  }

 private:
  using List = jinja::List;

  /// A way to rewrite a conversation; see `rewritten`.
  enum Form {
    content_in_reasoning,
    paired_single_content_in_reasoning,
    unchanged,
    paired,
    paired_single,
    paired_content_first,
    paired_single_content_first,
    calls_as_text,
    all_as_text,
    one_system_message,
    system_as_user,
    neighbours_joined,
    alternating_turns,
    transcript,
    parsed,
    parsed_with_text,
    unparsed,
    unparsed_with_text,
    dicts_with_text,
    parsed_with_parts,
  };

  // The forms of each aspect of a conversation, with the least change first.
  using Forms = std::span<const Form>;
  static constexpr Form call_forms[] = {
      content_in_reasoning, paired_single_content_in_reasoning, unchanged,     paired,     paired_single,
      paired_content_first, paired_single_content_first,        calls_as_text, all_as_text};
  static constexpr Form text_call_forms[] = {all_as_text};
  static constexpr Form system_forms[] = {unchanged, one_system_message, system_as_user};
  static constexpr Form turn_forms[] = {unchanged, neighbours_joined, alternating_turns};
  static constexpr Form transcript_forms[] = {transcript};
  static constexpr Form field_forms[] = {parsed,          parsed_with_text, unparsed, unparsed_with_text,
                                         dicts_with_text, parsed_with_parts};

  /// A conversation on its way through the rewrites.
  struct Draft {
    const List& messages;
    const jinja::Value& tools;
    std::span<const Forms> aspects;
    LossProbe probe{};
    jinja::Value tagged_tools = probe.tag_tools(tools);
    Form chosen[4]{};  // for each aspect
  };

  /// Sets what the dialect has for `reasoning_effort`, or else for `enable_thinking` being false. Another variable that
  /// the caller has set stays as it is.
  [[gnu::cold]] void translate_effort() {
    const jinja::Value given = variable(U"reasoning_effort");
    const jinja::Value think = variable(U"enable_thinking");
    if (!given.is_string() && (think.is(jinja::Type::none) || think.is_true())) return;
    const std::string asked = given.is_string() ? jinja::to_utf8(given.text()) : "none";
    for (const Effort& effort : dialect().efforts) {
      const jinja::Text name = jinja::to_text(effort.variable);
      if (effort.asked == asked && (name == U"reasoning_effort" || jinja::lookup(variables_, name) == nullptr))
        jinja::put(variables_, name, jinja::from_json(effort.json, "an effort"));
    }
  }

  [[gnu::cold]] const Dialect& dialect() const {
    if (!dialect_) dialect_ = dialect_of(source_.source());
    return *dialect_;
  }

  [[gnu::cold]] bool may_help(Form form) const {
    if (form < unchanged) return dialect().has_no_text_before_calls;
    if (form >= paired && form <= paired_single_content_first) return source_.spells("tool_calls");
    return form != parsed_with_parts || source_.spells("['text']") || source_.spells("[\"text\"]") ||
           source_.spells(".text");
  }

  [[gnu::cold]] List rewritten(const List& list, Form form) const {
    switch (form) {
      case content_in_reasoning:
        return with_content_in_reasoning(list);
      case paired_single_content_in_reasoning:
        return with_single_calls(rewritten(rewritten(list, content_in_reasoning), paired));
      case unchanged:
        return list;
      case paired:
        return with_paired_results(list, dialect().call_id);
      case paired_single:
        return with_single_calls(rewritten(list, paired));
      case paired_content_first:
        return with_content_before_calls(rewritten(list, paired));
      case paired_single_content_first:
        return with_single_calls(rewritten(list, paired_content_first));
      case calls_as_text: {
        // Some templates ask for calls, and write results, but leave earlier calls to the content.
        const CallForm* const own = dialect().calls_in_content;
        return with_role_renamed(with_calls_as_text(list, own != nullptr ? *own : fallback_calls), U"tool",
                                 source_.spells("== 'tool_response'") ? "tool_response" : "tool");
      }
      case all_as_text:
        return with_results_as_user(with_calls_as_text(with_paired_results(list)));
      case one_system_message:
        return with_one_system_message(list);
      case system_as_user:
        return with_system_as_user(list);
      case neighbours_joined:
        return with_neighbours_joined(list);
      case alternating_turns:
        return with_alternating_turns(list);
      case transcript:
        return as_transcript(list);
      case parsed:
        return with_arguments(list, read_arguments);
      case unparsed:
        return with_arguments(list, text_arguments);
      case parsed_with_text:
      case unparsed_with_text:
        return with_text_content(rewritten(list, form == parsed_with_text ? parsed : unparsed));
      case dicts_with_text:
        return with_text_content(with_arguments(list, dict_arguments));
      default:
        return with_content_parts(rewritten(list, parsed));
    }
  }

  /// Some templates fail on a tool that lacks what OpenAI's API makes optional.
  [[gnu::cold]] static jinja::Value completed(const jinja::Value& tools) {
    List list = tools.items();
    for (jinja::Value& tool : list) {
      const jinja::Value function = function_of(tool);
      jinja::Value parameters = member(function, U"parameters");
      if (!parameters.is(jinja::Type::dict)) parameters = jinja::Dict{{U"type", U"object"}};
      if (!member(parameters, U"properties").is_defined()) parameters = with(parameters, U"properties", jinja::Dict());
      const jinja::Value described = with(function, U"description", jinja::str(member(function, U"description")));
      tool = jinja::Dict{{U"type", U"function"}, {U"function", with(described, U"parameters", parameters)}};
    }
    return list;
  }

  [[gnu::cold]] std::optional<jinja::Text> fit(const List& messages) {
    static constexpr Forms with_calls[] = {call_forms, system_forms, turn_forms, field_forms};
    static constexpr Forms without_calls[] = {text_call_forms, system_forms, turn_forms, field_forms};
    static constexpr Forms as_one_message[] = {text_call_forms, transcript_forms, field_forms};
    if (!tools_.is_true()) {
      if (auto text = search(messages, tools_, with_calls)) return text;
      return search(messages, tools_, as_one_message);
    }
    for (const jinja::Value& tools : {tools_, completed(tools_)}) {
      if (!keeps({new_message("user", U"a")}, tools)) continue;
      if (auto text = search(messages, tools, with_calls)) return text;
    }
    if (const CallForm* const own = dialect().calls_to_ask_for) {
      if (auto text = search(with_tools_described(messages, tools_, *own), nullptr, with_calls)) return text;
    }
    // Earlier calls are then in the form that the description asks for, even if the template has one of its own.
    const List described = with_tools_described(messages, tools_);
    if (auto text = search(described, nullptr, without_calls)) return text;
    return search(described, nullptr, as_one_message);
  }

  /// Tries each combination of one form for each aspect. An earlier aspect changes only if no later one helps.
  [[gnu::cold]] std::optional<jinja::Text> search(const List& messages, const jinja::Value& tools,
                                                  std::span<const Forms> aspects) {
    Draft draft{messages, tools, aspects};
    return search_from(0, draft, draft.probe.tag_messages(messages));
  }

  [[gnu::cold]] std::optional<jinja::Text> search_from(std::size_t aspect, Draft& draft, const List& tagged) {
    if (aspect == draft.aspects.size()) return render_if_whole(draft, tagged);
    List tried;  // most rewrites find nothing to change
    for (const Form form : draft.aspects[aspect]) {
      if (!may_help(form)) continue;
      const jinja::Value next = rewritten(tagged, form);
      if (any_of(tried, [&](const jinja::Value& one) { return jinja::equal(one, next); })) continue;
      tried.push_back(next);
      draft.chosen[aspect] = form;
      if (auto text = search_from(aspect + 1, draft, next.items())) return text;
    }
    return std::nullopt;
  }

  [[gnu::cold]] std::optional<jinja::Text> render_if_whole(const Draft& draft, const List& tagged) {
    const auto text = render(tagged, draft.tagged_tools);
    if (!text || !draft.probe.finds_all(*text)) return std::nullopt;
    const std::string_view instruction = needed_instruction();
    if (!instruction.empty() && !contains(jinja::to_utf8(*text), instruction)) return std::nullopt;
    List messages = draft.messages;
    for (std::size_t i = 0; i < draft.aspects.size(); ++i) messages = rewritten(messages, draft.chosen[i]);
    return render(std::move(messages), draft.tools);
  }

  /// Nothing if the template refuses its input, fails on it, or needs for it what is not implemented.
  [[gnu::cold]] std::optional<jinja::Text> render(List messages, const jinja::Value& tools) {
    jinja::put(variables_, U"messages", std::move(messages));
    jinja::put(variables_, U"tools", tools);
    // Each rendering counts a sixteenth against the later ones, which bounds their sum.
    std::size_t steps = spent_;
    std::optional<jinja::Text> text;
    try {
      text = source_.render(variables_, now_, steps);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::bad_file) throw;
      if (!first_error_) first_error_ = std::current_exception();
    }
    spent_ += (steps - spent_) / 16;
    return text;
  }

  /// Perhaps a system message, and then turns that alternate from the user's to the user's.
  static bool is_plain(std::span<const jinja::Value> messages) {
    if (!messages.empty() && has_role(messages.front(), U"system")) messages = messages.subspan(1);
    for (std::size_t i = 0; i < messages.size(); ++i) {
      if (!has_role(messages[i], i % 2 == 0 ? U"user" : U"assistant") || has_calls(messages[i])) return false;
    }
    return messages.size() % 2 == 1;
  }

  /// Some models are told to reason in their default system message, which the caller's would replace. With tools or
  /// documents they have no such instruction. Empty if the prompt needs none.
  [[gnu::cold]] std::string_view needed_instruction() const {
    if (!variable(U"thinking").is_true() || tools_.is_true() || variable(U"documents").is_true()) return {};
    return dialect().reasoning_instruction;
  }

  [[gnu::cold]] jinja::Value variable(jinja::View name) const {
    const jinja::Value* const value = jinja::lookup(variables_, name);
    return value != nullptr ? *value : nullptr;
  }

  const jinja::Template& source_;
  jinja::Dict variables_;
  jinja::Value tools_;
  std::time_t now_;
  std::size_t spent_;
  std::exception_ptr first_error_;
  mutable std::optional<Dialect> dialect_;  // which the usual conversation does not need
};

}  // namespace chaku::detail
