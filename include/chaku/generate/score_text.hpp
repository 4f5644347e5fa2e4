#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "chaku/generate/score.hpp"

namespace chaku {

/// How `score_text` cuts a text.
struct WindowOptions {
  int window = 512;  ///< the most tokens that the model sees at once
  int overlap = 0;   ///< of the tokens before, how many begin a window as its context, and are not scored again
  /// Told the fraction of the text that has been scored. Returning false cancels.
  std::function<bool(double)> progress{};
};

/// A model's `Score` on a text, beside another's.
struct Comparison {
  Score score{};
  Score reference{};
  std::vector<float> divergences{};  ///< one to each loss: `kl_divergence` of the two predictions

  /// 0 if there are none.
  double mean_divergence() const {
    const double total = std::accumulate(divergences.begin(), divergences.end(), 0.0);
    return divergences.empty() ? 0 : total / static_cast<double>(divergences.size());
  }
};

namespace detail {

/// Calls `visit(context, inputs, targets)` for each window. The logits after `inputs[i]` predict `targets[i]`.
template <class Visit>
void for_each_window(const Model& model, std::span<const Token> text, const WindowOptions& options,
                     const Visit& visit) {
  require(text.size() >= 2, "there is nothing to score: give at least two tokens");
  for (const Token token : text) check_token(token, model.config().shape.vocab);
  const bool has_bos = model.config().bos_token == text.front();
  const int most = options.window - (has_bos ? 2 : 1);
  require(most >= 0, "a window of ", options.window, " tokens is too short");
  require(options.overlap >= 0 && options.overlap <= most, "the overlap must be from 0 to ", most, " tokens, not ",
          options.overlap);
  for (std::size_t done = 0; done + 1 < text.size();) {
    std::vector<Token> context;
    if (has_bos && done > 0) context.push_back(text.front());
    const std::span<const Token> before = text.first(done).last(done > 0 ? options.overlap : 0);
    context.insert(context.end(), before.begin(), before.end());
    const std::size_t count = std::min(options.window - context.size(), text.size() - 1 - done);
    visit(context, text.subspan(done, count), text.subspan(done + 1, count));
    done += count;
    if (options.progress && !options.progress(static_cast<double>(done) / static_cast<double>(text.size() - 1))) {
      fail(ErrorCode::cancelled, "the scoring was cancelled");
    }
  }
}

/// Appends `inputs` to the session, adds their targets' losses to `score`, and shows `visit` each one's logits.
template <class Visit>
void add_losses(Session& session, std::span<const Token> inputs, std::span<const Token> targets, Score& score,
                const Visit& visit) {
  int index = 0;
  session.evaluate(inputs, [&](const Outputs& outputs) {
    for (int row = 0; row < outputs.logits.rows(); ++row, ++index) {
      const Logits logits(outputs.logits.row(row).data(), outputs.logits.cols());
      score.losses.push_back(-log_probability(logits, targets[index]));
      visit(index, logits);
    }
  });
}

/// An empty session of the same model and options, but for `context`.
inline Session session_like(const Session& other, std::span<const Token> context) {
  Session session(other.model(), other.options());
  session.append(context);
  return session;
}

}  // namespace detail

/// The loss of each token of `text` but the first, which may be longer than the context. It is read a window at a time,
/// each in a new session of `like`'s model and options. If the text begins with the model's BOS, so does every window.
inline Score score_text(const Session& like, std::span<const Token> text, const WindowOptions& options = {}) {
  Score score;
  detail::for_each_window(like.model(), text, options, [&](const auto& context, auto inputs, auto targets) {
    Session session = detail::session_like(like, context);
    detail::add_losses(session, inputs, targets, score, [](int, const Logits&) {});
  });
  return score;
}

/// The same for two models, or two cache types, with how far the predictions of `like`'s are from `reference`'s.
inline Comparison compare_text(const Session& like, const Session& reference, std::span<const Token> text,
                               const WindowOptions& options = {}) {
  constexpr std::size_t most_rows = 256;  // of the reference's logits in memory
  const int vocab = like.model().config().shape.vocab;
  detail::require(reference.model().config().shape.vocab == vocab, "the reference has a vocabulary of ",
                  reference.model().config().shape.vocab, " tokens, but the model has ", vocab);
  Comparison result;
  std::vector<float> expected(std::min(most_rows, text.size()) * vocab);
  const auto row = [&](std::size_t index) { return &expected[index * vocab]; };
  detail::for_each_window(like.model(), text, options, [&](const auto& context, auto inputs, auto targets) {
    Session own = detail::session_like(like, context);
    Session other = detail::session_like(reference, context);
    for (Session* session : {&own, &other}) session->plan_length(static_cast<int>(context.size() + inputs.size()));
    for (std::size_t first = 0; first < inputs.size(); first += most_rows) {
      const auto some = inputs.subspan(first, std::min(most_rows, inputs.size() - first));
      detail::add_losses(other, some, targets.subspan(first), result.reference,
                         [&](int index, const Logits& logits) { std::copy_n(logits.data(), vocab, row(index)); });
      detail::add_losses(own, some, targets.subspan(first), result.score, [&](int index, const Logits& logits) {
        result.divergences.push_back(kl_divergence(Logits(row(index), vocab), logits));
      });
    }
  });
  return result;
}

}  // namespace chaku
