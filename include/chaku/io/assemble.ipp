#pragma once

#include <vector>

#include "chaku/io/assemble.hpp"
#include "chaku/io/part_reader.hpp"
#include "chaku/model/expert_layer.hpp"
#include "chaku/model/gemma_layer.hpp"
#include "chaku/model/validate.hpp"

namespace chaku::detail {

[[gnu::cold]] inline AnyLayer assemble_layer(const Config& config, const PartReader& parts, int layer) {
  using enum PartKind;
  const auto linear = [&](PartKind kind) { return parts.linear(kind, layer); };
  const auto norm = [&](PartKind kind) { return RmsNorm<>(parts.gain(kind, layer), config.norm_eps); };
  const auto swiglu = [&](int expert) { return swiglu_of(config, parts, layer, expert); };
  const AttentionBlock block = attention_block_of(config, parts, layer);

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

[[gnu::cold]] CHAKU_INLINE ModelParts assemble(const Config& config, const TensorSource& source,
                                               const LoadOptions& options, const Shape& fixed) {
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
