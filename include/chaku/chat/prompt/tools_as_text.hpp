#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "chaku/chat/dialects/list.hpp"
#include "chaku/chat/prompt/template_message.hpp"

// Tools, calls and results as the text of messages, for a format that has no place for them.
namespace chaku::detail {

inline constexpr std::string_view tools_heading = "You have these tools:\n<tools>\n";

/// The messages with the tools, and how to call them in `fallback_calls`, at the end of the system message.
[[gnu::cold]] inline jinja::List with_tools_described(const jinja::List& messages, const jinja::Value& tools) {
  jinja::Text text = jinja::markup(tools_heading);
  for (const jinja::Value& tool : tools.items()) text += jinja::to_text(jinja::to_json(function_of(tool)) + "\n");
  text += jinja::markup(
      "</tools>\n\nIf you need a tool to answer the user, your reply MUST be a call in this format, and no other "
      "text:\n"
      "<tool_call>\n{\"name\": <the tool's name>, \"arguments\": <a JSON object>}\n</tool_call>");
  const bool has_system = !messages.empty() && has_role(messages.front(), U"system");
  const jinja::Value system = has_system ? messages.front() : new_message("system", {});
  jinja::List list{with(system, U"content", joined(content_of(system), text))};
  for (std::size_t i = has_system ? 1 : 0; i < messages.size(); ++i) list.push_back(messages[i]);
  return list;
}

/// Calls at the end of their message's content, in a form whose body is an object or a list.
[[gnu::cold]] inline jinja::List with_calls_as_text(jinja::List messages, const CallForm& form = fallback_calls) {
  const bool is_list = form.body == CallForm::list;
  for (jinja::Value& message : messages) {
    if (!has_calls(message)) continue;
    jinja::Text text = content_of(message);
    const jinja::List calls = calls_of(message);
    for (const jinja::Value& call : calls) {
      const bool is_first = &call == calls.data();
      text += jinja::markup(is_list ? (is_first ? concat(form.open, "[") : ", ")
                                    : concat(text.empty() ? "" : "\n", form.open, "\n"));
      text += jinja::to_text(jinja::to_json(jinja::Dict{{U"name", member(function_of(call), U"name")},
                                                        {U"arguments", read_arguments(arguments_of(call))}}));
      if (!is_list) text += jinja::markup(concat("\n", form.close));
    }
    if (is_list) text += U']';
    const jinja::Value changed = with(message, U"content", std::move(text));
    jinja::Dict object;
    for (const auto& [key, value] : changed.dict()) {
      if (key.text() != U"tool_calls") add(object, key, value);
    }
    message = std::move(object);
  }
  return messages;
}

/// Each run of results is one message of the user's.
[[gnu::cold]] inline jinja::List with_results_as_user(const jinja::List& messages) {
  jinja::List list;
  jinja::Text results;
  for (auto message = messages.begin(); message != messages.end(); ++message) {
    if (!has_role(*message, U"tool")) {
      list.push_back(*message);
      continue;
    }
    results += jinja::markup(results.empty() ? "<tool_response>\n" : "\n<tool_response>\n");
    results += content_of(*message);
    results += jinja::markup("\n</tool_response>");
    if (message + 1 == messages.end() || !has_role(message[1], U"tool"))
      list.push_back(new_message("user", std::exchange(results, {})));
  }
  return list;
}

}  // namespace chaku::detail
