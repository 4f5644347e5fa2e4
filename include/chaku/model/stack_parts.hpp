#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "chaku/model/layer_view.hpp"
#include "chaku/model/model_parts.hpp"
#include "chaku/model/parts.hpp"

// A stack seen as files see it: as a config and a list of tensors.
namespace chaku::detail {

/// A part, and the weights that fill it: a matrix or a vector.
struct FilledPart {
  Part part;
  std::optional<Weights> matrix{};
  WeightVector vector{};
  float scale = 1;  ///< that of its `Linear` or `Embedding`
};

/// The tensors that the stack has, in the order of `parts_of`. Layers of the user's own types give none.
[[gnu::cold]] inline std::vector<FilledPart> filled_parts(const ModelParts& stack) {
  using enum PartKind;
  std::vector<FilledPart> parts;
  parts.reserve(3 + 9 * stack.layers.size());  // as many as a Llama has
  int layer = -1;
  const auto add_norm = [&](PartKind kind, const std::optional<RmsNorm<>>& norm) {
    if (norm) parts.push_back({{kind, layer, false, 1, norm->width()}, {}, norm->gain()});
  };
  const auto add_linear = [&](PartKind kind, const Linear<>& linear, int expert = -1) {
    const auto& [weights, bias, scale, split] = linear.affine();
    if (kind != output || !stack.config.tied_output) {
      parts.push_back({{kind, layer, false, weights.rows(), weights.cols(), expert}, weights, {}, scale});
    }
    if (!bias.empty()) parts.push_back({{kind, layer, true, 1, bias.size(), expert}, {}, bias, scale});
  };
  add_linear(embedding, stack.embedding.as_linear().scaled(stack.embedding.scale()));
  for (layer = 0; layer < std::ssize(stack.layers); ++layer) {
    const std::optional<LayerView> view = view_of(stack.layers[layer]);
    if (!view) continue;
    const AttentionBlock& block = view->attention_block;
    add_norm(attention_norm, view->attention_norm);
    add_linear(q, block.q_proj);
    add_linear(k, block.k_proj);
    add_linear(v, block.v_proj);
    add_linear(o, block.o_proj);
    add_norm(q_norm, block.q_norm);
    add_norm(k_norm, block.k_norm);
    add_norm(ffn_norm, view->ffn_norm);
    if (view->router) add_linear(router, *view->router);
    for (int expert = view->router ? 0 : -1; const auto& matrices : view->ffns) {
      add_linear(gate, matrices[0], expert);
      add_linear(up, matrices[1], expert);
      add_linear(down, matrices[2], expert++);
    }
    add_norm(post_attention_norm, view->post_attention_norm);
    add_norm(post_ffn_norm, view->post_ffn_norm);
  }
  layer = -1;
  add_norm(final_norm, stack.norm);
  add_linear(output, stack.output);
  return parts;
}

/// The first setting that a layer has otherwise than `config` says, or nothing. Biases, scales, and what a config lists
/// layer by layer are not looked at.
[[gnu::cold]] inline std::string_view differing_setting(const LayerView& layer, const Config& config) {
  const AttentionBlock& block = layer.attention_block;
  const ExpertsConfig& experts = config.experts;
  if (block.attention.kv_heads() != config.shape.kv_heads) return "number of KV heads";
  if (block.attention.heads() != config.shape.heads) return "number of heads";
  if (block.attention.head_dim() != config.shape.head_dim) return "head_dim";
  if (block.attention.scoring() != config.scoring) return "scale or soft cap for attention";
  if (layer.is_gemma() != config.gemma_layers) return "type";
  if (layer.ffn() != (layer.router ? experts.ffn : config.shape.ffn)) return "FFN width";
  if (layer.router && (layer.router->out() != experts.count || layer.routing != experts.routing)) {
    return "number or routing of experts";
  }
  if (block.q_norm.has_value() != config.qk_norm || block.k_norm.has_value() != config.qk_norm) {
    return "choice of q_norm and k_norm";
  }
  for (const auto& norm : {std::optional(layer.attention_norm), std::optional(layer.ffn_norm), block.q_norm,
                           block.k_norm, layer.post_attention_norm, layer.post_ffn_norm}) {
    if (norm && norm->eps() != config.norm_eps) return "eps for a norm";
  }
  return {};
}

}  // namespace chaku::detail
