#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/chat/chat_format.hpp"
#include "chaku/formats/diagnose.hpp"
#include "chaku/generate/embed.hpp"
#include "chaku/jinja/json.hpp"

namespace chaku::detail {

/// Turns texts into the tokens that sentence-transformers gives an embedding model: with its prompt or its chat
/// template, and cut to its length. Its arguments must outlive it.
class EmbedEncoder {
 public:
  /// `format` is the model's own template if its files call for that, and else null.
  EmbedEncoder(const Config& config, const Tokenizer& tokenizer, const ChatFormat* format, EmbedOptions options)
      : settings_(config.pooling), tokenizer_(tokenizer), format_(format), options_(std::move(options)) {
    require(!options_.prompt || !options_.prompt_name, "give a prompt or a prompt_name, and not both");
    require(options_.skip_tokens == 0, "skip_tokens is for token ids: a text's follows from its prompt");
    prompt_ = options_.prompt ? *options_.prompt : named_prompt();
    prompt_has_markup_ = !options_.prompt && tokenizer.encode(prompt_, {.special = true}) != tokenizer.encode(prompt_);
    if (prompt_has_markup_ && format != nullptr) {
      fail(ErrorCode::unsupported, "the model's prompt spells a control token, which a message cannot hold");
    }
    max_length_ =
        options_.max_length.value_or(settings_.max_seq_length < config.context ? settings_.max_seq_length : 0);
    require(max_length_ >= 0, "max_length cannot be negative, as ", max_length_, " is");
    options_.prompt = options_.prompt_name = std::nullopt;
    options_.max_length.reset();
    if (settings_.include_prompt || prompt_.empty() || format != nullptr) return;
    const std::vector<Token> alone = encode("");  // a control token at its end does not count, as an EOS would be
    options_.skip_tokens = static_cast<int>(alone.size()) - (tokenizer.decode({&alone.back(), 1}).empty() ? 1 : 0);
  }

  /// Those for the tokens.
  const EmbedOptions& options() const { return options_; }

  std::vector<Token> encode(std::string_view text) const {
    std::vector<Token> tokens = format_ != nullptr ? as_conversation(text) : after_prompt(text);
    if (max_length_ > 0 && std::ssize(tokens) > max_length_) cut(tokens);
    return tokens;
  }

 private:
  std::string named_prompt() const {
    const std::string& name = options_.prompt_name ? *options_.prompt_name : settings_.default_prompt_name;
    if (const auto found = settings_.prompts.find(name); found != settings_.prompts.end()) return found->second;
    std::string names;
    for (const auto& known : settings_.prompts) names += concat(names.empty() ? "" : ", ", in_quotes(known.first));
    require(name.empty(), "the model has no prompt named ", in_quotes(name), ": it has ",
            names.empty() ? "none" : names);
    return {};
  }

  /// The model's own prompt may hold control tokens. The text stays text.
  std::vector<Token> after_prompt(std::string_view text) const {
    if (!prompt_has_markup_) return tokenizer_.encode(prompt_ + std::string(text));
    const auto write = [&](std::span<const Message>) { return ChatPrompt().markup(prompt_).text(text); };
    std::vector<Token> tokens = ChatFormat(tokenizer_, write).encode({});
    for (const Token eos : tokenizer_.encode("", {.bos = false})) tokens.push_back(eos);
    return tokens;
  }

  std::vector<Token> as_conversation(std::string_view text) const {
    const EmbeddingTemplate& settings = settings_.chat_template;
    std::vector<Message> messages;
    if (!prompt_.empty()) messages.push_back({Role::system, prompt_});
    messages.push_back({Role::user, std::string(text)});
    for (Message& message : messages) {
      if (!settings.has_parts) continue;
      require_utf8(message.content, "the text");
      message.source = concat(R"({"role": ")", to_string(message.role), R"(", "content": [{"type": "text", "text": )",
                              jinja::to_json(jinja::to_text(message.content)), "}]}");
    }
    return format_->encode(messages, {.variables = settings.variables},
                           settings.add_generation_prompt ? PromptEnd::new_reply : PromptEnd::closed);
  }

  /// The BOS and the EOS stay.
  void cut(std::vector<Token>& tokens) const {
    if (format_ != nullptr) {
      fail(ErrorCode::context_full, "the text has ", tokens.size(),
           " tokens with its chat template, and max_seq_length is ", max_length_, ". Shorten it");
    }
    const std::ptrdiff_t before = std::ssize(tokenizer_.encode("", {.eos = false}));
    const std::ptrdiff_t after = std::ssize(tokenizer_.encode("", {.bos = false}));
    require(max_length_ > before + after, "a max_length of ", max_length_, " leaves no room for any text");
    const std::ptrdiff_t excess = std::ssize(tokens) - max_length_;
    const auto first = settings_.truncates_left ? tokens.begin() + before : tokens.end() - after - excess;
    tokens.erase(first, first + excess);
  }

  const PoolingSettings& settings_;
  const Tokenizer& tokenizer_;
  const ChatFormat* format_;
  EmbedOptions options_;
  std::string prompt_;
  bool prompt_has_markup_ = false;
  int max_length_ = 0;
};

}  // namespace chaku::detail
