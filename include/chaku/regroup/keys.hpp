#pragma once

#include <Eigen/Eigenvalues>
#include <cmath>
#include <complex>
#include <vector>

#include "chaku/model/decoder_layer.hpp"
#include "chaku/regroup/algebra.hpp"
#include "chaku/regroup/groups.hpp"

namespace chaku::regrouping {

/// One key for a group of heads. RoPE's pairs are complex numbers, and a complex factor commutes with the rotation. So
/// at each frequency, a head's key is taken as a multiple of the shared one, and that factor moves into its queries.
/// The shared key is the first principal component of the heads' keys, each weighted by what an error in it would cost.
class KeySharing {
 public:
  /// `moments` are the mean of `x x^T`, for an input `x` that ends in a 1. `sinks` are more such, of positions that
  /// matter only as keys. `importance` has a value for each query head.
  KeySharing(const Runtime& runtime, const DecoderLayer<>& layer, const Matrix& moments, const Matrix& sinks,
             const Vector& importance)
      : q_(with_bias(layer.q_proj)),
        k_(with_bias(layer.k_proj)),
        head_dim_(layer.attention.head_dim()),
        sharers_(layer.attention.heads() / layer.attention.kv_heads()),
        neighbours_(layer.rope.config().pairing == RopePairing::neighbours),
        weights_(layer.attention.kv_heads(), head_dim_ / 2) {
    const int heads = layer.attention.kv_heads();
    const Vector q_squares = product(runtime, q_, moments).cwiseProduct(q_).rowwise().sum();
    const Matrix k_moments = product(runtime, product(runtime, k_, moments + sinks), k_);
    const Vector means = k_ * moments.rightCols(1);
    const Matrix turned = layer.rope(runtime, Matrix::Ones(128, head_dim_));
    for (int pair = 0; pair < head_dim_ / 2; ++pair) {
      // A softmax ignores what all its scores share. So the keys' mean counts only as far as RoPE turns it nearby.
      const std::complex mean_turn(turned.col(re(0, pair)).mean(), turned.col(im(0, pair)).mean());
      const float still = std::norm(mean_turn) / (2 * turned(0, 0) * turned(0, 0));
      for (int head = 0; head < heads; ++head) {
        float squares = tiny;
        for (int query = head * sharers_; query < (head + 1) * sharers_; ++query) {
          squares += importance[query] * (q_squares[re(query, pair)] + q_squares[im(query, pair)]);
        }
        weights_(head, pair) = std::sqrt(squares);
      }
      const auto moment = [&](int i, int j) { return k_moments(i, j) - still * means[i] * means[j]; };
      Eigen::MatrixXcf& gram = grams_.emplace_back(heads, heads);
      for (int a = 0; a < heads; ++a) {
        for (int b = 0; b < heads; ++b) {
          gram(a, b) = weights_(a, pair) * weights_(b, pair) *
                       std::complex(moment(re(a, pair), re(b, pair)) + moment(im(a, pair), im(b, pair)),
                                    moment(im(a, pair), re(b, pair)) - moment(re(a, pair), im(b, pair)));
        }
      }
    }
  }

  /// What two heads would lose by sharing a key: at each frequency, the smaller eigenvalue of their Gram matrix.
  float loss(int a, int b) const {
    float sum = 0;
    for (const Eigen::MatrixXcf& gram : grams_) {
      const float first = gram(a, a).real();
      const float second = gram(b, b).real();
      sum += (first + second) / 2 - std::hypot((first - second) / 2, std::abs(gram(a, b)));
    }
    return sum;
  }

  struct Projections {
    Matrix q;  ///< with the heads in the groups' order
    Matrix k;
  };

  Projections share(const std::vector<Group>& groups) const {
    Projections shared{Matrix::Zero(q_.rows(), q_.cols()), Matrix::Zero(std::ssize(groups) * head_dim_, k_.cols())};
    for (int index = 0; index < std::ssize(groups); ++index) {
      const Group& group = groups[index];
      const auto size = static_cast<int>(group.size());
      for (int pair = 0; pair < head_dim_ / 2; ++pair) {
        const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXcf> solver(Eigen::MatrixXcf(grams_[pair](group, group)));
        const float typical = weights_(group, pair).mean();  // keeps the shared key about as large as the old ones
        for (int member = 0; member < size; ++member) {
          const int head = group[member];
          const std::complex<float> factor = std::conj(solver.eigenvectors()(member, size - 1));
          const float weight = weights_(head, pair) / typical;
          add_multiple(factor * weight, k_, head, pair, shared.k, index);
          for (int i = 0; i < sharers_; ++i) {
            add_multiple(factor / weight, q_, head * sharers_ + i, pair, shared.q,
                         (index * size + member) * sharers_ + i);
          }
        }
      }
    }
    return shared;
  }

 private:
  /// The rows of a pair's real and imaginary parts.
  int re(int head, int pair) const { return head * head_dim_ + (neighbours_ ? 2 * pair : pair); }
  int im(int head, int pair) const { return re(head, pair) + (neighbours_ ? 1 : head_dim_ / 2); }

  void add_multiple(std::complex<float> factor, const Matrix& from, int head, int pair, Matrix& to, int to_head) const {
    const auto real = from.row(re(head, pair));
    const auto imaginary = from.row(im(head, pair));
    to.row(re(to_head, pair)) += factor.real() * real - factor.imag() * imaginary;
    to.row(im(to_head, pair)) += factor.real() * imaginary + factor.imag() * real;
  }

  Matrix q_;
  Matrix k_;
  int head_dim_;
  int sharers_;  // the query heads of each old KV head
  bool neighbours_;
  Matrix weights_;                       // [KV head][pair]
  std::vector<Eigen::MatrixXcf> grams_;  // for each pair, of the KV heads' weighted keys
};

}  // namespace chaku::regrouping
