#pragma once

#include <cstddef>
#include <memory>

#include "chaku/base/page_budget.hpp"

namespace chaku {

class CachePool;

namespace detail {
const std::shared_ptr<PageBudget>& budget_of(const CachePool& pool);
}  // namespace detail

/// A budget of cache memory that sessions share, through `SessionOptions::pool`. It is a limit, not an allocation. A
/// sequence that needs a page beyond it fails with `ErrorCode::pool_full`, and keeps all that it had. Copies are
/// handles on one pool, and any thread may use them.
class CachePool {
 public:
  /// `bytes` are as `cache_bytes` counts them. A session needs `peak_cache_bytes` of them.
  explicit CachePool(std::size_t bytes) : budget_(std::make_shared<detail::PageBudget>(bytes)) {}
  /// It has no moves, so no handle is ever empty.
  CachePool(const CachePool&) = default;
  CachePool& operator=(const CachePool&) = default;

  std::size_t budget() const { return budget_->limit(); }
  /// The bytes of the pages that are in use. One that forks share counts once.
  std::size_t used() const { return budget_->used(); }

 private:
  friend const std::shared_ptr<detail::PageBudget>& detail::budget_of(const CachePool& pool);

  std::shared_ptr<detail::PageBudget> budget_;
};

inline const std::shared_ptr<detail::PageBudget>& detail::budget_of(const CachePool& pool) { return pool.budget_; }

}  // namespace chaku
