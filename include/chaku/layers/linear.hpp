#pragma once

#include <utility>

#include "chaku/kernels/products.hpp"
#include "chaku/layers/sizes.hpp"

namespace chaku {

/// `y = x W^T + b`, from [tokens, In] to [tokens, Out]. Copies share the weights.
template <int In = Dynamic, int Out = Dynamic>
class Linear {
  static_assert(detail::is_size(In) && detail::is_size(Out), "Linear's sizes must be positive or Dynamic");

 public:
  /// `weight` is [out, in], as files hold it. It is rounded to `format`: f32, f16, bf16, q8_0 or q4_0.
  template <class Weight>
  explicit Linear(const Eigen::MatrixBase<Weight>& weight, Format format = Format::f32)
      : Linear(detail::Affine{detail::weights_of<Out, In>(weight, format)}) {}

  template <class Weight, class Bias>
  Linear(const Eigen::MatrixBase<Weight>& weight, const Eigen::MatrixBase<Bias>& bias, Format format = Format::f32)
      : Linear(detail::Affine{detail::weights_of<Out, In>(weight, format), detail::vector_of<Out>(bias)}) {}

  explicit Linear(detail::Affine affine) : affine_(std::move(affine)) {
    detail::check_size("the width of Linear's weight", in(), In);
    detail::check_size("the height of Linear's weight", out(), Out);
    if (!affine_.bias.empty()) detail::check_size("the length of Linear's bias", std::ssize(affine_.bias), out());
  }

  int in() const { return affine_.weights.cols(); }
  int out() const { return affine_.weights.rows(); }

  template <class Input>
  Activations<Out> operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x) const {
    Activations<In> input = detail::input_of<In>(x, in());
    Activations<Out> y(input.rows(), out());
    detail::Pass pass(runtime);
    forward(pass, detail::rows_of<In>(input), detail::rows_of<Out>(y));
    return y;
  }

  void forward(detail::Pass& pass, detail::Rows x, detail::Rows y) const {
    detail::multiply<1>(pass, x, {&affine_}, {y});
  }
  const detail::Affine& affine() const { return affine_; }

 private:
  detail::Affine affine_;
};

}  // namespace chaku
