#pragma once

#include "chaku/text/chat/message.hpp"
#include "chaku/text/chat/message_json.hpp"

namespace chaku {

[[gnu::cold]] CHAKU_INLINE Conversation parse_conversation(std::string_view json) {
  namespace jinja = detail::jinja;
  require_utf8(json, "the conversation");
  const jinja::Value root = jinja::from_json(json, "the conversation");
  Conversation conversation{
      detail::read_messages(root.is(jinja::Type::dict) ? detail::member(root, U"messages") : root)};
  if (!root.is(jinja::Type::dict)) return conversation;
  const auto json_of = [&](jinja::View key) {
    const jinja::Value value = detail::member(root, key);
    return value.is_defined() ? jinja::to_json(value) : "";
  };
  conversation.options = {.tools = json_of(U"tools"), .variables = json_of(U"chat_template_kwargs")};
  detail::read_tools(conversation.options.tools);
  return conversation;
}

CHAKU_INLINE std::string to_json(const Message& message) {
  return detail::jinja::to_json(detail::write_message(message));
}

}  // namespace chaku
