#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "chaku/cache/delta_rule.hpp"
#include "chaku/layers/batch.hpp"
#include "chaku/layers/linear.hpp"
#include "chaku/layers/rms_norm.hpp"

namespace chaku {

/// A Gated DeltaNet's tensors, by transformers' names. `parameter_of` makes a `Parameter` from an Eigen matrix.
struct DeltaWeights {
  Linear<> in_proj_qkv;  ///< to all the Q heads, then all the K heads, then all the V heads
  Linear<> in_proj_z;    ///< to the output's gate: [value_heads * value_dim]
  Linear<> in_proj_b;    ///< to [value_heads]
  Linear<> in_proj_a;    ///< to [value_heads]
  Parameter conv1d;      ///< [channels, taps]; the last column weighs the newest input
  Parameter a_log;       ///< [value_heads]
  Parameter dt_bias;     ///< [value_heads]
  RmsNorm<> norm;        ///< of one value head
  Linear<> out_proj;
};

/// Linear attention on [tokens, Hidden], whose state is one matrix S for each value head, however long the sequence.
///
///   q, k, v = silu(conv1d(in_proj_qkv(x))), with q and k scaled to a length of 1
///   alpha   = exp(-exp(a_log) * softplus(in_proj_a(x) + dt_bias))
///   beta    = sigmoid(in_proj_b(x))
///   S       = alpha S                    forget a little of everything
///   S       = S + beta k (v - S^T k)^T   the delta rule: move what k recalls towards v
///   y       = out_proj(norm(S^T q / sqrt(key_dim)) * silu(in_proj_z(x)))
///
/// It is a mixer for `PreNormLayer`. Copies share the weights.
template <int Hidden = Dynamic, int KeyHeads = Dynamic, int ValueHeads = Dynamic, int KeyDim = Dynamic,
          int ValueDim = KeyDim>
class GatedDeltaNet {
  static_assert(detail::is_size(Hidden) && detail::is_size(KeyHeads) && detail::is_size(ValueHeads) &&
                    detail::is_size(KeyDim) && detail::is_size(ValueDim),
                "GatedDeltaNet's sizes must be positive or Dynamic");
  static_assert(ValueHeads == Dynamic || KeyHeads <= 0 || ValueHeads % KeyHeads == 0,
                "the value heads share the key heads evenly, so ValueHeads must be a multiple of KeyHeads");

 public:
  static constexpr std::string_view name = "linear_attn";

  /// For fixed sizes, and a convolution of 4 taps.
  explicit GatedDeltaNet(DeltaWeights weights)
      : GatedDeltaNet({KeyHeads, ValueHeads, KeyDim, ValueDim}, std::move(weights)) {}

  [[gnu::cold]] GatedDeltaNet(const DeltaShape& shape, DeltaWeights weights)
      : weights_(detail::make_handle<const DeltaWeights>(std::move(weights))) {
    detail::check_size("GatedDeltaNet's key_heads", shape.key_heads, KeyHeads);
    detail::check_size("GatedDeltaNet's value_heads", shape.value_heads, ValueHeads);
    detail::check_size("GatedDeltaNet's key_dim", shape.key_dim, KeyDim);
    detail::check_size("GatedDeltaNet's value_dim", shape.value_dim, ValueDim);
    const int values = detail::validate(shape).value_heads * shape.value_dim;
    const auto& [qkv, z, b, a, conv1d, a_log, dt_bias, norm, out] = *weights_;
    detail::check_size("the width of in_proj_qkv's weight", qkv.in(), Hidden);
    detail::check_size("the width of in_proj_z's weight", z.in(), hidden());
    detail::check_size("the width of in_proj_b's weight", b.in(), hidden());
    detail::check_size("the width of in_proj_a's weight", a.in(), hidden());
    detail::check_size("the height of in_proj_qkv's weight", qkv.out(), shape.channels());
    detail::check_size("the height of in_proj_z's weight", z.out(), values);
    detail::check_size("the height of in_proj_b's weight", b.out(), shape.value_heads);
    detail::check_size("the height of in_proj_a's weight", a.out(), shape.value_heads);
    detail::check_size("the size of conv1d", conv1d.vector.size(), shape.channels() * shape.taps);
    detail::check_size("the length of a_log", a_log.vector.size(), shape.value_heads);
    detail::check_size("the length of dt_bias", dt_bias.vector.size(), shape.value_heads);
    detail::check_size("the width of GatedDeltaNet's norm", norm.width(), shape.value_dim);
    detail::check_size("the width of out_proj's weight", out.in(), values);
    detail::check_size("the height of out_proj's weight", out.out(), hidden());
    // A loader builds it from placeholders first, whose sizes no file has vouched for.
    const auto taps = conv1d.vector.values().first(qkv.affine().weights.has_values() ? conv1d.cols() : 0);
    constants_ = detail::make_handle<const detail::DeltaConstants>(
        shape, taps, a_log.vector.values(), dt_bias.vector.values(), norm.gain().values(), norm.eps());
  }

  /// Between fixed and dynamic sizes.
  template <int H, int K, int V, int Kd, int Vd>
    requires(detail::may_equal(Hidden, H) && detail::may_equal(KeyHeads, K) && detail::may_equal(ValueHeads, V) &&
             detail::may_equal(KeyDim, Kd) && detail::may_equal(ValueDim, Vd))
  GatedDeltaNet(const GatedDeltaNet<H, K, V, Kd, Vd>& other) : GatedDeltaNet(other.shape(), other.weights()) {}

  int hidden() const { return weights_->in_proj_qkv.in(); }
  const DeltaShape& shape() const { return constants_->shape; }
  const DeltaWeights& weights() const { return *weights_; }

  void visit(Visitor& visitor) const {
    visitor("in_proj_qkv", weights_->in_proj_qkv);
    visitor("in_proj_z", weights_->in_proj_z);
    visitor("in_proj_b", weights_->in_proj_b);
    visitor("in_proj_a", weights_->in_proj_a);
    visitor("conv1d.weight", weights_->conv1d);
    visitor("A_log", weights_->a_log);
    visitor("dt_bias", weights_->dt_bias);
    visitor("norm", weights_->norm);
    visitor("out_proj", weights_->out_proj);
    visitor("key_heads", shape().key_heads);  // the other sizes follow from the tensors'
    visitor("order", shape().order);
  }
  std::size_t weight_bytes() const { return weight_bytes_of(*this); }
  std::uint64_t fingerprint() const { return fingerprint_of_members(*this); }
  void check_sizes(int width) const { detail::check_size("the hidden size of GatedDeltaNet", hidden(), width); }

  std::unique_ptr<LayerState> make_state(CacheType /*type*/) const { return std::make_unique<DeltaState>(shape()); }

  /// Runs alone on `x`, whose tokens follow those that `state`, a `DeltaState(shape())`, has taken in.
  template <class Input>
  Activations<Hidden> operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x, DeltaState& state) const {
    return detail::run_with_state<Hidden>(runtime, *this, detail::input_of<Hidden>(x, hidden()), state);
  }

  LazyProduct operator()(Pass& pass, const Rows& x, Batch& batch) const { return (*this)(pass, LazyRows(x), batch); }

  LazyProduct operator()(Pass& pass, const LazyRows& x, Batch& batch) const {
    detail::check_shape("GatedDeltaNet's input", x.source(), batch.rows(), hidden());
    const DeltaWeights& w = *weights_;
    auto [qkv, z, b, a] = project(pass, x, w.in_proj_qkv, w.in_proj_z, w.in_proj_b, w.in_proj_a);
    detail::DeltaJob job(pass, *constants_, {qkv, z, b, a}, batch.sequences().size());
    batch.for_each_sequence([&](const Sequence& sequence) {
      DeltaState* const state = sequence.state != nullptr ? sequence.state->delta_state() : nullptr;
      detail::require(state != nullptr, "a layer that uses a GatedDeltaNet must give its state, with make_state()");
      detail::require(state->size() == sequence.position, "a layer must advance its state once in a pass");
      job.add(*state, sequence.row, sequence.rows);
    });
    job.run();
    return w.out_proj.lazy(std::move(z));  // which now holds the gated heads
  }

 private:
  std::shared_ptr<const DeltaWeights> weights_;
  std::shared_ptr<const detail::DeltaConstants> constants_;
};

template <>
inline constexpr TypeId type_id<GatedDeltaNet<>> = make_type_id("GatedDeltaNet");

}  // namespace chaku
