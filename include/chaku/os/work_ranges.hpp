#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

#include "chaku/base/buffer.hpp"
#include "chaku/base/types.hpp"

namespace chaku::detail {

/// A job's unclaimed items, for work stealing. Each thread has a range of its own, on a cache line of its own, and
/// turns to the others' only when that is used up. So a thread reads much the same rows of a matrix in every job, which
/// are the ones that it wrote at load: on a NUMA machine, first touch has put them in its own node's memory.
class WorkRanges {
 public:
  struct alignas(8) Range {
    std::int32_t first;
    std::int32_t last;

    int size() const { return last - first; }
  };

  explicit WorkRanges(int threads) : threads_(threads), slots_(new Slot[threads]) {}

  /// Shares out the items from 0 to `items - 1` evenly. None may be left of the last job.
  void deal(int items) {
    const int owners = std::min(items, threads_);
    owners_.store(owners, std::memory_order_relaxed);
    const auto start = [&](std::int64_t thread) { return static_cast<std::int32_t>(thread * items / owners); };
    for (int i = 0; i < owners; ++i) slots_[i].left.store({start(i), start(i + 1)}, std::memory_order_release);
  }

  bool has_own(int thread) const { return slots_[thread].left.load(std::memory_order_relaxed).size() > 0; }

  /// Claims the front of the thread's own range, or else the back of another's; nothing, if all are used up. A claim is
  /// half of what is left there, so that cores of different speeds finish together.
  Range claim(int thread) {
    const int owners = owners_.load(std::memory_order_relaxed);
    for (int i = 0; i < owners; ++i) {
      const int owner = (thread + i) % owners;
      std::atomic<Range>& slot = slots_[owner].left;
      for (Range left = slot.load(std::memory_order_relaxed); left.size() > 0;) {
        const int count = ceil_div(left.size(), 2);
        const int cut = owner == thread ? left.first + count : left.last - count;
        const Range front{left.first, cut};
        const Range back{cut, left.last};
        if (slot.compare_exchange_weak(left, owner == thread ? back : front)) return owner == thread ? front : back;
      }
    }
    return {0, 0};
  }

 private:
  struct alignas(cache_line) Slot {
    std::atomic<Range> left{Range{0, 0}};
  };

  int threads_;
  std::unique_ptr<Slot[]> slots_;
  std::atomic<int> owners_ = 0;
};

}  // namespace chaku::detail
