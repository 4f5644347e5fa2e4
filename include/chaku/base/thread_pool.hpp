#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "chaku/base/buffer.hpp"
#include "chaku/base/cpu_count.hpp"
#include "chaku/base/error.hpp"

namespace chaku::detail {

/// Threads that share out one job at a time. A job ends when its items are done, not when every thread has checked
/// in, so a thread that the system has not scheduled delays nobody.
class ThreadPool {
 public:
  /// The caller of `run` is one of the `threads`.
  explicit ThreadPool(int threads) : threads_(threads), spins_(threads > 1 && threads <= usable_cpus() ? 1000 : 0) {
    try {
      for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
    } catch (const std::system_error& error) {
      stop();
      fail(ErrorCode::system_limit, "the system refused to start thread ", workers_.size() + 2, " of ", threads, " (",
           error.what(), "): raise the limit on processes or on memory, or ask for fewer threads");
    } catch (...) {
      stop();
      throw;
    }
  }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  int threads() const { return threads_; }

  /// Whether the calling thread is one of those that the pool started.
  bool is_worker() const {
    const auto is_caller = [](const std::thread& worker) { return worker.get_id() == std::this_thread::get_id(); };
    return std::any_of(workers_.begin(), workers_.end(), is_caller);
  }

  /// Calls `body(first, last, thread)` on ranges that cover [0, items), and rethrows one of their exceptions. The
  /// ranges shrink towards the end, so that cores of different speeds finish together.
  template <class Body>
  void run(int items, const Body& body) {
    run({items, &body, [](const void* erased, int first, int last, int thread) {
           (*static_cast<const Body*>(erased))(first, last, thread);
         }});
  }

 private:
  struct Job {
    int items;
    const void* body;
    void (*call)(const void*, int, int, int);
  };

  [[gnu::noinline]] void run(const Job& job) {
    if (job.items <= 0) return;
    if (job.items == 1 || threads_ == 1) return job.call(job.body, 0, job.items, 0);
    job_ = job;
    unfinished_.store(job.items, std::memory_order_relaxed);
    unclaimed_ = job.items;
    if (sleepers_ > 0 && ::getpid() == process_) wake_all();  // a child forked in mid-pass has no workers to wake
    work(0);
    for (int tries = 0; unfinished_.load(std::memory_order_acquire) > 0;) relax(tries);
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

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
      const auto deadline = Clock::now() + std::chrono::milliseconds(2);  // longer than sampling a token takes
      for (int tries = 0; !wanted() && (tries < spins_ || Clock::now() < deadline);) relax(tries);
      if (wanted()) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, wanted);
      --sleepers_;
    }
  }

  /// One round of a busy wait: a short spin at first, later a chance for other threads to run.
  void relax(int& tries) const {
    if (tries == spins_) return std::this_thread::yield();
    ++tries;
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
  const pid_t process_ = ::getpid();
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
