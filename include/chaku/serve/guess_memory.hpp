#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "chaku/generate/speculation.hpp"
#include "chaku/serve/engine_options.hpp"

namespace chaku::detail {

/// What speculation takes of an engine's budget, beside each request's draft cache: a row of logits and a recurrent
/// state for each guess, and the cache that a draft model keeps between requests.
class GuessMemory {
 public:
  GuessMemory(const Model& model, const EngineOptions& options) : share_(options.cache_memory / 8) {
    const SessionCache empty = impl_of(model).empty_cache(options.cache);
    const std::size_t row = model.config().shape.vocab * sizeof(float);
    for (int guesses = 0; guesses < Speculation::most_rows; ++guesses) {
      bytes_[guesses] =
          guesses * row + empty.bytes_to_grow(1, options.chunk, guesses) - empty.bytes_to_grow(1, options.chunk);
    }
  }

  /// The most guesses that each of these streams may check in a step. All theirs take at most an eighth of the budget,
  /// as that comes out of the prefix cache.
  int guesses_each(int streams) const {
    int guesses = std::max(0, Speculation::most_rows / streams - 1);
    while (guesses > 0 && bytes_[guesses] > share_ / streams) --guesses;
    return guesses;
  }

  /// Counts this cache from now on, for as long as its drafter lives. It may be null, or counted already.
  void track(const std::shared_ptr<KeptCache>& cache) {
    if (cache == nullptr) return;
    std::erase_if(kept_,
                  [&](const std::weak_ptr<KeptCache>& other) { return other.expired() || other.lock() == cache; });
    kept_.push_back(cache);
  }

  std::size_t kept_bytes() const {
    std::size_t bytes = 0;
    for (const std::weak_ptr<KeptCache>& kept : kept_) {
      if (const auto cache = kept.lock()) bytes += cache->bytes();
    }
    return bytes;
  }

  /// Frees the least recently used. Returns false if none holds anything.
  bool free_kept_cache() {
    return std::ranges::any_of(kept_, [](const std::weak_ptr<KeptCache>& kept) {
      const auto cache = kept.lock();
      return cache != nullptr && cache->free();
    });
  }

 private:
  std::size_t share_;
  std::array<std::size_t, Speculation::most_rows> bytes_{};  // by the count of one stream's guesses
  std::vector<std::weak_ptr<KeptCache>> kept_;
};

}  // namespace chaku::detail
