#pragma once

#include <cmath>

#include "chaku/layers/rope.hpp"

namespace chaku::regrouping {

/// RoPE as a random rotation. A score is `q^T R k`, where `R` depends only on the distance from the key to the query.
/// This gives means over that distance, whose probability falls as `1 / (distance + near)` up to `farthest`.
class Rotations {
 public:
  Rotations(const Runtime& runtime, const Rope<>& rope, double near, int farthest)
      : head_dim_(rope.head_dim()), neighbours_(rope.config().pairing == RopePairing::neighbours) {
    constexpr int samples = 1024;
    Eigen::MatrixXf cos(head_dim_, samples);
    Eigen::MatrixXf sin(head_dim_, samples);
    for (int sample = 0; sample < samples; ++sample) {
      const auto distance = static_cast<int>(near * std::pow(1 + farthest / near, (sample + 0.5) / samples) - near);
      const Matrix ones = rope(runtime, Matrix::Ones(1, head_dim_), distance);
      for (int pair = 0; pair < head_dim_ / 2; ++pair) {
        const float x = ones(0, re(pair));
        const float y = ones(0, im(pair));
        const float length = std::sqrt(2 * (x * x + y * y));
        cos(re(pair), sample) = cos(im(pair), sample) = (x + y) / length;
        sin(re(pair), sample) = sin(im(pair), sample) = (x - y) / length;  // the key is behind the query
      }
    }
    cos_ = cos.rowwise().mean();
    sin_ = sin.rowwise().mean();
    cos_cos_ = cos * cos.transpose() / samples;
    cos_sin_ = cos * sin.transpose() / samples;
    sin_sin_ = sin * sin.transpose() / samples;
  }

  /// The same for `R^T`.
  Rotations transposed() const {
    Rotations other = *this;
    other.sin_ *= -1;
    other.cos_sin_ *= -1;
    return other;
  }

  /// The mean of `R x`.
  Eigen::MatrixXf mean(const Eigen::MatrixXf& x) const {
    return cos_.asDiagonal() * x + sin_.asDiagonal() * quarter_turn(x);
  }

  /// The mean of `R x R^T`.
  Eigen::MatrixXf moment(const Eigen::MatrixXf& x) const {
    const Eigen::MatrixXf right = quarter_turn(x.transpose()).transpose();
    return cos_cos_.cwiseProduct(x) + cos_sin_.cwiseProduct(right) +
           cos_sin_.transpose().cwiseProduct(quarter_turn(x)) + sin_sin_.cwiseProduct(quarter_turn(right));
  }

  /// The dimensions of a head that are a pair's real and imaginary parts.
  int re(int pair) const { return neighbours_ ? 2 * pair : pair; }
  int im(int pair) const { return re(pair) + (neighbours_ ? 1 : head_dim_ / 2); }

 private:
  /// `J x`, where `R = cos + sin J`.
  Eigen::MatrixXf quarter_turn(const Eigen::MatrixXf& x) const {
    Eigen::MatrixXf turned(x.rows(), x.cols());
    for (int pair = 0; pair < head_dim_ / 2; ++pair) {
      turned.row(re(pair)) = -x.row(im(pair));
      turned.row(im(pair)) = x.row(re(pair));
    }
    return turned;
  }

  int head_dim_;
  bool neighbours_;
  Eigen::VectorXf cos_;  // the mean of each dimension's
  Eigen::VectorXf sin_;
  Eigen::MatrixXf cos_cos_;  // and of the products of two dimensions'
  Eigen::MatrixXf cos_sin_;
  Eigen::MatrixXf sin_sin_;
};

}  // namespace chaku::regrouping
