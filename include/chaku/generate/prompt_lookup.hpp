#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>

#include "chaku/generate/sampler.hpp"

namespace chaku::detail {

/// Drafts tokens for speculative decoding by prompt lookup: it guesses that a text will go on as it did after an
/// earlier occurrence of its last few tokens.
///
/// Its confidence is how often a match of that length has been right. It learns that from every token, guessed or not,
/// so it backs off and starts again at no cost.
class PromptLookup {
 public:
  std::optional<Guess> guess(std::span<const Token> text) const {
    const Match match = longest_match(text);
    if (match.length == 0) return std::nullopt;
    return Guess{text[match.next], hit_rates_[match.length]};
  }

  /// Notes that `next` followed `text`.
  void learn(std::span<const Token> text, Token next) {
    const Match match = longest_match(text);
    float& rate = hit_rates_[match.length];
    if (match.length > 0) rate += ((text[match.next] == next ? 1.0F : 0.0F) - rate) / 8;
  }

 private:
  static constexpr int longest = 8;

  struct Match {
    int length = 0;
    std::size_t next = 0;  ///< the position after the earlier occurrence
  };

  /// The latest of the longest earlier occurrences of the text's end. A scan takes far less time than attention does
  /// over the same positions, so there is no index.
  static Match longest_match(std::span<const Token> text) {
    Match best;
    for (auto next = std::ssize(text) - 1; next > 0 && best.length < longest; --next) {
      int length = 0;
      while (length < longest && length < next && text[next - 1 - length] == text[text.size() - 1 - length]) ++length;
      if (length > best.length) best = {length, static_cast<std::size_t>(next)};
    }
    return best;
  }

  /// By the length of the match: a moving average, from a cautious start.
  std::array<float, longest + 1> hit_rates_{0, 0.1F, 0.25F, 0.45F, 0.6F, 0.7F, 0.75F, 0.8F, 0.9F};
};

}  // namespace chaku::detail
