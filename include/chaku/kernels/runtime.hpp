#pragma once

#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "chaku/base/arena.hpp"
#include "chaku/base/error.hpp"
#include "chaku/base/thread_pool.hpp"
#include "chaku/kernels/kernels.hpp"

#ifndef CHAKU_SEPARATE_KERNELS
#include "chaku/kernels/tables.hpp"
#endif

namespace chaku {

struct RuntimeOptions {
  int threads = 0;        ///< 0 for as many as the affinity mask and the cgroup's quota allow
  std::string backend{};  ///< empty for the one that CHAKU_BACKEND names or, without that, the best
};

namespace detail {

class Pass;

inline constexpr int max_threads = 1024;

inline std::vector<Kernels> available_backends() {
#ifdef CHAKU_SEPARATE_KERNELS
  return separately_compiled_backends();
#else
  return detect_backends();
#endif
}

inline Kernels choose_backend(std::string_view name) {
  const char* const forced = name.empty() ? std::getenv("CHAKU_BACKEND") : nullptr;
  if (forced != nullptr) name = forced;
  std::string names;
  for (const Kernels& kernels : available_backends()) {
    if (name.empty() || name == kernels.name) return kernels;
    names += concat(names.empty() ? "" : ", ", kernels.name);
  }
  fail(ErrorCode::bad_argument, forced != nullptr ? "CHAKU_BACKEND: " : "", "there is no back end \"", name,
       "\" on this CPU, which runs ", names);
}

/// A lock that serves threads in the order in which they ask, so that one long generation starves no other.
class Turns {
 public:
  void lock() {
    std::unique_lock lock(mutex_);
    require(holder_ != std::this_thread::get_id(),
            "a cancel callback cannot compute on the runtime that is calling it: set a flag, and compute afterwards");
    const std::uint64_t ticket = issued_++;
    changed_.wait(lock, [&] { return served_ == ticket; });
    holder_ = std::this_thread::get_id();
  }

  void unlock() {
    const std::lock_guard lock(mutex_);
    holder_ = {};
    ++served_;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread::id holder_;
  std::uint64_t issued_ = 0;
  std::uint64_t served_ = 0;
};

}  // namespace detail

/// Threads, scratch memory and a back end. Copies share them, and passes from several threads take turns.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {}) {
    detail::require(options.threads >= 0 && options.threads <= detail::max_threads, "threads must be from 1 to ",
                    detail::max_threads, ", or 0 for the default, not ", options.threads);
    state_ = std::make_shared<State>(detail::choose_backend(options.backend),
                                     options.threads > 0 ? options.threads : detail::usable_cpus());
  }

  int threads() const { return state_->pool.threads(); }
  std::string_view backend() const { return state_->kernels.name; }

  /// The back ends that this CPU runs, best first. The last is always "eigen".
  static std::vector<std::string_view> backends() {
    std::vector<std::string_view> names;
    for (const detail::Kernels& kernels : detail::available_backends()) names.push_back(kernels.name);
    return names;
  }

 private:
  friend class detail::Pass;

  struct State {
    State(const detail::Kernels& table, int threads) : pool(threads), kernels(table) {}

    detail::ThreadPool pool;
    detail::Kernels kernels;
    detail::Arena arena;
    detail::Turns turns;
  };

  std::shared_ptr<State> state_;
};

}  // namespace chaku
