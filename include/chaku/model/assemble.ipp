#pragma once

#include <optional>
#include <vector>

#include "chaku/model/assemble.hpp"
#include "chaku/model/part_reader.hpp"
#include "chaku/model/validate.hpp"

namespace chaku::detail {

[[gnu::cold]] inline AnyLayer assemble_layer(const Config& config, const PartReader& parts, int layer) {
  using enum PartKind;
  const Shape& shape = config.shape;
  const auto linear = [&](PartKind kind, int expert = -1) { return parts.linear(kind, layer, expert); };
  const auto norm = [&](PartKind kind) { return RmsNorm<>(parts.gain(kind, layer), config.norm_eps); };
  const auto head_norm = [&](PartKind kind) { return config.qk_norm ? std::optional(norm(kind)) : std::nullopt; };
  const auto swiglu = [&](int expert) {
    return SwiGlu<>(linear(gate, expert), linear(up, expert), linear(down, expert).scaled(config.residual_scale));
  };
  const AttentionBlock block{
      .q_proj = linear(q),
      .k_proj = linear(k),
      .v_proj = linear(v),
      .q_norm = head_norm(q_norm),
      .k_norm = head_norm(k_norm),
      .rope = Rope<>(rope_of(config, layer), shape.head_dim),
      .attention = {shape.heads, shape.kv_heads, shape.head_dim, window_of(config, layer), config.scoring},
      .o_proj = linear(o).scaled(config.residual_scale)};

  if (config.gemma_layers) {
    return GemmaLayer{norm(attention_norm),
                      block,
                      norm(post_attention_norm),
                      norm(ffn_norm),
                      {linear(gate), linear(up), linear(down)},
                      norm(post_ffn_norm)};
  }
  if (has_experts(config, layer)) {
    std::vector<SwiGlu<>> experts;
    experts.reserve(config.experts.count);
    for (int expert = 0; expert < config.experts.count; ++expert) experts.push_back(swiglu(expert));
    return ExpertLayer{
        norm(attention_norm), block, norm(ffn_norm), {linear(router), std::move(experts), config.experts.routing}};
  }
  return DecoderLayer<>{norm(attention_norm), block.q_proj,    block.k_proj, block.v_proj,   block.q_norm, block.k_norm,
                        block.rope,           block.attention, block.o_proj, norm(ffn_norm), swiglu(-1)};
}

[[gnu::cold]] CHAKU_INLINE Stack assemble(const Config& config, const TensorSource& source, const LoadOptions& options,
                                          const Shape& fixed) {
  validate(config);
  check_fixed_sizes(config.shape, fixed, "the model's");
  const Runtime runtime = options.runtime ? *options.runtime : Runtime();
  const PartReader parts(config, source, options, runtime);
  std::vector<AnyLayer> layers;
  layers.reserve(config.shape.layers);
  for (int layer = 0; layer < config.shape.layers; ++layer) layers.push_back(assemble_layer(config, parts, layer));
  const Embedding<> embedding(parts.matrix(PartKind::embedding), config.embedding_scale);
  const RmsNorm<> norm(parts.gain(PartKind::final_norm), config.norm_eps);
  const Linear<> output = config.tied_output ? embedding.as_linear() : parts.linear(PartKind::output);
  return {config, runtime, embedding, std::move(layers), norm, output.scaled(config.logit_scale)};
}

}  // namespace chaku::detail
