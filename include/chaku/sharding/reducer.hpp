#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "chaku/layers/linear.hpp"
#include "chaku/sharding/communicator.hpp"

namespace chaku::detail {

/// Thrown from an all-reduce that another rank has interrupted.
struct Interrupted {};

/// A run of all-reduces of one shape, which any rank can cut short. Each has one float more than its rows: zero, unless
/// a rank has failed or rank 0 wants something else. So no rank is left waiting, and that costs no message.
class Reducer {
 public:
  explicit Reducer(Communicator& communicator) : communicator_(communicator) {}

  /// Every rank begins the same run: `count` all-reduces of [rows, cols].
  void begin(int count, int rows, int cols) {
    left_ = count;
    rows_ = rows;
    cols_ = cols;
  }

  bool is_finished() const { return left_ == 0; }

  /// Calls `add(zeros)` for this rank's term, and returns the sum over the ranks.
  template <class Add>
  Scratch sum_of(Pass& pass, const Add& add) {
    Scratch sum(pass, rows_ + 1, cols_);
    sum.rows = rows_;
    const std::span values(sum.data, floats());
    std::fill(values.begin(), values.end(), 0.0F);
    add(sum);
    communicator_.all_reduce(values);
    --left_;
    if (values.back() == 0) return sum;
    left_ = 0;
    throw Interrupted();
  }

  /// Ends the run on every rank, at its next all-reduce, if it has one.
  void interrupt() {
    if (is_finished()) return;
    std::vector<float> values(floats());
    values.back() = 1;
    communicator_.all_reduce(values);
    left_ = 0;
  }

 private:
  std::size_t floats() const { return static_cast<std::size_t>(rows_) * cols_ + 1; }

  Communicator& communicator_;
  int left_ = 0;
  int rows_ = 0;
  int cols_ = 0;
};

}  // namespace chaku::detail
