#pragma once

#include <cstddef>
#include <cstdint>

#include "chaku/layers/gated_ffn.hpp"
#include "chaku/layers/self_attention.hpp"
#include "chaku/model/config.hpp"

namespace chaku {

/// The layer of Gemma 2 and 3: Llama's, with GELU, and with a norm after each block as well as before it.
struct GemmaLayer {
  RmsNorm<> attention_norm;
  AttentionBlock attention_block;
  RmsNorm<> post_attention_norm;
  RmsNorm<> ffn_norm;
  GeGlu<> ffn;
  RmsNorm<> post_ffn_norm;

  void forward(Pass& pass, Rows x, Batch& batch) const {
    const Scratch attended = self_attention(pass, attention_block, attention_norm.lazy(x), batch);
    x += post_attention_norm(pass, attended);
    const Scratch fed = ffn(pass, ffn_norm.lazy(x));
    x += post_ffn_norm(pass, fed);
  }

  void fill_cache(Pass& pass, Rows x, Batch& batch) const {
    cache_keys_and_values(pass, attention_block, attention_norm.lazy(x), batch);
  }

  CacheShape cache_shape() const { return attention_block.cache_shape(); }

  void visit(Visitor& visitor) const {
    visitor("input_layernorm", attention_norm);
    visitor("self_attn", attention_block);
    visitor("post_attention_layernorm", post_attention_norm);
    visitor("pre_feedforward_layernorm", ffn_norm);
    visitor("mlp", ffn);
    visitor("post_feedforward_layernorm", post_ffn_norm);
  }
  std::size_t weight_bytes() const { return weight_bytes_of(*this); }
  std::uint64_t fingerprint() const { return fingerprint_of_members(*this); }

  void describe(Config& config) const {
    config.gemma_layers = true;
    config.residual_scale = 1;  // the norms undo it
  }

  void check_sizes() const {
    const int hidden = attention_norm.width();
    detail::check_attention_sizes(attention_block, hidden);
    detail::check_size("the width of post_attention_norm", post_attention_norm.width(), hidden);
    detail::check_size("the width of ffn_norm", ffn_norm.width(), hidden);
    detail::check_size("the hidden size of ffn", ffn.hidden(), hidden);
    detail::check_size("the width of post_ffn_norm", post_ffn_norm.width(), hidden);
  }
};

template <>
inline constexpr TypeId type_id<GemmaLayer> = 2;

}  // namespace chaku
