#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "chaku/model/decoder_layer.hpp"
#include "chaku/regroup/algebra.hpp"
#include "chaku/regroup/groups.hpp"
#include "chaku/regroup/shared_key.hpp"

namespace chaku::regrouping {

/// A layer's new Q and K, with a `SharedKey` to each group of heads.
class KeySharing {
 public:
  /// `moments` are the mean of `x x^T`, for an input `x` that ends in a 1. `sinks` are the same for first positions.
  /// `importance` has a value for each query head, and `context` is the model's.
  KeySharing(const Runtime& runtime, const DecoderLayer<>& layer, const Matrix& moments, const Matrix& sinks,
             const Vector& importance, int context)
      : q_(with_bias(layer.q_proj)),
        k_(with_bias(layer.k_proj)),
        head_dim_(layer.attention.head_dim()),
        sharers_(layer.attention.heads() / layer.attention.kv_heads()),
        queries_(layer.attention.kv_heads(), Eigen::MatrixXf::Zero(head_dim_, head_dim_)) {
    const Matrix with_inputs = product(runtime, q_, moments);
    for (int query = 0; query < layer.attention.heads(); ++query) {
      const Eigen::MatrixXf own = with_inputs.middleRows(query * head_dim_, head_dim_);
      const Eigen::MatrixXf rows = q_.middleRows(query * head_dim_, head_dim_);
      queries_[query / sharers_] += importance[query] * own * rows.transpose();
    }
    int farthest = context;
    for (const int limit : {layer.attention.window(), layer.rope.config().short_context}) {
      if (limit > 0) farthest = std::min(farthest, limit);
    }
    const auto add = [&](const Matrix& inputs, float share, double near) {
      const Matrix keys = share * product(runtime, k_, inputs);
      keys_.push_back({product(runtime, keys, k_), keys.rightCols(1), Rotations(runtime, layer.rope, near, farthest)});
    };
    add(moments, 1 - sink_share, 2);
    add(sinks, sink_share, 64);
  }

  struct Projections {
    Matrix q;  ///< with the heads in the groups' order
    Matrix k;
  };

  Projections share(const Runtime& runtime, const std::vector<Group>& groups) const {
    Projections shared{Matrix(q_.rows(), q_.cols()), Matrix(std::ssize(groups) * head_dim_, k_.cols())};
    Pass(runtime).for_each(static_cast<int>(groups.size()), k_.size(), [&](int index) {
      const Group& group = groups[index];
      const std::vector<int> rows = rows_of(group, head_dim_);
      std::vector<SharedKey::Keys> keys;
      keys.reserve(keys_.size());
      for (const auto& [moments, mean, rotations] : keys_)
        keys.push_back({moments(rows, rows), mean(rows, 0), rotations});
      std::vector<Eigen::MatrixXf> queries;
      queries.reserve(group.size());
      for (const int head : group) queries.push_back(queries_[head]);
      const SharedKey key(std::move(keys), std::move(queries));

      const Eigen::MatrixXf old_keys = k_(rows, Eigen::seqN(0, k_.cols()));
      shared.k.middleRows(index * head_dim_, head_dim_) = key.key_mix() * old_keys;
      const auto size = static_cast<int>(group.size());
      for (int i = 0; i < size * sharers_; ++i) {
        const int query = group[i / sharers_] * sharers_ + i % sharers_;
        const Eigen::MatrixXf old_queries = q_.middleRows(query * head_dim_, head_dim_);
        shared.q.middleRows((index * size * sharers_ + i) * head_dim_, head_dim_) =
            key.query_mix(i / sharers_) * old_queries;
      }
    });
    return shared;
  }

 private:
  /// Of a query's attention, what the first position is taken to get.
  static constexpr float sink_share = 0.2F;

  Matrix q_;
  Matrix k_;
  int head_dim_;
  int sharers_;                           // the query heads of each old KV head
  std::vector<Eigen::MatrixXf> queries_;  // for each old KV head, their weighted moments
  std::vector<SharedKey::Keys> keys_;     // of all the heads
};

}  // namespace chaku::regrouping
