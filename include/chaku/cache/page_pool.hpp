#pragma once

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <utility>

#include "chaku/base/buffer.hpp"
#include "chaku/base/types.hpp"
#include "chaku/cache/page_budget.hpp"
#include "chaku/os/per_process.hpp"

namespace chaku::detail {

/// A slab allocator for cache pages of one size. Attention reads a little of each of many pages, and would wait for TLB
/// misses, so a slab is one of the system's huge pages. A slab is freed with its last page.
class PagePool : public std::enable_shared_from_this<PagePool> {
 public:
  explicit PagePool(std::size_t bytes)
      : bytes_(round_up(bytes, cache_line)),
        slab_bytes_(std::clamp(huge_page, bytes_, 64 * bytes_)),
        all_free_(~std::uint64_t{0} >> (64 - slab_bytes_ / bytes_)) {}

  std::size_t bytes() const { return bytes_; }

  /// An uninitialised page, which any thread may release. `charge` lasts as long as it does.
  std::shared_ptr<std::byte> take(PageCharge charge = {}) {
    auto& [mutex, slabs] = state_.get();
    std::unique_lock lock(mutex);
    if (slabs.empty() || slabs.front().free == 0) slabs.push_front({Buffer(slab_bytes_), all_free_});
    const auto slab = slabs.begin();
    const int index = std::countr_zero(slab->free);
    slab->free &= slab->free - 1;
    if (slab->free == 0) slabs.splice(slabs.end(), slabs, slab);
    lock.unlock();  // the deleter runs at once if the pointer cannot be made
    return {slab->memory.data() + index * bytes_,
            [pool = shared_from_this(), slab, index, process = ::getpid(), charge = std::move(charge)](std::byte*) {
              if (process == ::getpid()) pool->release(slab, index);  // a forked child leaves its parent's slabs alone
            }};
  }

 private:
  struct Slab {
    Buffer memory;
    std::uint64_t free;  ///< a bit to each page
  };

  struct State {
    std::mutex mutex;
    std::list<Slab> slabs;  // the full ones last
  };

  void release(std::list<Slab>::iterator slab, int index) {
    auto& [mutex, slabs] = state_.get();
    const std::lock_guard lock(mutex);
    slab->free |= std::uint64_t{1} << index;
    slabs.splice(slabs.begin(), slabs, slab);
    if (slab->free == all_free_) slabs.pop_front();
  }

  std::size_t bytes_;
  std::size_t slab_bytes_;
  std::uint64_t all_free_;
  PerProcess<State> state_;
};

}  // namespace chaku::detail
