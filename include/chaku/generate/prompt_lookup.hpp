#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>

#include "chaku/generate/sampler.hpp"

namespace chaku::detail {

/// Drafts tokens for speculative decoding by prompt lookup: it guesses that a text will go on as it did after an
/// earlier occurrence of its last few tokens. Where an edit breaks a long copy, it expects the copy to go on nearby.
///
/// Its confidence is how often a match of that kind and length has been right. It learns that from every token, guessed
/// or not, so it backs off and starts again at no cost.
class PromptLookup {
 public:
  std::optional<Guess> guess(std::span<const Token> text) const {
    const Match match = best_match(text);
    if (match.next == 0) return std::nullopt;
    return Guess{text[match.next], hit_rates_[match.rate_index()]};
  }

  /// Notes that `next` followed `text`.
  void learn(std::span<const Token> text, Token next) {
    const Match match = best_match(text);
    if (match.next == 0) return;
    const bool is_right = text[match.next] == next;
    float& rate = hit_rates_[match.rate_index()];
    rate += ((is_right ? 1.0F : 0.0F) - rate) / 8;
    if (!is_right && match.length == longest) edit_ = {match.next, std::ssize(text)};
  }

 private:
  static constexpr int longest = 8;
  static constexpr int longest_after_edit = 3;  ///< a longer match is likely enough wherever it is
  static constexpr int edit_tokens = 12;        ///< the most that an edit is expected to remove, or to add

  struct Match {
    int length = 0;
    std::ptrdiff_t next = 0;  ///< the position after the earlier occurrence; 0 for none
    bool follows_edit = false;

    int rate_index() const { return follows_edit ? longest + 1 + length : length; }
  };

  /// Where the last long copy broke off: in its source, and in the copy.
  struct Edit {
    std::ptrdiff_t source = 0;
    std::ptrdiff_t copy = 0;
  };

  /// How many of the text's last tokens also come before `next`.
  static int match_length(std::span<const Token> text, std::ptrdiff_t next) {
    int length = 0;
    while (length < longest && length < next && text[next - 1 - length] == text[text.size() - 1 - length]) ++length;
    return length;
  }

  /// The latest of the longest earlier occurrences of the text's end. A scan takes far less time than attention does
  /// over the same positions, so there is no index.
  static Match longest_match(std::span<const Token> text) {
    Match best;
    for (auto next = std::ssize(text) - 1; next > 0 && best.length < longest; --next) {
      if (const int length = match_length(text, next); length > best.length) best = {length, next};
    }
    return best;
  }

  /// Soon after an edit, a short match just beyond it beats one elsewhere. With none, one token has replaced another.
  Match best_match(std::span<const Token> text) const {
    const Match anywhere = longest_match(text);
    const std::ptrdiff_t added = std::ssize(text) - edit_.copy;
    if (edit_.copy == 0 || added < 1 || added > edit_tokens || anywhere.length > longest_after_edit) return anywhere;
    Match nearby{0, edit_.source + 1, true};
    for (auto next = edit_.source + 1; next < std::min(edit_.source + edit_tokens, edit_.copy); ++next) {
      if (const int length = match_length(text, next); length > nearby.length) nearby = {length, next, true};
    }
    const bool is_better = nearby.length > 0 ? nearby.length == anywhere.length : added == 1 && anywhere.length < 2;
    return is_better ? nearby : anywhere;
  }

  /// Moving averages, from a cautious start: by the length of a match, and then by that of one after an edit.
  std::array<float, longest + longest_after_edit + 2> hit_rates_{0,    0.1F, 0.25F, 0.45F, 0.6F,  0.7F, 0.75F,
                                                                 0.8F, 0.9F, 0.5F,  0.75F, 0.85F, 0.9F};
  Edit edit_;
};

}  // namespace chaku::detail
