#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/text/schema/dfa.hpp"

namespace chaku::detail::schema {

/// The strings of some lengths, in code points, that a DFA accepts. Without a DFA there is one state, 0.
class StringRule {
 public:
  StringRule() = default;

  [[gnu::cold]] StringRule(int min_length, int max_length, std::shared_ptr<const Dfa> dfa, Budget& budget)
      : min_length_(min_length), max_length_(max_length), dfa_(std::move(dfa)) {
    if (!dfa_ || min_length > max_length) return;
    const std::size_t states = dfa_->states();
    budget.spend((min_length + std::size_t{1}) * states * (dfa_->classes() + 4));
    distances_.assign(min_length * states, unlimited);
    distances_.insert(distances_.end(), dfa_->distances().begin(), dfa_->distances().end());
    for (int length = min_length - 1; length >= 0; --length) {
      for (int state = 0; state < dfa_->states(); ++state) {
        int& fewest = distances_[length * states + state];
        for (int character_class = 0; character_class < dfa_->classes(); ++character_class) {
          const int rest = distance(dfa_->next(state, character_class), length + 1);
          if (rest != unlimited) fewest = std::min(fewest, rest + 1);
        }
      }
    }
  }

  const Dfa* dfa() const { return dfa_.get(); }
  int max_length() const { return max_length_; }

  int next(int state, char32_t code) const { return dfa_ ? dfa_->next(state, dfa_->class_of(code)) : 0; }

  /// Whether a string that is in `state` after `length` characters can still be finished.
  bool is_live(int state, int length) const {
    if (min_length_ > max_length_) return false;
    const int rest = dfa_ ? distance(state, length) : 0;
    return rest != unlimited && rest <= max_length_ - length;
  }

  /// Whether it can be after one more character, from `first` to `last`.
  bool may_take(int state, int length, char32_t first, char32_t last) const {
    if (!dfa_) return length < max_length_;
    return dfa_->any_class(first, last, [&](int next) { return is_live(dfa_->next(state, next), length + 1); });
  }

  /// Of a live string.
  bool may_end(int state, int length) const { return length >= min_length_ && (!dfa_ || distance(state, length) == 0); }

  bool accepts(std::string_view text) const {
    int state = 0;
    int length = 0;
    for (; !text.empty() && is_live(state, length); ++length) {
      const Character character = first_character(text);
      state = next(state, character.code);
      text.remove_prefix(character.size);
    }
    return is_live(state, length) && may_end(state, length);
  }

 private:
  int distance(int state, int length) const {
    return state == Dfa::dead ? unlimited : distances_[std::min(length, min_length_) * dfa_->states() + state];
  }

  int min_length_ = 0;
  int max_length_ = unlimited;
  std::shared_ptr<const Dfa> dfa_;
  std::vector<int>
      distances_;  // [min_length + 1, states]: the fewest characters to an accepted string that is long enough
};

}  // namespace chaku::detail::schema
