#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "chaku/base/error.hpp"
#include "chaku/text/chat_prompt.hpp"
#include "chaku/text/unicode.hpp"

namespace chaku::detail {

/// A built-in chat format: the words around each message.
struct ChatLayout {
  struct Frame {
    std::string before{};
    std::string after{};
    bool trim = false;  // the content loses the white space at its ends
  };
  enum class SystemPlace { own_turn, first_user_turn, last_user_turn };

  Frame system{};
  Frame user{};
  Frame assistant{};
  std::string reply_opening{};
  std::string end_of_turn{};  // if it is not the EOS token
  std::optional<std::string> default_system{};
  SystemPlace system_place = SystemPlace::own_turn;
  bool drop_reasoning = false;  // earlier replies lose all up to `</think>`

  ChatPrompt operator()(std::span<const Message> messages) const {
    ChatPrompt prompt;
    std::optional<std::string_view> system_text = default_system;
    if (!messages.empty() && messages.front().role == Role::system) {
      system_text = messages.front().content;
      messages = messages.subspan(1);
    }
    if (system_text && system_place == SystemPlace::own_turn) write(prompt, system, *system_text);
    for (std::size_t i = 0; i < messages.size(); ++i) {
      const auto& [role, content] = messages[i];
      require(system_place == SystemPlace::own_turn || role == (i % 2 == 0 ? Role::user : Role::assistant),
              "in this chat format, user and assistant must alternate after the system message");
      const bool holds_system = system_place == SystemPlace::first_user_turn
                                    ? i == 0
                                    : system_place == SystemPlace::last_user_turn && i + 1 == messages.size();
      if (role == Role::assistant) {
        write(prompt, assistant, drop_reasoning ? without_reasoning(content) : content);
      } else if (system_text && holds_system) {
        write(prompt, user, concat(system.before, *system_text, system.after, content));
      } else {
        write(prompt, role == Role::user ? user : system, content);
      }
    }
    return prompt.markup(reply_opening);
  }

 private:
  static void write(ChatPrompt& prompt, const Frame& frame, std::string_view content) {
    prompt.markup(frame.before).text(frame.trim ? trim(content) : content).markup(frame.after);
  }

  static std::string_view without_reasoning(std::string_view reply) {
    constexpr std::string_view end = "</think>";
    if (!contains(reply, end)) return reply;
    reply.remove_prefix(reply.rfind(end) + end.size());
    return reply.substr(std::min(reply.find_first_not_of('\n'), reply.size()));
  }
};

}  // namespace chaku::detail
