#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/io/session_file.hpp"
#include "chaku/text/chat_format.hpp"
#include "chaku/text/language_model.hpp"

namespace chaku {

/// How a conversation is set up.
struct ChatOptions {
  std::optional<std::string> system{};  ///< the system message; unset for the model's default, if it has one
  std::vector<Message> history{};       ///< turns that come before the first `reply`
  std::string format{};                 ///< a name, as for `ChatFormat`; empty for the model's own
  ChatFormatter formatter{};            ///< the caller's own format, in place of a name
  SessionOptions session{};
};

/// A conversation with a model. It keeps its cache, so each turn computes only its new tokens. A copy goes on from the
/// same point, and shares the cache as a fork does. One thread uses a chat at a time. A copy or a save that a
/// callback makes during `reply` holds the conversation as it was before that call.
class Chat {
 public:
  CHAKU_INLINE explicit Chat(LanguageModel llm, const ChatOptions& options = {});

  CHAKU_INLINE Chat(const Chat& other);
  Chat(Chat&&) = default;
  /// If this throws, the conversation is as it was.
  CHAKU_INLINE Chat& operator=(Chat other);

  /// Adds the user's `message` and the model's reply. A reply that is cancelled, capped or ended by a full context is
  /// kept as far as it got, and the result says why. If this throws (`context_full` for a message that does not fit,
  /// or whatever a callback throws), the conversation is as it was.
  CHAKU_INLINE Completion reply(std::string_view message, const OnText& on_text = {}, TextOptions options = {});

  /// The conversation so far. A model's default system message is not among them.
  std::span<const Message> messages() const { return messages_; }
  /// Its tokens and cache.
  const Session& session() const { return session_; }

  /// Saves the messages and the cache in a session file. If this throws, an old file at `path` is as it was.
  CHAKU_INLINE void save(const std::filesystem::path& path) const;

  /// Goes on from a file that `save` wrote with the same model. The saved messages take the place of `options.history`.
  /// The format is not saved; with another, or with another system message, the next turn computes what has changed.
  CHAKU_INLINE static Chat restore(LanguageModel llm, const std::filesystem::path& path,
                                   const ChatOptions& options = {});

 private:
  /// The session that goes with `messages_`.
  const Session& settled_session() const { return before_reply_ != nullptr ? *before_reply_ : session_; }
  CHAKU_INLINE void require_no_reply() const;

  CHAKU_INLINE void set_system(const std::optional<std::string>& content);

  /// Brings the session to the end of `prompt`. The last reply keeps the tokens that the model chose: encoding its text
  /// again could give others, and the cache would be lost from there on.
  CHAKU_INLINE void feed(const ChatPrompt& prompt);

  /// Drops the reply's last tokens where they are not wholly its text: an end token, a stop string, half a character.
  /// Returns the bytes of the text that the remaining tokens hold.
  CHAKU_INLINE std::size_t keep_reply(int start, const Completion& reply);

  CHAKU_INLINE void read_note(const std::string& text, const std::string& name);

  LanguageModel llm_;
  ChatFormat format_;
  Session session_;
  std::vector<Message> messages_;
  // The session holds the tokens of the last turn's prompt, and then of this many bytes of its reply.
  std::string prompt_;
  std::size_t reply_bytes_ = 0;
  const Session* before_reply_ = nullptr;  // while `reply` runs, a fork of the session as it was
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/text/chat.ipp"
#endif
