#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/io/diagnose.hpp"
#include "chaku/text/chat_prompt.hpp"
#include "chaku/text/chat_template.hpp"
#include "chaku/text/tokenizer.hpp"

namespace chaku {

/// Writes out a whole conversation, up to where the next reply begins, with one call of `text` for each message.
using ChatFormatter = std::function<ChatPrompt(std::span<const Message>)>;

/// How one model's conversations become tokens.
class ChatFormat {
 public:
  /// The format called `name`: chatml, llama2, mistral, llama3 or zephyr. Without a name, the one that the model's
  /// template is written in; if it has none or an unknown one, this throws `unsupported`.
  explicit ChatFormat(Tokenizer tokenizer, std::string_view name = {}) : tokenizer_(std::move(tokenizer)) {
    const detail::Vocabulary& vocabulary = *tokenizer_.vocabulary_;
    const auto spell = [&](std::optional<Token> token) { return token ? vocabulary.at(*token).bytes : ""; };
    const detail::ChatTemplate own(vocabulary.chat_template, spell(vocabulary.bos), spell(vocabulary.eos));
    name_ = name.empty() ? own.format() : name;
    if (name_.empty()) {
      detail::fail(ErrorCode::unsupported,
                   vocabulary.chat_template.empty() ? "the model has no chat template, so it may not be made for chat"
                                                    : "the model's chat template is of no format that chaku knows",
                   ". Name a format (", detail::chat_format_names,
                   ") with --chat-format or ChatOptions::format, or pass your own as ChatOptions::formatter");
    }
    const bool is_own = name_ == own.format();
    add_bos_ = is_own ? own.writes_bos() : vocabulary.add_bos;
    const detail::ChatTemplate usual("", add_bos_ ? spell(vocabulary.bos) : "", spell(vocabulary.eos));
    const auto layout = (is_own ? own : usual).layout(name_);
    detail::require(layout.has_value(), "there is no chat format ", detail::in_quotes(name_), "; name one of ",
                    detail::chat_format_names);
    end_of_turn_ = layout->end_of_turn;
    formatter_ = *layout;
  }

  /// The caller's own format. It gets a BOS token in front if the model asks for one and the formatter writes none.
  ChatFormat(Tokenizer tokenizer, ChatFormatter formatter)
      : tokenizer_(std::move(tokenizer)), formatter_(std::move(formatter)), add_bos_(tokenizer_.vocabulary_->add_bos) {
    detail::require(formatter_ != nullptr, "the chat formatter is empty");
  }

  /// Empty for the caller's own format.
  const std::string& name() const { return name_; }

  /// The tokens of a conversation, up to where the next reply begins.
  std::vector<Token> encode(std::span<const Message> messages) const { return encode(write(messages), false); }

 private:
  friend class Chat;

  ChatPrompt write(std::span<const Message> messages) const {
    for (const Message& message : messages) detail::require_utf8(message.content, "the message");
    return formatter_(messages);
  }

  std::vector<Token> encode(const ChatPrompt& prompt, bool continues) const {
    const auto is_markup = [&](std::size_t begin, std::size_t end) { return prompt.is_markup(begin, end); };
    const detail::Encoder encoder{*tokenizer_.vocabulary_, is_markup, continues, true};
    return encoder.encode(prompt.str(), add_bos_ && !continues);
  }

  Tokenizer tokenizer_;
  ChatFormatter formatter_;
  std::string name_;
  std::string end_of_turn_;
  bool add_bos_ = false;
};

}  // namespace chaku
