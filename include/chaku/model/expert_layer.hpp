#pragma once

#include <cstddef>
#include <cstdint>

#include "chaku/layers/mixture_of_experts.hpp"
#include "chaku/layers/self_attention.hpp"

namespace chaku {

/// The layer of Mixtral and its like: Llama's, with a mixture of experts for a feed-forward block. It is a
/// `PreNormLayer<AttentionBlock, MixtureOfExperts<>>` whose fields are named as `DecoderLayer`'s are.
struct ExpertLayer {
  RmsNorm<> attention_norm;
  AttentionBlock attention_block;
  RmsNorm<> ffn_norm;
  MixtureOfExperts<> ffn;

  void forward(Pass& pass, Rows x, Batch& batch) const {
    x += attention_block(pass, attention_norm.lazy(x), batch);
    x += ffn(pass, ffn_norm.lazy(x));
  }

  void fill_cache(Pass& pass, Rows x, Batch& batch) const {
    attention_block.fill_cache(pass, attention_norm.lazy(x), batch);
  }

  CacheShape cache_shape() const { return attention_block.cache_shape(); }

  void visit(Visitor& visitor) const {
    visitor("input_layernorm", attention_norm);
    visitor("self_attn", attention_block);
    visitor("post_attention_layernorm", ffn_norm);
    visitor("mlp", ffn);
  }
  std::size_t weight_bytes() const { return weight_bytes_of(*this); }
  std::uint64_t fingerprint() const { return fingerprint_of_members(*this); }

  void check_sizes() const {
    const int hidden = attention_norm.width();
    attention_block.check_sizes(hidden);
    detail::check_size("the width of ffn_norm", ffn_norm.width(), hidden);
    detail::check_size("the hidden size of ffn", ffn.hidden(), hidden);
  }
};

template <>
inline constexpr TypeId type_id<ExpertLayer> = 3;

}  // namespace chaku
