#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "chaku/base/types.hpp"

namespace chaku::detail {

/// Drafts tokens for speculative decoding by prompt lookup: it guesses that a text will go on as it did after an
/// earlier occurrence of its last few tokens.
///
/// A wrong guess costs a row in a pass, so the drafter tracks how often a match of each length has been right. It
/// learns that from every token, guessed or not, so it backs off and starts again at no cost.
class Drafter {
 public:
  /// Appends to `guesses` the tokens likely enough to follow `text`, at most `limit` of them.
  void guess(std::span<const Token> text, int limit, std::vector<Token>& guesses) const {
    const Match match = longest_match(text);
    float all_right = 1;
    for (int i = 0; i < limit && match.length > 0; ++i) {
      all_right *= hit_rates_[match.length + i < longest ? match.length + i : longest];
      if (all_right < worth_a_row) return;
      guesses.push_back(text[match.next + i % (text.size() - match.next)]);  // past the end, the text is in a loop
    }
  }

  /// Notes that `next` followed `text`.
  void learn(std::span<const Token> text, Token next) {
    const Match match = longest_match(text);
    float& rate = hit_rates_[match.length];
    if (match.length > 0) rate += ((text[match.next] == next ? 1.0F : 0.0F) - rate) / 8;
  }

 private:
  static constexpr int longest = 8;
  /// Above the cost of one more row, as a fraction of a pass of one, even for a small model.
  static constexpr float worth_a_row = 0.4F;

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
