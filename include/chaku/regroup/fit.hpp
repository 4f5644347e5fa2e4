#pragma once

#include <span>
#include <vector>

#include "chaku/calibrate/calibration.hpp"
#include "chaku/model/model.hpp"
#include "chaku/regroup/keys.hpp"
#include "chaku/regroup/values.hpp"

namespace chaku::regrouping {

/// Regroups a model's layers in order; docs/regroup.md has the steps. It carries the calibration's hidden states
/// through both the old layers and the new, so that each new layer also makes up for what those before it have lost.
class Fit {
 public:
  Fit(const Model& model, std::span<const Token> text, int tokens)
      : runtime_(model.runtime()),
        calibration_(model.config(), text, tokens),
        old_(model.embedding()(runtime_, calibration_.ids)),
        new_(old_) {}

  DecoderLayer<> next_layer(const DecoderLayer<>& old, int kv_heads) {
    const Matrix mixed = attend(old, old_);
    old_ += apply(old.o_proj, mixed);
    DecoderLayer<> layer = share_heads(old, kv_heads, importance_of_heads(old, mixed));
    refit_output(layer);
    const auto ffn = [&](const Runtime& runtime, const auto& x) { return old.ffn(runtime, old.ffn_norm(runtime, x)); };
    old_ += apply(ffn, old_);
    new_ += apply(ffn, new_);
    return layer;
  }

 private:
  // How much the first positions count, beside all the others: in the keys' moments, and in the values'.
  static constexpr float firsts_in_keys = 0.3F;
  static constexpr float firsts_in_values = 0.5F;
  /// How much an opener's error counts in the regression, beside another token's.
  static constexpr float opener_weight = 2;
  /// A fifth of this already lets the regression break the model on some texts.
  static constexpr float ridge_penalty = 0.5F;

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

  /// The attention block, up to its output matrix.
  Matrix attend(const DecoderLayer<>& layer, const Matrix& x) const {
    Matrix mixed(x.rows(), layer.o_proj.in());
    KvCache<> cache(layer.attention.kv_heads(), layer.attention.head_dim(), CacheType::f32);
    for (const auto& [first, tokens, length] : calibration_.stretches) {
      const Matrix normed = layer.attention_norm(runtime_, x.middleRows(first, tokens));
      const Matrix q = layer.q_proj(runtime_, normed);
      const Matrix k = layer.k_proj(runtime_, normed);
      const Matrix v = layer.v_proj(runtime_, normed);
      for (int row = 0; row < tokens; row += length) {
        cache.rewind(0);
        cache.append(runtime_, layer.rope(runtime_, k.middleRows(row, length)), v.middleRows(row, length));
        mixed.middleRows(first + row, length) =
            layer.attention(runtime_, layer.rope(runtime_, q.middleRows(row, length)), cache);
      }
    }
    return mixed;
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
    const auto mean = [&](const Matrix& x) -> Matrix { return gram(runtime_, x, x) / (x.rightCols(1).sum() + tiny); };
    return {mean(openers), mean(inputs)};
  }

  DecoderLayer<> share_heads(DecoderLayer<> layer, int kv_heads, const Vector& importance) const {
    const auto [firsts, others] = input_moments(layer.attention_norm);
    const KeySharing keys(runtime_, layer, others, firsts_in_keys * firsts, importance);
    const ValueSharing values(runtime_, layer, (others + firsts_in_values * firsts) / (1 + firsts_in_values),
                              importance);

    const GroupedAttention<> old = layer.attention;
    Matrix key_losses = Matrix::Zero(old.kv_heads(), old.kv_heads());
    Matrix value_losses = key_losses;
    Pass(runtime_).for_each(kv_heads > 1 ? old.kv_heads() : 0, others.size(), [&](int a) {
      for (int b = 0; b < a; ++b) {
        key_losses(a, b) = key_losses(b, a) = keys.loss(a, b);
        value_losses(a, b) = value_losses(b, a) = values.loss(a, b);
      }
    });
    const auto relative = [](const Matrix& losses) -> Matrix { return losses / (losses.cwiseAbs().mean() + tiny); };
    const std::vector<Group> groups = choose_groups(relative(key_losses) + relative(value_losses), kv_heads);

    const auto [q, k] = keys.share(groups);
    const auto [v, o] = values.share(groups);
    layer.q_proj = linear_like(layer.q_proj, q);
    layer.k_proj = linear_like(layer.k_proj, k);
    layer.v_proj = linear_like(layer.v_proj, v);
    layer.o_proj = linear_like(layer.o_proj, o);
    layer.attention = GroupedAttention<>(old.heads(), kv_heads, old.head_dim(), old.window(), old.scoring());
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
  calibrating::Calibration calibration_;
  Matrix old_;  // the hidden states in the model as it was: [tokens, hidden]
  Matrix new_;  // and in the new one
};

}  // namespace chaku::regrouping
