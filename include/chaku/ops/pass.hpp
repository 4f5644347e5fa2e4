#pragma once

#include <cstddef>
#include <mutex>

#include "chaku/ops/runtime.hpp"

namespace chaku {

namespace detail {
class ProductObserver;
}

/// The use of a runtime's threads and scratch memory, for as long as this object lives. Other threads' passes wait;
/// the same thread may open one pass inside another. The runtime must outlive it.
class Pass {
 public:
  explicit Pass(const Runtime& runtime) : kernels_(runtime.state_->kernels), workspace_(runtime.workspace()) {
    if (workspace_.pool.is_in_job()) refuse_use_in_loop();  // it would wait for the pass that is waiting for it
    lock_ = std::unique_lock(workspace_.lock);
  }
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  int threads() const { return workspace_.pool.threads(); }

  /// Calls `body(item)` for each item from 0 to `items - 1`, in any order. The threads share them if that is worth a
  /// barrier, given that an item handles about `floats` values. `body` must not use the pass or its runtime.
  template <class Body>
  void for_each(int items, std::size_t floats, const Body& body) {
    const auto range = [&](int first, int last, int /*thread*/) {
      for (int item = first; item < last; ++item) body(item);
    };
    pool().run(items, range, /*shared=*/items * floats >= 16384);
  }

  const detail::Kernels& kernels() const { return kernels_; }
  detail::ThreadPool& pool() { return workspace().pool; }
  detail::Arena& arena() { return workspace().arena; }
  detail::ThreadMemory& thread_memory() { return workspace().thread_memory; }

  detail::ProductObserver* product_observer = nullptr;  ///< for calibration

 private:
  [[noreturn]] static void refuse_use_in_loop() {
    detail::fail(ErrorCode::bad_argument, "the body of Pass::for_each cannot call a layer or take scratch memory");
  }

  detail::Workspace& workspace() {
    if (workspace_.pool.is_running()) refuse_use_in_loop();
    return workspace_;
  }

  const detail::Kernels& kernels_;
  detail::Workspace& workspace_;
  std::unique_lock<detail::QueueLock> lock_;
};

}  // namespace chaku
