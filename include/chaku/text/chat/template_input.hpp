#pragma once

#include <algorithm>
#include <cstddef>
#include <ctime>
#include <exception>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "chaku/text/chat/message_json.hpp"
#include "chaku/text/jinja/template.hpp"

// The variables that transformers' `apply_chat_template` gives a template. Only the roles and the tokens' spellings are
// markup.
namespace chaku::detail {

/// How the things on which templates disagree are given.
struct MessageForm {
  bool has_text_arguments = false;  // a call's, as in OpenAI's API; most templates want a dict, and DeepSeek's text
  bool has_content = false;         // a message without content gets an empty one; transformers leaves it out
  bool has_parts = false;           // the content is a list of one text, as a vision model's template may want it
};

inline jinja::Value with_parsed_arguments(const jinja::Value& call) {
  jinja::Dict object = call.dict();
  if (const jinja::Value function = member(call, U"function"); function.is_defined()) {
    jinja::put(object, U"function", with_parsed_arguments(function));
  } else if (const jinja::Value given = member(call, U"arguments"); given.is_defined()) {
    jinja::put(object, U"arguments", read_arguments(given));
  }
  return object;
}

/// The templates of SmolLM3 and Granite 3 ask for calls, but leave those of earlier turns to the content. So there a
/// call is written as the model was asked to, or it would see a result with no call.
[[gnu::cold]] inline void fit_tool_turn(const jinja::Template& source, const Message& message, jinja::Dict& object) {
  const bool is_granite = source.spells("<|tool_call|>");
  if (source.spells("tool_calls") || !(is_granite || source.spells("<tool_call>"))) return;
  if (message.role == Role::tool && source.spells("== 'tool_response'")) {  // Granite 3.0 skips any other role
    jinja::put(object, U"role", jinja::markup("tool_response"));
  }
  if (message.tool_calls.empty()) return;
  jinja::Text text = jinja::to_text(message.content);
  for (const ToolCall& call : message.tool_calls) {
    const jinja::Text json = jinja::to_text(jinja::to_json(jinja::Dict{
        {U"name", jinja::to_text(call.name)}, {U"arguments", read_arguments(jinja::to_text(call.arguments))}}));
    if (is_granite) {
      text += jinja::markup(&call == message.tool_calls.data() ? "<|tool_call|>[" : ", ") + json;
    } else {
      text +=
          jinja::markup(text.empty() ? "<tool_call>\n" : "\n<tool_call>\n") + json + jinja::markup("\n</tool_call>");
    }
  }
  jinja::put(object, U"content", is_granite ? text + U"]" : text);
}

[[gnu::cold]] inline jinja::Value template_message(const jinja::Template& source, const Message& message,
                                                   MessageForm form) {
  const jinja::Value written = write_message(message);
  jinja::Dict object = written.dict();
  jinja::put(object, U"role", jinja::markup(to_string(message.role)));
  if (form.has_content && !member(written, U"content").is_defined()) jinja::put(object, U"content", U"");
  if (form.has_parts) {
    const jinja::Value part = jinja::Dict{{U"type", U"text"}, {U"text", jinja::to_text(message.content)}};
    jinja::put(object, U"content", jinja::List(1, part));
  }
  if (message.role == Role::tool || !message.tool_calls.empty()) fit_tool_turn(source, message, object);
  for (const jinja::View key : reasoning_keys) {
    const jinja::Value reasoning = member(written, key);
    if (!reasoning.is_defined()) continue;
    if (!member(written, U"thinking").is_defined()) object.emplace(object.begin(), U"thinking", reasoning);
    jinja::put(object, U"reasoning_content", reasoning);
    break;
  }
  if (!form.has_text_arguments && !message.tool_calls.empty()) {
    jinja::List calls = jinja::iterate(member(written, U"tool_calls"));
    for (jinja::Value& call : calls) call = with_parsed_arguments(call);
    jinja::put(object, U"tool_calls", std::move(calls));
  }
  return object;
}

/// Gemma 2 has no system role. This puts the instructions before the user's first words, as Gemma 3's template does.
inline std::vector<Message> with_system_folded(std::span<const Message> messages) {
  std::vector<Message> folded(messages.begin() + 1, messages.end());
  folded.front().content.insert(0, messages.front().content + "\n\n");
  return folded;
}

/// Runs a template on the messages as transformers would give them, and if it fails on those, in each other form.
/// `variables` has all the others, and `spent` is as for `Template::render`.
[[gnu::cold]] inline jinja::Text render_messages(const jinja::Template& source, std::span<const Message> messages,
                                                 jinja::Dict variables, std::time_t now, std::size_t spent) {
  std::exception_ptr first_error;
  const auto attempt = [&](std::span<const Message> given, MessageForm form) -> std::optional<jinja::Text> {
    jinja::List list;
    for (const Message& message : given) list.push_back(template_message(source, message, form));
    jinja::put(variables, U"messages", std::move(list));
    try {
      return source.render(variables, now, spent);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::bad_argument) throw;
      if (!first_error) first_error = std::current_exception();
      return std::nullopt;
    }
  };
  std::vector<MessageForm> forms(1);
  if (std::ranges::any_of(messages, [](const Message& one) { return !one.tool_calls.empty(); })) {
    forms = {{false, false}, {false, true}, {true, false}, {true, true}};
  }
  if (source.spells("['text']") || source.spells("[\"text\"]") || source.spells(".text"))
    forms.push_back({.has_parts = true});
  for (const MessageForm form : forms) {
    if (auto text = attempt(messages, form)) return std::move(*text);
  }
  if (messages.size() > 1 && messages[0].role == Role::system && messages[1].role == Role::user) {
    if (auto text = attempt(with_system_folded(messages), {})) return std::move(*text);
  }
  std::rethrow_exception(first_error);
}

/// All but `messages`.
[[gnu::cold]] inline jinja::Dict template_variables(const PromptOptions& options, bool opens_reply,
                                                    const std::map<std::string, std::string>& named_tokens) {
  jinja::Dict variables{
      {U"add_generation_prompt", opens_reply}, {U"tools", read_tools(options.tools)}, {U"documents", nullptr}};
  for (const auto& [name, spelling] : named_tokens)
    variables.emplace_back(jinja::to_text(name), jinja::markup(spelling));
  if (!options.variables.empty()) {
    const jinja::Value given = jinja::from_json(options.variables, "the template's variables");
    require(given.is(jinja::Type::dict), "the template's variables must be a JSON object");
    for (const auto& [name, value] : given.dict()) {
      require(name.text() != U"messages", "\"messages\" cannot be set as a template's variable");
      jinja::put(variables, name, value);
    }
  }
  if (options.think) jinja::put(variables, U"enable_thinking", *options.think);
  return variables;
}

}  // namespace chaku::detail
