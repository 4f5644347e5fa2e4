#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/base/handle.hpp"
#include "chaku/chat/message.hpp"
#include "chaku/chat/prompt/chat_prompt.hpp"
#include "chaku/chat/reply/reply_stream.hpp"
#include "chaku/tokenizer/tokenizer.hpp"

namespace chaku {

namespace detail {
struct CallForm;
struct NamedFormat;
struct PromptCache;
namespace jinja {
class Template;
}
}  // namespace detail

/// Writes out a whole conversation, up to where the next reply begins, with one call of `text` for each message.
using ChatFormatter = std::function<ChatPrompt(std::span<const Message>)>;

/// How one model's conversations become tokens. It is immutable; copies share it, and so may threads.
class ChatFormat {
 public:
  /// Without a name, or with "template", the model's own template; if it has none, this throws `unsupported`. Otherwise
  /// the format called `name`, such as chatml: docs/chat-templates.md lists them. If the model's template writes its
  /// turns in that format, it is still the template that runs.
  CHAKU_INLINE explicit ChatFormat(Tokenizer tokenizer, std::string_view name = {});

  /// The caller's own format. It gets a BOS token in front if the model asks for one and the formatter writes none.
  CHAKU_INLINE ChatFormat(Tokenizer tokenizer, ChatFormatter formatter);

  /// A name that gives this format again: one of those, or else "template". Empty for the caller's own format.
  const std::string& name() const { return name_; }

  /// Whether the template has a variable of this name. One that has not ignores what it is given, but for "tools":
  /// those are then described in the system message.
  CHAKU_INLINE bool reads(std::string_view variable) const;

  /// A conversation's prompt. Where the template would refuse the messages or drop any of their text, it gets them in
  /// another form. Throws `bad_argument` if it refuses every form, and `unsupported` or `bad_file`, with
  /// the line, if the template needs what is not implemented or passes a limit.
  CHAKU_INLINE ChatPrompt write(std::span<const Message> messages, const PromptOptions& options = {},
                                PromptEnd end = PromptEnd::new_reply) const;

  /// The same as tokens.
  CHAKU_INLINE std::vector<Token> encode(std::span<const Message> messages, const PromptOptions& options = {},
                                         PromptEnd end = PromptEnd::new_reply) const;

  /// What ends a turn, if the model has no token for that and so writes it as text; else empty. A reply should stop
  /// there.
  std::string stop_string() const { return tokenizer_.find(end_of_turn_) ? "" : end_of_turn_; }

  /// How to read the reply to that prompt. Throws `unsupported` if there are tools, and the template writes calls in a
  /// form that no dialect reads.
  CHAKU_INLINE ReplyStreamOptions reply_options(std::span<const Message> messages, const PromptOptions& options = {},
                                                PromptEnd end = PromptEnd::new_reply) const;

  /// The form in which its prompts show a model how to call. Throws as `reply_options` does.
  CHAKU_INLINE const detail::CallForm& call_form() const;

 private:
  friend class Chat;

  /// What the first use of tools finds.
  struct FoundForm {
    std::mutex mutex;
    const detail::CallForm* form = nullptr;
  };

  const detail::Vocabulary& vocabulary() const { return tokenizer_.vocabulary(); }
  /// As `encode`, but it takes over what it can from `earlier`, which may be null.
  CHAKU_INLINE std::shared_ptr<const detail::PromptCache> encode_after(const detail::PromptCache* earlier,
                                                                       std::span<const Message> messages,
                                                                       const PromptOptions& options,
                                                                       PromptEnd end) const;
  /// The texts that the template has for `bos_token` and the like.
  CHAKU_INLINE std::map<std::string, std::string> named_tokens() const;
  /// The named format whose turns the model's template writes, white space aside; null if there is none.
  CHAKU_INLINE const detail::NamedFormat* format_of_template() const;
  /// Whether the template writes all of a sample with a system message and alternating turns.
  CHAKU_INLINE bool keeps_sample_turns() const;
  CHAKU_INLINE ChatPrompt render(std::span<const Message> messages, const PromptOptions& options, bool opens_reply,
                                 std::size_t spent_steps = 0) const;
  CHAKU_INLINE ChatPrompt run_formatter(std::span<const Message> messages, const PromptOptions& options) const;
  CHAKU_INLINE ChatPrompt write_unfinished(std::span<const Message> messages, const PromptOptions& options) const;

  Tokenizer tokenizer_;
  ChatFormatter formatter_;
  std::shared_ptr<const detail::jinja::Template> template_;  // unless there is a formatter
  bool is_models_template_ = false;                          // which writes its own BOS
  bool keeps_plain_turns_ = false;                           // as `keeps_sample_turns` found
  bool is_turnwise_ = false;                                 // as `TurnwiseCheck` found
  std::string name_;
  std::string end_of_turn_;  // of a named format, if it is not the EOS token
  std::shared_ptr<FoundForm> found_ = detail::make_handle<FoundForm>();
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/chat/chat_format.ipp"
#endif
