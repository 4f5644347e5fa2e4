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
class CallParser;
class Markers;
class ToolSchemas;
}  // namespace detail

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
/// reasoning counts only if the reasoning is never closed. One that is malformed or cut short stays text, after a
/// `call_dropped` if its events had begun.
class ReplyStream {
 public:
  CHAKU_INLINE ReplyStream(const Tokenizer& tokenizer, std::span<const Token> prompt, ReplyStreamOptions options = {});

  /// What `token` settles. What may yet be a marker or the start of a tool call is held back.
  CHAKU_INLINE ReplyPiece push(Token token);

  /// The rest, once there are no more tokens. Until then, the message's last call may be incomplete.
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
  enum class Section { opening, header, reasoning, call_in_reasoning, answer_opening, answer, calls };

  CHAKU_INLINE void begin_after(const Tokenizer& tokenizer, std::span<const Token> prompt);
  CHAKU_INLINE void clear_piece();
  CHAKU_INLINE const ReplyPiece& end(StopReason reason);
  CHAKU_INLINE void emit(const ReplyEvent& event);
  CHAKU_INLINE void emit_calls(std::vector<ReplyEvent> events);
  CHAKU_INLINE void read(std::string_view text, bool is_last);
  /// Whether a stop string could yet cut off what is held.
  bool can_stop() const {
    return !stop_.strings().empty() && section_ != Section::reasoning && section_ != Section::call_in_reasoning;
  }
  /// Moves the text that no stop string can cut off any more to the piece.
  CHAKU_INLINE void release_text(bool is_last);
  CHAKU_INLINE void receive(std::string_view text);
  /// Each of these reads on in one section, and returns false once it needs more text.
  CHAKU_INLINE bool read_section(bool is_last);
  CHAKU_INLINE bool read_opening(bool is_last);
  CHAKU_INLINE bool read_header(bool is_last);
  CHAKU_INLINE bool read_reasoning(bool is_last);
  CHAKU_INLINE bool read_call_in_reasoning(bool is_last);
  CHAKU_INLINE bool read_answer_opening(bool is_last);
  CHAKU_INLINE bool read_answer(bool is_last);
  CHAKU_INLINE bool read_calls(bool is_last);
  /// Starts on the calls that `held_` begins with.
  CHAKU_INLINE void open_calls();
  /// Ends them, and returns the text of what has turned out to be no call.
  CHAKU_INLINE std::string close_calls(bool has_failed);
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
  std::shared_ptr<const detail::ToolSchemas> tools_;
  std::shared_ptr<detail::CallParser> parser_;  // within calls; copies of the stream share it until one reads on
  std::uint64_t id_seed_ = 0;
  ReplyPiece piece_;  // reused, so that a token allocates nothing
  Message message_;
  std::string text_;
  bool has_ended_ = false;

  Section section_ = Section::opening;
  std::string_view reasoning_end_;
  std::vector<std::string_view> openers_;        // of calls
  std::vector<std::string_view> interruptions_;  // of the answer: those, and the end of its tags or its message
  bool may_be_bare_call_ = false;                // at the answer's start, and after a call
  bool skips_blanks_ = false;                    // those after a marker are no part of the text
  std::string held_;                             // marked text
  std::size_t searched_ = 0;                     // bytes of that, for the end of reasoning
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
