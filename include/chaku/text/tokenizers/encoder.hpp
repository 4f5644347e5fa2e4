#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/text/tokenizers/vocabulary.hpp"

namespace chaku::detail {

/// Far beyond any context, and small enough that positions in a word fit an `int`.
inline constexpr std::size_t max_text_bytes = std::size_t{1} << 27;

/// Text to tokens, in the steps of the `tokenizers` package: added tokens, normalizer, split into words, BPE.
struct Encoder {
  const Vocabulary& vocabulary;
  /// Whether a control token's spelling, between these offsets in the text, stands for that token.
  std::function<bool(std::size_t, std::size_t)> allow;
  bool continues = false;  // the text follows other tokens, so it gets no space in front
  bool chat = false;

  /// `bos` asks for a BOS token in front, unless the text begins with one.
  std::vector<Token> encode(std::string_view text, bool bos) const {
    require(text.size() <= max_text_bytes, "the text has ", text.size(), " bytes, and the limit is ", max_text_bytes);
    require_utf8(text, "the text");
    std::vector<Token> tokens;
    vocabulary.raw_tokens.split(text, tokens, allow, [&](std::string_view stretch, std::size_t offset) {
      const std::string normalized = vocabulary.normalize(stretch, needs_prefix(stretch, offset == 0));
      vocabulary.normalized_tokens.split(normalized, tokens, allow, [&](std::string_view part, std::size_t within) {
        encode_words(part, !vocabulary.marks_in_normalizer && needs_prefix(part, offset + within == 0), tokens);
      });
    });
    if (bos && vocabulary.bos && (tokens.empty() || tokens.front() != vocabulary.bos)) {
      tokens.insert(tokens.begin(), *vocabulary.bos);
    }
    return tokens;
  }

 private:
  bool needs_prefix(std::string_view text, bool is_first) const {
    if (is_first && continues) return false;
    const bool has_space = text.starts_with(' ') || (!vocabulary.byte_level && text.starts_with(space_mark));
    switch (vocabulary.space_prefix) {
      case SpacePrefix::first:
        return is_first && !has_space;
      case SpacePrefix::each:
        return !has_space;
      case SpacePrefix::always:
        return true;
      case SpacePrefix::unstated:
        return !(chat && has_space);
      default:
        return false;
    }
  }

  void encode_words(std::string_view part, bool prefix, std::vector<Token>& tokens) const {
    std::string text = std::string(prefix ? " " : "").append(part);
    if (!vocabulary.byte_level) text = replace_all(text, " ", space_mark);
    std::vector<std::string_view> words{text};
    for (const Pattern& pattern : vocabulary.patterns) words = pattern.split(words);
    for (const std::string_view word : words) {
      if (vocabulary.byte_level) {
        vocabulary.bpe.encode(bytes_to_letters(word), tokens);
      } else {
        encode_marked(word, tokens);
      }
    }
  }

  /// SentencePiece takes a whole text as one word. Cutting it where no merge can reach gives the same tokens sooner.
  void encode_marked(std::string_view text, std::vector<Token>& tokens) const {
    std::size_t begin = 0;
    if (vocabulary.cut_at_marks || (vocabulary.marks_lead && !vocabulary.bpe.ignore_merges)) {
      for (std::size_t at = 0; (at = text.find(space_mark, at + 1)) != std::string_view::npos;) {
        if (!vocabulary.cut_at_marks && text.substr(0, at).ends_with(space_mark)) continue;
        vocabulary.bpe.encode(text.substr(begin, at - begin), tokens);
        begin = at;
      }
    }
    vocabulary.bpe.encode(text.substr(begin), tokens);
  }
};

}  // namespace chaku::detail
