#pragma once

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/os/work_ranges.hpp"

namespace chaku {

/// A host's own threads: it calls `task(i)` once for each `i` from 0 to `tasks - 1`, and returns when they all have.
/// They may run in any order, on any threads, and need not run at the same time: no task waits for another, or throws.
using ParallelFor = std::function<void(int tasks, const std::function<void(int)>& task)>;

namespace detail {

/// Threads that share out one job at a time. The end of a job is the only barrier. It comes when the items are done,
/// not when every thread has checked in, so a thread that the system has not scheduled delays nobody.
class ThreadPool {
 public:
  /// The caller of `run` is one of the `threads`. With a `host`, the pool starts none, and asks that for them all.
  CHAKU_INLINE explicit ThreadPool(int threads, ParallelFor host = {});
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  int threads() const { return threads_; }

  bool is_running() const { return members_[threads_].load(std::memory_order_relaxed) != std::thread::id(); }
  /// Whether the calling thread is inside a job, as one of its threads or as the caller of `run`.
  CHAKU_INLINE bool is_in_job() const;

  /// Calls `body(first, last, thread)` on ranges that cover [0, items), and rethrows one of their exceptions. Unless
  /// it is `shared`, the caller does it all, and there is no barrier.
  template <class Body>
  void run(int items, const Body& body, bool shared = true) {
    const auto call = [](const void* erased, int first, int last, int thread) {
      (*static_cast<const Body*>(erased))(first, last, thread);
    };
    run_job({&body, call}, items, shared);
  }

  /// Claims some of the job's items as `thread`, runs them, and returns them. A thread's whole part in a job is to
  /// do this until none is left, so a `host` can play many threads on one core, as the scaling benchmark does.
  CHAKU_INLINE WorkRanges::Range take_turn(int thread);

 private:
  struct Job {
    const void* body;
    void (*call)(const void*, int, int, int);
  };

  CHAKU_INLINE void run_job(const Job& job, int items, bool shared);
  CHAKU_INLINE void run_on_workers();
  CHAKU_INLINE void run_on_host();
  CHAKU_INLINE void work(int thread);
  CHAKU_INLINE void serve(int thread);
  CHAKU_INLINE void relax(int& tries) const;
  CHAKU_INLINE void keep_error();
  CHAKU_INLINE void wake_all();
  CHAKU_INLINE void stop();

  const int threads_;
  const int spins_;
  const pid_t process_ = ::getpid();
  const ParallelFor host_;
  std::unique_ptr<std::atomic<std::thread::id>[]> members_;  // each thread's id, where it is known; the caller's last
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr error_;
  alignas(cache_line) Job job_{};
  WorkRanges ranges_;
  std::atomic<unsigned> jobs_ = 0;  // so far: a change calls the workers
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(cache_line) std::atomic<int> unfinished_ = 0;
};

}  // namespace detail
}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/os/thread_pool.ipp"
#endif
