#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/chat/message_types.hpp"
#include "chaku/jinja/json.hpp"

// Messages and tools in the form of OpenAI's API, as the values that templates work on.
namespace chaku::detail {

/// Undefined if it is missing or null.
[[gnu::noinline]] inline jinja::Value member(const jinja::Value& object, jinja::View key) {
  for (const auto& [name, value] : object.dict()) {
    if (name.is_string() && name.text() == key && !value.is(jinja::Type::none)) return value;
  }
  return jinja::Value::undefined(key);
}

/// Empty if it is missing or null.
[[gnu::noinline]] inline std::string text_member(const jinja::Value& object, jinja::View key) {
  const jinja::Value value = member(object, key);
  require(!value.is_defined() || value.is_string(), in_quotes(jinja::to_utf8(key)), " must be a string");
  return jinja::to_utf8(jinja::str(value));
}

/// A tool or a call may be wrapped as {"type": "function", "function": ...}.
[[gnu::cold]] inline jinja::Value function_of(const jinja::Value& entry) {
  return member(entry, U"function").is_defined() ? member(entry, U"function") : entry;
}

/// None if there is no text.
[[gnu::cold]] inline jinja::Value read_tools(std::string_view json) {
  if (json.empty()) return nullptr;
  jinja::Value tools = jinja::from_json(json, "the tools");
  const auto is_no_object = [](const jinja::Value& tool) { return !tool.is(jinja::Type::dict); };
  require(tools.is(jinja::Type::list) && !any_of(tools.items(), is_no_object),
          "the tools must be a JSON array of objects");
  return tools;
}

/// A call's arguments, which may be an object or the JSON of one. Anything else, such as JSON that was cut short, stays
/// text.
[[gnu::cold]] inline jinja::Value read_arguments(const jinja::Value& given) {
  if (!given.is_defined() || (given.is_string() && !given.is_true())) return jinja::Dict();
  if (!given.is_string()) return given.is(jinja::Type::dict) ? given : jinja::to_text(jinja::to_json(given));
  try {
    const jinja::Value parsed = jinja::from_json(jinja::to_utf8(given.text()), "a call's arguments");
    return parsed.is(jinja::Type::dict) ? parsed : given;
  } catch (const Error&) {
    return given;
  }
}

/// The same as the text that OpenAI's API has for them.
[[gnu::cold]] inline std::string arguments_as_text(const jinja::Value& given) {
  return given.is_string() ? jinja::to_utf8(given.text()) : given.is_defined() ? jinja::to_json(given) : "{}";
}

/// Tools' output is often cut at a count of bytes, so in results and arguments, bad bytes become U+FFFD. Anywhere else
/// they mean another encoding, and this throws.
[[gnu::noinline]] inline void repair_message(Message& message) {
  if (message.role == Role::tool) message.content = repair_utf8(std::move(message.content));
  for (ToolCall& call : message.tool_calls) call.arguments = repair_utf8(std::move(call.arguments));
  require_utf8(message.content, "the message");
}

/// Content that comes as a list of parts, as one text with a line end between them.
[[gnu::cold]] inline jinja::Text join_parts(const jinja::List& parts) {
  jinja::Text text;
  for (const jinja::Value& part : parts) {
    const std::string type = text_member(part, U"type");
    require(type == "text", "it has a part of the type ", in_quotes(type), ", and chaku's models read only text");
    text.append(&part == parts.data() ? U"" : U"\n").append(member(part, U"text").text());
  }
  return text;
}

/// Empty if there is none.
[[gnu::noinline]] inline jinja::Text content_of(const jinja::Value& message) {
  const jinja::Value content = member(message, U"content");
  if (content.is(jinja::Type::list)) return join_parts(content.items());
  require(!content.is_defined() || content.is_string(), "\"content\" must be a string");
  return jinja::str(content);
}

/// The keys that a template may find the reasoning under.
inline constexpr jinja::View reasoning_keys[] = {U"reasoning_content", U"thinking", U"reasoning"};

/// All but the `source`.
[[gnu::cold]] inline Message read_fields(const jinja::Value& object) {
  Message message{.role = Role::system,
                  .content = jinja::to_utf8(content_of(object)),
                  .tool_call_id = text_member(object, U"tool_call_id"),
                  .name = text_member(object, U"name")};
  const std::string role = text_member(object, U"role");
  for (const Role known : {Role::user, Role::assistant, Role::tool}) {
    if (role == to_string(known)) message.role = known;
  }
  require(role == to_string(message.role) || role == "developer", "the role ", in_quotes(role),
          " is none of system, developer, user, assistant and tool");
  for (const jinja::View key : reasoning_keys) {
    if (message.reasoning.empty()) message.reasoning = text_member(object, key);
  }
  for (const jinja::Value& call : jinja::iterate(member(object, U"tool_calls"))) {
    const jinja::Value function = function_of(call);
    message.tool_calls.push_back({jinja::to_utf8(member(function, U"name").text()),
                                  arguments_as_text(member(function, U"arguments")), text_member(call, U"id")});
  }
  return message;
}

[[gnu::cold]] inline jinja::Value write_fields(const Message& message) {
  const auto text = [](const std::string& utf8) -> jinja::Value {
    require_utf8(utf8, "the message");
    return jinja::to_text(utf8);
  };
  jinja::Dict object;
  add(object, U"role", jinja::to_text(to_string(message.role)));
  add(object, U"content", text(message.role == Role::tool ? repair_utf8(message.content) : message.content));
  if (!message.reasoning.empty()) add(object, U"reasoning_content", text(message.reasoning));
  jinja::List calls;
  for (const auto& [name, arguments, id] : message.tool_calls) {
    jinja::Dict call;
    if (!id.empty()) add(call, U"id", text(id));
    add(call, U"type", U"function");
    add(call, U"function", jinja::Dict{{U"name", text(name)}, {U"arguments", text(repair_utf8(arguments))}});
    add(calls, std::move(call));
  }
  if (!calls.empty()) add(object, U"tool_calls", std::move(calls));
  if (!message.tool_call_id.empty()) add(object, U"tool_call_id", text(message.tool_call_id));
  if (!message.name.empty()) add(object, U"name", text(message.name));
  return object;
}

inline jinja::Value write_message(const Message& message) {
  if (!message.source.empty()) {
    jinja::Value source = jinja::from_json(message.source, "a message's source");
    Message same = read_fields(source);
    same.source = message.source;
    if (same == message) return source;
  }
  return write_fields(message);
}

[[gnu::cold]] inline Message read_message(const jinja::Value& given) {
  jinja::Dict kept;  // as in transformers, a null is no key
  for (const auto& [key, value] : given.dict()) {
    const bool has_parts = key.text() == U"content" && value.is(jinja::Type::list);
    if (!value.is(jinja::Type::none)) add(kept, key, has_parts ? join_parts(value.items()) : value);
  }
  const jinja::Value object = std::move(kept);
  Message message = read_fields(object);
  message.source = jinja::to_json(object);
  if (message.source == jinja::to_json(write_fields(message))) message.source.clear();
  return message;
}

[[gnu::cold]] inline std::vector<Message> read_messages(const jinja::Value& list) {
  require(list.is(jinja::Type::list), "a conversation needs \"messages\", a JSON array");
  std::vector<Message> messages;
  for (const jinja::Value& entry : list.items()) {
    try {
      messages.push_back(read_message(entry));
    } catch (const Error& error) {
      fail(error.code(), "messages[", messages.size(), "]: ", error.what());
    }
  }
  return messages;
}

}  // namespace chaku::detail
