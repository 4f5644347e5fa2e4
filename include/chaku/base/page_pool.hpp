#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

#include "chaku/base/buffer.hpp"
#include "chaku/base/types.hpp"

namespace chaku::detail {

/// Hands out blocks of one size, cut from huge pages: attention reads a little of each of many blocks, and with small
/// pages it waits for their addresses to be translated. A slab is freed with its last block.
class PagePool : public std::enable_shared_from_this<PagePool> {
 public:
  explicit PagePool(std::size_t bytes)
      : bytes_(round_up(bytes, cache_line)),
        slab_bytes_(std::clamp(huge_page, bytes_, 64 * bytes_)),
        all_free_(~std::uint64_t{0} >> (64 - slab_bytes_ / bytes_)) {}

  std::size_t bytes() const { return bytes_; }

  /// An uninitialised block, which any thread may release.
  std::shared_ptr<std::byte> take() {
    std::unique_lock lock(mutex_);
    if (slabs_.empty() || slabs_.front().free == 0) slabs_.push_front({Buffer(slab_bytes_), all_free_});
    const auto slab = slabs_.begin();
    const int index = std::countr_zero(slab->free);
    slab->free &= slab->free - 1;
    if (slab->free == 0) slabs_.splice(slabs_.end(), slabs_, slab);
    lock.unlock();  // the deleter runs at once if the pointer cannot be made
    return {slab->memory.data() + index * bytes_,
            [pool = shared_from_this(), slab, index](std::byte*) { pool->release(slab, index); }};
  }

 private:
  struct Slab {
    Buffer memory;
    std::uint64_t free;  ///< a bit to each block
  };

  void release(std::list<Slab>::iterator slab, int index) {
    const std::lock_guard lock(mutex_);
    slab->free |= std::uint64_t{1} << index;
    slabs_.splice(slabs_.begin(), slabs_, slab);
    if (slab->free == all_free_) slabs_.pop_front();
  }

  std::size_t bytes_;
  std::size_t slab_bytes_;
  std::uint64_t all_free_;
  std::mutex mutex_;
  std::list<Slab> slabs_;  // the full ones last
};

}  // namespace chaku::detail
