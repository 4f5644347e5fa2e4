#pragma once

#include <algorithm>
#include <span>

#include "chaku/base/error.hpp"
#include "chaku/kernels/kernels.hpp"
#include "chaku/ops/rows.hpp"

namespace chaku {

/// Rows to which a norm, RoPE or both have yet to be applied, as `RmsNorm::lazy` and `Rope::lazy` give them. The job
/// that reads them applies those on its own threads, which saves a barrier each. It is a view of the rows as they are
/// by then, so pass it on at once.
class LazyRows {
 public:
  /// With nothing to apply.
  explicit LazyRows(const Rows& x) : source_(x) {}

  /// The rows before the norm and RoPE, which change no size.
  const Rows& source() const { return source_; }

  /// The values [first, first + count) of a row, which hold whole heads. They are in `buffer` unless there is nothing
  /// to apply.
  const float* read(const detail::Kernels& kernels, int row, int first, int count, float* buffer) const {
    const float* values = source_.row(row) + first;
    if (const int width = norm_width(); width > 0) {
      for (int at = 0; at < count; at += width) kernels.rms_norm(values + at, gain_.data(), eps_, width, buffer + at);
      values = buffer;
    }
    if (head_dim_ == 0) return values;
    if (values != buffer) std::copy_n(values, count, buffer);
    const float* const cos_sin = cos_sin_ + std::ptrdiff_t{2} * rotated_dims_ * row;
    for (int at = 0; at < count; at += head_dim_) kernels.rotate(buffer + at, rotated_dims_, cos_sin, neighbours_);
    return buffer;
  }

  /// Throws unless a head of this size can be read alone.
  void check_head(int head_dim) const {
    const int width = std::max({1, norm_width(), head_dim_});
    detail::require(head_dim % std::max(1, norm_width()) == 0 && head_dim % std::max(1, head_dim_) == 0,
                    "a lazy norm or RoPE of width ", width, " does not fit a head of ", head_dim,
                    ": call its apply() first");
  }

 private:
  template <int>
  friend class RmsNorm;
  template <int>
  friend class Rope;

  int norm_width() const { return static_cast<int>(gain_.size()); }

  Rows source_;
  std::span<const float> gain_;  // empty for no norm
  float eps_ = 0;
  const float* cos_sin_ = nullptr;  // [rows, 2 * rotated_dims]
  int head_dim_ = 0;                // 0 for no RoPE
  int rotated_dims_ = 0;
  bool neighbours_ = false;
};

}  // namespace chaku
