#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "chaku/tokenizer/vocabulary.hpp"

namespace chaku::detail {

/// A sequence, and which of its tokens the model chose.
struct SampledTokens {
  std::vector<Token> tokens{};
  std::vector<bool> is_sampled{};
};

/// A model may write a word in other tokens than the tokenizer does, and encoding its reply again would lose the cache
/// from there on. So this gives `prompt`, but with the model's own tokens wherever `held` has the same text in them.
inline SampledTokens keep_sampled_tokens(std::span<const Token> prompt, std::span<const Token> held,
                                         const std::vector<bool>& is_sampled, const Vocabulary& vocabulary) {
  // Takes the next token's bytes, unless it is one that is more than its text.
  const auto take = [&](std::span<const Token> tokens, std::size_t& at, std::string_view& bytes) {
    if (at == tokens.size() || tokens[at] >= std::ssize(vocabulary.entries)) return false;
    const Vocabulary::Entry& entry = vocabulary.at(tokens[at++]);
    bytes = entry.bytes;
    return !entry.control && !entry.marker && !bytes.empty();
  };
  std::size_t kept = 0;     // of `held`
  std::size_t covered = 0;  // of `prompt`
  // Moves both to the next position where each is at the end of a token, if their text is the same up to there.
  const auto match_by_text = [&] {
    std::size_t i = kept;
    std::size_t j = covered;
    std::string_view old_bytes;
    std::string_view new_bytes;
    do {
      if ((old_bytes.empty() && !take(held, i, old_bytes)) || (new_bytes.empty() && !take(prompt, j, new_bytes)))
        return false;
      const std::size_t size = std::min(old_bytes.size(), new_bytes.size());
      if (old_bytes.substr(0, size) != new_bytes.substr(0, size)) return false;
      old_bytes.remove_prefix(size);
      new_bytes.remove_prefix(size);
    } while (!old_bytes.empty() || !new_bytes.empty());
    if (std::count(is_sampled.begin() + kept, is_sampled.begin() + i, true) == 0) return false;
    kept = i;
    covered = j;
    return true;
  };
  do {
    while (kept < held.size() && covered < prompt.size() && held[kept] == prompt[covered]) ++kept, ++covered;
  } while (match_by_text());

  SampledTokens result{{held.begin(), held.begin() + kept}, is_sampled};
  result.tokens.insert(result.tokens.end(), prompt.begin() + covered, prompt.end());
  result.is_sampled.resize(kept);
  result.is_sampled.resize(result.tokens.size());
  return result;
}

}  // namespace chaku::detail
