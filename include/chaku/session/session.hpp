#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "chaku/base/compiled.hpp"
#include "chaku/session/session_state.hpp"

namespace chaku {

/// What `Session::evaluate` shows of some consecutive positions. The views last until the callback returns.
struct Outputs {
  int position;       ///< of the first row
  MatrixView hidden;  ///< [rows, hidden], after the last norm
  MatrixView logits;  ///< [rows, vocabulary]; a row predicts the token after its own
};

/// One sequence: its tokens, their KV cache, and the logits after the last. It keeps its model alive.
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

  /// Keeps the first `length` tokens. Layers with a sliding window keep their pages for a rewind of 128 tokens. A
  /// longer one may empty the cache: all the tokens are then pending, and give the same logits when they are computed
  /// again.
  CHAKU_INLINE void rewind(int length);

  /// A copy that shares this session's cache pages until either writes to one.
  Session fork() const { return *this; }

  std::span<const Token> tokens() const { return state_.tokens; }
  int size() const { return state_.size(); }
  /// How many of the tokens are in the cache; the rest are pending.
  int computed() const { return state_.cache.size(); }
  const Model& model() const { return state_.model; }
  /// As given, but with `context` filled in.
  const SessionOptions& options() const { return state_.options; }

  /// The keys and values of the `computed()` tokens in one layer, as a copy that shares the pages. A layer with a
  /// sliding window holds them from `first_kept()` on.
  CHAKU_INLINE KvCache<> cache(int layer) const;
  /// The memory of the cache pages. A page shared by n sessions counts 1/n, so that sums over sessions are right.
  std::size_t cache_bytes() const { return state_.cache.share_of_bytes(); }

  detail::SessionState& state() { return state_; }
  const detail::SessionState& state() const { return state_; }

 private:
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

/// Throws unless the sessions can be one batch.
CHAKU_INLINE void check_batch(std::span<Session* const> sessions);

}  // namespace detail
}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/session/session.ipp"
#endif
