#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/types.hpp"
#include "chaku/io/model_source.hpp"
#include "chaku/text/encoder.hpp"
#include "chaku/text/read_gguf_vocabulary.hpp"
#include "chaku/text/read_json_vocabulary.hpp"
#include "chaku/text/text_stream.hpp"

namespace chaku {

/// How text becomes tokens.
struct EncodeOptions {
  bool bos = true;       ///< begin with the BOS token, once, if the model asks for one
  bool special = false;  ///< read control tokens' spellings as those tokens; never for text that others wrote
};

/// Text to tokens and back: SentencePiece BPE with byte fallback, or byte-level BPE. It is immutable; copies share it,
/// and so may threads.
class Tokenizer {
 public:
  /// Reads a GGUF file's tokenizer, or a folder's tokenizer.json. Neither needs to come with weights.
  static Tokenizer load(const ModelSource& source) {
    const detail::ModelFiles& files = detail::files_of(source);
    return Tokenizer(files.is_gguf() ? detail::read_gguf_vocabulary(files.gguf_file())
                                     : detail::read_json_vocabulary(files));
  }

  /// Throws `bad_argument` unless `text` is UTF-8.
  std::vector<Token> encode(std::string_view text, const EncodeOptions& options = {}) const {
    const detail::Encoder encoder{*vocabulary_, [&](std::size_t, std::size_t) { return options.special; }};
    return encoder.encode(text, options.bos && vocabulary_->add_bos);
  }

  /// The text of `tokens`, always UTF-8. Throws `bad_argument` for an id outside the vocabulary.
  std::string decode(std::span<const Token> tokens, const DecodeOptions& options = {}) const {
    TextStream parts = stream(options);
    std::string text;
    for (const Token token : tokens) text += parts.push(token);
    return text + parts.finish();
  }

  /// Decodes token by token. If they continue the text of the tokens `before`, the first keeps its leading space.
  TextStream stream(DecodeOptions options = {}, std::span<const Token> before = {}) const {
    return {vocabulary_, std::move(options), before};
  }

  /// The bytes that one token stands for, which may be part of a character; of a control token, its spelling.
  std::string_view bytes(Token token) const { return vocabulary_->at(token).bytes; }

  /// The token that the tokenizer's file spells so, such as "<|im_end|>".
  std::optional<Token> find(std::string_view spelling) const { return vocabulary_->find(spelling); }

  /// The number of ids. A model may have more logits than this.
  int size() const { return static_cast<int>(vocabulary_->entries.size()); }
  /// The BOS token, whether or not the model asks for it.
  std::optional<Token> bos() const { return vocabulary_->bos; }
  /// The EOS token that the tokenizer's files name. `LanguageModel::end_tokens` has all that end a reply.
  std::optional<Token> eos() const { return vocabulary_->eos; }

 private:
  friend class ChatFormat;

  explicit Tokenizer(detail::Vocabulary vocabulary)
      : vocabulary_(std::make_shared<const detail::Vocabulary>(std::move(vocabulary))) {}

  std::shared_ptr<const detail::Vocabulary> vocabulary_;
};

}  // namespace chaku
