#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/base/types.hpp"

namespace chaku {

namespace detail {
struct Vocabulary;
}

/// How tokens become text.
struct DecodeOptions {
  bool special = false;             ///< spell out control tokens, which are otherwise left out
  std::vector<std::string> stop{};  ///< the text ends before the first of these that is complete
};

/// Turns tokens into text as they arrive; `Tokenizer::stream` makes one. Each part is whole UTF-8 characters, with
/// U+FFFD for bytes that make none, and the parts add up to what `Tokenizer::decode` gives.
class TextStream {
 public:
  /// The text that `token` settles. Half a character, and what may begin a stop string, are held back.
  CHAKU_INLINE std::string push(Token token);

  /// The text that is still held back, once there are no more tokens.
  std::string finish() { return stopped_ ? std::string() : release(true); }

  /// Whether a stop string has come. No more text follows then.
  bool stopped() const { return stopped_; }

 private:
  friend class Tokenizer;

  CHAKU_INLINE TextStream(std::shared_ptr<const detail::Vocabulary> vocabulary, DecodeOptions options,
                          std::span<const Token> before);

  CHAKU_INLINE std::string release(bool last);

  /// Where the longest end of the text that begins a stop string lies.
  CHAKU_INLINE std::size_t possible_stop() const;

  std::shared_ptr<const detail::Vocabulary> vocabulary_;
  DecodeOptions options_;
  std::string bytes_;  // of a partial character
  std::string text_;   // held back
  bool strip_space_ = false;
  bool stopped_ = false;
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/text/text_stream.ipp"
#endif
