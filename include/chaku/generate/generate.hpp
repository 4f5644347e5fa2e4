#pragma once

#include <cstddef>
#include <exception>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/generate/generation.hpp"
#include "chaku/generate/sampler.hpp"
#include "chaku/generate/speculation.hpp"
#include "chaku/session/scheduler.hpp"
#include "chaku/session/session.hpp"

namespace chaku {

class Generator;

/// Moves the unfinished generators on, with one read of the weights for all; their sessions must share a model. Each
/// that is past its prompt gets its next token, and prompts share the rest of the pass. While there are only prompts,
/// it goes on until one gives a token. Returns whether any is still unfinished. Generators may join and leave between
/// steps. With speculation, a generator may get several tokens in a step.
///
/// An error in one sequence ends that generator alone, with `StopReason::error`. Once the others have been served, the
/// error is also thrown if every generator has failed, or if it is the caller's own: no `Error` or `std::bad_alloc`.
CHAKU_INLINE bool step(std::span<Generator> generators);

namespace detail {

/// One pass of `step`, and the tokens that it gives. A generator's error only ends it; if the whole pass fails, this
/// throws, and nothing has moved.
CHAKU_INLINE void step_once(std::span<Generator* const> generators);

}  // namespace detail

/// One session's generation in progress, to be moved on by `step`. The session must outlive it, and stay where it is.
class Generator {
 public:
  CHAKU_INLINE explicit Generator(Session& session, GenerateOptions options = {}, OnToken on_token = {});

  bool done() const { return done_; }
  /// The tokens so far. The stop reason holds once `done()`.
  const Generation& result() const { return result_; }

  /// The memory that a draft model's cache takes, or may take in the next step, for the session's text.
  std::size_t drafter_bytes() const { return speculation_.drafter_bytes(session_->size()); }
  /// Frees that cache. `drafter_bytes` is 0 until a step next drafts, which computes it again.
  void pause() noexcept { speculation_.pause(); }

  // The rest is for the engine.

  /// Allows at most this many guesses in the next steps, and frees the memory that more have taken.
  CHAKU_INLINE void limit_guesses(int most);
  detail::Speculation& speculation() { return speculation_; }

 private:
  friend bool step(std::span<Generator>);
  friend void detail::step_once(std::span<Generator* const>);

  int count() const { return static_cast<int>(result_.tokens.size()); }
  /// How many more tokens may follow.
  CHAKU_INLINE int tokens_left() const;
  CHAKU_INLINE void reserve(std::size_t tokens);
  CHAKU_INLINE void stop(StopReason reason);
  CHAKU_INLINE void stop_if_due();

  /// Calls `work` unless this is done. What it throws ends this generator.
  template <class Work>
  void attempt(const Work& work);
  CHAKU_INLINE void keep_error() noexcept;

  /// Computes what the unfinished generators have pending, as far as one pass gets.
  CHAKU_INLINE static void run_pass(std::span<Generator* const> generators);
  /// Checks that the unfinished generators can share a pass, and returns one of them, or null.
  CHAKU_INLINE static Generator* begin_pass(std::span<Generator* const> generators);
  CHAKU_INLINE static void draft(std::span<Generator* const> generators, Generator& first);
  /// Ends this generator if `check` throws: as cancelled, or with the error.
  template <class Check>
  void stop_if_failed(const Check& check);
  CHAKU_INLINE bool is_waiting() const;
  detail::RepetitionPenalty penalty() const { return {options_.repetition_penalty, options_.repetition_window}; }
  CHAKU_INLINE void take_tokens();
  CHAKU_INLINE NewToken choose();
  CHAKU_INLINE Logits edited(std::span<const Token> text, const Logits& logits);
  CHAKU_INLINE void emit(const NewToken& token);
  CHAKU_INLINE bool accept_guess(int index);

  Session* session_;
  GenerateOptions options_;
  OnToken on_token_;
  Sampler sampler_;
  detail::CountPenalty count_penalty_;
  detail::Speculation speculation_;
  Generation result_;
  bool done_ = false;
  bool error_is_new_ = false;  // `step` has yet to see it
  // Kept between steps, so that a step allocates nothing.
  std::vector<float> edited_;
  std::vector<float> guess_logits_;  // after each guess
  std::vector<Generator*> peers_;
  std::vector<Session*> batch_;
  std::vector<detail::Speculation*> speculations_;
  std::vector<detail::SequenceDrafter*> drafters_;
};

/// Computes the session's pending tokens and continues its text. Every new token is appended to the session, and the
/// last stays pending. If a callback throws, the session holds the tokens chosen so far, and can go on.
CHAKU_INLINE Generation generate(Session& session, const GenerateOptions& options = {}, const OnToken& on_token = {});

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/generate/generate.ipp"
#endif
