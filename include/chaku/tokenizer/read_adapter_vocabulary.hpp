#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "chaku/tokenizer/read_gguf_vocabulary.hpp"
#include "chaku/tokenizer/read_json_vocabulary.hpp"

// The tokenizer of a model, alone or with the tokenizer's files that a LoRA adapter brings.
namespace chaku::detail {

inline Vocabulary read_vocabulary(const ModelFiles& files) {
  return files.is_gguf() ? read_gguf_vocabulary(files.gguf_file()) : read_json_vocabulary(files);
}

/// For an adapter that lists its added and named tokens, but has no tokenizer.json.
[[gnu::cold]] inline void add_listed_tokens(const TokenizerConfig& config, Vocabulary& vocabulary) {
  for (auto [id, listed] : config.added_tokens) {
    AddedToken& token = listed.token;
    if (vocabulary.find(token.content) == id) continue;
    if (listed.single_word) refuse("added_tokens_decoder", "single_word", "Save the tokenizer without it");
    if (!std::in_range<Token>(id)) fail(ErrorCode::bad_file, "the token id ", id, " is out of range");
    token.id = static_cast<Token>(id);
    token.control = token.control || looks_like_control(token.content) ||
                    token.content == config.content_of("bos_token") || token.content == config.content_of("eos_token");
    vocabulary.add_token(token, listed.normalized);
  }
  for (const ListedToken& listed : config.special_tokens) {
    if (listed.token.content.empty() || vocabulary.find(listed.token.content)) continue;
    fail(ErrorCode::bad_file, "no file gives an id to its special token ", in_quotes(listed.token.content),
         ". Save its tokenizer.json there too, with the tokenizer's save_pretrained");
  }
  for (const auto& [name, content] : config.named_tokens) vocabulary.named_tokens[name] = content;
  if (const auto bos = vocabulary.find(config.content_of("bos_token"))) vocabulary.bos = bos;
  if (const auto eos = vocabulary.find(config.content_of("eos_token"))) vocabulary.eos = eos;
}

/// Tokens and chat templates are each the adapter's if it has them, and else the base model's.
[[gnu::cold]] inline Vocabulary read_adapter_vocabulary(const ModelFiles& base, const ModelFiles& adapter) {
  const TokenizerConfig config(adapter);
  const bool has_tokens = adapter.find("tokenizer.json").has_value();
  Vocabulary vocabulary = has_tokens ? read_json_vocabulary(adapter) : read_vocabulary(base);
  if (!has_tokens) naming_file(adapter.name(), [&] { add_listed_tokens(config, vocabulary); });

  const auto take_templates = [&](const auto& from) {
    vocabulary.chat_template = from.chat_template;
    vocabulary.tool_template = from.tool_template;
  };
  if (!config.chat_template.empty() || !config.tool_template.empty()) {
    take_templates(config);
  } else if (has_tokens && base.is_gguf()) {
    read_gguf_templates(Gguf(base.gguf_file()), vocabulary);
  } else if (has_tokens) {
    take_templates(TokenizerConfig(base));
  }
  return vocabulary;
}

}  // namespace chaku::detail
