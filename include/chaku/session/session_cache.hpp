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
/// positions that every layer has computed. A layer with a sliding window lets go of old pages at each commit.
class SessionCache {
 public:
  /// Empty. Layers of the same sizes draw on one pool of pages, as do this object's copies.
  /// `short_context` is LongRoPE's, or 0 for a model without it.
  SessionCache(std::span<const AnyLayer> layers, CacheType type, int short_context = 0)
      : short_context_(short_context) {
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
      if (cache) cache->pages().set_window(shape.window);
      layers_.push_back(std::move(cache));
    }
  }

  SessionCache(const SessionCache& other)
      : layers_(other.layers_), length_(other.length_), short_context_(other.short_context_), is_long_(other.is_long_) {
    roll_back();
  }
  SessionCache(SessionCache&&) noexcept = default;
  SessionCache& operator=(const SessionCache&) = delete;
  SessionCache& operator=(SessionCache&&) noexcept = default;

  /// The committed positions.
  int size() const { return length_; }
  /// The positions after those that a finished pass has written: guesses that have yet to be accepted.
  int guesses() const { return guesses_; }
  int layers() const { return static_cast<int>(layers_.size()); }

  bool has_window() const {
    return std::ranges::any_of(layers_, [](const auto& cache) { return cache && cache->pages().window() > 0; });
  }

  /// Whether every layer still holds what the token at `position` sees, so that a pass could begin there.
  bool can_resume_at(int position) const {
    return std::ranges::all_of(layers_, [&](const auto& cache) {
      return !cache || cache->first_kept() <= window_start(cache->pages().window(), position);
    });
  }

  /// Whether its keys are rotated by LongRoPE's table for long sequences.
  bool is_long() const { return is_long_; }
  /// Whether it is of use to a sequence of `length` tokens in all, pending ones included. Only LongRoPE makes that
  /// false: every position of a sequence takes the table that the whole length picks.
  bool serves(int length) const { return is_long_ == (short_context_ > 0 && length > short_context_); }
  /// Makes it serve a sequence of `length` tokens, by emptying it if it does not.
  void fit(int length) noexcept {
    if (serves(length)) return;
    truncate(0);
    is_long_ = !is_long_;
  }

  /// Null if the layer uses no cache. During a pass it may be longer than `size()`.
  KvCache<>* layer(int index) { return layers_[index] ? &*layers_[index] : nullptr; }
  const KvCache<>* layer(int index) const { return layers_[index] ? &*layers_[index] : nullptr; }

  void draw_on(const std::shared_ptr<PageBudget>& budget) {
    for (auto& cache : layers_) {
      if (cache) cache->pages().draw_on(budget);
    }
  }

  /// The most that memory in use rises by while `count` more positions are committed, up to `chunk` at a time.
  std::size_t bytes_to_grow(int count, int chunk) const {
    std::size_t bytes = 0;
    for (const auto& cache : layers_) bytes += cache ? cache->pages().bytes_to_grow(count, chunk) : 0;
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
    for (auto& cache : layers_) {
      if (cache) cache->pages().slide(length_);
    }
  }

  /// Commits the `length` positions that were read from a file, and keeps all their pages.
  void commit_restored(int length) noexcept { length_ = length; }

  /// Drops what is not committed.
  void roll_back() noexcept { truncate(length_); }

  /// Keeps at most `length` positions, and only committed ones. If a window has moved too far past `length`, it keeps
  /// none: the keys that are gone depend on the layers below, and those on their own windows, back to the start.
  void truncate(int length) noexcept {
    if (length < length_) length_ = can_resume_at(length) ? length : 0;
    guesses_ = 0;
    for (auto& cache : layers_) {
      if (cache) cache->pages().truncate(length_);
    }
  }

  /// The pages' memory, each divided by the number of its owners.
  std::size_t share_of_bytes() const {
    double bytes = 0;
    for (const auto& cache : layers_) bytes += cache ? cache->pages().share_of_bytes() : 0;
    return static_cast<std::size_t>(std::llround(bytes));
  }

  /// The heap memory of this object itself: its list of layers and their page tables, without the pages.
  std::size_t table_bytes() const {
    std::size_t bytes = layers_.capacity() * sizeof(decltype(layers_)::value_type);
    for (const auto& cache : layers_) bytes += cache ? cache->pages().table_bytes() : 0;
    return bytes;
  }

  /// Frees the spare capacity that growing or truncating has left in those tables.
  void shrink_to_fit() {
    layers_.shrink_to_fit();
    for (auto& cache : layers_) {
      if (cache) cache->pages().shrink_to_fit();
    }
  }

 private:
  std::vector<std::optional<KvCache<>>> layers_;
  int length_ = 0;
  int guesses_ = 0;
  int short_context_;
  bool is_long_ = false;
};

}  // namespace chaku::detail
