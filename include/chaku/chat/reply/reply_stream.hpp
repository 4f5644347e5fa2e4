#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/chat/message.hpp"
#include "chaku/chat/reply/reply.hpp"
#include "chaku/tokenizer/tokenizer.hpp"

namespace chaku {

namespace detail {
class Markers;
}

/// How a reply is read.
struct ReplyStreamOptions {
  std::string tools{};                  ///< as in `PromptOptions`; without any, a tool call is text like any other
  std::vector<std::string> stop{};      ///< these end the answer; in reasoning or a call they are text
  std::optional<Message> unfinished{};  ///< the message that the reply continues
  std::string end_of_turn{};            ///< `ChatFormat::stop_string`, which ends the reply wherever it comes
  bool is_plain = false;  ///< the tokens continue a text, so all of it is the answer, and no marker is read
  std::optional<std::uint64_t> id_seed{};  ///< for the calls that have no id; unset for a hash of the prompt
};

/// The one way from tokens to a reply: it turns them into `ReplyEvent`s as they arrive. Reasoning is what stands in the
/// dialect's markers, such as `<think>`, at the reply's start, or follows a prompt that ends with one. A call in
/// reasoning counts only if the reasoning is never closed. One that is malformed or cut short stays text.
class ReplyStream {
 public:
  CHAKU_INLINE ReplyStream(const Tokenizer& tokenizer, std::span<const Token> prompt, ReplyStreamOptions options = {});

  /// What `token` settles. What may yet be a marker or a tool call is held back.
  CHAKU_INLINE ReplyPiece push(Token token);

  /// The rest, once there are no more tokens. Only then does the message have all its tool calls.
  ReplyPiece finish() { return end(StopReason::end_token); }

  /// As `push`, for a `Generator`'s callback: an end token, or an id that has no text, adds nothing. The piece is
  /// valid until the next call.
  CHAKU_INLINE const ReplyPiece& take(const NewToken& token);

  /// As `finish`, for a reply that has its generator's result. It gets its text, its message and its last stop reason.
  CHAKU_INLINE const ReplyPiece& finish(Reply& reply);

  /// Whether a stop string has come. One in text that was held back may show only after `finish`.
  bool stopped() const { return stream_.stopped() || !stop_token_.empty() || stop_.stopped(); }
  /// The sum of the events so far, after an unfinished message.
  const Message& message() const { return message_; }
  /// The pieces' `text` so far.
  const std::string& text() const { return text_; }

 private:
  using Kind = ReplyEvent::Kind;
  enum class Section { opening, reasoning, answer_opening, answer, calls };

  CHAKU_INLINE void begin_after(const Tokenizer& tokenizer, std::span<const Token> prompt);
  CHAKU_INLINE void clear_piece();
  CHAKU_INLINE const ReplyPiece& end(StopReason reason);
  CHAKU_INLINE void emit(const ReplyEvent& event);
  CHAKU_INLINE void emit(const std::vector<ToolCall>& calls);
  CHAKU_INLINE void read(std::string_view text, bool is_last);
  /// Moves the text that no stop string can cut off any more to the piece.
  CHAKU_INLINE void release_text(bool is_last);
  CHAKU_INLINE void receive(std::string_view text);
  CHAKU_INLINE void read_opening(bool is_last);
  CHAKU_INLINE void read_reasoning(bool is_last);
  CHAKU_INLINE void read_answer_opening(bool is_last);
  /// Each of these two returns false once it needs more text.
  CHAKU_INLINE bool read_answer(bool is_last);
  CHAKU_INLINE bool read_calls(bool is_last);
  /// Takes the calls that `held_` begins with. If there are none, it moves their marker to `text`.
  CHAKU_INLINE std::vector<ToolCall> take_calls(std::string& text);
  /// Takes `marked`, and the white space around it, from the front of what is held.
  CHAKU_INLINE bool skip(std::string_view marked);
  /// Moves what is held to `out`, up to the first of these marked texts, and returns whether one has come. White space
  /// before it stays held.
  CHAKU_INLINE bool settle_until(std::span<const std::string_view> ends, std::string& out, bool is_last);

  TextStream stream_;
  detail::StopFilter stop_;  // of the answer
  // Control tokens whose names are stop strings, which no text would show, and the name of one that has come.
  std::vector<std::pair<Token, std::string>> stop_tokens_;
  std::string stop_token_;
  int vocabulary_size_;
  std::shared_ptr<const detail::Markers> markers_;  // null for plain text; the views below point into it
  std::vector<std::string> tools_;                  // their names
  std::uint64_t id_seed_ = 0;
  ReplyPiece piece_;  // reused, so that a token allocates nothing
  Message message_;
  std::string text_;
  bool has_ended_ = false;

  Section section_ = Section::opening;
  std::string_view reasoning_end_;
  std::vector<std::string_view> interruptions_;  // of text: what opens a call, and the end of a tagged answer
  bool may_be_bare_call_ = false;                // until the answer has begun
  bool skips_blanks_ = false;                    // those after a marker are no part of the text
  std::string held_;                             // marked text
  std::string unreleased_;                       // what has been received, and is not in `text_` yet
  // The stream may hold text back, so a marker's token waits here until the text has reached its offset.
  std::vector<std::pair<std::size_t, Token>> waiting_;
  std::size_t received_ = 0;  // bytes of text
  std::string unmarked_;      // the last of those, which are not yet in `held_`
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/chat/reply/reply_stream.ipp"
#endif
