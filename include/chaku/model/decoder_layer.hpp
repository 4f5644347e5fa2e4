#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "chaku/layers/self_attention.hpp"
#include "chaku/layers/swiglu.hpp"
#include "chaku/model/config.hpp"
#include "chaku/model/run_alone.hpp"

namespace chaku {

/// Llama's layer: an attention block and then a feed-forward block, each added to its input.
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

  /// Updates `x`, the hidden states of the batch's tokens: [tokens, hidden]. A lazy norm is computed by the
  /// threads that read it.
  void forward(Pass& pass, Rows x, Batch& batch) const {
    x += self_attention(pass, *this, attention_norm.lazy(x), batch);
    x += ffn(pass, ffn_norm.lazy(x));
  }

  /// Only what `forward` does to the caches.
  void fill_cache(Pass& pass, Rows x, Batch& batch) const {
    cache_keys_and_values(pass, *this, attention_norm.lazy(x), batch);
  }

  /// Runs the layer alone on `x`, [tokens, hidden], whose tokens follow those in `cache`, and appends them to it.
  template <class Input>
  Activations<S.hidden> operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x,
                                   KvCache<S.kv_heads, S.head_dim>& cache) const {
    check_sizes();
    detail::check_size("the cache's head_dim", cache.head_dim(), attention.head_dim());
    detail::check_size("the KV heads' width in the cache", cache.kv_heads() * cache.head_dim(), k_proj.out());
    Activations<S.hidden> y = detail::input_of<S.hidden>(x, attention_norm.width());
    detail::run_alone(*this, runtime, detail::rows_of<S.hidden>(y), cache.pages());
    return y;
  }

  CacheShape cache_shape() const { return attention.cache_shape(); }

  /// The members, under Hugging Face's names.
  void visit(Visitor& visitor) const {
    visitor("input_layernorm", attention_norm);
    visitor("self_attn.q_proj", q_proj);
    visitor("self_attn.k_proj", k_proj);
    visitor("self_attn.v_proj", v_proj);
    visitor("self_attn.q_norm", q_norm);
    visitor("self_attn.k_norm", k_norm);
    visitor("self_attn.rope", rope);
    visitor("self_attn.attention", attention);
    visitor("self_attn.o_proj", o_proj);
    visitor("post_attention_layernorm", ffn_norm);
    visitor("mlp", ffn);
  }
  std::size_t weight_bytes() const { return weight_bytes_of(*this); }
  std::uint64_t fingerprint() const { return fingerprint_of_members(*this); }

  /// Between fixed and dynamic sizes.
  template <Shape Other>
    requires(Other != S)
  operator DecoderLayer<Other>() const {
    return {attention_norm, q_proj, k_proj, v_proj, q_norm, k_norm, rope, attention, o_proj, ffn_norm, ffn};
  }

  /// Throws unless the members fit each other, which the types cannot check where sizes are `Dynamic`.
  void check_sizes() const {
    const int hidden = attention_norm.width();
    detail::check_attention_sizes(*this, hidden);
    detail::check_size("the width of ffn_norm", ffn_norm.width(), hidden);
    detail::check_size("the hidden size of ffn", ffn.hidden(), hidden);
  }
};

template <>
inline constexpr TypeId type_id<DecoderLayer<>> = 1;

}  // namespace chaku
