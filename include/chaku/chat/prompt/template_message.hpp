#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <utility>

#include "chaku/chat/message_json.hpp"

// Messages as the dicts that a template gets, and how to read and change those.
namespace chaku::detail {

/// A copy of the dict with `key` set.
[[gnu::noinline]] inline jinja::Value with(const jinja::Value& object, jinja::View key, jinja::Value value) {
  jinja::Dict dict = object.dict();
  jinja::put(dict, key, std::move(value));
  return dict;
}

/// A copy of the dict that lacks `key`.
[[gnu::cold]] inline jinja::Value without(const jinja::Value& object, jinja::View key) {
  jinja::Dict dict;
  for (const auto& [name, value] : object.dict()) {
    if (name.text() != key) add(dict, name, value);
  }
  return dict;
}

/// A copy of a tool or a call with `key` set in its `function_of`.
[[gnu::cold]] inline jinja::Value with_in_function(const jinja::Value& entry, jinja::View key, jinja::Value value) {
  const jinja::Value function = with(function_of(entry), key, std::move(value));
  return member(entry, U"function").is_defined() ? with(entry, U"function", function) : function;
}

[[gnu::cold]] inline jinja::Value new_message(std::string_view role, jinja::Text content) {
  return jinja::Dict{{U"role", jinja::markup(role)}, {U"content", std::move(content)}};
}

[[gnu::noinline]] inline bool has_role(const jinja::Value& message, jinja::View role) {
  return member(message, U"role").text() == role;
}
[[gnu::noinline]] inline bool has_calls(const jinja::Value& message) {
  return member(message, U"tool_calls").is_true();
}
inline jinja::List calls_of(const jinja::Value& message) { return jinja::iterate(member(message, U"tool_calls")); }
inline jinja::Value arguments_of(const jinja::Value& call) { return member(function_of(call), U"arguments"); }
inline bool is_blank(jinja::View text) { return jinja::strip(text).empty(); }

/// Two texts, with a blank line between them if neither is empty.
[[gnu::cold]] inline jinja::Text joined(jinja::Text first, jinja::View second) {
  first.append(first.empty() || second.empty() ? U"" : U"\n\n").append(second);
  return first;
}

[[gnu::cold]] inline jinja::List with_role_renamed(jinja::List messages, jinja::View role, std::string_view name) {
  for (jinja::Value& message : messages) {
    if (has_role(message, role)) message = with(message, U"role", jinja::markup(name));
  }
  return messages;
}

/// Each message with its calls passed through `change`.
[[gnu::cold]] inline jinja::List with_each_call(jinja::List messages,
                                                const std::function<jinja::Value(const jinja::Value&)>& change) {
  for (jinja::Value& message : messages) {
    if (!has_calls(message)) continue;
    jinja::List calls = calls_of(message);
    for (jinja::Value& call : calls) call = change(call);
    message = with(message, U"tool_calls", std::move(calls));
  }
  return messages;
}

/// As in OpenAI's API, with the reasoning under the keys that templates read. Only the roles are markup.
[[gnu::cold]] inline jinja::List template_messages(std::span<const Message> messages) {
  jinja::List list;
  for (const Message& message : messages) {
    const jinja::Value written = write_message(message);
    jinja::Dict object = written.dict();
    jinja::put(object, U"role", jinja::markup(to_string(message.role)));
    for (const jinja::View key : reasoning_keys) {
      const jinja::Value reasoning = member(written, key);
      if (!reasoning.is_defined()) continue;
      if (!member(written, U"thinking").is_defined()) {
        const jinja::Dict rest = std::exchange(object, {});
        add(object, U"thinking", reasoning);
        for (const auto& [name, value] : rest) add(object, name, value);
      }
      jinja::put(object, U"reasoning_content", reasoning);
      break;
    }
    add(list, std::move(object));
  }
  return list;
}

}  // namespace chaku::detail
