#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/chat/markers.hpp"
#include "chaku/chat/message.hpp"
#include "chaku/tokenizer/tokenizer.hpp"

namespace chaku {

/// What a token adds to a reply.
struct ReplyPiece {
  std::string text{};  ///< all that the model wrote, as a `TextStream` gives it
  std::string reasoning{};
  std::string answer{};
};

/// How a reply is read.
struct ReplyStreamOptions {
  std::string tools{};                  ///< as in `PromptOptions`; without any, a tool call is text like any other
  std::vector<std::string> stop{};      ///< these end the answer; in reasoning or a call they are text
  std::optional<Message> unfinished{};  ///< the message that the reply continues
  std::string end_of_turn{};            ///< `ChatFormat::stop_string`, which ends the reply wherever it comes
};

/// Turns a reply's tokens into a message as they arrive, with its reasoning, its answer and its tool calls apart.
/// Reasoning is what stands in `<think>` or `[THINK]` at the reply's start, or follows a prompt that ends so. A call
/// in reasoning counts only if the reasoning is never closed. One that is malformed or cut short stays text.
class ReplyStream {
 public:
  CHAKU_INLINE ReplyStream(const Tokenizer& tokenizer, std::span<const Token> prompt, ReplyStreamOptions options = {});

  /// What `token` settles. What may yet be a marker or a tool call is held back.
  CHAKU_INLINE ReplyPiece push(Token token);

  /// The rest, once there are no more tokens. Only then does the message have all its tool calls.
  CHAKU_INLINE ReplyPiece finish();

  /// Whether a stop string has come. One in text that was held back may show only after `finish`.
  bool stopped() const { return stream_.stopped() || has_stop_token_ || stop_.stopped(); }
  /// Its reasoning and its content are the pieces so far, after those of an unfinished message.
  const Message& message() const { return message_; }

 private:
  using Markers = detail::Markers;
  enum class Part { opening, reasoning, answer_opening, answer, calls };

  /// The marked text that opens reasoning, and that which closes it.
  struct ReasoningTags {
    std::string open, close;
  };

  CHAKU_INLINE void begin_after(const Tokenizer& tokenizer, std::span<const Token> prompt);
  CHAKU_INLINE ReplyPiece take(std::string_view text, bool is_last);
  CHAKU_INLINE void receive(std::string_view text);
  /// The text that no stop string can cut off any more.
  CHAKU_INLINE std::string release_text(bool is_last);
  CHAKU_INLINE void read_opening(bool is_last);
  CHAKU_INLINE void read_reasoning(std::string& reasoning, bool is_last);
  CHAKU_INLINE void read_answer_opening(bool is_last);
  /// Each of these two returns false once it needs more text.
  CHAKU_INLINE bool read_answer(std::string& answer, bool is_last);
  CHAKU_INLINE bool read_calls(std::string& answer, bool is_last);
  /// Moves the calls that `held_` begins with to the message. If there are none, it moves their marker to `text`, and
  /// returns false.
  CHAKU_INLINE bool take_calls(std::string& text);
  /// Takes `marked`, and the white space around it, from the front of what is held.
  CHAKU_INLINE bool skip(std::string_view marked);
  /// Moves what is held to `out`, up to the first of these marked texts, and returns whether one has come. White space
  /// before it stays held.
  CHAKU_INLINE bool settle_until(std::span<const std::string> ends, std::string& out, bool is_last);

  TextStream stream_;
  detail::StopFilter stop_;         // of the answer
  std::vector<Token> stop_tokens_;  // control tokens whose spellings are stop strings, which no text would show
  bool has_stop_token_ = false;
  Markers markers_;
  std::vector<std::string> tools_;  // their names
  std::uint64_t seed_;              // of the calls' ids
  Message message_;
  Part part_ = Part::opening;
  std::vector<ReasoningTags> reasoning_tags_;  // the model's own are the last
  std::string reasoning_end_;
  std::vector<std::string> interruptions_;  // of text: what opens a call, and the end of a tagged answer
  bool tags_answer_ = false;
  bool may_be_bare_call_ = false;  // until the answer has begun
  bool skips_blanks_ = false;      // those after a marker are no part of the text
  std::string held_;               // marked text
  std::string text_;               // what has been received, and is in no piece's `text` yet
  // The stream may hold text back, so a marker's token waits here until the text has reached its place.
  std::vector<std::pair<std::size_t, Token>> waiting_;
  std::size_t received_ = 0;  // bytes of text
  std::string unplaced_;      // the last of those, which are not yet in `held_`
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/chat/reply_stream.ipp"
#endif
