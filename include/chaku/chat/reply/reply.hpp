#pragma once

#include <string>
#include <vector>

#include "chaku/chat/message_types.hpp"
#include "chaku/generate/generation.hpp"

namespace chaku {

/// One step of a reply. A reply is a stream of these, in the order in which the model wrote them, and the last is
/// `end`.
struct ReplyEvent {
  enum class Kind {
    reasoning,  ///< `text` is more of the reasoning
    text,       ///< `text` is more of the answer
    call,       ///< a tool call starts; `text` is the tool's name
    arguments,  ///< `text` is more of the last call's JSON
    /// The last call is no call after all, as it is malformed or cut short. What was written for it follows as text.
    call_dropped,
    end,
  };

  Kind kind = Kind::text;
  std::string text{};
  std::string call_id{};                           ///< of a `call`
  StopReason stop_reason = StopReason::end_token;  ///< of the `end`

  bool operator==(const ReplyEvent&) const = default;

  /// A reply's events add up to its message.
  void add_to(Message& message) const {
    if (kind == Kind::reasoning) message.reasoning += text;
    if (kind == Kind::text) message.content += text;
    if (kind == Kind::call) message.tool_calls.push_back({text, "", call_id});
    if (kind == Kind::arguments && !message.tool_calls.empty()) message.tool_calls.back().arguments += text;
    if (kind == Kind::call_dropped && !message.tool_calls.empty()) message.tool_calls.pop_back();
  }
};

/// What some tokens add to a reply.
struct ReplyPiece {
  std::string text{};       ///< all that the model wrote, with its markers and calls, as a `TextStream` gives it
  std::string reasoning{};  ///< of the `reasoning` events
  std::string answer{};     ///< of the `text` events
  std::vector<ReplyEvent> events{};

  bool empty() const { return text.empty() && events.empty(); }

  /// Appends an event, or joins it to the last if it only continues that.
  void add(const ReplyEvent& event) {
    using Kind = ReplyEvent::Kind;
    if (event.kind == Kind::reasoning) reasoning += event.text;
    if (event.kind == Kind::text) answer += event.text;
    const bool stands_alone = event.kind == Kind::call || event.kind == Kind::call_dropped;
    if (events.empty() || events.back().kind != event.kind || stands_alone) return events.push_back(event);
    events.back().text += event.text;
  }
};

/// What was generated, with its text. The text holds no control token and no stop string; the tokens do.
struct Completion : Generation {
  std::string text{};
};

/// Counts of tokens.
struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;  ///< those of the prompt that did not have to be computed
  int new_tokens = 0;
};

/// A model's turn. Its `text` is all that the model wrote, and its `message` has the reasoning, answer and calls apart.
struct Reply : Completion {
  Message message{};
  Usage usage{};
  int dropped_messages = 0;   ///< by `ChatOptions::drop_oldest`
  std::string stop_string{};  ///< the one that ended it, if one did
};

}  // namespace chaku
