#pragma once

#include <algorithm>

#include "chaku/chat/message.hpp"
#include "chaku/chat/message_json.hpp"

namespace chaku {

namespace detail {

[[gnu::cold]] inline Conversation read_conversation(std::string_view json) {
  const jinja::Value root = jinja::from_json(json, "the conversation");
  Conversation conversation{read_messages(root.is(jinja::Type::dict) ? member(root, U"messages") : root)};
  if (!root.is(jinja::Type::dict)) return conversation;
  const auto json_of = [&](jinja::View key) {
    const jinja::Value value = member(root, key);
    return value.is_defined() ? jinja::to_json(value) : "";
  };
  conversation.options = {.tools = json_of(U"tools"), .variables = json_of(U"chat_template_kwargs")};
  read_tools(conversation.options.tools);
  return conversation;
}

}  // namespace detail

[[gnu::cold]] CHAKU_INLINE Conversation parse_conversation(std::string_view json) {
  if (detail::is_utf8(json)) return detail::read_conversation(json);
  // Bad bytes in what people wrote mean another encoding, which is refused. Two repairs differ where such bytes are.
  if (json.starts_with("\xFF\xFE") || json.starts_with("\xFE\xFF")) require_utf8(json, "the conversation");
  Conversation repaired = detail::read_conversation(detail::repair_utf8(std::string(json)));
  const Conversation other = detail::read_conversation(detail::repair_utf8(std::string(json), "?"));
  bool is_sound = repaired.messages.size() == other.messages.size() && repaired.options.tools == other.options.tools &&
                  repaired.options.variables == other.options.variables;
  for (std::size_t i = 0; is_sound && i < other.messages.size(); ++i) {
    const Message& a = repaired.messages[i];
    const Message& b = other.messages[i];
    is_sound = a.role == Role::tool || (a.content == b.content && a.reasoning == b.reasoning);
  }
  if (!is_sound) require_utf8(json, "the conversation");
  return repaired;
}

CHAKU_INLINE std::string to_json(const Message& message) {
  return detail::jinja::to_json(detail::write_message(message));
}

CHAKU_INLINE std::string repair_json(std::string_view json) {
  return detail::jinja::repair_surrogates(detail::repair_utf8(std::string(json)));
}

CHAKU_INLINE std::size_t prompt_bytes(std::span<const Message> messages, const PromptOptions& options) {
  std::size_t bytes = options.tools.size() + options.variables.size();
  for (const Message& message : messages) {
    std::size_t fields =
        message.content.size() + message.reasoning.size() + message.tool_call_id.size() + message.name.size();
    for (const auto& [name, arguments, id] : message.tool_calls) fields += name.size() + arguments.size() + id.size();
    bytes += std::max(fields, message.source.size());
  }
  return bytes;
}

}  // namespace chaku
