#pragma once

#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/chat/prompt/chat_prompt.hpp"
#include "chaku/tokenizer/encoder.hpp"

namespace chaku::detail {

/// A prompt and its tokens. No token spans a control token's start, so a later prompt keeps the tokens up to the last
/// such position that the two share, and a conversation is not tokenized again in each turn.
class EncodedPrompt {
 public:
  EncodedPrompt() = default;

  /// `bos` is as for `Encoder::encode`, and must be what it was for `earlier`.
  EncodedPrompt(ChatPrompt prompt, const Vocabulary& vocabulary, bool bos, const EncodedPrompt& earlier)
      : prompt_(std::move(prompt)), tokens_(earlier.tokens_), cuts_(earlier.cuts_) {
    // The last cut before the first difference is not safe: its token may be the one that has changed.
    const std::size_t shared = prompt_.shared_size(earlier.prompt_);
    while (cuts_.size() > 1 && cuts_.back().byte >= shared) cuts_.pop_back();
    if (cuts_.size() > 1) cuts_.pop_back();
    tokens_.resize(cuts_.back().token);

    const std::size_t start = cuts_.back().byte;
    const auto accept = [&](const AddedToken& token, std::size_t offset) {
      const std::size_t at = start + offset;
      const bool is_markup = prompt_.is_markup(at, at + token.content.size());
      // A token that takes the white space before it changes the text on both sides.
      if (is_markup && token.control && !token.lstrip && at > cuts_.back().byte) {
        encode_to(at, vocabulary, bos);
        cuts_.push_back({at, tokens_.size()});
      }
      return is_markup || !(token.control || token.marker);
    };
    std::vector<Token> added;
    vocabulary.raw_tokens.split(std::string_view(prompt_.str()).substr(start), added, accept,
                                [](std::string_view, std::size_t) {});
    encode_to(prompt_.str().size(), vocabulary, bos);
  }

  const std::vector<Token>& tokens() const { return tokens_; }

 private:
  /// A boundary between two tokens, in the text and among the tokens.
  struct Cut {
    std::size_t byte, token;
  };

  /// Appends the tokens of the text from the last cut up to `end`.
  void encode_to(std::size_t end, const Vocabulary& vocabulary, bool bos) {
    const std::size_t begin = cuts_.back().byte;
    const auto is_markup = [&](std::size_t from, std::size_t to) {
      return prompt_.is_markup(begin + from, begin + to);
    };
    const std::vector<Token> more = Encoder{.vocabulary = vocabulary, .allow = is_markup, .chat = true}.encode(
        std::string_view(prompt_.str()).substr(begin, end - begin), bos && begin == 0);
    tokens_.insert(tokens_.end(), more.begin(), more.end());
  }

  ChatPrompt prompt_;
  std::vector<Token> tokens_;
  std::vector<Cut> cuts_{{0, 0}};
};

}  // namespace chaku::detail
