#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "chaku/base/loops.hpp"
#include "chaku/generate/speculation.hpp"

namespace chaku::detail {

CHAKU_INLINE double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// A step with the guesses so far: the tokens that it is expected to give, and its time.
struct Speculation::Plan {
  /// Until a pass has been timed, a row has its usual price, and drafting has none.
  Plan(const PassCost& pass, int rows)
      : is_timed(pass.is_known() && pass.of(rows) > 0),
        sequences(rows),
        tokens(rows),
        seconds(is_timed ? pass.of(rows) : rows + 5),
        row_seconds(is_timed ? pass.of_one_more_row() : 1) {}

  double tokens_in(double time) const { return is_timed ? time * tokens / seconds : 0; }

  /// Within bounds, so that a noisy clock neither lets wild guesses in nor keeps likely ones out.
  double row_price() const { return std::clamp(row_seconds * tokens / seconds, 0.15, sequences / (sequences + 0.25)); }

  bool is_timed;
  int sequences;
  double tokens;
  double seconds;
  double row_seconds;
};

CHAKU_INLINE Speculation::Speculation(std::shared_ptr<SequenceDrafter> drafter, int most_guesses,
                                      std::shared_ptr<SequenceDrafter> lookup)
    : main_{std::move(drafter)}, lookup_{std::move(lookup)}, most_guesses_(most_guesses), limit_(most_guesses) {
  confidences_.reserve(most_guesses);
}

CHAKU_INLINE bool Speculation::begin(Session& session, int tokens_left, const Cancel& cancel) {
  if (limit_ == 0 || tokens_left < 2 || session.options().chunk < 2) return false;
  session_ = &session;
  cancel_ = &cancel;
  tokens_left_ = tokens_left;
  is_drafting_ = true;
  attempt([&] {
    if (std::cmp_greater(session.size() + most_guesses_, text_.capacity())) {  // so that a step seldom allocates
      text_.reserve(std::max(2 * session.size(), std::min(session.options().context, 1 << 15)) + most_guesses_);
    }
    text_.assign(session.tokens().begin(), session.tokens().end());
    start_ = text_.size() - 1;
  });
  return true;
}

CHAKU_INLINE void Speculation::end() {
  confidences_.clear();
  start_ = guesses_ = judged_ = 0;
  reached_ = 1;
  is_drafting_ = looks_up_ = is_probing_ = false;
  error_ = nullptr;
}

/// What a drafter throws ends its own generation, and the others go on.
template <class Work>
void Speculation::attempt(const Work& work) {
  try {
    const Busy busy = session_->hold();
    work();
  } catch (...) {
    error_ = std::current_exception();
    is_drafting_ = false;
  }
}

CHAKU_INLINE void Speculation::check() const {
  if (error_) std::rethrow_exception(error_);
}

/// A round gives each sequence that wants it one more guess, with one pass of the draft model for them all.
CHAKU_INLINE void Speculation::draft_all(std::span<Speculation* const> all, int rows,
                                         std::vector<SequenceDrafter*>& drafters, Clock clock) {
  if (all.empty()) return;
  Plan plan(all.front()->pass_, rows);
  const auto is_drafting = [](const Speculation* one) { return one->is_drafting_; };
  const auto is_peer = [](const Speculation* one) { return one->is_drafting_ && one->runs_model_; };
  while (any_of(all, is_drafting)) {
    const auto peers = static_cast<int>(std::count_if(all.begin(), all.end(), is_peer));
    drafters.clear();
    const void* shared_model = nullptr;
    for (Speculation* one : all) {
      one->is_drafting_ = one->is_drafting_ && one->wants_guess(plan, one->runs_model_ ? peers : 1);
      if (!one->is_drafting_) continue;
      const double start = clock();
      one->attempt([&] {
        SequenceDrafter* const drafter = one->source().drafter.get();
        const void* const model = drafter->prepare(one->text_, one->tokens_left_, *one->cancel_);
        one->runs_model_ = model != nullptr;
        if (shared_model == nullptr) shared_model = model;
        if (model != nullptr && model == shared_model) drafters.push_back(drafter);
      });
      one->own_seconds_ = clock() - start;
    }
    const double start = clock();
    try {
      if (!drafters.empty()) drafters.front()->run(drafters);
    } catch (...) {  // one that is left unfinished runs alone next, and so its error stays its own
    }
    const double shared_seconds = clock() - start;
    if (plan.is_timed) plan.seconds += shared_seconds;
    for (Speculation* one : all) {
      if (one->is_drafting_) one->attempt([&] { one->take_guess(plan, shared_seconds, clock); });
    }
  }
}

/// `peers` sequences share the time of a guess.
CHAKU_INLINE bool Speculation::wants_guess(const Plan& plan, int peers) {
  // The sequences have even shares of the rows that are left.
  const int rows_each = std::min(session_->options().chunk, most_rows) / plan.sequences;
  if (guesses_ >= std::min({limit_, tokens_left_ - 1, rows_each - 1})) return false;
  if (source().drafter->is_free()) return true;
  const double cost = plan.tokens_in(guess_seconds_.value()) / peers;
  const double gain = main_.calibration.expected_gain(reached_, plan.row_price()) - cost;
  if (guesses_ == 0 && lookup_.drafter) {
    const std::optional<Guess> guess = lookup_.drafter->guess(text_);
    looks_up_ = guess && guess->confidence - plan.row_price() > std::max(gain, 0.0);
  }
  if (looks_up_ || gain > 0) return true;
  // A drafter that would lose even if it were always right is not worth a probe, once its time is sure.
  is_probing_ = guesses_ == 0 && probe_seconds_ >= 0 && (cost + plan.row_price() < 1 || guess_seconds_.count() < 4);
  return is_probing_;
}

CHAKU_INLINE void Speculation::take_guess(Plan& plan, double shared_seconds, Clock clock) {
  const double start = clock();
  const std::optional<Guess> guess = source().drafter->guess(text_);
  const double seconds = clock() - start + (runs_model_ ? shared_seconds : 0);
  // Catching up with a long text, in `prepare`, is not what the next guess will cost. Nor is a wait for the CPU.
  if (!looks_up_)
    guess_seconds_.add(guess_seconds_.count() < 4 ? seconds : std::min(seconds, 2 * guess_seconds_.value()));
  if (std::exchange(is_probing_, false)) probe_seconds_ -= seconds + own_seconds_;
  is_drafting_ = guess.has_value();
  if (!guess) return;
  const int vocab = session_->model().config().shape.vocab;
  require(guess->token >= 0 && guess->token < vocab, "the drafter guessed the token ", guess->token,
          ", which is outside the vocabulary of 0 to ", vocab - 1);
  require(is_within(guess->confidence, 0, 1), "a guess's confidence must be from 0 to 1, not ", guess->confidence);
  text_.push_back(guess->token);
  confidences_.push_back(guess->confidence);
  reached_ *= source().calibration.chance(guess->confidence);
  is_drafting_ = reached_ >= plan.row_price();
  if (!is_drafting_) return;
  ++guesses_;
  plan.tokens += reached_;
  plan.seconds += plan.row_seconds;
}

CHAKU_INLINE void Speculation::time_pass(int rows, double seconds) {
  constexpr double share_for_probes = 0.02;
  if (main_.drafter == nullptr) return;
  pass_.add(rows, seconds);
  probe_seconds_ = std::min(0.0, probe_seconds_ + share_for_probes * seconds);
}

/// A guess that got no row is judged too, if those before it were right.
CHAKU_INLINE void Speculation::learn(std::span<const Token> text, Token next) {
  if (main_.drafter == nullptr) return;
  main_.drafter->learn(text, next);
  if (lookup_.drafter) lookup_.drafter->learn(text, next);
  if (judged_ >= std::ssize(confidences_) || text.size() != start_ + 1 + judged_) return;
  const bool is_right = text_[text.size()] == next;
  source().calibration.add(confidences_[judged_], is_right);
  judged_ = is_right ? judged_ + 1 : static_cast<int>(confidences_.size());
}

}  // namespace chaku::detail
