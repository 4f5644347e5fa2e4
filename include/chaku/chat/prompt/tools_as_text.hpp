#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "chaku/chat/dialects/list.hpp"
#include "chaku/chat/prompt/template_message.hpp"

// Tools, calls and results as the text of messages, for a format that has no place for them.
namespace chaku::detail {

inline constexpr std::string_view tools_heading = "You have these tools:\n<tools>\n";

/// One call in a form whose body is `named` or `literals`, without what encloses it.
[[gnu::cold]] inline jinja::Text named_call(const CallForm& form, jinja::View name, jinja::View arguments,
                                            std::size_t index) {
  jinja::Text text = jinja::markup(form.before_name);
  text.append(name).append(jinja::markup(form.has_index ? concat(form.before_id, index) : ""));
  text.append(jinja::markup(form.before_arguments)).append(arguments).append(jinja::markup(form.after_arguments));
  return text;
}

/// The messages with the tools, and how to call them, at the end of the system message. The form is `fallback_calls`,
/// or one whose body is `named`.
[[gnu::cold]] inline jinja::List with_tools_described(const jinja::List& messages, const jinja::Value& tools,
                                                      const CallForm& form = fallback_calls) {
  jinja::Text text = jinja::markup(tools_heading);
  for (const jinja::Value& tool : tools.items()) text += jinja::to_text(jinja::to_json(function_of(tool)) + "\n");
  text += jinja::markup(
      "</tools>\n\nIf you need a tool to answer the user, your reply MUST be a call in this format, and no other "
      "text:\n");
  text += jinja::markup(form.open);
  text += form.body == CallForm::named
              ? named_call(form, U"<the tool's name>", U"<a JSON object>", 0)
              : jinja::markup("\n{\"name\": <the tool's name>, \"arguments\": <a JSON object>}\n");
  text += jinja::markup(form.close);
  const bool has_system = !messages.empty() && has_role(messages.front(), U"system");
  const jinja::Value system = has_system ? messages.front() : new_message("system", {});
  jinja::List list{with(system, U"content", joined(content_of(system), text))};
  for (std::size_t i = has_system ? 1 : 0; i < messages.size(); ++i) list.push_back(messages[i]);
  return list;
}

/// Python's keyword arguments. Strings are escaped as in JSON, which Python reads too.
[[gnu::cold]] inline jinja::Text keyword_arguments(const jinja::Value& arguments) {
  jinja::Text text;
  const jinja::Value dict = arguments.is_string() ? jinja::Dict{{U"arguments", arguments}} : arguments;
  for (const auto& [key, value] : dict.dict()) {
    text.append(text.empty() ? U"" : U", ").append(key.text()).append(U"=");
    text.append(value.is_string() ? jinja::to_text(jinja::to_json(value)) : jinja::str(value));
  }
  return text;
}

/// A message's calls, of which the first has the number `index`. The form's body is not `tagged`, and if it is
/// `literals`, they are Python's.
[[gnu::cold]] inline jinja::Text written_calls(const jinja::List& calls, const CallForm& form, std::size_t index) {
  const bool is_list = form.body == CallForm::list;
  const bool is_object = form.body == CallForm::object;
  const jinja::Text open = jinja::markup(concat(form.open, is_list ? "[" : is_object ? "\n" : form.after_open));
  const jinja::Text close = jinja::markup(concat(is_list ? "]" : is_object ? "\n" : form.before_close, form.close));
  const jinja::Text between = jinja::markup(is_list ? ", " : is_object ? "\n" : form.between_calls);
  const jinja::Text separator = is_list || form.is_group ? between : close + between + open;
  jinja::Text text = open;
  for (const jinja::Value& call : calls) {
    if (&call != calls.data()) text += separator;
    const jinja::Value name = member(function_of(call), U"name");
    const jinja::Value arguments = read_arguments(arguments_of(call));
    if (is_list || is_object) {
      text += jinja::to_text(jinja::to_json(jinja::Dict{{U"name", name}, {U"arguments", arguments}}));
    } else {
      const bool is_json = form.body == CallForm::named;
      text += named_call(form, name.text(),
                         is_json ? jinja::to_text(jinja::to_json(arguments)) : keyword_arguments(arguments), index++);
    }
  }
  return text + close;
}

/// Calls at the end of their message's content.
[[gnu::cold]] inline jinja::List with_calls_as_text(jinja::List messages, const CallForm& form = fallback_calls) {
  std::size_t index = 0;
  for (jinja::Value& message : messages) {
    if (!has_calls(message)) continue;
    jinja::Text text = content_of(message);
    if (!text.empty() && form.body == CallForm::object) text += jinja::markup("\n");
    const jinja::List calls = calls_of(message);
    text += written_calls(calls, form, index);
    index += calls.size();
    message = without(with(message, U"content", std::move(text)), U"tool_calls");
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
