#pragma once

#include <utility>
#include <vector>

#include "chaku/kernels/pass.hpp"
#include "chaku/layers/sizes.hpp"

namespace chaku {

/// `y = x / sqrt(mean(x^2) + eps) * gain`, on each row of [tokens, Width].
template <int Width = Dynamic>
class RmsNorm {
  static_assert(detail::is_size(Width), "RmsNorm's width must be positive or Dynamic");

 public:
  template <class Gain>
  explicit RmsNorm(const Eigen::MatrixBase<Gain>& gain, float eps = 1e-5F)
      : RmsNorm(detail::vector_of<Width>(gain), eps) {}

  explicit RmsNorm(std::vector<float> gain, float eps = 1e-5F) : gain_(std::move(gain)), eps_(eps) {
    detail::check_size("the length of RmsNorm's gain", std::ssize(gain_), Width);
    detail::require_within("RmsNorm's eps", eps, 0, 1);
  }

  int width() const { return static_cast<int>(gain_.size()); }

  template <class Input>
  Activations<Width> operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x) const {
    Activations<Width> y = detail::input_of<Width>(x, width());
    detail::Pass pass(runtime);
    forward(pass, detail::rows_of<Width>(y), detail::rows_of<Width>(y));
    return y;
  }

  /// A row of `x` may hold several heads of this width. `y` may be `x`.
  void forward(detail::Pass& pass, detail::Rows x, detail::Rows y) const {
    pass.each(x.rows, x.cols, [&](int row) {
      for (int at = 0; at < x.cols; at += width()) {
        pass.kernels().rms_norm(x.row(row) + at, gain_.data(), eps_, width(), y.row(row) + at);
      }
    });
  }

 private:
  std::vector<float> gain_;
  float eps_;
};

}  // namespace chaku
