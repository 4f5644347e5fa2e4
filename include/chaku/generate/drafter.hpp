#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "chaku/base/compiled.hpp"
#include "chaku/generate/sequence_drafter.hpp"

namespace chaku {

/// A drafter of your own: the token that is likely to follow `text`, or nothing. The text ends with the guesses that it
/// has made in this step so far.
using GuessNext = std::function<std::optional<Guess>(std::span<const Token> text)>;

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
