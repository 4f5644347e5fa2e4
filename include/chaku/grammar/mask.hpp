#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/base/wide_vectors.hpp"
#include "chaku/grammar/token_index.hpp"

namespace chaku::detail::schema {

/// `update` is a copy, so that a compiler sees that no store changes it.
template <class Value, class Input, class Update>
[[gnu::always_inline]] inline void update_run(Value* __restrict values, const Input* __restrict inputs,
                                              std::size_t size, Update update) {
  for (std::size_t i = 0; i < size; ++i) values[i] = update(values[i], inputs[i]);
}

/// Sets `values[i] = update(values[i], inputs[i])` as far as both go, in runs of a fixed length, which compilers
/// vectorise at -O2.
template <class Value, class Input, class Update>
void update_each(std::span<Value> values, std::span<const Input> inputs, const Update& update) {
  with_wide_vectors([=] {
    constexpr std::size_t run = 64;
    const std::size_t size = std::min(values.size(), inputs.size());
    const std::size_t whole = size / run * run;
    for (std::size_t at = 0; at < whole; at += run) update_run(values.data() + at, inputs.data() + at, run, update);
    update_run(values.data() + whole, inputs.data() + whole, size - whole, update);
  });
}

/// The `edit_logits` of one sequence: it follows the tokens after a prompt, and masks those that may not come next.
/// A copy has a state of its own.
template <class = void>
class Mask {
 public:
  /// `start` is a matcher over `graph`, as it is after the prompt.
  Mask(std::shared_ptr<const TokenIndex<>> index, std::shared_ptr<const ReplyGraph> graph, const ReplyMatcher<>& start,
       std::size_t prompt_size, std::vector<Token> end_tokens)
      : index_(std::move(index)),
        graph_(std::move(graph)),
        prompt_size_(prompt_size),
        end_tokens_(std::move(end_tokens)),
        start_(start),
        matcher_(start),
        stack_{start} {}

  /// Returns whether the text is free there.
  bool operator()(std::span<const Token> text, std::span<float> logits) {
    require(text.size() >= prompt_size_, "the text is shorter than the prompt that its constraint was set up for");
    catch_up(text.subspan(prompt_size_));
    const std::size_t size = std::max(logits.size(), index_->texts.size());
    // Most tokens of a string or of free text leave the mask as it was.
    if (!is_marked(marked_for_, allowed_, size) && !take_spare(size)) {
      marked_for_.reset();
      allowed_.assign(size, 0);
      mark_readable();
      marked_for_ = matcher_;
    }
    for (const Token token : end_tokens_) allowed_.at(token) = matcher_.is_complete() ? 1 : 0;
    require(
        apply(logits),
        "there is no token to choose: each one that the constraint allows is masked, or missing from the vocabulary");
    return matcher_.is_free();
  }

 private:
  struct Spare {
    std::optional<ReplyMatcher<>> marked_for;
    std::vector<std::uint8_t> allowed;
  };

  void catch_up(std::span<const Token> reply) {
    if (reply.size() < tokens_.size() || !std::equal(tokens_.begin(), tokens_.end(), reply.begin())) tokens_.clear();
    // The tokens are put back only once all are read, so that after an error the next call starts over.
    std::vector<Token> tokens = std::exchange(tokens_, {});
    if (tokens.empty()) matcher_ = start_;
    for (const Token token : reply.subspan(tokens.size())) {
      const bool has_text = token >= 0 && token < std::ssize(index_->texts) && !includes(end_tokens_, token);
      require(!has_text || matcher_.read(index_->texts[token]), "the token ", token, " breaks the constraint");
      tokens.push_back(token);
    }
    tokens_ = std::move(tokens);
  }

  bool is_marked(const std::optional<ReplyMatcher<>>& marked_for, std::span<const std::uint8_t> allowed,
                 std::size_t size) const {
    return marked_for && allowed.size() == size && matcher_.reads_like(*marked_for);
  }

  /// Raw text goes back and forth between a few masks, as each line end or `<` may begin a tag. This swaps the last one
  /// for the spare that fits, and returns true, or else for the oldest.
  bool take_spare(std::size_t size) {
    if (!matcher_.is_in_pairs()) return false;
    auto spare =
        std::ranges::find_if(spares_, [&](const Spare& one) { return is_marked(one.marked_for, one.allowed, size); });
    const bool fits = spare != spares_.end();
    if (!fits) spare = spares_.begin();
    std::swap(spare->marked_for, marked_for_);
    std::swap(spare->allowed, allowed_);
    std::rotate(spare, spare + 1, spares_.end());
    return fits;
  }

  void mark_readable() {
    stack_[0] = matcher_;
    if (matcher_.is_free()) {
      std::copy(index_->is_free_text.begin(), index_->is_free_text.end(), allowed_.begin());
      index_->leaving_free_text.mark_readable(stack_, allowed_);
      stack_[0] = matcher_;
      index_->all.unmark_refused(stack_, allowed_, [](const ReplyMatcher<>& matcher) { return matcher.is_in_word(); });
    } else if (matcher_.is_in_string()) {
      index_->other_in_strings.mark_readable(stack_, allowed_);
      mark_plain();
      unmark_used();
    } else if (matcher_.is_in_pairs()) {
      mark_in_pairs();
    } else {
      index_->all.mark_readable(stack_, allowed_);
    }
  }

  void mark_in_pairs() {
    if (const std::optional<TextStops> stops = matcher_.pairs().free_text_stops()) {
      const TextTokens<>& tokens = index_->text_tokens(*stops);
      std::copy(tokens.is_text.begin(), tokens.is_text.end(), allowed_.begin());
      return tokens.others.mark_readable(stack_, allowed_);
    }
    int longest = 0;
    const std::optional<TextStops> stops = stack_[0].pairs().split_off_open_strings(
        [&](const StringRule<>& rule, int state, int length) { mark_open_string(rule, state, length, longest); });
    if (!stops) return index_->all.mark_readable(stack_, allowed_);
    mark_plain_up_to(longest);
    const TextTokens<>& tokens = index_->text_tokens(*stops);
    update_each(std::span(allowed_), std::span(tokens.is_text),
                [](std::uint8_t allowed, std::uint8_t is_text) { return allowed & is_text; });
    index_->all.mark_readable(stack_, allowed_);  // for all that was not split off
    stack_[0] = matcher_;
    tokens.others.mark_readable(stack_, allowed_);
    unmark_used();
  }

  void unmark_used() {
    stack_[0] = matcher_;
    const auto may_run_out = [](const ReplyMatcher<>& matcher) { return matcher.may_run_out(); };
    if (may_run_out(matcher_)) index_->all.unmark_refused(stack_, allowed_, may_run_out);
  }

  /// It takes no heed of the strings that are used or excluded.
  void mark_plain() {
    int longest = 0;
    const bool has_words = stack_[0].json().split_off_open_strings(
        [&](const StringRule<>& rule, int state, int length) { mark_open_string(rule, state, length, longest); });
    mark_plain_up_to(longest);
    if (has_words && longest < TokenIndex<>::not_plain) index_->all.mark_readable(stack_, allowed_);
  }

  /// A string without a pattern only raises `longest`, to the characters that it has room for.
  void mark_open_string(const StringRule<>& rule, int state, int length, int& longest) {
    if (rule.dfa() == nullptr) {
      longest = std::max(longest, rule.max_length() - length);
    } else if (longest < TokenIndex<>::not_plain) {
      index_->groups_for(*rule.dfa())->mark_readable(rule, state, length, allowed_);
    }
  }

  void mark_plain_up_to(int longest) {
    if (longest == 0) return;
    const auto length = static_cast<std::uint16_t>(std::min(longest, TokenIndex<>::not_plain - 1));
    update_each(std::span(allowed_), std::span(index_->plain_lengths),
                [=](std::uint8_t allowed, std::uint16_t own) { return allowed | (own <= length ? 1 : 0); });
  }

  /// Returns whether any token is left. It works on bits, as -ffast-math may drop an infinity.
  bool apply(std::span<float> logits) const {
    constexpr std::uint32_t minus_infinity = 0xFF800000;
    update_each(logits, std::span(allowed_), [](float logit, std::uint8_t allowed) {
      return std::bit_cast<float>(((std::bit_cast<std::uint32_t>(logit) ^ minus_infinity) & (0U - allowed)) ^
                                  minus_infinity);
    });
    const auto* const end = allowed_.data() + logits.size();
    for (const auto* at = allowed_.data(); at != end; ++at) {
      at = static_cast<const std::uint8_t*>(std::memchr(at, 1, end - at));
      if (at == nullptr) break;
      if (std::bit_cast<std::uint32_t>(logits[at - allowed_.data()]) != minus_infinity) return true;
    }
    return false;
  }

  std::shared_ptr<const TokenIndex<>> index_;
  std::shared_ptr<const ReplyGraph> graph_;
  std::size_t prompt_size_;
  std::vector<Token> end_tokens_;
  ReplyMatcher<> start_;
  ReplyMatcher<> matcher_;  // after `tokens_`
  std::vector<Token> tokens_;
  std::vector<ReplyMatcher<>> stack_;
  std::vector<std::uint8_t> allowed_;
  std::optional<ReplyMatcher<>> marked_for_;  // the matcher that `allowed_` is for
  std::array<Spare, 4> spares_;               // the oldest first
};

}  // namespace chaku::detail::schema
