#pragma once

#include <optional>

#include "chaku/layers/grouped_attention.hpp"
#include "chaku/layers/kv_cache.hpp"
#include "chaku/layers/linear.hpp"
#include "chaku/layers/rms_norm.hpp"
#include "chaku/layers/rope.hpp"
#include "chaku/layers/swiglu.hpp"
#include "chaku/model/batch.hpp"
#include "chaku/model/config.hpp"

namespace chaku {

/// One transformer block: attention and then the feed-forward network, each added to its input.
template <Shape S = Shape{}>
struct DecoderLayer {
  static constexpr int q_width = detail::times(S.heads, S.head_dim);
  static constexpr int kv_width = detail::times(S.kv_heads, S.head_dim);

  RmsNorm<S.hidden> attention_norm;
  Linear<S.hidden, q_width> q_proj;
  Linear<S.hidden, kv_width> k_proj;
  Linear<S.hidden, kv_width> v_proj;
  std::optional<RmsNorm<S.head_dim>> q_norm{};
  std::optional<RmsNorm<S.head_dim>> k_norm{};
  Rope<S.head_dim> rope;
  GroupedAttention<S.heads, S.kv_heads, S.head_dim> attention;
  Linear<q_width, S.hidden> o_proj;
  RmsNorm<S.hidden> ffn_norm;
  SwiGlu<S.hidden, S.ffn> ffn;

  /// Updates `x`, [tokens, hidden], and returns the rows of it that the batch wants. The numbers are the steps of
  /// docs/attention.md.
  detail::Rows forward(detail::Pass& pass, const detail::Batch& batch, detail::Rows x) const {
    detail::Scratch normed(pass, x.rows, x.cols);
    detail::Scratch q(pass, x.rows, q_proj.out());  // [tokens, heads * head_dim]
    detail::Scratch k(pass, x.rows, k_proj.out());  // [tokens, kv_heads * head_dim]
    detail::Scratch v(pass, x.rows, v_proj.out());

    attention_norm.forward(pass, x, normed);                                                               // 1
    detail::multiply<3>(pass, normed, {&q_proj.affine(), &k_proj.affine(), &v_proj.affine()}, {q, k, v});  // 2
    if (q_norm) q_norm->forward(pass, q, q);
    if (k_norm) k_norm->forward(pass, k, k);
    rope.forward(pass, batch.turns, q);  // 3
    rope.forward(pass, batch.turns, k);
    detail::append_to_caches(pass, batch.sequences, k, v);  // 4

    batch.keep_wanted(x, q);
    if (x.rows == 0) return x;
    detail::Scratch mixed(pass, q.rows, q.cols);
    attention.forward(pass, batch.sequences, q, mixed);     // 5 to 8
    detail::multiply_add(pass, mixed, o_proj.affine(), x);  // 9

    ffn_norm.forward(pass, x, normed);  // 10
    ffn.add_to(pass, normed.first(x.rows), x);
    if (batch.probe != nullptr) (*batch.probe)({batch.layer, normed, q, k, v, mixed, x});
    return x;
  }

  /// Runs the layer alone on `x`, [tokens, hidden], whose tokens follow those in `cache`, and appends them to it.
  template <class Input>
  Activations<S.hidden> operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x,
                                   KvCache<S.kv_heads, S.head_dim>& cache) const {
    check_sizes(cache);
    Activations<S.hidden> y = detail::input_of<S.hidden>(x, attention_norm.width());
    const int position = cache.size();
    detail::Sequence sequence{&cache.pages(), static_cast<int>(y.rows())};
    detail::Pass pass(runtime);
    const detail::Scratch turns(pass, sequence.tokens, 2 * rope.head_dim());
    rope.tabulate(pass, position, turns);
    try {
      forward(pass, {{&sequence, 1}, turns}, detail::rows_of<S.hidden>(y));
    } catch (...) {
      cache.rewind(position);
      throw;
    }
    return y;
  }

 private:
  /// What the types cannot check, where sizes are `Dynamic`.
  void check_sizes(const KvCache<S.kv_heads, S.head_dim>& cache) const {
    const int head_dim = attention.head_dim();
    for (const int size : {q_proj.in(), k_proj.in(), v_proj.in(), o_proj.out(), ffn_norm.width(), ffn.hidden()}) {
      detail::check_size("the hidden size of a part of the layer", size, attention_norm.width());
    }
    for (const int size : {q_proj.out(), o_proj.in()}) {
      detail::check_size("the heads' width in q_proj or o_proj", size, attention.heads() * head_dim);
    }
    for (const int size : {k_proj.out(), v_proj.out(), cache.kv_heads() * head_dim}) {
      detail::check_size("the KV heads' width in k_proj, v_proj or the cache", size, attention.kv_heads() * head_dim);
    }
    for (const int size : {rope.head_dim(), cache.head_dim(), q_norm ? q_norm->width() : head_dim,
                           k_norm ? k_norm->width() : head_dim}) {
      detail::check_size("the head_dim of rope, q_norm, k_norm or the cache", size, head_dim);
    }
  }
};

}  // namespace chaku
