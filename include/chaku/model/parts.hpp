#pragma once

#include <functional>
#include <vector>

#include "chaku/model/config.hpp"
#include "chaku/quant/tensor.hpp"

namespace chaku::detail {

/// Which tensor of a decoder a part is. Seeded random models depend on these numbers.
enum class PartKind {
  embedding,
  attention_norm,
  q,
  k,
  v,
  o,
  q_norm,
  k_norm,
  ffn_norm,
  gate,
  up,
  down,
  final_norm,
  output,
  post_attention_norm,
  post_ffn_norm,
  router
};

/// One tensor that a config calls for, and its shape. A vector (a norm's gain, a bias) is one row.
struct Part {
  PartKind kind;
  int layer;  ///< -1 outside the layers
  bool is_bias;
  int rows;
  int cols;
  int expert = -1;  ///< whose gate, up or down it is, in a mixture

  bool operator==(const Part&) const = default;

  bool is_norm() const {
    using enum PartKind;
    return kind == attention_norm || kind == q_norm || kind == k_norm || kind == ffn_norm || kind == final_norm ||
           kind == post_attention_norm || kind == post_ffn_norm;
  }
  bool is_matrix() const { return !is_bias && !is_norm(); }
};

/// Gives each part's tensor, in the part's shape.
using TensorSource = std::function<Tensor(const Part&)>;

/// Every tensor of a model with this config, which must have passed `validate`.
[[gnu::cold]] inline std::vector<Part> parts_of(const Config& config) {
  const Shape& shape = config.shape;
  const int q_width = shape.heads * shape.head_dim;
  const int kv_width = shape.kv_heads * shape.head_dim;
  std::vector<Part> parts;
  const auto add = [&](PartKind kind, int layer, int rows, int cols, bool with_bias = false) {
    parts.push_back({kind, layer, false, rows, cols});
    if (with_bias) parts.push_back({kind, layer, true, 1, rows});
  };
  add(PartKind::embedding, -1, shape.vocab, shape.hidden);
  for (int layer = 0; layer < shape.layers; ++layer) {
    add(PartKind::attention_norm, layer, 1, shape.hidden);
    add(PartKind::q, layer, q_width, shape.hidden, config.qkv_bias);
    add(PartKind::k, layer, kv_width, shape.hidden, config.qkv_bias);
    add(PartKind::v, layer, kv_width, shape.hidden, config.qkv_bias);
    add(PartKind::o, layer, shape.hidden, q_width, config.o_bias);
    if (config.qk_norm) {
      add(PartKind::q_norm, layer, 1, shape.head_dim);
      add(PartKind::k_norm, layer, 1, shape.head_dim);
    }
    add(PartKind::ffn_norm, layer, 1, shape.hidden);
    if (has_experts(config, layer)) {
      const int ffn = config.experts.ffn;
      add(PartKind::router, layer, config.experts.count, shape.hidden);
      for (int expert = 0; expert < config.experts.count; ++expert) {
        parts.push_back({PartKind::gate, layer, false, ffn, shape.hidden, expert});
        parts.push_back({PartKind::up, layer, false, ffn, shape.hidden, expert});
        parts.push_back({PartKind::down, layer, false, shape.hidden, ffn, expert});
      }
    } else {
      add(PartKind::gate, layer, shape.ffn, shape.hidden, config.ffn_bias);
      add(PartKind::up, layer, shape.ffn, shape.hidden, config.ffn_bias);
      add(PartKind::down, layer, shape.hidden, shape.ffn, config.ffn_bias);
    }
    if (config.gemma_layers) {
      add(PartKind::post_attention_norm, layer, 1, shape.hidden);
      add(PartKind::post_ffn_norm, layer, 1, shape.hidden);
    }
  }
  add(PartKind::final_norm, -1, 1, shape.hidden);
  if (!config.tied_output) add(PartKind::output, -1, shape.vocab, shape.hidden);
  return parts;
}

}  // namespace chaku::detail
