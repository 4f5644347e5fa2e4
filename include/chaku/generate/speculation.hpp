#pragma once

#include <algorithm>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/generate/drafter.hpp"
#include "chaku/generate/speculation_costs.hpp"

namespace chaku::detail {

/// Seconds since some fixed moment.
using Clock = double (*)();
CHAKU_INLINE double steady_seconds();

/// One generation's speculative decoding: what to guess in each step, and how far.
///
/// A step should give the most tokens a second. So a guess gets a row in the pass if the chance that it and those
/// before it are right is above the row's price: the tokens that the step would otherwise give in that time. The
/// drafter is asked for one more guess only if that is expected to gain more than its own time is worth. When not even
/// a first guess is, speculation rests, and spends a small share of the time on probes that show whether the text has
/// changed.
class Speculation {
 public:
  /// A pass of more rows is a full batch, and has no guess. Each row takes memory for its logits, and by then
  /// arithmetic limits the pass.
  static constexpr int most_rows = 64;

  /// With no drafter, it guesses nothing.
  Speculation() = default;
  /// `lookup`, if there is one, is a second drafter that is free. It takes the steps in which it promises more.
  CHAKU_INLINE Speculation(std::shared_ptr<SequenceDrafter> drafter, int most_guesses,
                           std::shared_ptr<SequenceDrafter> lookup = nullptr);

  /// Allows at most this many guesses in the next steps.
  void limit(int most) { limit_ = std::min(most, most_guesses_); }

  /// Starts a step for a session that has one pending token. Returns false if it cannot guess.
  CHAKU_INLINE bool begin(Session& session, int tokens_left, const Cancel& cancel);

  /// Makes the drafts of those that have begun, for a pass of `rows` sequences. `drafters` is scratch memory.
  CHAKU_INLINE static void draft_all(std::span<Speculation* const> all, int rows,
                                     std::vector<SequenceDrafter*>& drafters, Clock clock = steady_seconds);

  /// Throws what the drafter threw in this step, if anything.
  CHAKU_INLINE void check() const;

  /// The pending token, then the guesses to be checked; empty if there are none.
  std::span<const Token> draft() const { return std::span(text_).subspan(start_, guesses_ > 0 ? guesses_ + 1 : 0); }

  /// Notes the time of a pass in which no sequence had a prompt.
  CHAKU_INLINE void time_pass(int rows, double seconds);

  /// Notes that `next` was chosen to follow `text`.
  CHAKU_INLINE void learn(std::span<const Token> text, Token next);

  // As for `SequenceDrafter`.
  std::size_t drafter_bytes(int length) const {
    return main_.drafter ? main_.drafter->bytes(length + most_guesses_) : 0;
  }
  void pause() const noexcept {
    if (main_.drafter) main_.drafter->pause();
  }
  void resume() const noexcept {
    if (main_.drafter) main_.drafter->resume();
  }
  std::shared_ptr<KeptCache> kept_cache() const { return main_.drafter ? main_.drafter->kept_cache() : nullptr; }

  /// Forgets this step's guesses.
  CHAKU_INLINE void end();

 private:
  struct Plan;
  struct Source {
    std::shared_ptr<SequenceDrafter> drafter{};
    Calibration calibration{};
  };

  /// This step's.
  Source& source() { return looks_up_ ? lookup_ : main_; }
  CHAKU_INLINE bool wants_guess(const Plan& plan, int peers);
  CHAKU_INLINE void take_guess(Plan& plan, double shared_seconds, Clock clock);
  template <class Work>
  void attempt(const Work& work);

  Source main_;
  Source lookup_;
  int most_guesses_ = 0;
  int limit_ = 0;
  PassCost pass_;
  MovingMean guess_seconds_;  // of the main drafter
  double probe_seconds_ = 0;  // that may be spent on probes; a slow one leaves a debt

  // Of this step:
  Session* session_ = nullptr;
  const Cancel* cancel_ = nullptr;
  int tokens_left_ = 0;
  std::vector<Token> text_;         // the session's, then all that was guessed
  std::vector<float> confidences_;  // of each of those guesses
  std::size_t start_ = 0;           // the pending token's position
  int guesses_ = 0;                 // that get a row; one more may have been made
  int judged_ = 0;                  // guesses that have been compared with a chosen token
  double reached_ = 1;              // the chance that those with a row are all right
  double own_seconds_ = 0;          // spent on the guess in hand
  bool is_drafting_ = false;
  bool looks_up_ = false;
  bool is_probing_ = false;
  bool runs_model_ = false;
  std::exception_ptr error_;
};

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/generate/speculation.ipp"
#endif
