#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/tokenizer/vocabulary.hpp"

namespace chaku::detail {

/// Far beyond any context, and small enough that positions in a word fit an `int`.
inline constexpr std::size_t max_text_bytes = std::size_t{1} << 27;

/// Text to tokens, in the steps of the `tokenizers` package: added tokens, normalizer, split into words, BPE.
struct Encoder {
  const Vocabulary& vocabulary;
  /// Whether a control token's text, between these offsets in the text, stands for that token. In a chat it
  /// is asked about markers too.
  std::function<bool(std::size_t, std::size_t)> allow;
  bool chat = false;

  /// `bos` asks for a BOS token in front, unless the text begins with one.
  std::vector<Token> encode(std::string_view text, bool bos) const {
    require(text.size() <= max_text_bytes, "the text has ", text.size(), " bytes, and the limit is ", max_text_bytes);
    require_utf8(text, "the text");
    std::vector<Token> tokens;
    vocabulary.raw_tokens.split(
        text, tokens, [&](const AddedToken& token, std::size_t offset) { return is_allowed(token, offset); },
        [&](std::string_view stretch, std::size_t offset) { encode_stretch(stretch, offset, tokens); });
    if (bos && vocabulary.bos && (tokens.empty() || tokens.front() != vocabulary.bos)) {
      tokens.insert(tokens.begin(), *vocabulary.bos);
    }
    return tokens;
  }

 private:
  /// Where each marker that a chat may make ends in a normalized stretch, in order, and which it is.
  using MarkerEnds = std::vector<std::pair<std::size_t, Token>>;

  bool is_allowed(const AddedToken& token, std::size_t offset) const {
    return !(token.control || (chat && token.marker)) || allow(offset, offset + token.content.size());
  }

  /// `stretch` lies between the tokens that are not normalized, at `offset` in the text.
  void encode_stretch(std::string_view stretch, std::size_t offset, std::vector<Token>& tokens) const {
    MarkerEnds ends;
    const std::string normalized = normalize(stretch, offset, ends);
    const auto accept = [&](const AddedToken& token, std::size_t at) {
      return !(chat && token.marker) ||
             std::binary_search(ends.begin(), ends.end(), std::pair(at + token.content.size(), token.id));
    };
    vocabulary.normalized_tokens.split(normalized, tokens, accept, [&](std::string_view part, std::size_t within) {
      encode_words(part, !vocabulary.marks_in_normalizer && needs_prefix(part, offset + within == 0), tokens);
    });
  }

  /// The normalizer moves offsets, so in a chat it takes the stretch in parts that end with an allowed marker.
  std::string normalize(std::string_view stretch, std::size_t offset, MarkerEnds& ends) const {
    std::string normalized;
    std::size_t done = 0;
    const auto normalize_to = [&](std::size_t end) {
      normalized +=
          vocabulary.normalize(stretch.substr(done, end - done), done == 0 && needs_prefix(stretch, offset == 0));
      done = end;
    };
    for (std::size_t at = 0; chat && at < stretch.size(); at = std::max(at + 1, done)) {
      const AddedToken* marker = vocabulary.normalized_markers.longest_prefix(stretch.substr(at));
      if (marker == nullptr || !is_allowed(*marker, offset + at)) continue;
      normalize_to(at + marker->content.size());
      ends.emplace_back(normalized.size(), marker->id);
    }
    normalize_to(stretch.size());
    return normalized;
  }

  bool needs_prefix(std::string_view text, bool is_first) const {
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
        encode_letters(bytes_to_letters(word), tokens);
      } else {
        encode_marked(word, tokens);
      }
    }
  }

  void encode_letters(std::string_view letters, std::vector<Token>& tokens) const {
    if (vocabulary.letter_patterns.empty()) return merge(letters, tokens);
    std::vector<std::string_view> words{letters};
    for (const Pattern& pattern : vocabulary.letter_patterns) words = pattern.split(words);
    for (const std::string_view word : words) merge(word, tokens);
  }

  /// SentencePiece takes a whole text as one word. Cutting it where no merge can reach gives the same tokens sooner.
  void encode_marked(std::string_view text, std::vector<Token>& tokens) const {
    std::size_t begin = 0;
    if (vocabulary.cut_at_marks || (vocabulary.marks_lead && !vocabulary.bpe.ignore_merges)) {
      for (std::size_t at = 0; (at = text.find(space_mark, at + 1)) != std::string_view::npos;) {
        if (!vocabulary.cut_at_marks && text.substr(0, at).ends_with(space_mark)) continue;
        merge(text.substr(begin, at - begin), tokens);
        begin = at;
      }
    }
    merge(text.substr(begin), tokens);
  }

  void merge(std::string_view word, std::vector<Token>& tokens) const {
    vocabulary.bpe.encode(word, tokens, [&](Token id) { return chat && vocabulary.entries[id].marker; });
  }
};

}  // namespace chaku::detail
