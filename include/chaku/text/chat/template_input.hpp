#pragma once

#include <algorithm>
#include <cstddef>
#include <ctime>
#include <exception>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "chaku/text/chat/message_json.hpp"
#include "chaku/text/jinja/template.hpp"

// The variables that transformers' `apply_chat_template` gives a template. Only the roles and the tokens' spellings are
// markup.
namespace chaku::detail {

/// How the two things on which templates disagree are given.
struct MessageForm {
  bool has_text_arguments = false;  // a call's, as in OpenAI's API; most templates want a dict, and DeepSeek's text
  bool has_content = false;         // a message without content gets an empty one; transformers leaves it out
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

[[gnu::cold]] inline jinja::Value template_message(const Message& message, MessageForm form) {
  const jinja::Value written = write_message(message);
  jinja::Dict object = written.dict();
  jinja::put(object, U"role", jinja::markup(to_string(message.role)));
  if (form.has_content && !member(written, U"content").is_defined()) jinja::put(object, U"content", U"");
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

/// Runs a template on the messages as transformers would give them, and if it fails on those, in each other form.
/// `variables` has all the others, and `spent` is as for `Template::render`.
[[gnu::cold]] inline jinja::Text render_messages(const jinja::Template& source, std::span<const Message> messages,
                                                 jinja::Dict variables, std::time_t now, std::size_t spent) {
  const bool has_calls = std::ranges::any_of(messages, [](const Message& one) { return !one.tool_calls.empty(); });
  std::exception_ptr first_error;
  for (const MessageForm form : {MessageForm{false, false}, {false, true}, {true, false}, {true, true}}) {
    jinja::List list;
    for (const Message& message : messages) list.push_back(template_message(message, form));
    jinja::put(variables, U"messages", std::move(list));
    try {
      return source.render(variables, now, spent);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::bad_argument || !has_calls) throw;
      if (!first_error) first_error = std::current_exception();
    }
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
