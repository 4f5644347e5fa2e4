#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/text/chat_prompt.hpp"
#include "chaku/text/tokenizer.hpp"

namespace chaku {

/// Writes out a whole conversation, up to where the next reply begins, with one call of `text` for each message.
using ChatFormatter = std::function<ChatPrompt(std::span<const Message>)>;

/// How one model's conversations become tokens.
class ChatFormat {
 public:
  /// The format called `name`: chatml, llama2, mistral, llama3 or zephyr. Without a name, the one that the model's
  /// template is written in; if it has none or an unknown one, this throws `unsupported`.
  CHAKU_INLINE explicit ChatFormat(Tokenizer tokenizer, std::string_view name = {});

  /// The caller's own format. It gets a BOS token in front if the model asks for one and the formatter writes none.
  CHAKU_INLINE ChatFormat(Tokenizer tokenizer, ChatFormatter formatter);

  /// Empty for the caller's own format.
  const std::string& name() const { return name_; }

  /// The tokens of a conversation, up to where the next reply begins.
  std::vector<Token> encode(std::span<const Message> messages) const { return encode(write(messages), false); }

 private:
  friend class Chat;

  CHAKU_INLINE ChatPrompt write(std::span<const Message> messages) const;

  CHAKU_INLINE std::vector<Token> encode(const ChatPrompt& prompt, bool continues) const;

  Tokenizer tokenizer_;
  ChatFormatter formatter_;
  std::string name_;
  std::string end_of_turn_;
  bool add_bos_ = false;
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/text/chat_format.ipp"
#endif
