#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include "chaku/base/error.hpp"

// Releases and takes the GIL. nanobind's own guards abort the process if Python exits while a daemon thread uses them.
namespace chaku::python {

/// Set as Python begins to exit. From then on, threads that it did not start keep out of it.
inline std::atomic<bool> is_exiting = false;

/// This thread's state, while a `ReleasedGil` has put it aside.
inline thread_local PyThreadState* released_state = nullptr;

/// Calls into Python in a way that may wait for the GIL. Once it is finalising, Python before 3.14 ends such a thread
/// with `pthread_exit`, whose unwinding aborts in any `noexcept` function. This parks the thread instead, as 3.14 does.
template <class Call>
[[gnu::noinline]] void call_or_park(const Call& call) {
  struct Guard {
    bool has_returned = false;
    ~Guard() {
      while (!has_returned) ::pause();
    }
  } guard;
  call();
  guard.has_returned = true;
}

/// Lets other Python threads run, for as long as it lives.
class ReleasedGil {
 public:
  ReleasedGil() { released_state = PyEval_SaveThread(); }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    call_or_park([] { PyEval_RestoreThread(std::exchange(released_state, nullptr)); });
  }
};

/// `work` must not touch a Python object.
template <class Work>
auto without_gil(const Work& work) {
  const ReleasedGil released;
  return work();
}

/// Holds the GIL for a callback, within `without_gil` or on an engine's thread.
class HeldGil {
 public:
  HeldGil() : is_python_thread_(released_state != nullptr) {
    if (is_python_thread_) {
      call_or_park([] { PyEval_RestoreThread(std::exchange(released_state, nullptr)); });
    } else if (is_exiting) {
      throw Error(ErrorCode::cancelled, "Python is exiting");
    } else {
      call_or_park([this] { before_ = PyGILState_Ensure(); });
    }
  }
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil() {
    if (is_python_thread_) {
      released_state = PyEval_SaveThread();
    } else {
      PyGILState_Release(before_);
    }
  }

  /// Whether a call from Python is waiting further up this thread's stack.
  bool is_python_thread() const { return is_python_thread_; }

 private:
  bool is_python_thread_;
  PyGILState_STATE before_{};
};

}  // namespace chaku::python
