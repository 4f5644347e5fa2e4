#pragma once

#include <chrono>
#include <system_error>
#include <utility>

#include "chaku/base/error.hpp"
#include "chaku/os/cpu_count.hpp"
#include "chaku/os/thread_pool.hpp"

namespace chaku::detail {

/// Notes the calling thread's id in `place`, for as long as it lives.
class Membership {
 public:
  explicit Membership(std::atomic<std::thread::id>& place) : place_(place) {
    place.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() { place_.store({}, std::memory_order_relaxed); }

 private:
  std::atomic<std::thread::id>& place_;
};

[[gnu::cold]] CHAKU_INLINE ThreadPool::ThreadPool(int threads, ParallelFor host)
    : threads_(threads),
      spins_(threads > 1 && threads <= usable_cpus() ? 1000 : 0),
      host_(std::move(host)),
      members_(new std::atomic<std::thread::id>[threads + 1]()),
      ranges_(threads) {
  try {
    for (int thread = 1; !host_ && thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorCode::system_limit, "the system refused to start thread ", workers_.size() + 2, " of ", threads, " (",
         error.what(), "): raise the limit on processes or on memory, or ask for fewer threads");
  } catch (...) {
    stop();
    throw;
  }
}

CHAKU_INLINE bool ThreadPool::is_in_job() const {
  const std::thread::id caller = std::this_thread::get_id();
  for (int i = 0; i <= threads_; ++i) {
    if (members_[i].load(std::memory_order_relaxed) == caller) return true;
  }
  return false;
}

CHAKU_INLINE void ThreadPool::run_job(const Job& job, int items, bool shared) {
  if (items <= 0) return;
  const Membership caller(members_[threads_]);
  if (!shared || items == 1 || threads_ == 1) return job.call(job.body, 0, items, 0);
  job_ = job;
  unfinished_.store(items, std::memory_order_relaxed);
  ranges_.deal(items);
  host_ ? run_on_host() : run_on_workers();
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

CHAKU_INLINE void ThreadPool::run_on_workers() {
  ++jobs_;
  if (sleepers_ > 0 && ::getpid() == process_) wake_all();  // a child forked in mid-pass has no workers to wake
  work(0);
  for (int tries = 0; unfinished_.load(std::memory_order_acquire) > 0;) relax(tries);
}

CHAKU_INLINE void ThreadPool::run_on_host() {
  try {
    host_(threads_, [this](int thread) {
      const Membership member(members_[thread]);
      work(thread);
    });
  } catch (...) {
    keep_error();
  }
  work(0);  // what a host that threw has left
}

CHAKU_INLINE WorkRanges::Range ThreadPool::take_turn(int thread) {
  const WorkRanges::Range range = ranges_.claim(thread);
  try {  // the claim keeps `job_` as it is
    if (range.size() > 0) job_.call(job_.body, range.first, range.last, thread);
  } catch (...) {
    keep_error();
  }
  return range;
}

/// All threads write to `unfinished_`, so each reports its own range at once.
CHAKU_INLINE void ThreadPool::work(int thread) {
  for (int done = 0, taken = 1; taken > 0;) {
    done += taken = take_turn(thread).size();
    if (done > 0 && !ranges_.has_own(thread)) unfinished_.fetch_sub(std::exchange(done, 0), std::memory_order_release);
  }
}

CHAKU_INLINE void ThreadPool::serve(int thread) {
  using Clock = std::chrono::steady_clock;
  const Membership member(members_[thread]);
  while (!stopping_) {
    const auto wanted = [this, seen = jobs_.load()] { return jobs_ != seen || stopping_; };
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
CHAKU_INLINE void ThreadPool::relax(int& tries) const {
  if (tries == spins_) return std::this_thread::yield();
  ++tries;
#if defined(__x86_64__)
  asm volatile("pause");
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

CHAKU_INLINE void ThreadPool::keep_error() {
  const std::lock_guard lock(mutex_);
  error_ = std::current_exception();
}

CHAKU_INLINE void ThreadPool::wake_all() {
  const std::lock_guard lock(mutex_);
  wake_.notify_all();
}

CHAKU_INLINE void ThreadPool::stop() {
  stopping_ = true;
  wake_all();
  for (std::thread& worker : workers_) worker.join();
}

}  // namespace chaku::detail
