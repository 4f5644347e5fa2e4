#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/generate/generation.hpp"
#include "chaku/generate/guesser.hpp"
#include "chaku/generate/sampler.hpp"
#include "chaku/model/session.hpp"

namespace chaku {

class Generator;

/// Gives each unfinished generator its next token, with one read of the weights for all; their sessions must share a
/// model. Returns whether any is still unfinished. Generators may join and leave between steps. Speculation, which may
/// give several tokens in a step, rests while more than one is unfinished.
inline bool step(std::span<Generator> generators);

/// One session's generation in progress, to be moved on by `step`. The session must outlive it, and stay where it is.
class Generator {
 public:
  explicit Generator(Session& session, GenerateOptions options = {}, OnToken on_token = {})
      : session_(&session), options_(std::move(options)), on_token_(std::move(on_token)), sampler_(options_.sampling) {
    const Config& config = session.model().config();
    detail::require(session.size() > 0, "the prompt is empty: give at least one token");
    detail::validate(options_);
    for (const Token token : options_.end_tokens) detail::check_token(token, config.shape.vocab);
    if (options_.end_tokens.empty()) options_.end_tokens = config.end_tokens;
    if (options_.ignore_end_tokens) options_.end_tokens.clear();
    reserve(std::min(room(session.size()), 4096));
    stop_if_full(session.size());
  }

  bool done() const { return done_; }
  /// The tokens so far. The stop reason holds once `done()`.
  const Generation& result() const { return result_; }

 private:
  friend bool step(std::span<Generator>);

  int count() const { return static_cast<int>(result_.tokens.size()); }

  /// How many more tokens may follow a text of `length`.
  int room(int length) const { return std::min(options_.max_tokens - count(), session_->options().context - length); }

  void reserve(std::size_t tokens) {
    if (options_.log_probabilities) result_.log_probabilities.reserve(tokens);
    result_.tokens.reserve(tokens);
  }

  void stop(StopReason reason) {
    if (!done_) result_.stop_reason = reason;
    done_ = true;
  }

  void stop_if_full(int length) {
    if (room(length) == 0) stop(count() == options_.max_tokens ? StopReason::max_tokens : StopReason::context_full);
  }

  /// Whether the caller has just cancelled.
  bool poll() {
    if (done_ || !options_.cancel || !options_.cancel()) return false;
    stop(StopReason::cancelled);
    return true;
  }

  /// The token to follow `text`. It also makes sure that `emit` can record it without allocating.
  NewToken choose(std::span<const Token> text, const Logits& logits) {
    if (result_.tokens.size() == result_.tokens.capacity()) reserve(2 * result_.tokens.size() + 1);
    const bool edits = options_.repetition_penalty != 1 || options_.edit_logits;
    const Token id = sampler_(edits ? edited(text, logits) : logits, text.size());
    if (options_.speculate > 0) guesser_.learn(text, id);
    return {id, options_.log_probabilities ? log_probability(logits, id) : 0,
            std::find(options_.end_tokens.begin(), options_.end_tokens.end(), id) != options_.end_tokens.end()};
  }

  Logits edited(std::span<const Token> text, const Logits& logits) {
    edited_.assign(logits.data(), logits.data() + logits.size());
    const float penalty = options_.repetition_penalty;
    const auto window = static_cast<std::size_t>(options_.repetition_window);
    for (const Token token : window > 0 && window < text.size() ? text.last(window) : text) {
      edited_[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
    }
    if (options_.edit_logits) options_.edit_logits(text, edited_);
    return {edited_.data(), logits.size()};
  }

  /// Records a token that brings the text to `length`, and shows it to the caller.
  void emit(const NewToken& token, int length) {
    result_.tokens.push_back(token.id);
    if (options_.log_probabilities) result_.log_probabilities.push_back(token.log_probability);
    if (token.is_end) stop(StopReason::end_token);
    if (on_token_ && !on_token_(token)) stop(StopReason::callback);
    stop_if_full(length);
  }

  void take_one(const Logits& logits) {
    const NewToken token = choose(session_->tokens(), logits);
    session_->append(token.id);
    emit(token, session_->size());
  }

  /// Runs the pending token and some guesses in one pass. Each row is sampled just as it would be alone, and counts if
  /// all the guesses before it were chosen. Returns false, having done nothing, if there is no good guess.
  bool take_several(const Cancel& cancel) {
    const int length = session_->size();
    if (options_.speculate == 0 || session_->computed() != length - 1) return false;
    draft_.assign(1, session_->tokens().back());
    guesser_.guess(session_->tokens(), std::min(options_.speculate, room(length) - 1), draft_);
    if (draft_.size() == 1) return false;

    const int before = count();
    const auto check = [&](const Outputs& outputs) {
      for (int row = 0; row < outputs.logits.rows(); ++row) {
        const int taken = count() - before;
        if (done_ || (taken > 0 && result_.tokens.back() != draft_[taken]) || poll()) return;
        if (taken > 0) ++result_.right_guesses;
        const Logits logits(outputs.logits.row(row).data(), outputs.logits.cols());
        emit(choose(session_->tokens().first(length + taken), logits), length + taken + 1);
      }
    };
    // Whatever happens, the session ends up with the tokens that were chosen and no others.
    const auto settle = [&] {
      session_->rewind(std::min(session_->size(), length + count() - before - 1));
      if (session_->size() < length) session_->append(draft_.front());
      session_->append(std::span(result_.tokens).subspan(before + session_->size() - length));
    };
    result_.guesses += static_cast<int>(draft_.size()) - 1;
    session_->rewind(length - 1);
    try {
      session_->evaluate(draft_, check, cancel);
    } catch (...) {
      settle();
      throw;
    }
    settle();
    return true;
  }

  Session* session_;
  GenerateOptions options_;
  OnToken on_token_;
  Sampler sampler_;
  detail::Guesser guesser_;
  Generation result_;
  bool done_ = false;
  // Kept between steps, so that a step allocates nothing.
  std::vector<float> edited_;
  std::vector<Token> draft_;
  std::vector<Session*> batch_;
};

inline bool step(std::span<Generator> generators) {
  for (Generator& generator : generators) {
    generator.stop_if_full(generator.session_->size());
    generator.poll();
  }
  const auto is_running = [](const Generator& generator) { return !generator.done(); };
  const auto first = std::find_if(generators.begin(), generators.end(), is_running);
  if (first == generators.end()) return false;
  std::vector<Session*>& batch = first->batch_;
  batch.clear();
  for (const Generator& generator : generators) {
    if (is_running(generator)) batch.push_back(generator.session_);
  }

  bool cancelled = false;
  const auto poll_all = [&] {
    for (Generator& generator : generators) cancelled = generator.poll() || cancelled;
    return cancelled;
  };
  const Cancel cancel = std::cref(poll_all);
  try {
    if (batch.size() > 1 || !first->take_several(cancel)) {
      advance_all(batch, cancel);
      for (Generator& generator : generators) {
        if (is_running(generator)) generator.take_one(generator.session_->logits());
      }
    }
  } catch (const Error& error) {
    if (!cancelled || error.code() != ErrorCode::cancelled) throw;
    return step(generators);  // without those that were cancelled
  }
  return std::any_of(generators.begin(), generators.end(), is_running);
}

/// Computes the session's pending tokens and continues its text. Every new token is appended to the session, and the
/// last stays pending. If a callback throws, the session holds the tokens chosen so far, and can go on.
inline Generation generate(Session& session, const GenerateOptions& options = {}, const OnToken& on_token = {}) {
  // By reference, so that a callback with a state of its own is not copied.
  Generator generator(session, options, on_token ? OnToken(std::cref(on_token)) : OnToken());
  while (step({&generator, 1})) {
  }
  return generator.result();
}

}  // namespace chaku
