#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "chaku/io/diagnose.hpp"
#include "chaku/text/chat_format.hpp"
#include "chaku/text/chat_template.hpp"
#include "chaku/text/tokenizers/encoder.hpp"

namespace chaku {

[[gnu::cold]] CHAKU_INLINE ChatFormat::ChatFormat(Tokenizer tokenizer, std::string_view name)
    : tokenizer_(std::move(tokenizer)) {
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

CHAKU_INLINE ChatFormat::ChatFormat(Tokenizer tokenizer, ChatFormatter formatter)
    : tokenizer_(std::move(tokenizer)), formatter_(std::move(formatter)), add_bos_(tokenizer_.vocabulary_->add_bos) {
  detail::require(formatter_ != nullptr, "the chat formatter is empty");
}

CHAKU_INLINE ChatPrompt ChatFormat::write(std::span<const Message> messages) const {
  for (const Message& message : messages) detail::require_utf8(message.content, "the message");
  return formatter_(messages);
}

CHAKU_INLINE std::vector<Token> ChatFormat::encode(const ChatPrompt& prompt, bool continues) const {
  const auto is_markup = [&](std::size_t begin, std::size_t end) { return prompt.is_markup(begin, end); };
  const detail::Encoder encoder{*tokenizer_.vocabulary_, is_markup, continues, true};
  return encoder.encode(prompt.str(), add_bos_ && !continues);
}

}  // namespace chaku
