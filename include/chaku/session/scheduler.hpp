#pragma once

#include <exception>
#include <limits>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/model/model.hpp"
#include "chaku/session/suspended_pass.hpp"

namespace chaku {
class Session;
}  // namespace chaku

// The one way in to the model. Prefill, decode, batches, generation, speculation and scoring all call `run_step`.
namespace chaku::detail {

/// What one session, which has no logits yet, asks of a step: that its pending tokens be computed. If the last of them
/// is, the session gets its logits.
struct StepRequest {
  Session* session;
  const Cancel* cancel = nullptr;  ///< polled between layers; it ends this request alone

  /// For speculation: the session's one pending token, then guesses at what follows. Those that run stay uncommitted
  /// in the cache, and `outputs` gets the logits after each.
  std::span<const Token> draft{};
  /// For scoring and embeddings, if not -1: `outputs` gets the hidden states from this position on, and no logits are
  /// computed.
  int hidden_from = -1;
  std::vector<float>* outputs = nullptr;
  /// For a step that may be suspended. If this holds a pass the step goes on with that, and all its other requests
  /// must be at the same layer. It is empty again once the pass has ended or failed.
  SuspendedPass* suspended = nullptr;

  /// Set by the step if this request failed or was cancelled. Its tokens then stay pending.
  std::exception_ptr error{};
  int guesses = 0;  ///< set by the step: how many of the draft's guesses ran
};

/// One pass over sessions of one model. Its budget of tokens is the smallest of `budget` and their chunks: each gets a
/// row, and those that need more share the rest evenly. If this throws, as it does when `cancel` says so, no session
/// has moved. Nor has any if `suspend` stops it, for which each request needs its `suspended`.
CHAKU_INLINE void run_step(Pass& pass, std::span<StepRequest> requests, const Cancel& cancel = {},
                           int budget = std::numeric_limits<int>::max(), const Suspend& suspend = {});

/// The logits of some rows of hidden states, in a pass of their own. Throws unless they are all finite.
CHAKU_INLINE void logits_of(const Model& model, const Rows& hidden, const Rows& logits);

/// Throws unless they are all finite.
CHAKU_INLINE void check_logits(std::span<const float> logits);

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/session/scheduler.ipp"
#endif
