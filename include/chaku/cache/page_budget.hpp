#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "chaku/base/error.hpp"

namespace chaku::detail {

/// The bytes of cache pages that may be in use at once, and those that are. Any thread may use it.
class PageBudget {
 public:
  explicit PageBudget(std::size_t limit) : limit_(limit) {}

  std::size_t limit() const { return limit_; }
  std::size_t used() const { return used_; }

  void take(std::size_t bytes) {
    std::size_t used = used_;
    do {
      if (bytes > limit_ - used) {
        fail(ErrorCode::pool_full, "the cache pool is full: this sequence needs more pages than fit in its budget of ",
             limit_, " bytes. End or rewind a session that draws on the pool, and try again");
      }
    } while (!used_.compare_exchange_weak(used, used + bytes));
  }
  void give_back(std::size_t bytes) { used_ -= bytes; }

 private:
  std::size_t limit_;
  std::atomic<std::size_t> used_ = 0;
};

/// Holds one page's bytes of a budget, if there is one, for as long as it lives.
class PageCharge {
 public:
  PageCharge() = default;
  PageCharge(std::shared_ptr<PageBudget> budget, std::size_t bytes) : budget_(std::move(budget)), bytes_(bytes) {
    if (budget_) budget_->take(bytes);
  }
  PageCharge(PageCharge&&) noexcept = default;
  ~PageCharge() {
    if (budget_) budget_->give_back(bytes_);
  }

 private:
  std::shared_ptr<PageBudget> budget_;
  std::size_t bytes_ = 0;
};

/// Whether nothing else holds this memory, so that it may be written. The owners are counted through a temporary
/// pointer: `use_count` alone orders nothing, and the temporary's release is the fence. A former owner's reads, on
/// another thread, then come before the writes that follow.
template <class T>
bool is_sole_owner(const std::shared_ptr<T>& memory) {
  return std::shared_ptr<T>(memory).use_count() == 2;
}

}  // namespace chaku::detail
