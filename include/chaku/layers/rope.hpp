#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

#include "chaku/kernels/pass.hpp"
#include "chaku/layers/rope_config.hpp"
#include "chaku/layers/sizes.hpp"

namespace chaku {

/// Rotary position embedding: turns each pair of a head's dimensions by the position times the pair's frequency.
template <int HeadDim = Dynamic>
class Rope {
  static_assert(HeadDim == Dynamic || (HeadDim > 0 && HeadDim % 2 == 0), "RoPE turns pairs, so HeadDim must be even");

 public:
  explicit Rope(const RopeConfig& config = {}, int head_dim = HeadDim)
      : neighbours_(config.pairing == RopePairing::neighbours) {
    detail::validate(config, detail::check_size("Rope's head_dim", head_dim, HeadDim));
    frequencies_ = detail::rope_frequencies(config, head_dim);
    amplitude_ = detail::rope_amplitude(config);
  }

  int head_dim() const { return 2 * static_cast<int>(frequencies_.size()); }

  /// `x` is [tokens, heads * head_dim], for any number of heads. Its first row is at `position`.
  template <class Input, int Width = Input::ColsAtCompileTime>
  Activations<Width> operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x, int position = 0) const {
    static_assert(Width == Dynamic || Width % HeadDim == 0, "the input's width must be a whole number of heads");
    detail::require(x.cols() % head_dim() == 0, "a width of ", x.cols(), " is no whole number of heads of ",
                    head_dim());
    detail::require(position >= 0, "a position cannot be negative, as ", position, " is");
    Activations<Width> y = detail::input_of<Width>(x, Dynamic);
    detail::Pass pass(runtime);
    const detail::Scratch turns(pass, static_cast<int>(y.rows()), 2 * head_dim());
    tabulate(pass, position, turns);
    forward(pass, turns, detail::rows_of<Width>(y));
    return y;
  }

  /// Fills `turns` for the positions from `position` on. Angles are doubles: a float one is off by 0.004 at 100,000.
  void tabulate(detail::Pass& pass, int position, detail::Rows turns) const {
    const int pairs = head_dim() / 2;
    pass.each(turns.rows, std::size_t{64} * pairs, [&](int row) {
      float* const cos = turns.row(row);
      float* const sin = cos + head_dim();
      for (int pair = 0; pair < pairs; ++pair) {
        const double angle = (static_cast<double>(position) + row) * frequencies_[pair];
        const int first = neighbours_ ? 2 * pair : pair;
        const int second = neighbours_ ? first + 1 : first + pairs;
        cos[first] = cos[second] = static_cast<float>(amplitude_ * std::cos(angle));
        sin[second] = static_cast<float>(amplitude_ * std::sin(angle));
        sin[first] = -sin[second];
      }
    });
  }

  void forward(detail::Pass& pass, detail::Rows turns, detail::Rows x) const {
    pass.each(x.rows, x.cols, [&](int row) {
      pass.kernels().rotate(x.row(row), x.cols / head_dim(), head_dim(), turns.row(row), neighbours_);
    });
  }

 private:
  bool neighbours_;
  std::vector<double> frequencies_;
  double amplitude_ = 1;
};

}  // namespace chaku
