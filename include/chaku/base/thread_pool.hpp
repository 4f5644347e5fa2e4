#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "chaku/base/buffer.hpp"
#include "chaku/base/cpu_count.hpp"

namespace chaku::detail {

/// Threads that share out one job at a time. A job ends when its items are done, not when every thread has checked
/// in, so a thread that the system has not scheduled delays nobody.
class ThreadPool {
 public:
  /// The caller of `run` is one of the `threads`.
  explicit ThreadPool(int threads) : threads_(threads), spins_(threads > usable_cpus() ? 0 : 1000) {
    try {
      for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
    } catch (...) {
      stop();
      throw;
    }
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  int threads() const { return threads_; }

  /// Calls `body(first, last, thread)` on ranges that cover [0, items), and rethrows one of their exceptions. The
  /// ranges shrink towards the end, so that cores of different speeds finish together.
  template <class Body>
  void run(int items, const Body& body) {
    if (items <= 0) return;
    if (items == 1 || threads_ == 1) return body(0, items, 0);
    job_ = {items, &body, [](const void* erased, int first, int last, int thread) {
              (*static_cast<const Body*>(erased))(first, last, thread);
            }};
    unfinished_.store(items, std::memory_order_relaxed);
    unclaimed_ = items;
    if (sleepers_ > 0) wake_all();
    work(0);
    for (int turn = 0; unfinished_.load(std::memory_order_acquire) > 0;) relax(turn);
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  struct Job {
    int items;
    const void* body;
    void (*call)(const void*, int, int, int);
  };

  void work(int thread) {
    for (int left = unclaimed_; left > 0; left = unclaimed_) {
      const int count = std::max(1, left / (2 * threads_));
      if (!unclaimed_.compare_exchange_weak(left, left - count)) continue;
      try {  // the claim keeps `job_` as it is
        job_.call(job_.body, job_.items - left, job_.items - left + count, thread);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        error_ = std::current_exception();
      }
      unfinished_.fetch_sub(count, std::memory_order_release);
    }
  }

  void serve(int thread) {
    using Clock = std::chrono::steady_clock;
    const auto wanted = [this] { return unclaimed_ > 0 || stopping_; };
    while (!stopping_) {
      work(thread);
      const auto bedtime = Clock::now() + std::chrono::milliseconds(2);  // longer than sampling a token takes
      for (int turn = 0; !wanted() && (turn < spins_ || Clock::now() < bedtime);) relax(turn);
      if (wanted()) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, wanted);
      --sleepers_;
    }
  }

  /// One turn of a wait: a short spin at first, later a chance for other threads to run.
  void relax(int& turn) const {
    if (turn == spins_) return std::this_thread::yield();
    ++turn;
#if defined(__x86_64__)
    asm volatile("pause");
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  void wake_all() {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  void stop() {
    stopping_ = true;
    wake_all();
    for (std::thread& worker : workers_) worker.join();
  }

  const int threads_;
  const int spins_;
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr error_;
  alignas(cache_line) Job job_{};
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(cache_line) std::atomic<int> unfinished_ = 0;
};

}  // namespace chaku::detail
