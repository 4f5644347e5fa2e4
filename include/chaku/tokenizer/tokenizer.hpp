#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/base/handle.hpp"
#include "chaku/base/types.hpp"
#include "chaku/formats/model_source.hpp"
#include "chaku/tokenizer/text_stream.hpp"

namespace chaku {

namespace detail::schema {
template <class>
class TokenIndex;
}

/// How text becomes tokens.
struct EncodeOptions {
  bool bos = true;       ///< begin with the BOS token, once, if the model asks for one
  bool special = false;  ///< read control tokens' texts as those tokens; never for text that others wrote
  bool eos = true;       ///< end with an EOS token if the model asks for one, as embedding models do; not for a prompt
};

/// Text to tokens and back: SentencePiece BPE with byte fallback, or byte-level BPE. It is immutable; copies share it,
/// and so may threads.
class Tokenizer {
 public:
  /// Reads a GGUF file's tokenizer, or a folder's tokenizer.json. Neither needs to come with weights.
  /// `lora` is as in `LoadOptions`: the tokens and the chat template of that adapter take the place of the model's.
  CHAKU_INLINE static Tokenizer load(const ModelSource& source, const std::filesystem::path& lora = {});

  /// Throws `bad_argument` unless `text` is UTF-8.
  CHAKU_INLINE std::vector<Token> encode(std::string_view text, const EncodeOptions& options = {}) const;

  /// The text of `tokens`, always UTF-8. Throws `bad_argument` for an id outside the vocabulary.
  CHAKU_INLINE std::string decode(std::span<const Token> tokens, const DecodeOptions& options = {}) const;

  /// Decodes token by token. If they continue the text of the tokens `before`, the first keeps its leading space.
  TextStream stream(DecodeOptions options = {}, std::span<const Token> before = {}) const {
    return {vocabulary_, std::move(options), before};
  }

  /// The bytes that one token stands for, which may be part of a character; of a control token, its text.
  CHAKU_INLINE std::string_view bytes(Token token) const;

  /// The token that the tokenizer's file writes so, such as "<|im_end|>".
  CHAKU_INLINE std::optional<Token> find(std::string_view content) const;

  /// The number of ids. A model may have more logits than this.
  CHAKU_INLINE int size() const;
  /// The BOS token, whether or not the model asks for it.
  CHAKU_INLINE std::optional<Token> bos() const;
  /// The EOS token that the tokenizer's files name. `LanguageModel::end_tokens` has all that end a reply.
  CHAKU_INLINE std::optional<Token> eos() const;

  const detail::Vocabulary& vocabulary() const { return *vocabulary_; }

 private:
  template <class>
  friend class detail::schema::TokenIndex;

  /// What the first constraint builds.
  struct Lazy {
    std::mutex mutex;
    std::shared_ptr<const detail::schema::TokenIndex<void>> index;
  };

  explicit Tokenizer(std::shared_ptr<const detail::Vocabulary> vocabulary) : vocabulary_(std::move(vocabulary)) {}

  std::shared_ptr<const detail::Vocabulary> vocabulary_;
  std::shared_ptr<Lazy> lazy_ = detail::make_handle<Lazy>();
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/tokenizer/tokenizer.ipp"
#endif
