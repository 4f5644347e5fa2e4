#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

namespace chaku::detail {

/// A recursive lock that is fair, like a ticket lock: threads get it in the order in which they ask, so one long
/// generation starves no other. Each waiter sleeps on its own condition variable, so a release wakes one thread however
/// many wait.
class QueueLock {
 public:
  void lock() {
    std::unique_lock lock(mutex_);
    const std::thread::id caller = std::this_thread::get_id();
    if (depth_ == 0 || holder_ == caller) {
      holder_ = caller;
      ++depth_;
      return;
    }
    Waiter waiter{caller};
    (first_ == nullptr ? first_ : last_->next) = &waiter;
    last_ = &waiter;
    waiter.granted.wait(lock, [&] { return holder_ == caller; });
    if (last_ == &waiter) last_ = nullptr;
  }

  void unlock() {
    const std::lock_guard lock(mutex_);
    if (--depth_ > 0 || first_ == nullptr) return;
    holder_ = first_->thread;
    depth_ = 1;
    first_->granted.notify_one();
    first_ = first_->next;
  }

 private:
  struct Waiter {
    std::thread::id thread;
    std::condition_variable granted{};
    Waiter* next = nullptr;
  };

  std::mutex mutex_;
  std::thread::id holder_;
  int depth_ = 0;
  Waiter* first_ = nullptr;  // each is on its own thread's stack
  Waiter* last_ = nullptr;
};

}  // namespace chaku::detail
