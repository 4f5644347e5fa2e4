#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "chaku/base/error.hpp"

// A template comes from a stranger's file, so all that it does is counted.
namespace chaku::detail::jinja {

inline constexpr std::size_t max_source_bytes = std::size_t{1} << 18;
inline constexpr std::size_t max_name_bytes = 256;
inline constexpr int max_nesting = 100;  // of brackets and blocks in the source, and of lists and dicts
inline constexpr int max_depth = 400;    // of a chain of operators, and of evaluation through macros
inline constexpr std::size_t max_range = 100'000;

/// These two grow with the input, so that a long conversation is not taken for a runaway template.
constexpr std::size_t max_steps(std::size_t input_size) { return 4'000'000 + 16 * input_size; }
constexpr std::size_t max_output(std::size_t input_size) { return 1'000'000 + 8 * input_size; }

/// While one lives, this thread's work on values is counted against it. A step is one node of the syntax tree, one
/// item of a list, or eight characters, so it bounds the memory as well as the time.
class Budget {
 public:
  /// It adds to `spent`, so several pieces of work can share one limit.
  Budget(std::size_t limit, std::size_t& spent)
      : limit_(limit), spent_(spent), outer_(std::exchange(current(), this)) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget() { current() = outer_; }

  static void spend(std::size_t steps) {
    Budget* const budget = current();
    if (budget == nullptr) return;
    if (steps > budget->limit_ - std::min(budget->spent_, budget->limit_))
      fail(ErrorCode::bad_file, "it takes more than the limit of ", budget->limit_, " steps");
    budget->spent_ += steps;
  }

 private:
  static Budget*& current() {
    thread_local Budget* budget = nullptr;
    return budget;
  }

  std::size_t limit_;
  std::size_t& spent_;
  Budget* outer_;
};

inline void spend(std::size_t steps) { Budget::spend(steps); }
inline void spend_on_text(std::size_t characters) { spend(1 + characters / 8); }

/// Counts one level of a recursion for as long as it lives.
class Nested {
 public:
  Nested(int& depth, int limit) : depth_(depth) {
    check(depth + 1, limit);
    ++depth;
  }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { --depth_; }

  static void check(int depth, int limit) {
    if (depth > limit) fail(ErrorCode::bad_file, "it nests deeper than the limit of ", limit, " levels");
  }

 private:
  int& depth_;
};

/// What Python would raise an exception for.
template <class... Pieces>
[[noreturn, gnu::always_inline]] inline void raise(const Pieces&... pieces) {
  fail(ErrorCode::bad_argument, pieces...);
}

template <class... Pieces>
[[noreturn, gnu::always_inline]] inline void not_implemented(const Pieces&... what) {
  fail(ErrorCode::unsupported, what..., " is not implemented");
}

}  // namespace chaku::detail::jinja
