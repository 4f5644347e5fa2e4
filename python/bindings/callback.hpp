#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>

#include "chaku/model/model.hpp"

namespace chaku::python {

namespace nb = nanobind;

/// Stands for an exception that a callback raised on an engine's thread. _callbacks.py keeps the exception itself.
struct CallbackFailed {
  std::int64_t key;
  std::int64_t error;
};

/// A dict from each living callback's key to a weak reference. It is never freed, so it serves while Python exits too.
nb::handle living_callbacks();

/// A `Callback` of _callbacks.py, by its key. C++ holds no reference to a Python object, so the garbage collector sees
/// every cycle, and no destructor needs the GIL.
struct Callback {
  std::int64_t key = 0;
  bool is_in_pass = false;  ///< the runtime's other passes wait until it returns

  /// Takes the GIL, runs Python's signal handlers, and calls the function with what `arguments` makes. Returns whether
  /// the result is `True`.
  bool operator()(const std::function<nb::tuple()>& arguments) const;

  /// Gives the function a copy of `values` as an array of this shape, and takes back its changes.
  void edit(std::span<float> values, std::initializer_list<std::size_t> shape,
            const std::function<nb::tuple(nb::handle array)>& arguments) const;
};

/// Asks `cancel` as often as takes a 500th of the time, and at least ten times a second. Getting the GIL from a busy
/// thread takes 5 ms, which is too long to wait after every layer.
Cancel poll(Callback cancel);
/// Only runs the signal handlers, ten times a second. Ctrl-C's throws.
Cancel poll_signals();

/// Whether this thread is in a callback that an engine may be waiting for: one in a pass, or on an engine's thread.
bool this_thread_blocks_engines();
/// Whether any thread is.
bool any_thread_blocks_engines();

}  // namespace chaku::python
