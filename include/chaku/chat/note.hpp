#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "chaku/chat/message.hpp"
#include "chaku/chat/message_json.hpp"

namespace chaku::detail {

/// What `Chat` keeps in a session file's note. docs/session-file.md gives the format.
struct ChatNote {
  std::vector<Message> messages{};
  std::vector<bool> is_sampled{};  // for each of the session's tokens

  std::string write() const {
    std::string text = R"({"chat":2,"messages":[)";
    for (const Message& message : messages)
      text.append(&message == messages.data() ? "" : ",").append(to_json(message));
    text += R"(],"sampled":[)";
    for (std::size_t i = 0; i < is_sampled.size(); ++i) {
      if (is_sampled[i] != (i > 0 && is_sampled[i - 1])) text += concat(text.ends_with('[') ? "" : ",", i);
    }
    return text + "]}";
  }

  /// `name` is the file's, whose session has `tokens`.
  [[gnu::cold]] static ChatNote read(const std::string& text, std::size_t tokens, const std::string& name) {
    const bool is_first_version = text.starts_with(R"({"chat":1,)");
    if (!is_first_version && !text.starts_with(R"({"chat":2,)")) {
      fail(ErrorCode::bad_file, name, " holds a session, but no conversation that this chaku's Chat saved");
    }
    try {
      const jinja::Value root = jinja::from_json(text, "it");
      ChatNote note{read_messages(member(root, U"messages"))};
      for (Message& message : note.messages) {
        if (is_first_version) message.source.clear();  // whose keys are in alphabetical order, which means nothing
      }
      bool state = is_first_version;  // which does not say, so any may be
      for (const jinja::Value& change : is_first_version ? jinja::List() : member(root, U"sampled").items()) {
        const auto position = static_cast<std::size_t>(change.integer());
        require(position >= note.is_sampled.size() && position < tokens, "it is not consistent with the tokens");
        note.is_sampled.resize(position, state);
        state = !state;
      }
      note.is_sampled.resize(tokens, state);
      return note;
    } catch (const Error& error) {
      fail(ErrorCode::bad_file, name, " has a malformed conversation: ", error.what());
    }
  }
};

}  // namespace chaku::detail
