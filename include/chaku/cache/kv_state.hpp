#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "chaku/cache/layer_state.hpp"

namespace chaku {

namespace detail {
/// The positions in one record of a saved KV cache, which is all of it that is held at once.
inline constexpr int session_record_positions = 64;
}  // namespace detail

/// A `KvCache` as a layer's state: what a layer with a `cache_shape()` gets. With a sliding window, each commit frees
/// the pages behind the window and its margin.
class KvState final : public LayerState {
 public:
  /// `empty` gives the sizes and the type, and its copies take their pages from one allocator.
  KvState(KvCache<> empty, int window) : cache_(std::move(empty)) { pages().set_window(window); }

  std::unique_ptr<LayerState> fork() const override { return std::make_unique<KvState>(*this); }
  int size() const override { return cache_.size(); }
  void reserve(int count, int /*guesses*/) override { pages().reserve(count); }
  void commit(int length) noexcept override { pages().slide(length); }
  void truncate(int length) noexcept override { pages().truncate(length); }
  int resume_point(int position) const noexcept override {
    return cache_.first_kept() <= detail::window_start(window(), position) ? position : 0;
  }
  int rewind_margin() const noexcept override { return window() > 0 ? detail::rewind_margin : unlimited; }

  double bytes() const override { return pages().share_of_bytes(); }
  std::size_t bytes_at(int positions) const override {
    return pages().page_bytes() * detail::kept_pages(window(), positions);
  }
  std::size_t bytes_to_grow(int count, int chunk, int /*guesses*/) const override {
    return pages().bytes_to_grow(count, chunk);
  }
  std::size_t table_bytes() const override { return sizeof(*this) + pages().table_bytes(); }
  void shrink_to_fit() override { pages().shrink_to_fit(); }
  void draw_on(const CachePool& pool) override { pages().draw_on(detail::budget_of(pool)); }

  /// A record of the first position that it holds, and then the keys and values from there on.
  [[gnu::cold]] void save(StateWriter& file, int length) const override {
    const std::uint32_t first = cache_.first_kept();
    file.write(std::as_bytes(std::span(&first, 1)));
    save_rows(file, length);
  }
  [[gnu::cold]] void save_rows(StateWriter& file, int length) const {
    std::vector<std::byte> record;
    for (int at = cache_.first_kept(); at < length; at += detail::session_record_positions) {
      const int count = std::min(detail::session_record_positions, length - at);
      record.resize(pages().position_bytes() * count);
      pages().export_rows(at, count, record.data());
      file.write(record);
    }
  }

  [[gnu::cold]] void load(StateReader& file, int length) override {
    std::uint32_t first = 0;
    file.read(std::as_writable_bytes(std::span(&first, 1)));
    if (!pages().can_begin_at(first, length)) file.reject(detail::concat("a cache cannot begin at position ", first));
    load_rows(file, static_cast<int>(first), length);
  }
  [[gnu::cold]] void load_rows(StateReader& file, int first, int length) {
    pages().start_at(first);
    std::vector<std::byte> record;
    while (const int count = std::min(detail::session_record_positions, length - size())) {
      record.resize(pages().position_bytes() * count);
      file.read(record);
      pages().import_rows(count, record.data());
    }
  }

  KvCache<>* kv_cache() override { return &cache_; }

 private:
  detail::KvPages& pages() { return cache_.pages(); }
  const detail::KvPages& pages() const { return cache_.pages(); }
  int window() const { return pages().window(); }

  KvCache<> cache_;
};

}  // namespace chaku
