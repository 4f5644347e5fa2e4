#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "chaku/generate/softmax.hpp"
#include "chaku/serve/request.hpp"

namespace chaku::detail {

/// Adds the likeliest tokens to a score that is from these logits. Of equal logits, the lower id ranks first.
inline ScoredToken with_top_tokens(TokenScore score, std::span<const float> logits, int top_tokens) {
  ScoredToken scored{score};
  std::vector<TokenScore>& top = scored.top;  // with logits, until the end
  if (top_tokens == 0) return scored;
  std::vector<float> maxima(ceil_div(logits.size(), logit_run));
  likeliest(logits, maxima.data());
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (token % logit_run == 0 && std::ssize(top) == top_tokens &&
        maxima[token / logit_run] <= top.back().log_probability) {
      token += logit_run - 1;
      continue;
    }
    if (std::ssize(top) == top_tokens) {
      if (logits[token] <= top.back().log_probability) continue;
      top.pop_back();
    }
    const auto rank = std::ranges::upper_bound(top, logits[token], std::greater(), &TokenScore::log_probability);
    top.insert(rank, {token, logits[token]});
  }
  for (TokenScore& other : top)
    other.log_probability = other.log_probability - logits[score.id] + score.log_probability;
  return scored;
}

/// Adds a score to `scores` for each of `targets`, from the row of `hidden` that predicts it.
inline void score_tokens(const Model& model, std::span<float> hidden, std::span<const Token> targets, int top_tokens,
                         std::vector<ScoredToken>& scores) {
  constexpr int most_rows = 64;
  const Shape& shape = model.config().shape;
  const Rows rows(hidden.data(), static_cast<int>(targets.size()), shape.hidden);
  std::vector<float> memory(static_cast<std::size_t>(std::min(rows.rows, most_rows)) * shape.vocab);
  for (int first = 0; first < rows.rows; first += most_rows) {
    const Rows logits(memory.data(), std::min(most_rows, rows.rows - first), shape.vocab);
    logits_of(model, rows.middle(first, logits.rows), logits);
    for (int row = 0; row < logits.rows; ++row) {
      const Logits own(logits.row(row), shape.vocab);
      const Token id = targets[first + row];
      scores.push_back(with_top_tokens({id, log_probability(own, id)}, span_of(own), top_tokens));
    }
  }
}

}  // namespace chaku::detail
