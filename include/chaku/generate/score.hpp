#pragma once

#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/generate/softmax.hpp"
#include "chaku/session/session.hpp"

namespace chaku {

/// How well a model predicts some tokens.
struct Score {
  std::vector<float> losses{};  ///< minus the log-probability of each token given all before it, in nats

  double total_loss() const { return std::accumulate(losses.begin(), losses.end(), 0.0); }
  /// 0 if there are no losses.
  double mean_loss() const { return losses.empty() ? 0 : total_loss() / static_cast<double>(losses.size()); }
  double perplexity() const { return std::exp(mean_loss()); }
};

namespace detail {

/// Scores `tokens` as the session's continuation, appending the first `count` of them: all, or all but the last.
inline Score score(Session& session, std::span<const Token> tokens, std::size_t count, const Cancel& cancel) {
  require(!tokens.empty(), "there is nothing to score: give at least one token");
  std::vector<Token> text(tokens.begin(), tokens.end());  // `tokens` may be a view of the session's own
  Score result;
  result.losses.reserve(text.size());
  // If the longer text takes LongRoPE's other table, so must the logits that predict its first token.
  const int length = session.size();
  const bool repeats_last = length > 0 && !session.states().serves(length + static_cast<int>(count));
  if (repeats_last) {
    text.insert(text.begin(), session.tokens().back());
    session.rewind(length - 1);
    ++count;
  } else if (length > 0) {
    result.losses.push_back(-log_probability(session.logits(cancel), text.front()));
  }
  std::size_t next = 1;
  const auto add_losses = [&](const Outputs& outputs) {
    for (int row = 0; row < outputs.logits.rows() && next < text.size(); ++row) {
      const Logits logits(outputs.logits.row(row).data(), outputs.logits.cols());
      result.losses.push_back(-log_probability(logits, text[next++]));
    }
  };
  try {
    if (count > 0) session.evaluate(std::span(text).first(count), add_losses, cancel);
  } catch (...) {
    if (repeats_last) session.append(text.front());
    throw;
  }
  return result;
}

}  // namespace detail

/// Appends `tokens` and gives each one's loss, from one causal pass that holds a few rows of logits at a time. Nothing
/// predicts a session's first token, so an empty session gives one loss fewer than there are tokens.
inline Score score(Session& session, std::span<const Token> tokens, const Cancel& cancel = {}) {
  return detail::score(session, tokens, tokens.size(), cancel);
}

/// Scores each continuation of the session's tokens, which are computed once and stay as they are.
inline std::vector<Score> score_continuations(Session& prompt, std::span<const std::vector<Token>> continuations,
                                              const Cancel& cancel = {}) {
  prompt.logits(cancel);
  std::vector<Score> scores;
  scores.reserve(continuations.size());
  for (const std::vector<Token>& tokens : continuations) {
    Session fork = prompt.fork();
    scores.push_back(detail::score(fork, tokens, tokens.size() - 1, cancel));
  }
  return scores;
}

}  // namespace chaku
