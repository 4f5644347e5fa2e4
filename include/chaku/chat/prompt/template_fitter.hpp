#pragma once

#include <algorithm>
#include <cstddef>
#include <ctime>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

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
  TemplateFitter(const jinja::Template& source, jinja::Dict variables, std::time_t now, std::size_t spent)
      : source_(source), variables_(std::move(variables)), tools_(variable(U"tools")), now_(now), spent_(spent) {
    const jinja::Value* const think = jinja::lookup(variables_, U"enable_thinking");
    if (think != nullptr && jinja::lookup(variables_, U"thinking") == nullptr && reads_thinking(source))
      jinja::put(variables_, U"thinking", *think);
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
    for (const Rewrite& rewrite : field_forms()) {
      if (auto text = render(rewrite(messages), tools_)) return std::move(*text);
    }
    std::rethrow_exception(first_error_);
  }

 private:
  using List = jinja::List;
  using Rewrite = std::function<List(const List&)>;
  using Forms = std::vector<Rewrite>;  // of one aspect of a conversation, with the least change first

  /// A conversation on its way through the rewrites.
  struct Draft {
    const List& messages;
    const jinja::Value& tools;
    LossProbe probe{};
    jinja::Value tagged_tools = probe.tag_tools(tools);
    std::vector<const Rewrite*> rewrites{};  // those chosen so far
  };

  static List unchanged(const List& messages) { return messages; }
  static List all_as_text(const List& messages) {
    return with_results_as_user(with_calls_as_text(with_paired_results(messages)));
  }

  [[gnu::cold]] Forms call_forms() const {
    // Some templates ask for calls, and write results, but leave earlier calls to the content.
    const Dialect dialect = dialect_of(source_.source());
    const CallForm* const form = dialect.calls_in_content != nullptr ? dialect.calls_in_content : &fallback_calls;
    const char* const role = source_.spells("== 'tool_response'") ? "tool_response" : "tool";
    Forms forms{unchanged};
    if (source_.spells("tool_calls")) {
      const auto pair = [id = dialect.call_id](const List& list) { return with_paired_results(list, id); };
      forms.insert(forms.end(),
                   {pair, [=](const List& list) { return with_single_calls(pair(list)); },
                    [=](const List& list) { return with_content_before_calls(pair(list)); },
                    [=](const List& list) { return with_single_calls(with_content_before_calls(pair(list))); }});
    }
    forms.emplace_back(
        [=](const List& list) { return with_role_renamed(with_calls_as_text(list, *form), U"tool", role); });
    forms.emplace_back(all_as_text);
    return forms;
  }

  static Forms system_forms() { return {unchanged, with_one_system_message, with_system_as_user}; }

  static Forms turn_forms() { return {unchanged, with_neighbours_joined, with_alternating_turns}; }

  [[gnu::cold]] Forms field_forms() const {
    Forms forms{with_parsed_arguments, [](const List& list) { return with_text_content(with_parsed_arguments(list)); },
                with_text_arguments, [](const List& list) { return with_text_content(with_text_arguments(list)); },
                [](const List& list) { return with_text_content(with_dict_arguments(list)); }};
    if (source_.spells("['text']") || source_.spells("[\"text\"]") || source_.spells(".text"))
      forms.emplace_back([](const List& list) { return with_content_parts(with_parsed_arguments(list)); });
    return forms;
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
    const std::vector<Forms> aspects{call_forms(), system_forms(), turn_forms(), field_forms()};
    const std::vector<Forms> transcript{{all_as_text}, {as_transcript}, field_forms()};
    if (!tools_.is_true()) {
      auto text = search(messages, tools_, aspects);
      return text ? text : search(messages, tools_, transcript);
    }
    for (const jinja::Value& tools : {tools_, completed(tools_)}) {
      if (!keeps({new_message("user", U"a")}, tools)) continue;
      if (auto text = search(messages, tools, aspects)) return text;
    }
    // Earlier calls are then in the form that the description asks for, even if the template has one of its own.
    const List described = with_tools_described(messages, tools_);
    auto text = search(described, nullptr, {{all_as_text}, system_forms(), turn_forms(), field_forms()});
    return text ? text : search(described, nullptr, transcript);
  }

  /// Tries each combination of one form for each aspect. An earlier aspect changes only if no later one helps.
  std::optional<jinja::Text> search(const List& messages, const jinja::Value& tools,
                                    const std::vector<Forms>& aspects) {
    Draft draft{messages, tools};
    return search(draft, draft.probe.tag_messages(messages), aspects);
  }

  [[gnu::cold]] std::optional<jinja::Text> search(Draft& draft, const List& tagged, std::span<const Forms> aspects) {
    if (aspects.empty()) return render_if_whole(draft, tagged);
    List tried;  // most rewrites find nothing to change
    for (const Rewrite& rewrite : aspects.front()) {
      const jinja::Value next = rewrite(tagged);
      if (std::ranges::any_of(tried, [&](const jinja::Value& one) { return jinja::equal(one, next); })) continue;
      tried.push_back(next);
      draft.rewrites.push_back(&rewrite);
      if (auto text = search(draft, next.items(), aspects.subspan(1))) return text;
      draft.rewrites.pop_back();
    }
    return std::nullopt;
  }

  [[gnu::cold]] std::optional<jinja::Text> render_if_whole(const Draft& draft, const List& tagged) {
    const auto text = render(tagged, draft.tagged_tools);
    if (!text || !draft.probe.finds_all(*text)) return std::nullopt;
    const std::string_view instruction = needed_instruction();
    if (!instruction.empty() && !contains(jinja::to_utf8(*text), instruction)) return std::nullopt;
    List messages = draft.messages;
    for (const Rewrite* const rewrite : draft.rewrites) messages = (*rewrite)(messages);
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
  std::string_view needed_instruction() const {
    if (!variable(U"thinking").is_true() || tools_.is_true() || variable(U"documents").is_true()) return {};
    return dialect_of(source_.source()).reasoning_instruction;
  }

  jinja::Value variable(jinja::View name) const {
    const jinja::Value* const value = jinja::lookup(variables_, name);
    return value != nullptr ? *value : nullptr;
  }

  const jinja::Template& source_;
  jinja::Dict variables_;
  jinja::Value tools_;
  std::time_t now_;
  std::size_t spent_;
  std::exception_ptr first_error_;
};

}  // namespace chaku::detail
