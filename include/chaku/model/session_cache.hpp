#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "chaku/model/any_layer.hpp"

namespace chaku::detail {

/// A session's cache: a `KvCache` for each layer that uses one, and one committed length. A pass appends to the layers
/// one after another, and commits when it ends. Copies and saved files hold only what is committed, and so only
/// positions that every layer has.
class SessionCache {
 public:
  /// Empty. Layers of one shape draw on one pool of pages, as do this object's copies.
  SessionCache(std::span<const AnyLayer> layers, CacheType type) {
    for (const AnyLayer& layer : layers) {
      const CacheShape shape = layer.cache_shape();
      const auto alike = std::find_if(layers_.begin(), layers_.end(),
                                      [&](const auto& cache) { return cache && cache->shape() == shape; });
      std::optional<KvCache<>> cache;
      if (alike != layers_.end()) {
        cache = *alike;
      } else if (shape != CacheShape{}) {
        cache.emplace(shape.kv_heads, shape.head_dim, type);
      }
      layers_.push_back(std::move(cache));
    }
  }

  SessionCache(const SessionCache& other) : layers_(other.layers_), length_(other.length_) { roll_back(); }
  SessionCache(SessionCache&&) noexcept = default;
  SessionCache& operator=(const SessionCache&) = delete;
  SessionCache& operator=(SessionCache&&) noexcept = default;

  /// The committed positions.
  int size() const { return length_; }
  /// The positions after those that a finished pass has written: guesses that have yet to be accepted.
  int guesses() const { return guesses_; }
  int layers() const { return static_cast<int>(layers_.size()); }

  /// Null if the layer uses no cache. During a pass it may be longer than `size()`.
  KvCache<>* layer(int index) { return layers_[index] ? &*layers_[index] : nullptr; }
  const KvCache<>* layer(int index) const { return layers_[index] ? &*layers_[index] : nullptr; }

  void draw_on(const std::shared_ptr<PageBudget>& budget) {
    for (auto& cache : layers_) {
      if (cache) cache->pages().draw_on(budget);
    }
  }

  /// The memory that `reserve` would now take.
  std::size_t bytes_to_reserve(int count) const {
    std::size_t bytes = 0;
    for (const auto& cache : layers_) bytes += cache ? cache->pages().bytes_to_reserve(count) : 0;
    return bytes;
  }

  /// Takes every layer's pages for `count` more positions. If this throws, what is not committed is dropped.
  void reserve(int count) {
    try {
      for (auto& cache : layers_) {
        if (cache) cache->pages().reserve(count);
      }
    } catch (...) {
      roll_back();
      throw;
    }
  }

  /// Commits the next `count` positions, which every layer holds, as it does the `guesses` after them.
  void commit(int count, int guesses = 0) noexcept {
    length_ += count;
    guesses_ = guesses;
  }

  /// Drops what is not committed.
  void roll_back() noexcept { truncate(length_); }

  /// Keeps at most `length` positions, and only committed ones.
  void truncate(int length) noexcept {
    length_ = std::min(length_, length);
    guesses_ = 0;
    for (auto& cache : layers_) {
      if (cache) cache->pages().truncate(length_);
    }
  }

  /// Of one position's keys and values, over all layers.
  std::size_t position_bytes() const {
    std::size_t bytes = 0;
    for (const auto& cache : layers_) bytes += cache ? cache->pages().position_bytes() : 0;
    return bytes;
  }

  /// The pages' memory, each divided by the number of its owners.
  std::size_t share_of_bytes() const {
    double bytes = 0;
    for (const auto& cache : layers_) bytes += cache ? cache->pages().share_of_bytes() : 0;
    return static_cast<std::size_t>(std::llround(bytes));
  }

 private:
  std::vector<std::optional<KvCache<>>> layers_;
  int length_ = 0;
  int guesses_ = 0;
};

}  // namespace chaku::detail
