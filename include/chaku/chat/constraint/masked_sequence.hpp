#pragma once

#include <span>

#include "chaku/chat/message.hpp"
#include "chaku/tokenizer/tokenizer.hpp"

namespace chaku::detail::schema {

/// The sequence that a mask is for.
struct MaskedSequence {
  const Tokenizer& tokenizer;
  std::span<const Token> prompt;
  std::span<const Token> end_tokens;
  const Message* unfinished;  // the message that it continues, or null
};

}  // namespace chaku::detail::schema
