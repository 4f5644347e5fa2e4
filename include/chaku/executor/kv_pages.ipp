#pragma once

#include <array>
#include <cstring>

#include "chaku/base/blocks.hpp"
#include "chaku/base/page_pool.hpp"
#include "chaku/executor/kv_pages.hpp"

namespace chaku::detail {

CHAKU_INLINE KvPages::KvPages(int kv_heads, int head_dim, CacheType type)
    : kv_heads_(kv_heads), head_dim_(head_dim), layout_(&layout_of(type)) {
  require(kv_heads >= 1 && kv_heads <= max_heads, "KvCache's kv_heads must be from 1 to ", max_heads, ", not ",
          kv_heads);
  require(head_dim >= 1 && head_dim <= max_head_dim, "KvCache's head_dim must be from 1 to ", max_head_dim, ", not ",
          head_dim);
  const std::size_t slack = (partial_tail(head_dim) - head_dim) * layout_->value_bytes();  // kernels read whole tiles
  pool_ = std::make_shared<PagePool>(page_bytes() + slack);
}

CHAKU_INLINE double KvPages::share_of_bytes() const {
  double pages = 0;
  for (const auto& page : pages_) pages += 1.0 / static_cast<double>(page.use_count());
  return pages * static_cast<double>(page_bytes());
}

CHAKU_INLINE void KvPages::truncate(int length) noexcept {
  size_ = std::min(size_, length);
  while (std::ssize(pages_) > ceil_div(size_, page_positions)) pages_.pop_back();
}

CHAKU_INLINE void KvPages::clear(int kv_head, int page) {
  std::byte* const own = part(kv_head, page);
  const std::size_t offset = own - pages_[page].get();
  std::memset(own, 0, offset + part_bytes() < page_bytes() ? part_bytes() : pool_->bytes() - offset);  // with the slack
}

CHAKU_INLINE bool KvPages::write(const Kernels& kernels, int position, int kv_head, const float* key,
                                 const float* value) {
  alignas(float) std::array<std::byte, sizeof(float) * max_head_dim> rounded;
  const bool key_fits = layout_->encode(kernels, key, head_dim_, rounded.data());
  layout_->scatter(rounded.data(), head_dim_, key_at(position, kv_head));
  return layout_->encode(kernels, value, head_dim_, value_at(position, kv_head)) && key_fits;
}

CHAKU_INLINE void KvPages::read(int first, bool values, const Rows& out) const {
  std::vector<std::byte> stored(2 * position_bytes());
  std::byte* const value = stored.data() + position_bytes();
  for (int row = 0; row < out.rows; ++row) {
    export_rows(first + row, 1, stored.data(), value);
    widen(layout_->format, values ? value : stored.data(), out.cols, out.row(row));
  }
}

CHAKU_INLINE void KvPages::export_rows(int first, int count, std::byte* keys, std::byte* values) const {
  const std::size_t size = layout_->value_bytes();
  for (int position = first; position < first + count; ++position) {
    for (int kv_head = 0; kv_head < kv_heads_; ++kv_head, keys += head_bytes(), values += head_bytes()) {
      const std::byte* key = key_at(position, kv_head);
      for (int k = 0; k < head_dim_; ++k) std::memcpy(keys + k * size, key + k * size * page_positions, size);
      std::memcpy(values, value_at(position, kv_head), head_bytes());
    }
  }
}

CHAKU_INLINE void KvPages::import_rows(int count, const std::byte* keys, const std::byte* values) {
  grow(count);
  for (int position = size_ - count; position < size_; ++position) {
    for (int kv_head = 0; kv_head < kv_heads_; ++kv_head, keys += head_bytes(), values += head_bytes()) {
      if (position % page_positions == 0) clear(kv_head, position / page_positions);
      layout_->scatter(keys, head_dim_, key_at(position, kv_head));
      std::memcpy(value_at(position, kv_head), values, head_bytes());
    }
  }
}

CHAKU_INLINE void KvPages::grow(int count) {
  // Copy on write: a last page with free positions is copied if another cache holds it too. The owners are counted
  // through a temporary pointer, so 2 means none but this cache. `use_count` alone orders nothing, and the temporary's
  // release is the fence: a former owner's reads, on another thread, then come before the writes that follow.
  if (size_ % page_positions != 0 && std::shared_ptr(pages_.back()).use_count() > 2) {
    std::shared_ptr<std::byte> copy = pool_->take();
    std::memcpy(copy.get(), pages_.back().get(), pool_->bytes());
    pages_.back() = std::move(copy);
  }
  try {
    while (std::ssize(pages_) < ceil_div(size_ + count, page_positions)) pages_.push_back(pool_->take());
  } catch (...) {
    truncate(size_);
    throw;
  }
  size_ += count;
}

}  // namespace chaku::detail
