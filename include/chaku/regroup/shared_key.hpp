#pragma once

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <algorithm>
#include <cmath>
#include <complex>
#include <cstddef>
#include <utility>
#include <vector>

#include "chaku/regroup/algebra.hpp"
#include "chaku/regroup/rotations.hpp"

namespace chaku::regrouping {

/// One key for a group of heads. With `z` for their old keys end to end, the key is `B z`, and head `h`'s query becomes
/// `A_h q`. Its score changes by `q^T (A_h^T R B z - R z_h)`. A softmax ignores what all its scores share, so the loss
/// is the variance of that change over the keys and their distances, summed over the heads.
class SharedKey {
 public:
  /// Positions that a query attends to. Both means are multiplied by their share of its attention.
  struct Keys {
    Eigen::MatrixXf moments;  ///< the mean of `z z^T`
    Eigen::MatrixXf mean;     ///< of `z`, as one column
    Rotations rotations;
  };

  /// `queries` has each head's mean of `q q^T`, multiplied by the head's importance.
  SharedKey(std::vector<Keys> keys, std::vector<Eigen::MatrixXf> queries)
      : keys_(std::move(keys)),
        queries_(std::move(queries)),
        heads_(static_cast<int>(queries_.size())),
        head_dim_(static_cast<int>(queries_.front().rows())),
        b_(Eigen::MatrixXf::Zero(head_dim_, heads_ * head_dim_)),
        a_(heads_, Eigen::MatrixXf::Zero(head_dim_, head_dim_)),
        old_means_(Eigen::MatrixXf::Zero(head_dim_, heads_)) {
    Eigen::MatrixXf moments = Eigen::MatrixXf::Zero(b_.cols(), b_.cols());
    for (const Keys& some : keys_) {
      moments += some.moments;
      old_means_ += some.rotations.mean(some.mean.reshaped(head_dim_, heads_));
    }
    for (int pair = 0; pair < head_dim_ / 2; ++pair) start_pair(pair, moments);
    if (heads_ == 1) return;
    const Eigen::LLT<Eigen::MatrixXf> whitening = damped(moments, moments);
    for (int step = 0; step < steps; ++step) {
      fit_queries();
      improve_key(whitening);
    }
    fit_queries();
  }

  /// `B`
  const Eigen::MatrixXf& key_mix() const { return b_; }
  /// `A_h`
  const Eigen::MatrixXf& query_mix(int head) const { return a_[head]; }

 private:
  static constexpr int steps = 6;  // of alternating least squares

  /// Factors a system for a step. The damping keeps it definite where it is what rounding has left of `uncentred`.
  static Eigen::LLT<Eigen::MatrixXf> damped(Eigen::MatrixXf system, const Eigen::MatrixXf& uncentred) {
    system.diagonal().array() += 1e-3F * system.diagonal().array().abs() + 2e-5F * uncentred.diagonal().array() +
                                 1e-7F * uncentred.diagonal().mean() + tiny;
    return Eigen::LLT<Eigen::MatrixXf>(system);
  }

  /// The start keeps the frequencies apart. A pair is a complex number, and a complex factor commutes with `R`. So the
  /// key's pair is the first principal component of the heads', each weighted by the size of its queries.
  void start_pair(int pair, const Eigen::MatrixXf& moments) {
    const int re = keys_.front().rotations.re(pair);
    const int im = keys_.front().rotations.im(pair);
    Eigen::VectorXf weights(heads_);
    for (int h = 0; h < heads_; ++h) weights[h] = std::sqrt(queries_[h](re, re) + queries_[h](im, im) + tiny);
    weights /= weights.mean();  // keeps the shared key about as large as the old ones
    const auto mean = [&](int h) { return std::complex(old_means_(re, h), old_means_(im, h)); };
    Eigen::MatrixXcf covariance(heads_, heads_);
    for (int g = 0; g < heads_; ++g) {
      for (int h = 0; h < heads_; ++h) {
        const auto of = moments.block(g * head_dim_, h * head_dim_, head_dim_, head_dim_);
        const std::complex moment(of(re, re) + of(im, im), of(im, re) - of(re, im));
        covariance(g, h) = weights[g] * weights[h] * (moment - mean(g) * std::conj(mean(h)));
      }
    }
    const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXcf> solver(covariance);
    const auto set = [&](Eigen::MatrixXf& mix, int first, std::complex<float> factor) {
      mix(re, first + re) = mix(im, first + im) = factor.real();
      mix(re, first + im) = -factor.imag();
      mix(im, first + re) = factor.imag();
    };
    for (int h = 0; h < heads_; ++h) {
      const std::complex<float> factor = std::conj(solver.eigenvectors()(h, heads_ - 1));
      set(b_, h * head_dim_, factor * weights[h]);
      set(a_[h], 0, factor / weights[h]);
    }
  }

  /// The mean of `R b z`.
  Eigen::MatrixXf mean_key(const Eigen::MatrixXf& b) const {
    Eigen::MatrixXf mean = Eigen::MatrixXf::Zero(head_dim_, 1);
    for (const Keys& some : keys_) mean += some.rotations.mean(b * some.mean);
    return mean;
  }

  /// Each `A_h` is the regression of the head's old rotated key on the shared one.
  void fit_queries() {
    const Eigen::MatrixXf mean = mean_key(b_);
    Eigen::MatrixXf squares = Eigen::MatrixXf::Zero(head_dim_, head_dim_);
    std::vector<Eigen::MatrixXf> with_old(heads_, squares);
    for (const Keys& some : keys_) {
      const Eigen::MatrixXf with_z = b_ * some.moments;
      squares += some.rotations.moment(with_z * b_.transpose());
      for (int h = 0; h < heads_; ++h) {
        with_old[h] += some.rotations.moment(with_z.middleCols(h * head_dim_, head_dim_));
      }
    }
    const Eigen::MatrixXf covariance = squares - mean * mean.transpose();
    const Eigen::LLT<Eigen::MatrixXf> system = damped(covariance, squares);
    if (system.info() != Eigen::Success) return;
    for (int h = 0; h < heads_; ++h) {
      const Eigen::MatrixXf residual = with_old[h] - mean * old_means_.col(h).transpose() - covariance * a_[h];
      a_[h] += system.solve(residual);
    }
  }

  /// The loss is quadratic in `B`, but its Hessian is a sum of Kronecker products. One such product gives a direction,
  /// and `B` goes to the lowest point along it.
  void improve_key(const Eigen::LLT<Eigen::MatrixXf>& whitening) {
    std::vector<Eigen::MatrixXf> weighted(heads_);
    Eigen::MatrixXf queries = Eigen::MatrixXf::Zero(head_dim_, head_dim_);  // the new ones' moments, for all heads
    Eigen::MatrixXf mean_error = Eigen::MatrixXf::Zero(head_dim_, 1);
    for (int h = 0; h < heads_; ++h) {
      weighted[h] = a_[h] * queries_[h];
      queries += weighted[h] * a_[h].transpose();
      mean_error -= weighted[h] * old_means_.col(h);
    }
    mean_error += queries * mean_key(b_);

    Eigen::MatrixXf gradient = Eigen::MatrixXf::Zero(b_.rows(), b_.cols());
    std::vector<Eigen::MatrixXf> turned_queries;
    for (const Keys& some : keys_) {
      const Rotations back = some.rotations.transposed();
      Eigen::MatrixXf error = turned_queries.emplace_back(back.moment(queries)) * b_;
      for (int h = 0; h < heads_; ++h) error.middleCols(h * head_dim_, head_dim_) -= back.moment(weighted[h]);
      gradient += error * some.moments - back.mean(mean_error) * some.mean.transpose();
    }
    const Eigen::LLT<Eigen::MatrixXf> system = damped(turned_queries.front(), turned_queries.front());
    if (system.info() != Eigen::Success || whitening.info() != Eigen::Success) return;
    const Eigen::MatrixXf transposed = system.solve(gradient).transpose();
    const Eigen::MatrixXf direction = whitening.solve(transposed).transpose();

    float uncentred = 0;
    for (std::size_t i = 0; i < keys_.size(); ++i) {
      uncentred += (turned_queries[i] * direction).cwiseProduct(direction * keys_[i].moments).sum();
    }
    const Eigen::MatrixXf mean = mean_key(direction);
    const float curvature = uncentred - (queries * mean).cwiseProduct(mean).sum();
    const float slope = gradient.cwiseProduct(direction).sum();
    constexpr float longest = 2;  // a flatter direction is one that the calibration says little about
    if (slope > 0) b_ -= direction * (slope / std::max(curvature, slope / longest));
  }

  std::vector<Keys> keys_;  // the first has most of the attention
  std::vector<Eigen::MatrixXf> queries_;
  int heads_;
  int head_dim_;
  Eigen::MatrixXf b_;
  std::vector<Eigen::MatrixXf> a_;
  Eigen::MatrixXf old_means_;  // of each head's rotated key: [head_dim, heads]
};

}  // namespace chaku::regrouping
