#pragma once

#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <algorithm>
#include <vector>

#include "chaku/model/decoder_layer.hpp"
#include "chaku/regroup/algebra.hpp"
#include "chaku/regroup/groups.hpp"

namespace chaku::regrouping {

/// One value for a group of heads: the first `head_dim` principal components of all their values, each head's measured
/// by what it adds to the hidden state. The way back to each head's own value moves into the output matrix.
class ValueSharing {
 public:
  /// `moments` are the mean of `x x^T`, for an input `x` that ends in a 1. `importance` has a value for each query
  /// head.
  ValueSharing(const Runtime& runtime, const DecoderLayer<>& layer, const Matrix& moments, const Vector& importance)
      : v_(with_bias(layer.v_proj)),
        o_(with_bias(layer.o_proj)),
        head_dim_(layer.attention.head_dim()),
        sharers_(layer.attention.heads() / layer.attention.kv_heads()) {
    const Matrix with_inputs = product(runtime, v_, moments - moments.rightCols(1) * moments.bottomRows(1));
    for (int head = 0; head < layer.attention.kv_heads(); ++head) {
      auto rows = v_.middleRows(head * head_dim_, head_dim_);
      Eigen::MatrixXf reach = Eigen::MatrixXf::Zero(head_dim_, head_dim_);
      for (int query = head * sharers_; query < (head + 1) * sharers_; ++query) {
        const Eigen::MatrixXf columns = o_.middleCols(query * head_dim_, head_dim_);
        reach += columns.transpose() * columns;
      }
      // A head that averages many values, or mostly rests, passes on less of their variance than its weights suggest.
      const Eigen::MatrixXf covariance = with_inputs.middleRows(head * head_dim_, head_dim_) * rows.transpose();
      const float variance = std::max(covariance.cwiseProduct(reach).sum(), 1e-8F);
      reach *= importance.segment(head * sharers_, sharers_).sum() / variance;
      reach.diagonal().array() += 1e-4F * reach.diagonal().mean() + tiny;
      rows = weights_.emplace_back(reach.llt().matrixU()) * rows;
    }
    gram_ = product(runtime, product(runtime, v_, moments), v_);
  }

  /// What two heads would lose by sharing a value: the smaller half of the eigenvalues of their Gram matrix.
  float loss(int a, int b) const {
    const std::vector<int> rows = rows_of({a, b}, head_dim_);
    const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXf> solver(Eigen::MatrixXf(gram_(rows, rows)),
                                                                Eigen::EigenvaluesOnly);
    return solver.eigenvalues().head(head_dim_).sum();
  }

  struct Projections {
    Matrix v;
    Matrix o;  ///< with the heads in the groups' order
  };

  Projections share(const std::vector<Group>& groups) const {
    Projections shared{Matrix(std::ssize(groups) * head_dim_, v_.cols()), o_};
    int next_query = 0;
    for (int index = 0; index < std::ssize(groups); ++index) {
      const Group& group = groups[index];
      const std::vector<int> rows = rows_of(group, head_dim_);
      const Eigen::MatrixXf components = principal_components(gram_(rows, rows));
      float typical = 0;  // keeps the shared value about as large as the old ones
      for (const int head : group) typical += weights_[head].diagonal().mean() / static_cast<float>(group.size());
      const Eigen::MatrixXf weighted = v_(rows, Eigen::seqN(0, v_.cols()));
      shared.v.middleRows(index * head_dim_, head_dim_) = components.transpose() * weighted / typical;
      for (int member = 0; member < std::ssize(group); ++member) {
        const int head = group[member];
        const Eigen::MatrixXf back =
            weights_[head].triangularView<Eigen::Upper>().solve(components.middleRows(member * head_dim_, head_dim_)) *
            typical;
        for (int query = head * sharers_; query < (head + 1) * sharers_; ++query) {
          shared.o.middleCols(next_query++ * head_dim_, head_dim_) = o_.middleCols(query * head_dim_, head_dim_) * back;
        }
      }
    }
    return shared;
  }

 private:
  /// An orthonormal basis of the first `head_dim`, by orthogonal iteration. For a large group, all the eigenvectors
  /// would take far longer.
  Eigen::MatrixXf principal_components(const Eigen::MatrixXf& gram) const {
    const Eigen::MatrixXf first_columns = Eigen::MatrixXf::Identity(gram.rows(), head_dim_);
    Eigen::MatrixXf basis = first_columns.topRows(head_dim_).replicate(gram.rows() / head_dim_, 1);
    for (int step = 0; step < 40; ++step) basis = (gram * basis).householderQr().householderQ() * first_columns;
    return basis;
  }

  Matrix v_;  // weighted
  Matrix o_;
  int head_dim_;
  int sharers_;                           // the query heads of each old KV head
  std::vector<Eigen::MatrixXf> weights_;  // for each KV head, U such that |U v| is the size of what v adds
  Matrix gram_;                           // of all the heads' weighted values
};

}  // namespace chaku::regrouping
