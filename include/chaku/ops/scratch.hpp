#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#include "chaku/ops/pass.hpp"
#include "chaku/ops/rows.hpp"

namespace chaku {

/// Rows in the runtime's scratch memory, which they go back to with this object. It must not outlive its pass. Once a
/// pass of the same sizes has run, making one allocates nothing.
class Scratch : public Rows {
 public:
  /// The values are not initialised.
  [[gnu::noinline]] Scratch(Pass& pass, int height, int width)
      : Rows(nullptr, height, width), pass_(&pass), lease_(pass.arena(), bytes(height, width)) {
    data = lease_.data<float>();
  }

  Pass& pass() const { return *pass_; }

 private:
  static std::size_t bytes(int height, int width) {
    detail::require(height >= 0 && width >= 0, "a Scratch cannot have a negative size");
    return sizeof(float) * height * width;
  }

  Pass* pass_;
  detail::Arena::Lease lease_;
};

namespace detail {

/// Throws unless `x` is [rows, cols].
[[gnu::noinline]] inline void check_shape(const char* what, const Rows& x, int rows, int cols) {
  require(x.rows == rows && x.cols == cols, what, " is [", x.rows, ", ", x.cols, "], but must be [", rows, ", ", cols,
          "]");
}

/// Up to `capacity` values in the runtime's scratch memory.
template <class T>
class List {
 public:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
  List(Pass& pass, std::size_t capacity) : lease_(pass.arena(), sizeof(T) * capacity) {}
  List(const List&) = delete;
  List& operator=(const List&) = delete;
  ~List() { truncate(0); }

  void push_back(T value) { emplace_back(std::move(value)); }
  template <class... Arguments>
  void emplace_back(Arguments&&... arguments) {
    new (begin() + size_++) T{std::forward<Arguments>(arguments)...};
  }
  void truncate(int size) {
    while (size_ > size) std::destroy_at(begin() + --size_);
  }

  int size() const { return size_; }
  T* begin() const { return lease_.data<T>(); }
  T* end() const { return begin() + size_; }
  T& operator[](int index) const { return begin()[index]; }

 private:
  Arena::Lease lease_;
  int size_ = 0;
};

}  // namespace detail

/// The residual connection: adds `y` to `x`, which has its shape.
inline void operator+=(const Rows& x, const Scratch& y) {
  detail::check_shape("what is added", y, x.rows, x.cols);
  Pass& pass = y.pass();
  pass.for_each(x.rows, x.cols, [&](int row) { pass.kernels().add(y.row(row), x.cols, x.row(row)); });
}

}  // namespace chaku
