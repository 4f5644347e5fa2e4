#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "chaku/base/compiled.hpp"
#include "chaku/generate/penalty.hpp"
#include "chaku/generate/sampler.hpp"
#include "chaku/session/session.hpp"

namespace chaku {

/// A drafter of your own: the token that is likely to follow `text`, or nothing. The text ends with the guesses that it
/// has made in this step so far.
using GuessNext = std::function<std::optional<Guess>(std::span<const Token> text)>;

namespace detail {

/// The generation whose tokens are to be guessed.
struct DraftTarget {
  const Session& session;
  SamplerOptions sampling;
  RepetitionPenalty penalty;
  std::optional<std::string> client{};  ///< as in `Drafter::for_client`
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
  /// Frees that memory, until it next guesses.
  virtual void pause() noexcept {}
};

}  // namespace detail

/// Where speculation's guesses come from. It never changes the output. Copies share it, and so may generations and
/// threads.
class Drafter {
 public:
  /// Prompt lookup: it guesses that the text will go on as it did after an earlier occurrence of its last few tokens.
  CHAKU_INLINE Drafter();

  /// A smaller model with the same vocabulary, which should share the larger one's `Runtime`. It keeps the cache of its
  /// last text for the next generation. The models must have equally many logits, unless you know that their first
  /// `shared_tokens` ids mean the same, or nearly all do: `LanguageModel::drafter` finds that out. It reads the text
  /// without any other id.
  CHAKU_INLINE explicit Drafter(const Model& draft, int shared_tokens = 0);

  /// Your own. It is called on the generating thread, and may read, fork or save the session.
  CHAKU_INLINE explicit Drafter(GuessNext guess_next);

  /// The model's own MTP layer, which `LoadOptions::mtp` reads. With a model that has none, generation throws.
  CHAKU_INLINE static Drafter mtp();

  /// The same drafter, for a server whose clients must learn nothing of each other's texts from its timing. It reuses
  /// a draft model's cache only if the same client left it, and only up to a multiple of 64 tokens.
  [[nodiscard]] CHAKU_INLINE Drafter for_client(std::string client) const;

  std::shared_ptr<detail::SequenceDrafter> start(const detail::DraftTarget& target) const { return start_(target); }

 private:
  std::function<std::shared_ptr<detail::SequenceDrafter>(const detail::DraftTarget&)> start_;
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/generate/drafter.ipp"
#endif
