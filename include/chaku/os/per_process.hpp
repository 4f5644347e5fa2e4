#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>

namespace chaku::detail {

/// A `T` that the child of a `fork()` never shares with its parent. The child has none of the parent's other threads,
/// so a lock that they held stays held, and a thread cannot be joined. It therefore makes a `T` of its own, and leaves
/// the inherited one untouched, without even destroying it.
template <class T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (Owned* const owned = owned_.load(); is_ours(owned)) delete owned;
  }

  /// This process's `T`, which the first call makes from `arguments`. Any thread may call it.
  template <class... Arguments>
  T& get(const Arguments&... arguments) {
    Owned* owned = owned_.load();
    if (is_ours(owned)) return owned->value;
    std::unique_ptr<Owned> fresh(new Owned{T(arguments...)});
    return owned_.compare_exchange_strong(owned, fresh.get()) ? fresh.release()->value : owned->value;
  }

 private:
  struct Owned {
    T value;
    pid_t process = ::getpid();
  };

  static bool is_ours(const Owned* owned) { return owned != nullptr && owned->process == ::getpid(); }

  std::atomic<Owned*> owned_ = nullptr;
};

}  // namespace chaku::detail
