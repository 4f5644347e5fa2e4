#pragma once

#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/generate/softmax.hpp"
#include "chaku/model/session.hpp"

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
  const std::vector<Token> targets(tokens.begin(), tokens.end());  // `tokens` may be a view of the session's own
  Score result;
  result.losses.reserve(targets.size());
  if (session.size() > 0) result.losses.push_back(-log_probability(session.logits(cancel), targets.front()));
  std::size_t next = 1;
  const auto add_losses = [&](const Outputs& outputs) {
    for (int row = 0; row < outputs.logits.rows() && next < targets.size(); ++row) {
      const Logits logits(outputs.logits.row(row).data(), outputs.logits.cols());
      result.losses.push_back(-log_probability(logits, targets[next++]));
    }
  };
  if (count > 0) session.evaluate(std::span(targets).first(count), add_losses, cancel);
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
