#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "chaku/chat/chat.hpp"
#include "chaku/generate/embed.hpp"

namespace chaku {

/// What an `Engine` is asked for. The callbacks in its options run on the engine's thread, and so must be quick.
struct Request {
  /// Plain text or token ids to continue, or a conversation to reply to.
  std::variant<std::string, std::vector<Token>, Conversation> prompt{};
  TextOptions options{};
  int top_tokens = 0;         ///< with each log-probability, report those of this many of the likeliest tokens
  bool score_prompt = false;  ///< report the prompt's log-probabilities too; none of it then comes from the cache
  /// If set, the answer is the prompt's embedding, and nothing is generated.
  std::optional<EmbedOptions> embed{};
  /// Who asks. Clients share no prefix, and share the engine's slots evenly.
  std::string client{};
  PromptEnd end = PromptEnd::new_reply;  ///< of a conversation; `unfinished` continues its last message
  bool special = false;  ///< in a text to continue, read control tokens' texts; never if others wrote it
};

/// A token, and the log-probability that the model itself gave it: before any penalty, mask or temperature.
struct TokenScore {
  Token id = 0;
  float log_probability = 0;

  bool operator==(const TokenScore&) const = default;
};

/// A token of the text, and those that might have stood in its place.
struct ScoredToken : TokenScore {
  std::vector<TokenScore> top{};  ///< the likeliest first

  bool operator==(const ScoredToken&) const = default;
};

/// What a request has gained since its stream was last read.
struct Update : ReplyPiece {
  std::vector<ScoredToken> scores{};         ///< of the new tokens, if the options ask for log-probabilities
  std::vector<ScoredToken> prompt_scores{};  ///< with `score_prompt`, once: of each of its tokens but the first
};

/// How far a request has come through its prompt, in tokens.
struct PromptProgress {
  int total = 0;
  int cached = 0;    ///< that it began with; 0 while it is queued
  int computed = 0;  ///< with the cached ones

  bool operator==(const PromptProgress&) const = default;
};

/// All that a request got. Unless its prompt was a conversation, the message's content is just the text.
struct Response : Reply {
  std::vector<ScoredToken> scores{};
  std::vector<ScoredToken> prompt_scores{};
  std::vector<float> embedding{};
  int reasoning_tokens = 0;  ///< the new tokens up to the end of its reasoning's text
};

}  // namespace chaku
