#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "chaku/generate/penalty.hpp"
#include "chaku/generate/sampler.hpp"
#include "chaku/session/session.hpp"

namespace chaku::detail {

/// The generation whose tokens are to be guessed.
struct DraftTarget {
  const Session& session;
  SamplerOptions sampling;
  RepetitionPenalty penalty;
  std::optional<std::string> client{};  ///< as in `Drafter::for_client`
};

/// What a drafter keeps from one generation for the next. Any thread may use it.
class KeptCache {
 public:
  virtual ~KeptCache() = default;

  virtual std::size_t bytes() const = 0;
  /// Frees it, unless another thread is using it. Returns whether that freed anything.
  virtual bool free() = 0;
};

/// A drafter's work for one generation. Each call gives it the whole text, so it is never told of a wrong guess.
class SequenceDrafter {
 public:
  virtual ~SequenceDrafter() = default;

  /// Whether a guess takes so little time that it can be made at every step.
  virtual bool is_free() const { return false; }
  /// Comes before `guess`. If it has a model or a layer to run, it returns the address of that, and else null.
  virtual const void* prepare(std::span<const Token> /*text*/, int /*tokens_left*/, const Cancel& /*cancel*/) {
    return nullptr;
  }
  /// Runs it once for all the `peers` that returned the same. One that this leaves unfinished runs alone in `guess`.
  virtual void run(std::span<SequenceDrafter* const> /*peers*/) {}
  /// A draft model's.
  virtual Session* session() { return nullptr; }
  virtual std::optional<Guess> guess(std::span<const Token> text) = 0;
  /// Notes that `next` followed `text`.
  virtual void learn(std::span<const Token> /*text*/, Token /*next*/) {}

  /// The memory that it holds, or may take at its next guess, for a text of `length` tokens.
  virtual std::size_t bytes(int /*length*/) const { return 0; }
  /// Frees that memory, until it next guesses or `resume` says that it may.
  virtual void pause() noexcept {}
  virtual void resume() noexcept {}
  /// Null if it keeps nothing.
  virtual std::shared_ptr<KeptCache> kept_cache() const { return nullptr; }
};

}  // namespace chaku::detail
