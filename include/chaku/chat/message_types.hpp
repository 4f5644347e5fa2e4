#pragma once

#include <cstddef>
#include <ctime>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/error.hpp"

namespace chaku {

/// Who speaks. A `tool` gives the result of a call.
enum class Role { system, user, assistant, tool };

/// The role's name as it is written above.
constexpr std::string_view to_string(Role role) {
  constexpr std::string_view names[] = {"system", "user", "assistant", "tool"};
  return names[detail::index_of(role, std::size(names), "Role")];
}

/// A model's request that a tool be run.
struct ToolCall {
  std::string name{};
  std::string arguments = "{}";  ///< a JSON object; a template gets anything else as text
  std::string id{};              ///< which the result repeats

  bool operator==(const ToolCall&) const = default;
};

/// One turn of a conversation.
struct Message {
  Role role = Role::user;
  std::string content{};
  std::string reasoning{};             ///< what an assistant thought before it answered
  std::vector<ToolCall> tool_calls{};  ///< of an assistant
  std::string tool_call_id{};          ///< of the call that a tool answers
  std::string name{};                  ///< of that tool
  /// The JSON that the message was read from, if that holds more than these fields do: other keys, or another order. A
  /// template gets it in their place, until one of them is changed.
  std::string source{};

  bool operator==(const Message&) const = default;
};

/// Where a prompt ends.
enum class PromptEnd {
  new_reply,   ///< where the next reply begins
  unfinished,  ///< within the last message, an assistant's, for the model to continue
  closed,      ///< after the last message
};

/// What a chat template is given beside the messages. None of it can write a control token.
struct PromptOptions {
  std::string tools{};               ///< a JSON array, as in OpenAI's API; empty for none
  std::optional<bool> think{};       ///< the variable `enable_thinking`; unset for the template's default
  std::string variables{};           ///< a JSON object of any others, such as {"reasoning_effort": "low"}
  std::optional<std::time_t> now{};  ///< for a template that writes the date; unset for the clock's time
};

/// The part of a request in OpenAI's API that makes the prompt.
struct Conversation {
  std::vector<Message> messages{};
  PromptOptions options{};
};

namespace detail {

/// Copies of the messages of both. Each of a vector's own ways to copy and insert is slow to compile for this type.
[[gnu::noinline]] inline std::vector<Message> copy_messages(std::span<const Message> first,
                                                            std::span<const Message> second = {}) {
  std::vector<Message> all(first.size() + second.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = i < first.size() ? first[i] : second[i - first.size()];
  return all;
}

}  // namespace detail
}  // namespace chaku
