#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "chaku/base/handle.hpp"
#include "chaku/cache/page_budget.hpp"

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
  explicit CachePool(std::size_t bytes) : budget_(detail::make_handle<detail::PageBudget>(bytes)) {}
  /// It has no moves, so no handle is ever empty.
  CachePool(const CachePool&) = default;
  CachePool& operator=(const CachePool&) = default;

  std::size_t budget() const { return budget_->limit(); }
  /// The bytes of the pages that are in use. One that forks share counts once.
  std::size_t used() const { return budget_->used(); }

  /// For a `LayerState` of your own: the result holds `bytes` of the budget for as long as it lives. Throws
  /// `ErrorCode::pool_full` if they do not fit.
  using Charge = detail::PageCharge;
  [[nodiscard]] Charge charge(std::size_t bytes) const { return {budget_, bytes}; }

 private:
  friend const std::shared_ptr<detail::PageBudget>& detail::budget_of(const CachePool& pool);

  std::shared_ptr<detail::PageBudget> budget_;
};

inline const std::shared_ptr<detail::PageBudget>& detail::budget_of(const CachePool& pool) { return pool.budget_; }

/// Reads as a pointer to a `CachePool`, but holds a handle of its own, and so never dangles.
class CachePoolPtr {
 public:
  constexpr CachePoolPtr() = default;
  constexpr CachePoolPtr(const CachePool* pool) : pool_(pool != nullptr ? new CachePool(*pool) : nullptr) {}
  constexpr CachePoolPtr(const CachePoolPtr& other) : CachePoolPtr(other.pool_) {}
  constexpr CachePoolPtr(CachePoolPtr&& other) noexcept : pool_(std::exchange(other.pool_, nullptr)) {}
  constexpr CachePoolPtr& operator=(CachePoolPtr other) noexcept {
    std::swap(pool_, other.pool_);
    return *this;
  }
  constexpr ~CachePoolPtr() { delete pool_; }

  explicit operator bool() const { return pool_ != nullptr; }
  const CachePool& operator*() const { return *pool_; }
  const CachePool* operator->() const { return pool_; }

  /// Whether both are null, or handles on one pool.
  friend bool operator==(const CachePoolPtr& first, const CachePoolPtr& second) {
    return first && second ? detail::budget_of(*first) == detail::budget_of(*second) : !first && !second;
  }

 private:
  const CachePool* pool_ = nullptr;  // owned; with a smart pointer, no `SessionOptions` could be constexpr
};

}  // namespace chaku
