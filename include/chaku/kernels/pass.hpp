#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <type_traits>

#include "chaku/base/rows.hpp"
#include "chaku/kernels/runtime.hpp"

namespace chaku::detail {

/// One thread's turn on a runtime, which must outlive it.
class Pass {
 public:
  explicit Pass(const Runtime& runtime) : state_(*runtime.state_), turn_(state_.turns) {}

  const Kernels& kernels() const { return state_.kernels; }
  ThreadPool& pool() { return state_.pool; }
  Arena& arena() { return state_.arena; }

  /// Calls `body(item)` for light items of about `values` floats each: on the pool, if that is worth its barrier.
  template <class Body>
  void each(int items, std::size_t values, const Body& body) {
    const auto range = [&](int first, int last, int /*thread*/) {
      for (int item = first; item < last; ++item) body(item);
    };
    if (items * values < 16384) return range(0, items, 0);
    pool().run(items, range);
  }

 private:
  Runtime::State& state_;
  std::lock_guard<Turns> turn_;
};

/// Uninitialised rows in the runtime's scratch memory.
class Scratch : private Arena::Lease, public Rows {
 public:
  Scratch(Pass& pass, int height, int width)
      : Lease(pass.arena(), sizeof(float) * height * width), Rows{Lease::data<float>(), height, width} {}

  using Rows::data;
};

/// Up to `capacity` values in the runtime's scratch memory.
template <class T>
class List {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
  List(Pass& pass, int capacity) : lease_(pass.arena(), sizeof(T) * capacity) {}

  void push_back(const T& value) { std::construct_at(begin() + size_++, value); }
  int size() const { return size_; }
  T* begin() const { return lease_.data<T>(); }
  T* end() const { return begin() + size_; }
  T& operator[](int index) const { return begin()[index]; }
  T& back() const { return end()[-1]; }

 private:
  Arena::Lease lease_;
  int size_ = 0;
};

}  // namespace chaku::detail
