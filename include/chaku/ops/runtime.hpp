#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/arena.hpp"
#include "chaku/base/compiled.hpp"
#include "chaku/base/error.hpp"
#include "chaku/kernels/kernels.hpp"
#include "chaku/os/per_process.hpp"
#include "chaku/os/queue_lock.hpp"
#include "chaku/os/thread_pool.hpp"

namespace chaku {

class Pass;

/// How a `Runtime` is set up.
struct RuntimeOptions {
  int threads = 0;        ///< 0 for one to each physical core that the affinity mask and the cgroup's quota allow
  std::string backend{};  ///< empty for the one that CHAKU_BACKEND names or, without that, the best
  /// The host's own threads. With this, the runtime starts none, and asks it for `threads` tasks at a time.
  ParallelFor parallel_for{};
};

namespace detail {

/// The one that `name` means, as in `RuntimeOptions`, ready to run.
CHAKU_INLINE Kernels choose_backend(const std::vector<Kernels>& backends, std::string_view name);

/// What a pass has to itself, while it holds the lock.
struct Workspace {
  Workspace(int threads, const ParallelFor& host) : pool(threads, host), thread_memory(threads) {}

  ThreadPool pool;
  Arena arena;
  ThreadMemory thread_memory;
  QueueLock lock;
};

}  // namespace detail

/// Threads, scratch memory and a back end. Copies share them, and passes from several threads take turns. The child of
/// a `fork()` may go on using it, and starts threads of its own.
class Runtime {
 public:
  CHAKU_INLINE explicit Runtime(const RuntimeOptions& options = {});

  int threads() const { return state_->threads; }
  std::string_view backend() const { return state_->kernels.name; }

  /// The back ends that this CPU runs, best first, but for "amx", which is not yet timed. The last is always "eigen".
  CHAKU_INLINE static std::vector<std::string_view> backends();

 private:
  friend class Pass;

  struct State {
    detail::Kernels kernels{};
    int threads = 0;
    ParallelFor host;
    detail::PerProcess<detail::Workspace> workspace;
  };

  CHAKU_INLINE detail::Workspace& workspace() const;

  std::shared_ptr<State> state_;
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/ops/runtime.ipp"
#endif
