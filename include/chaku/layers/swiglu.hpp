#pragma once

#include <utility>

#include "chaku/layers/linear.hpp"

namespace chaku {

/// The feed-forward network, `y = down(silu(gate(x)) * up(x))`, on [tokens, Hidden].
template <int Hidden = Dynamic, int Ffn = Dynamic>
class SwiGlu {
 public:
  SwiGlu(Linear<Hidden, Ffn> gate, Linear<Hidden, Ffn> up, Linear<Ffn, Hidden> down)
      : gate_(std::move(gate)), up_(std::move(up)), down_(std::move(down)) {
    detail::check_size("the width of SwiGlu's up", up_.in(), hidden());
    detail::check_size("the height of SwiGlu's up", up_.out(), ffn());
    detail::check_size("the width of SwiGlu's down", down_.in(), ffn());
    detail::check_size("the height of SwiGlu's down", down_.out(), hidden());
  }

  /// `gate` and `up` are [ffn, hidden], and `down` is [hidden, ffn].
  template <class Gate, class Up, class Down>
  SwiGlu(const Eigen::MatrixBase<Gate>& gate, const Eigen::MatrixBase<Up>& up, const Eigen::MatrixBase<Down>& down,
         Format format = Format::f32)
      : SwiGlu(Linear<Hidden, Ffn>(gate, format), Linear<Hidden, Ffn>(up, format), Linear<Ffn, Hidden>(down, format)) {}

  int hidden() const { return gate_.in(); }
  int ffn() const { return gate_.out(); }

  template <class Input>
  Activations<Hidden> operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x) const {
    Activations<Hidden> input = detail::input_of<Hidden>(x, hidden());
    Activations<Hidden> y = Activations<Hidden>::Zero(input.rows(), hidden());
    detail::Pass pass(runtime);
    add_to(pass, detail::rows_of<Hidden>(input), detail::rows_of<Hidden>(y));
    return y;
  }

  void add_to(detail::Pass& pass, detail::Rows x, detail::Rows y) const {
    const detail::Scratch gated(pass, x.rows, ffn());
    detail::multiply_gated(pass, x, gate_.affine(), up_.affine(), gated);
    detail::multiply_add(pass, gated, down_.affine(), y);
  }

 private:
  Linear<Hidden, Ffn> gate_;
  Linear<Hidden, Ffn> up_;
  Linear<Ffn, Hidden> down_;
};

}  // namespace chaku
