#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/chat/chat_format.hpp"
#include "chaku/chat/language_model.hpp"
#include "chaku/chat/reply/reply_stream.hpp"
#include "chaku/session/session_file.hpp"

namespace chaku {

/// How a conversation is set up.
struct ChatOptions {
  std::optional<std::string> system{};  ///< the system message; unset for the model's default, if it has one
  std::vector<Message> history{};       ///< turns that come before the first `reply`
  std::string format{};                 ///< a name, as for `ChatFormat`; empty for the model's own
  ChatFormatter formatter{};            ///< the caller's own format, in place of a name
  SessionOptions session{};
  PromptOptions prompt{};  ///< the tools, and the template's variables
  /// Once a prompt leaves its reply less than `max_tokens` and less than a quarter of the context, the oldest turns go
  /// until it fills half. What follows a dropped turn is computed again, so this makes room for many turns at once.
  bool drop_oldest = false;
};

/// Callbacks that see a reply as it grows. Any of them may be empty, and any may stop it.
struct OnReply {
  OnText answer{};
  OnText reasoning{};
  OnText text{};                            ///< both of those with their markers, and the tool calls
  TextCallback<const ReplyEvent&> event{};  ///< each event, of which the first two show only a kind
};

/// A conversation with a model. It is its messages, which may be changed at will: that computes nothing, and the next
/// reply keeps the cache as far as its prompt is the same. A copy shares the cache as a fork does.
///
/// A call that throws (`context_full` for messages that do not fit, or whatever a callback throws) leaves the
/// conversation as it was. One thread uses a chat at a time. A copy or a save that a callback makes holds the
/// conversation as it was before that call.
class Chat {
 public:
  CHAKU_INLINE explicit Chat(LanguageModel llm, const ChatOptions& options = {});

  CHAKU_INLINE Chat(const Chat& other);
  Chat(Chat&&) = default;
  CHAKU_INLINE Chat& operator=(Chat other);

  /// Adds the user's `message` and the model's reply. A reply that is cancelled, capped or ended by a full context is
  /// kept as far as it got, and the result says why.
  CHAKU_INLINE Reply reply(std::string_view message, const OnText& on_text = {}, const TextOptions& options = {});

  /// Adds the model's reply to the messages as they are: after `add` or `assign`, or a tool's result.
  CHAKU_INLINE Reply respond(const OnReply& on_reply = {}, const TextOptions& options = {});

  /// The same, in place of the last message if that is an assistant's. Another seed gives another reply.
  CHAKU_INLINE Reply regenerate(const OnReply& on_reply = {}, const TextOptions& options = {});

  /// Continues the last message, an assistant's: a reply that was cut short, or an opening that the caller wrote. The
  /// result's `message` is the whole of it, and its `text` what is new.
  CHAKU_INLINE Reply resume(const OnReply& on_reply = {}, const TextOptions& options = {});

  /// Computes as much of the next reply's prompt as the messages settle. Copies made afterwards share that.
  CHAKU_INLINE Usage prefill(const Cancel& cancel = {});

  /// The conversation so far. A model's default system message is not among them.
  std::span<const Message> messages() const { return state_.messages; }
  CHAKU_INLINE void add(Message message);
  CHAKU_INLINE void assign(std::vector<Message> messages);
  /// Takes back the user's last message and all that follows it. Returns false if there is none.
  CHAKU_INLINE bool undo();

  const PromptOptions& prompt_options() const { return state_.prompt; }
  CHAKU_INLINE void set_prompt_options(PromptOptions options);

  const ChatFormat& format() const { return format_; }
  /// The tokens and the cache, as the last reply or `prefill` left them.
  const Session& session() const { return session_; }

  /// Saves the messages and the cache in a session file. If this throws, an old file at `path` is as it was.
  CHAKU_INLINE void save(const std::filesystem::path& path) const;

  /// Goes on from a file that `save` wrote with the same model. The saved messages take the place of `options.history`.
  /// The other options are not saved; if they differ, the next turn computes what has changed.
  CHAKU_INLINE static Chat restore(LanguageModel llm, const std::filesystem::path& path,
                                   const ChatOptions& options = {});

 private:
  struct State {
    std::vector<Message> messages;
    PromptOptions prompt;
    bool drops_oldest;
    std::vector<bool> is_sampled{};  // for each of the session's tokens, whether the model chose it
    std::shared_ptr<const detail::PromptCache> last_prompt{};  // only a saving
  };

  /// The session that goes with `state_`.
  const Session& settled_session() const { return before_call_ != nullptr ? *before_call_ : session_; }
  CHAKU_INLINE void require_idle() const;
  CHAKU_INLINE void set_system(const std::optional<std::string>& content);

  /// Runs `work` on the session, and puts that back as it was if `work` throws.
  template <class Work>
  auto undoing_on_failure(const Work& work);

  CHAKU_INLINE std::vector<Token> encode(std::span<const Message> messages, PromptEnd end = PromptEnd::new_reply);
  /// The prompt of `messages`, from which the oldest turns go if they must and may.
  CHAKU_INLINE std::vector<Token> fitted_prompt(std::vector<Message>& messages, PromptEnd end, int max_tokens);
  /// Makes the session hold `prompt`, which is of `messages`, with checkpoints. Sets `is_sampled` to go with it.
  CHAKU_INLINE void feed(std::span<const Message> messages, std::span<const Token> prompt,
                         std::vector<bool>& is_sampled);
  /// Makes `messages` and their reply the conversation.
  CHAKU_INLINE Reply take_turn(std::vector<Message> messages, PromptEnd end, const OnReply& on_reply,
                               const TextOptions& options);
  /// How many of the reply's tokens are wholly its text: not an end token, a stop string or half a character.
  CHAKU_INLINE int tokens_of_text(const Completion& reply) const;

  LanguageModel llm_;
  ChatFormat format_;
  Session session_;
  State state_;
  const Session* before_call_ = nullptr;  // while a call computes, a fork of the session as it was
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/chat/chat.ipp"
#endif
