#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "chaku/calibrate/calibration.hpp"
#include "chaku/model/model.hpp"
#include "chaku/regroup/joint_values.hpp"
#include "chaku/regroup/keys.hpp"
#include "chaku/regroup/values.hpp"

namespace chaku::regrouping {

/// Regroups a model's layers in order; docs/regroup.md has the steps. It carries the calibration's hidden states
/// through both the old layers and the new, so that each new layer also makes up for what those before it have lost.
class Fit {
 public:
  Fit(const Model& model, calibrating::Calibration calibration)
      : runtime_(model.runtime()),
        context_(model.config().context),
        calibration_(std::move(calibration)),
        old_(model.embedding()(runtime_, calibration_.ids)),
        new_(old_) {}

  DecoderLayer<> next_layer(const DecoderLayer<>& old, int kv_heads) {
    const Matrix mixed = attend(old, old_);
    old_ += apply(old.o_proj, mixed);
    DecoderLayer<> layer = share_heads(old, kv_heads, importance_of_heads(old, mixed));
    refit_output(layer);
    const SwiGlu<> fast(for_speed(old.ffn.gate()), for_speed(old.ffn.up()), for_speed(old.ffn.down()));
    const auto ffn = [&](const Runtime& runtime, const auto& x) { return fast(runtime, old.ffn_norm(runtime, x)); };
    old_ += apply(ffn, old_);
    new_ += apply(ffn, new_);
    return layer;
  }

 private:
  /// How much the first positions count in the values' moments, beside all the others.
  static constexpr float firsts_in_values = 0.5F;
  /// Added to each input's variance, as a share of it, for the directions that the calibration does not show.
  static constexpr float unseen_variance = 0.25F;
  /// How much an opener's error counts in the regression, beside another token's.
  static constexpr float opener_weight = 2;
  /// A fifth of this already lets the regression break the model on some texts.
  static constexpr float ridge_penalty = 0.5F;

  /// The FFNs are most of the work. Q8_0 is faster than 16 bits, and what it changes, it changes in both models.
  static Linear<> for_speed(const Linear<>& linear) {
    const bool has_16_bits = linear.format() == Format::bf16 || linear.format() == Format::f16;
    if (!has_16_bits || linear.in() % 32 != 0 || linear.bias().size() > 0) return linear;
    return Linear<>(linear.weight(), Format::q8_0);
  }

  /// A block, such as a norm, on each stretch of `x`, which bounds the scratch memory.
  template <class Block>
  Matrix apply(const Block& block, const Matrix& x) const {
    Matrix y;
    for (const auto& [first, tokens, length] : calibration_.stretches) {
      const Matrix some = block(runtime_, x.middleRows(first, tokens));
      if (first == 0) y.resize(x.rows(), some.cols());
      y.middleRows(first, tokens) = some;
    }
    return y;
  }

  /// Attention over sequences of `length` tokens, with the given values.
  Matrix attend(const DecoderLayer<>& layer, const Matrix& normed, const Matrix& v, int length) const {
    const Matrix q = layer.q_proj(runtime_, normed);
    const Matrix k = layer.k_proj(runtime_, normed);
    Matrix mixed(q.rows(), q.cols());
    KvCache<> cache(layer.attention.kv_heads(), layer.attention.head_dim(), CacheType::f32);
    for (int row = 0; row < q.rows(); row += length) {
      cache.rewind(0);
      cache.append(runtime_, layer.rope(runtime_, k.middleRows(row, length)), v.middleRows(row, length));
      mixed.middleRows(row, length) = layer.attention(runtime_, layer.rope(runtime_, q.middleRows(row, length)), cache);
    }
    return mixed;
  }

  /// The attention block, up to its output matrix.
  Matrix attend(const DecoderLayer<>& layer, const Matrix& x) const {
    Matrix mixed(x.rows(), layer.o_proj.in());
    for (const auto& [first, tokens, length] : calibration_.stretches) {
      const Matrix normed = layer.attention_norm(runtime_, x.middleRows(first, tokens));
      mixed.middleRows(first, tokens) = attend(layer, normed, layer.v_proj(runtime_, normed), length);
    }
    return mixed;
  }

  /// How alike each two query heads attend, apart from the sink: all are given the same values, and this is the Gram
  /// matrix of their results. The values are a sample of V's, of the inputs less their `mean`.
  Matrix overlaps_of_heads(const DecoderLayer<>& layer, const Matrix& v, const Matrix& mean) const {
    const int heads = layer.attention.heads();
    const int head_dim = layer.attention.head_dim();
    Matrix sample(head_dim, mean.cols());
    for (int dim = 0; dim < head_dim; ++dim) sample.row(dim) = v.row(dim * (v.rows() / head_dim)).head(mean.cols());
    Matrix overlaps = Matrix::Zero(heads, heads);
    for (std::size_t index = 1; index < calibration_.stretches.size(); index += 3) {
      const auto [first, tokens, length] = calibration_.stretches[index];
      const Matrix normed = layer.attention_norm(runtime_, new_.middleRows(first, tokens));
      Matrix values = product(runtime_, normed.rowwise() - mean.row(0), sample);
      values.row(0).setZero();
      const Matrix mixed = attend(layer, normed, values.replicate(1, layer.attention.kv_heads()), length);
      Matrix by_head(heads, tokens * head_dim);
      for (int token = 0; token < tokens; ++token) {
        by_head.middleCols(token * head_dim, head_dim) = Eigen::Map<const Matrix>(&mixed(token, 0), heads, head_dim);
      }
      overlaps += product(runtime_, by_head, by_head);
    }
    return overlaps / (overlaps.diagonal().mean() + tiny);
  }

  /// For each query head, the variance of what it adds to the hidden state, beside the mean head's.
  Vector importance_of_heads(const DecoderLayer<>& layer, const Matrix& mixed) const {
    const Matrix o = layer.o_proj.weight();
    const int head_dim = layer.attention.head_dim();
    Vector importance(layer.attention.heads());
    for (int head = 0; head < importance.size(); ++head) {
      Matrix own = mixed.middleCols(head * head_dim, head_dim);
      own.rowwise() -= own.colwise().mean().eval();
      const Matrix columns = o.middleCols(head * head_dim, head_dim);
      importance[head] = gram(runtime_, own, own).cwiseProduct(gram(runtime_, columns, columns)).sum();
    }
    return importance.array() / (importance.mean() + tiny) + 1e-3F;
  }

  /// The mean of `x x^T`, where `x` is the input of Q, K and V with a 1 for their biases.
  struct Moments {
    Matrix firsts;  ///< over the positions that begin a sequence
    Matrix others;
  };

  Moments input_moments(const RmsNorm<>& norm) const {
    Matrix inputs = Matrix::Ones(new_.rows(), new_.cols() + 1);
    inputs.leftCols(new_.cols()) = apply(norm, new_);
    const Matrix openers = inputs.topRows(calibration_.openers);
    for (const auto& [first, tokens, length] : calibration_.stretches)
      inputs.middleRows(first, tokens / length).setZero();
    const auto mean = [&](const Matrix& x) -> Matrix {
      Pass pass(runtime_);
      Matrix sums = calibrating::multiply(pass, calibrating::Operand(x).transposed(), x, calibrating::Part::upper);
      sums /= x.rightCols(1).sum() + tiny;
      return sums.selfadjointView<Eigen::Upper>();
    };
    return {mean(openers), mean(inputs)};
  }

  /// The heads whose values lose least by being shared. Keys lose about as much in any group.
  std::vector<Group> group_heads(const ValueSharing& values, int old_heads, int kv_heads) const {
    Matrix losses = Matrix::Zero(old_heads, old_heads);
    Pass(runtime_).for_each(kv_heads > 1 ? old_heads : 0, new_.size(), [&](int a) {
      for (int b = 0; b < a; ++b) losses(a, b) = losses(b, a) = values.loss(a, b);
    });
    return choose_groups(losses / (losses.cwiseAbs().mean() + tiny), kv_heads);
  }

  DecoderLayer<> share_heads(const DecoderLayer<>& old, int kv_heads, const Vector& importance) const {
    const auto [firsts, others] = input_moments(old.attention_norm);
    Matrix moments = (others + firsts_in_values * firsts) / (1 + firsts_in_values);
    const ValueSharing values(runtime_, old, moments, importance);
    const std::vector<Group> groups = group_heads(values, old.attention.kv_heads(), kv_heads);

    DecoderLayer<> layer = old;
    const auto [q, k] = KeySharing(runtime_, old, others, firsts, importance, context_).share(runtime_, groups);
    layer.q_proj = linear_like(old.q_proj, q);
    layer.k_proj = linear_like(old.k_proj, k);
    layer.attention = GroupedAttention<>(old.attention.heads(), kv_heads, old.attention.head_dim(),
                                         old.attention.window(), old.attention.scoring());

    auto [v, o] = values.share(groups);
    const Matrix mean = others.bottomRows(1);
    const Matrix overlaps = overlaps_of_heads(layer, with_bias(old.v_proj), mean.leftCols(new_.cols()));
    moments.diagonal() += unseen_variance * (others.diagonal() - mean.cwiseAbs2().transpose()).cwiseMax(0);
    JointValues(old, groups, overlaps).improve(runtime_, moments, v, o);
    layer.v_proj = linear_like(old.v_proj, v);
    layer.o_proj = linear_like(old.o_proj, o);
    return layer;
  }

  /// Runs the new attention block, and corrects its output matrix so that the new hidden states come nearest to the
  /// old. The next norm divides a state by its size, and so its error too.
  void refit_output(DecoderLayer<>& layer) {
    const Matrix mixed = attend(layer, new_);
    Vector weights = (old_.rowwise().norm().array() + tiny).inverse();
    weights.head(calibration_.openers) *= opener_weight;
    const Matrix errors = weights.asDiagonal() * (old_ - new_ - apply(layer.o_proj, mixed));
    Matrix o = with_bias(layer.o_proj);
    o.leftCols(mixed.cols()) += ridge(runtime_, weights.asDiagonal() * mixed, errors, ridge_penalty);
    layer.o_proj = linear_like(layer.o_proj, o);
    new_ += apply(layer.o_proj, mixed);
  }

  Runtime runtime_;
  int context_;
  calibrating::Calibration calibration_;
  Matrix old_;  // the hidden states in the model as it was: [tokens, hidden]
  Matrix new_;  // and in the new one
};

}  // namespace chaku::regrouping
