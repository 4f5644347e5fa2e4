#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "chaku/model/parts.hpp"
#include "chaku/model/stack.hpp"

// A stack seen as files see it: as a config and a list of tensors.
namespace chaku::detail {

/// A part, and the weights that fill it: a matrix or a vector.
struct FilledPart {
  Part part;
  const Weights* matrix;
  const WeightVector* vector;
};

/// The tensors that the stack has, in the order of `parts_of`. Layers of the user's own types give none.
[[gnu::cold]] inline std::vector<FilledPart> filled_parts(const Stack& stack) {
  std::vector<FilledPart> parts;
  const auto add_matrix = [&](PartKind kind, int layer, const Weights& matrix) {
    parts.push_back({{kind, layer, false, matrix.rows(), matrix.cols()}, &matrix, nullptr});
  };
  const auto add_vector = [&](PartKind kind, int layer, bool is_bias, const WeightVector& vector) {
    if (!vector.empty()) parts.push_back({{kind, layer, is_bias, 1, vector.size()}, nullptr, &vector});
  };
  const auto add_linear = [&](PartKind kind, int layer, const Linear<>& linear) {
    add_matrix(kind, layer, linear.affine().weights);
    add_vector(kind, layer, true, linear.affine().bias);
  };
  add_matrix(PartKind::embedding, -1, stack.embedding.table());
  for (int index = 0; index < std::ssize(stack.layers); ++index) {
    const auto* layer = stack.layers[index].get_if<DecoderLayer<>>();
    if (layer == nullptr) continue;
    add_vector(PartKind::attention_norm, index, false, layer->attention_norm.gain());
    add_linear(PartKind::q, index, layer->q_proj);
    add_linear(PartKind::k, index, layer->k_proj);
    add_linear(PartKind::v, index, layer->v_proj);
    add_linear(PartKind::o, index, layer->o_proj);
    if (layer->q_norm) add_vector(PartKind::q_norm, index, false, layer->q_norm->gain());
    if (layer->k_norm) add_vector(PartKind::k_norm, index, false, layer->k_norm->gain());
    add_vector(PartKind::ffn_norm, index, false, layer->ffn_norm.gain());
    add_linear(PartKind::gate, index, layer->ffn.gate());
    add_linear(PartKind::up, index, layer->ffn.up());
    add_linear(PartKind::down, index, layer->ffn.down());
  }
  add_vector(PartKind::final_norm, -1, false, stack.norm.gain());
  if (!stack.config.tied_output) add_matrix(PartKind::output, -1, stack.output.affine().weights);
  add_vector(PartKind::output, -1, true, stack.output.affine().bias);
  return parts;
}

/// The first setting that the layer has otherwise than `config` says, or nothing. Biases are not looked at.
[[gnu::cold]] inline std::string_view differing_setting(const DecoderLayer<>& layer, const Config& config) {
  const auto has_eps = [&](const RmsNorm<>& norm) { return norm.eps() == config.norm_eps; };
  if (layer.attention.kv_heads() != config.shape.kv_heads) return "number of KV heads";
  if (layer.attention.heads() != config.shape.heads) return "number of heads";
  if (layer.attention.head_dim() != config.shape.head_dim) return "head_dim";
  if (layer.ffn.ffn() != config.shape.ffn) return "FFN width";
  if (layer.rope.config() != config.rope) return "RoPE";
  if (layer.q_norm.has_value() != config.qk_norm || layer.k_norm.has_value() != config.qk_norm) {
    return "choice of q_norm and k_norm";
  }
  if (!has_eps(layer.attention_norm) || !has_eps(layer.ffn_norm) ||
      (config.qk_norm && (!has_eps(*layer.q_norm) || !has_eps(*layer.k_norm)))) {
    return "eps for a norm";
  }
  return {};
}

}  // namespace chaku::detail
