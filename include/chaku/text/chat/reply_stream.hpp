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
#include "chaku/text/chat/markers.hpp"
#include "chaku/text/chat/message.hpp"
#include "chaku/text/tokenizer.hpp"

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
  std::vector<std::string> stop{};      ///< as in `TextOptions`
  std::optional<Message> unfinished{};  ///< the message that the reply continues
};

/// Turns a reply's tokens into a message as they arrive, with its reasoning, its answer and its tool calls apart.
/// Reasoning is what stands in `<think>` or `[THINK]` at the reply's start, or follows a prompt that ends so. A call
/// that is malformed or cut short is part of the answer.
class ReplyStream {
 public:
  CHAKU_INLINE ReplyStream(const Tokenizer& tokenizer, std::span<const Token> prompt, ReplyStreamOptions options = {});

  /// What `token` settles. What may yet be a marker or a tool call is held back.
  CHAKU_INLINE ReplyPiece push(Token token);

  /// The rest, once there are no more tokens. Tool calls enter the message here.
  CHAKU_INLINE ReplyPiece finish();

  /// Whether a stop string has come.
  bool stopped() const { return stream_.stopped(); }
  /// Its reasoning and its content are the pieces so far, after those of an unfinished message.
  const Message& message() const { return message_; }

 private:
  using Markers = detail::Markers;
  enum class Part { opening, reasoning, answer, calls };

  CHAKU_INLINE void begin_after(const Tokenizer& tokenizer, std::span<const Token> prompt);
  CHAKU_INLINE ReplyPiece take(std::string text, bool is_last);
  CHAKU_INLINE void receive(std::string_view text);
  CHAKU_INLINE void read_opening(bool is_last);
  CHAKU_INLINE void read_reasoning(std::string& reasoning, bool is_last);
  CHAKU_INLINE void read_answer(std::string& answer, bool is_last);
  CHAKU_INLINE void read_calls(std::string& answer);
  /// Moves what is held to `out`, up to the first of these markers, and returns whether one has come. White space
  /// before it stays held.
  CHAKU_INLINE bool settle_until(std::span<const Markers::Name> names, std::string& out, bool is_last);

  TextStream stream_;
  Markers markers_;
  std::vector<std::string> tools_;  // their names
  std::uint64_t seed_;              // of the calls' ids
  Message message_;
  Part part_ = Part::opening;
  Markers::Name reasoning_end_ = Markers::think_end;
  bool skips_blanks_ = false;  // those after a marker are no part of the text
  std::string held_;           // marked text
  // The stream may hold text back, so a marker's token waits here until the text has reached its place.
  std::vector<std::pair<std::size_t, Token>> waiting_;
  std::size_t received_ = 0;  // bytes of text
  std::string unplaced_;      // the last of those, which are not yet in `held_`
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/text/chat/reply_stream.ipp"
#endif
