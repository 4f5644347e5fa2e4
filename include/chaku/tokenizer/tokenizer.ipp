#pragma once

#include "chaku/formats/model_files.hpp"
#include "chaku/tokenizer/encoder.hpp"
#include "chaku/tokenizer/read_adapter_vocabulary.hpp"
#include "chaku/tokenizer/tokenizer.hpp"

namespace chaku {

[[gnu::cold]] CHAKU_INLINE Tokenizer Tokenizer::load(const ModelSource& source, const std::filesystem::path& lora) {
  const detail::ModelFiles& files = detail::files_of(source);
  // Made in place: with `make_shared`, a vocabulary's move constructor would have to be compiled.
  std::shared_ptr<const detail::Vocabulary> vocabulary(
      new detail::Vocabulary(lora.empty() ? detail::read_vocabulary(files)
                                          : detail::read_adapter_vocabulary(files, detail::ModelFiles(lora))));
  return Tokenizer(std::move(vocabulary));
}

CHAKU_INLINE std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  const detail::Encoder encoder{*vocabulary_, [&](std::size_t, std::size_t) { return options.special; }};
  std::vector<Token> tokens = encoder.encode(text, options.bos && vocabulary_->add_bos);
  if (options.eos && vocabulary_->appended) tokens.push_back(*vocabulary_->appended);
  return tokens;
}

CHAKU_INLINE std::string Tokenizer::decode(std::span<const Token> tokens, const DecodeOptions& options) const {
  TextStream parts = stream(options);
  std::string text;
  for (const Token token : tokens) text += parts.push(token);
  return text + parts.finish();
}

CHAKU_INLINE std::string_view Tokenizer::bytes(Token token) const { return vocabulary_->at(token).bytes; }

CHAKU_INLINE std::optional<Token> Tokenizer::find(std::string_view content) const { return vocabulary_->find(content); }

CHAKU_INLINE int Tokenizer::size() const { return static_cast<int>(vocabulary_->entries.size()); }

CHAKU_INLINE std::optional<Token> Tokenizer::bos() const { return vocabulary_->bos; }

CHAKU_INLINE std::optional<Token> Tokenizer::eos() const { return vocabulary_->eos; }

}  // namespace chaku
