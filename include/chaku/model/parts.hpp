#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "chaku/base/tensor.hpp"
#include "chaku/model/config.hpp"

namespace chaku::detail {

/// The role of a tensor in a decoder.
enum class Role { embedding, attention_norm, q, k, v, o, q_norm, k_norm, ffn_norm, gate, up, down, final_norm, output };

/// One tensor that a config calls for, and its shape. A vector (a norm's gain, a bias) is one row.
struct Part {
  Role role;
  int layer;  ///< -1 outside the layers
  bool is_bias;
  int rows;
  int cols;

  bool is_matrix() const {
    return !is_bias && role != Role::attention_norm && role != Role::q_norm && role != Role::k_norm &&
           role != Role::ffn_norm && role != Role::final_norm;
  }
};

/// Gives each part's tensor, in the part's shape.
using TensorSource = std::function<Tensor(const Part&)>;

/// Every tensor of a model with this config, which must have passed `validate`.
inline std::vector<Part> parts_of(const Config& config) {
  const Shape& shape = config.shape;
  const int q_width = shape.heads * shape.head_dim;
  const int kv_width = shape.kv_heads * shape.head_dim;
  std::vector<Part> parts;
  const auto add = [&](Role role, int layer, int rows, int cols, bool with_bias = false) {
    parts.push_back({role, layer, false, rows, cols});
    if (with_bias) parts.push_back({role, layer, true, 1, rows});
  };
  add(Role::embedding, -1, shape.vocab, shape.hidden);
  for (int layer = 0; layer < shape.layers; ++layer) {
    add(Role::attention_norm, layer, 1, shape.hidden);
    add(Role::q, layer, q_width, shape.hidden, config.qkv_bias);
    add(Role::k, layer, kv_width, shape.hidden, config.qkv_bias);
    add(Role::v, layer, kv_width, shape.hidden, config.qkv_bias);
    add(Role::o, layer, shape.hidden, q_width, config.o_bias);
    if (config.qk_norm) {
      add(Role::q_norm, layer, 1, shape.head_dim);
      add(Role::k_norm, layer, 1, shape.head_dim);
    }
    add(Role::ffn_norm, layer, 1, shape.hidden);
    add(Role::gate, layer, shape.ffn, shape.hidden, config.ffn_bias);
    add(Role::up, layer, shape.ffn, shape.hidden, config.ffn_bias);
    add(Role::down, layer, shape.hidden, shape.ffn, config.ffn_bias);
  }
  add(Role::final_norm, -1, 1, shape.hidden);
  if (!config.tied_output) add(Role::output, -1, shape.vocab, shape.hidden);
  return parts;
}

}  // namespace chaku::detail
