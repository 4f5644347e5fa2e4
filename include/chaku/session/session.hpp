#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/session/session_state.hpp"

namespace chaku {

namespace detail {
class StepRun;
}  // namespace detail

/// What `Session::evaluate` shows of some consecutive positions. The views last until the callback returns.
struct Outputs {
  int position;       ///< of the first row
  MatrixView hidden;  ///< [rows, hidden], after the last norm
  MatrixView logits;  ///< [rows, vocabulary]; a row predicts the token after its own
};

/// One sequence: its tokens, each layer's state for them, and the logits after the last. It keeps its model alive.
///
/// Editing the tokens (`append`, `assign`, `rewind`) computes nothing; tokens stay pending until logits are asked for.
/// With LongRoPE, an edit that takes the length across `RopeConfig::short_context` makes them all pending.
/// A call that throws leaves the tokens as they were. One thread uses a session at a time. A callback or a hook that it
/// calls may read, fork or save it, and gets an error if it changes or runs it.
class Session {
 public:
  CHAKU_INLINE explicit Session(Model model, const SessionOptions& options = {});

  Session(const Session&) = default;
  CHAKU_INLINE Session(Session&& other) noexcept;
  /// If this throws, the session is as it was.
  CHAKU_INLINE Session& operator=(Session other);

  /// Appends `tokens` and returns the logits after the last, which are valid until the session next computes.
  CHAKU_INLINE Logits prefill(std::span<const Token> tokens, const Cancel& cancel = {});

  /// Appends one token and returns the logits after it.
  Logits decode(Token token) { return prefill({&token, 1}); }

  /// Appends `tokens` and shows `visit` the outputs at every one of them, in order, a few rows at a time.
  CHAKU_INLINE void evaluate(std::span<const Token> tokens, const std::function<void(const Outputs&)>& visit,
                             const Cancel& cancel = {});

  /// The logits after the last token. Computes what is pending; if that is cancelled, finished chunks are kept.
  CHAKU_INLINE Logits logits(const Cancel& cancel = {});

  /// Appends `tokens`, to be computed later.
  void append(std::span<const Token> tokens) { replace_from(size(), tokens); }
  void append(Token token) { append({&token, 1}); }

  /// Makes `tokens` the whole sequence, and keeps the cache of the longest prefix that it shares with the old one.
  /// Returns that prefix's length. Going back to it is a `rewind`.
  CHAKU_INLINE int assign(std::span<const Token> tokens);

  /// Keeps the first `length` tokens. The cache goes back to the latest position from which every layer can resume: a
  /// sliding window can within 128 tokens, a recurrent layer cannot at all, and both can at a checkpoint. The tokens
  /// after that position are pending, and give the same logits when they are computed again.
  CHAKU_INLINE void rewind(int length);

  /// Makes `position` one that a rewind can go back to, on any model. If it is pending, that is done once it has been
  /// computed; if the layers have already moved too far past it, nothing is. Beyond `SessionOptions::checkpoints`,
  /// older ones are thinned out.
  CHAKU_INLINE void checkpoint(int position);
  void checkpoint() { checkpoint(size()); }

  /// Frees the cache and its checkpoints. All the tokens are then pending.
  CHAKU_INLINE void clear_cache();

  /// A copy that shares this session's cache pages until either writes to one.
  Session fork() const { return *this; }

  std::span<const Token> tokens() const { return state_.tokens; }
  int size() const { return state_.size(); }
  /// How many of the tokens are in the cache; the rest are pending.
  int computed() const { return state_.cache.size(); }
  /// How many tokens `logits()` would run: the pending ones, and after some rewinds the last one again.
  int tokens_to_compute() const { return has_logits() ? 0 : size() - states().resume_point_for_logits(size()); }
  /// Whether `logits()` would return at once.
  bool has_logits() const { return state_.has_logits; }
  const Model& model() const { return state_.model; }
  /// As given, but with `context` filled in.
  const SessionOptions& options() const { return state_.options; }

  /// The keys and values of the `computed()` tokens in one layer, as a copy that shares the pages. A layer with a
  /// sliding window holds them from `first_kept()` on.
  CHAKU_INLINE KvCache<> cache(int layer) const;
  /// The memory of the layers' states and the checkpoints. What n sessions share counts 1/n, so that sums are right.
  std::size_t cache_bytes() const { return state_.cache.bytes(); }

  // The rest is for the library's own loops.

  const detail::SessionCache& states() const { return state_.cache; }
  /// Takes a copy of `other`, which has computed the first `length` of this session's tokens, in place of its cache.
  CHAKU_INLINE void resume_from(detail::SessionCache other, int length);
  /// Takes a checkpoint at the end if some layer cannot go back at all, for work that may have to be taken back.
  void checkpoint_if_recurrent() {
    if (states().rewind_margin() == 0) add_checkpoint(size(), detail::Priority::history);
  }
  /// As for `SessionCache`.
  CHAKU_INLINE void add_checkpoint(int position, detail::Priority priority);
  void age_checkpoints() { state_.cache.age_checkpoints(); }
  bool free_checkpoint(detail::Priority highest) { return state_.cache.free_checkpoint(highest); }
  /// Commits the one pending token, which the last pass computed as a guess, with the `logits` after it.
  CHAKU_INLINE void accept_guess(std::span<const float> logits);
  void drop_guesses() noexcept { state_.cache.roll_back(); }
  /// Frees what the layers' states keep only to spare a later pass an allocation.
  void shrink_cache() { state_.cache.shrink_to_fit(); }
  /// The logits that were computed last, whatever has been appended since.
  std::span<const float> last_logits() const { return state_.logits; }
  /// For a text that comes in pieces, all of which are to take the LongRoPE table of the whole `length`.
  void plan_length(int length) { state_.planned_size = length; }
  /// While the result lives, the user's code cannot change or run the session.
  [[nodiscard]] detail::Busy hold() { return detail::Busy(state_.busy); }

 private:
  friend class detail::StepRun;

  CHAKU_INLINE void replace_from(int position, std::span<const Token> tokens);
  CHAKU_INLINE void visit_outputs(int first, const std::function<void(const Outputs&)>& visit, const Cancel& cancel);

  detail::SessionState state_;
};

/// Computes the pending tokens of several sessions of one model together, with one read of the weights to each chunk.
/// Afterwards each session's `logits()` costs nothing, and is what it would have been alone. If one session fails, the
/// others are finished, and then its error is thrown. Whatever is thrown, every session still holds its tokens, and
/// what was not computed stays pending.
CHAKU_INLINE void advance_all(std::span<Session* const> sessions, const Cancel& cancel = {});

namespace detail {

/// How many tokens both texts begin with.
CHAKU_INLINE int common_prefix(std::span<const Token> first, std::span<const Token> second);

/// Throws unless the sessions can be one batch.
CHAKU_INLINE void check_batch(std::span<Session* const> sessions);

}  // namespace detail
}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/session/session.ipp"
#endif
