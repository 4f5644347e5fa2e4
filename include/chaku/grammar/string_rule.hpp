#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/grammar/dfa.hpp"
#include "chaku/grammar/value_set.hpp"

namespace chaku::detail::schema {

/// The strings of some lengths, in code points, that a DFA accepts, but for some excluded ones. Without a DFA there is
/// one state, 0.
template <class = void>
class StringRule {
 public:
  StringRule() = default;

  [[gnu::cold]] StringRule(int min_length, int max_length, std::shared_ptr<const Dfa<>> dfa, Budget& budget)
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

  /// `texts` are canonical.
  [[gnu::cold]] void exclude(std::vector<std::string> texts, Budget& budget) {
    for (const std::string& text : texts) budget.spend(32 + 4 * text.size());
    std::erase_if(texts, [&](const std::string& text) { return !accepts(text); });
    excluded_ = ValueSet(std::move(texts));
  }

  bool has_exclusions() const { return !excluded_.empty(); }
  const Dfa<>* dfa() const { return dfa_.get(); }
  int max_length() const { return max_length_; }

  /// Whether a string of this length may end or go on just as any longer one in its state.
  bool ignores_length(int length) const { return length >= min_length_ && max_length_ == unlimited; }

  int next(int state, char32_t code) const { return dfa_ ? dfa_->next(state, dfa_->class_of(code)) : 0; }

  /// Whether a string that is in `state` after `length` characters can still be finished, exclusions aside.
  bool is_live(int state, int length) const {
    if (min_length_ > max_length_) return false;
    const int rest = dfa_ ? distance(state, length) : 0;
    return rest != unlimited && rest <= max_length_ - length;
  }

  /// Whether it can be after one more character, from `first` to `last`.
  bool may_take(int state, int length, char32_t first, char32_t last) const {
    if (!dfa_) return length < max_length_;
    return any_run(state, first, last, [&](int next, char32_t, char32_t) { return is_live(next, length + 1); });
  }

  /// Of a live string.
  bool may_end(int state, int length) const { return length >= min_length_ && (!dfa_ || distance(state, length) == 0); }

  /// `text` is canonical.
  bool accepts(std::string_view text) const {
    int state = 0;
    int length = 0;
    for (std::string_view rest = text.substr(1); !rest.empty() && is_live(state, length); ++length) {
      const Character character = first_character(rest);
      state = next(state, character.code);
      rest.remove_prefix(character.size);
    }
    return is_live(state, length) && may_end(state, length) && !excluded_.contains(text);
  }

  /// The beginning of a string, which must become one that is *new*: neither excluded nor `taken`.
  struct Start {
    int state;
    int length;
    std::string_view text;  // canonical; it may be empty if nothing is excluded or taken
    const ValueSet& taken;
  };

  /// Whether all its endings may be ones that are not new.
  bool may_run_out(const Start& start) const {
    return (dfa_ || max_length_ != unlimited) && !start.text.empty() &&
           (excluded_.has_prefix(start.text) || start.taken.has_prefix(start.text));
  }

  bool may_end_new(const Start& start) const {
    return may_end(start.state, start.length) &&
           (start.text.empty() || (!excluded_.contains(start.text) && !start.taken.contains(start.text)));
  }

  bool has_new(const Start& start) const {
    return is_live(start.state, start.length) &&
           (!may_run_out(start) || may_end_new(start) || has_new_after(start, 0, last_code));
  }

  /// The same after one more character, from `first` to `last`. It searches breadth first, along the old strings.
  bool has_new_after(const Start& start, char32_t first, char32_t last) const {
    if (!may_run_out(start)) return may_take(start.state, start.length, first, last);
    struct Old {
      int state;
      int length;
      std::string text;
    };
    for (std::deque<Old> queue{{start.state, start.length, std::string(start.text)}}; !queue.empty();
         queue.pop_front()) {
      const Old& old = queue.front();
      const auto has_new_in = [&](int state, char32_t code, char32_t end) {
        for (; code <= end && is_live(state, old.length + 1); ++code) {
          std::string text = old.text;
          append_character(text, static_cast<std::int32_t>(code));
          const Start longer{state, old.length + 1, text, start.taken};
          if (!may_run_out(longer) || may_end_new(longer)) return true;
          queue.push_back({state, old.length + 1, std::move(text)});
        }
        return false;
      };
      if (any_run(old.state, std::exchange(first, 0), std::exchange(last, last_code), has_new_in)) return true;
    }
    return false;
  }

  /// How many strings there are, or `enough` if there are more.
  [[gnu::cold]] int count(int enough, Budget& budget) const {
    const std::size_t wanted = enough + excluded_.size();
    std::size_t ended = 0;
    std::vector<int> states(is_live(0, 0) ? 1 : 0);  // of the live beginnings of one length
    for (int length = 0; !states.empty() && ended + states.size() < wanted; ++length) {
      std::vector<int> longer;
      for (const int state : states) {
        ended += may_end(state, length) ? 1 : 0;
        any_run(state, 0, last_code, [&](int next, char32_t first, char32_t last) {
          const std::size_t more = is_live(next, length + 1) ? std::min<std::size_t>(last - first + 1, wanted) : 0;
          budget.spend(4 + 16 * more);
          longer.insert(longer.end(), more, next);
          return longer.size() >= wanted;
        });
      }
      states = std::move(longer);
    }
    return static_cast<int>(std::min(ended + states.size(), wanted) - excluded_.size());
  }

 private:
  /// Whether `test(next state, first, last)` holds for any run of the characters that lead to one state.
  template <class Test>
  bool any_run(int state, char32_t first, char32_t last, const Test& test) const {
    if (!dfa_) return test(0, first, last);
    const Alphabet<>& alphabet = dfa_->alphabet();
    for (std::size_t run = alphabet.run_of(first); run < alphabet.cuts.size() && alphabet.cuts[run] <= last; ++run) {
      const char32_t end = run + 1 < alphabet.cuts.size() ? alphabet.cuts[run + 1] - 1 : last_code;
      if (test(dfa_->next(state, alphabet.classes[run]), std::max(first, alphabet.cuts[run]), std::min(last, end)))
        return true;
    }
    return false;
  }

  int distance(int state, int length) const {
    return state == Dfa<>::dead ? unlimited : distances_[std::min(length, min_length_) * dfa_->states() + state];
  }

  int min_length_ = 0;
  int max_length_ = unlimited;
  std::shared_ptr<const Dfa<>> dfa_;
  ValueSet excluded_;
  std::vector<int>
      distances_;  // [min_length + 1, states]: the fewest characters to an accepted string that is long enough
};

}  // namespace chaku::detail::schema
