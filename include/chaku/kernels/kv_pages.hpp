#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "chaku/base/page_pool.hpp"
#include "chaku/kernels/kernels.hpp"

namespace chaku::detail {

inline constexpr int max_heads = 1024;
inline constexpr int max_head_dim = 1024;

/// One layer's keys and values for one sequence, in the pages that kernels.hpp describes. Copies share a page until
/// one of them writes to it.
class KvPages {
 public:
  KvPages(int kv_heads, int head_dim, CacheType type)
      : kv_heads_(kv_heads),
        head_dim_(head_dim),
        type_(type),
        pool_(std::make_shared<PagePool>(page_bytes() + slack_bytes())) {}

  int kv_heads() const { return kv_heads_; }
  int head_dim() const { return head_dim_; }
  CacheType type() const { return type_; }
  int size() const { return size_; }
  /// Of one position's keys; its values take as much again.
  std::size_t position_bytes() const { return head_bytes() * kv_heads_; }

  /// The pages' memory, each divided by the number of its owners.
  double share_of_bytes() const {
    double pages = 0;
    for (const auto& page : pages_) pages += 1.0 / static_cast<double>(page.use_count());
    return pages * static_cast<double>(page_bytes());
  }

  /// One head's part of a page; past the end, of the last page.
  const std::byte* head(int kv_head, int page) const {
    return part(kv_head, std::min(page, (size_ - 1) / page_positions));
  }

  /// Keeps at most `length` positions.
  void truncate(int length) noexcept {
    size_ = std::min(size_, length);
    pages_.erase(pages_.begin() + ceil_div(size_, page_positions), pages_.end());
  }

  /// Adds `count` positions, which the caller then writes. If this throws, the size is as it was.
  void grow(int count) {
    // Counted through a copy, whose release makes all that former owners read happen before what is written next.
    if (size_ % page_positions != 0 && std::shared_ptr(pages_.back()).use_count() > 2) {
      pages_.back() = new_page(pages_.back().get());
    }
    try {
      while (std::ssize(pages_) < ceil_div(size_ + count, page_positions)) pages_.push_back(new_page(nullptr));
    } catch (...) {
      truncate(size_);
      throw;
    }
    size_ += count;
  }

  /// Rounds one head's key and value to the cache's type, and stores them.
  void write(const Kernels& kernels, int position, int kv_head, const float* key, const float* value) {
    if (type_ == CacheType::f32) return store(position, kv_head, key, value);
    std::array<std::uint16_t, 2 * max_head_dim> halves;
    kernels.to_f16(key, head_dim_, halves.data());
    kernels.to_f16(value, head_dim_, halves.data() + head_dim_);
    store(position, kv_head, halves.data(), halves.data() + head_dim_);
  }

  /// Copies positions out in the cache's type, as [count][kv_heads][head_dim].
  void export_rows(int first, int count, std::byte* keys, std::byte* values) const {
    const std::size_t size = element_bytes(type_);
    for (int position = first; position < first + count; ++position) {
      for (int kv_head = 0; kv_head < kv_heads_; ++kv_head, keys += head_bytes(), values += head_bytes()) {
        const std::byte* key = key_at(position, kv_head);
        for (int k = 0; k < head_dim_; ++k) std::memcpy(keys + k * size, key + k * size * page_positions, size);
        std::memcpy(values, value_at(position, kv_head), head_bytes());
      }
    }
  }

  /// Appends what `export_rows` wrote.
  void import_rows(int count, const std::byte* keys, const std::byte* values) {
    grow(count);
    for (int position = size_ - count; position < size_; ++position) {
      for (int kv_head = 0; kv_head < kv_heads_; ++kv_head, keys += head_bytes(), values += head_bytes()) {
        store(position, kv_head, keys, values);
      }
    }
  }

 private:
  std::size_t head_bytes() const { return static_cast<std::size_t>(head_dim_) * element_bytes(type_); }
  std::size_t page_bytes() const { return 2 * position_bytes() * page_positions; }
  /// Kernels read the last value up to a whole tile.
  std::size_t slack_bytes() const { return (partial_tail(head_dim_) - head_dim_) * element_bytes(type_); }

  std::byte* part(int kv_head, int page) const {
    return pages_[page].get() + 2 * head_bytes() * page_positions * kv_head;
  }
  std::byte* key_at(int position, int kv_head) const {
    return part(kv_head, position / page_positions) + position % page_positions * element_bytes(type_);
  }
  std::byte* value_at(int position, int kv_head) const {
    return part(kv_head, position / page_positions) + (page_positions + position % page_positions) * head_bytes();
  }

  void store(int position, int kv_head, const void* key, const void* value) {
    (type_ == CacheType::f16 ? scatter<2> : scatter<4>)(static_cast<const std::byte*>(key), head_dim_,
                                                        key_at(position, kv_head));
    std::memcpy(value_at(position, kv_head), value, head_bytes());
  }

  template <std::size_t Size>
  static void scatter(const std::byte* key, int count, std::byte* to) {
    for (int k = 0; k < count; ++k) std::memcpy(to + k * Size * page_positions, key + k * Size, Size);
  }

  /// Kernels read whole pages and mask afterwards, so none is left unset.
  std::shared_ptr<std::byte> new_page(const std::byte* original) const {
    std::shared_ptr<std::byte> page = pool_->take();
    if (original != nullptr) {
      std::memcpy(page.get(), original, pool_->bytes());
    } else {
      std::memset(page.get(), 0, pool_->bytes());
    }
    return page;
  }

  int kv_heads_;
  int head_dim_;
  CacheType type_;
  int size_ = 0;
  std::shared_ptr<PagePool> pool_;
  std::vector<std::shared_ptr<std::byte>> pages_;
};

}  // namespace chaku::detail
