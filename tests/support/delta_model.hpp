#pragma once

#include <random>
#include <vector>

#include "chaku/layers/gated_delta_net.hpp"
#include "chaku/model/pre_norm_layer.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {

/// A layer whose matrices lose about a hundredth at each position, and take in little, so that a wrong state shows for
/// hundreds of tokens. Its norms and feed-forward block are those of `like`.
inline AnyLayer delta_layer(const DecoderLayer<>& like, const DeltaShape& shape, unsigned seed) {
  std::mt19937 bits(seed);
  const auto around = [&](float mean, int rows, int cols) {
    Matrix values(rows, cols);
    for (int i = 0; i < rows * cols; ++i) values.data()[i] = mean + (static_cast<float>(bits() % 257) - 128) / 512;
    return values;
  };
  const int hidden = like.ffn.hidden();
  const int heads = shape.value_heads;
  const DeltaWeights weights{.in_proj_qkv = Linear<>(around(0, shape.channels(), hidden)),
                             .in_proj_z = Linear<>(around(0, heads * shape.value_dim, hidden)),
                             .in_proj_b = Linear<>(around(0, heads, hidden), around(-3, 1, heads)),
                             .in_proj_a = Linear<>(around(0, heads, hidden)),
                             .conv1d = parameter_of(around(0.25F, shape.channels(), shape.taps)),
                             .a_log = parameter_of(around(-4.5F, 1, heads)),
                             .dt_bias = parameter_of(around(0, 1, heads)),
                             .norm = RmsNorm<>(around(1, 1, shape.value_dim)),
                             .out_proj = Linear<>(around(0, hidden, heads * shape.value_dim))};
  return PreNormLayer<GatedDeltaNet<>, decltype(like.ffn)>{
      like.attention_norm, {shape, weights}, like.ffn_norm, like.ffn};
}

/// The first layer of `model`, between two of Gated DeltaNet.
inline Model delta_model(const Model& model = toy_model(), const DeltaShape& shape = {2, 4, 16, 8}) {
  const DecoderLayer<> layer = model.layer(0);
  return model.with_layers({delta_layer(layer, shape, 1), layer, delta_layer(layer, shape, 2)});
}

}  // namespace chaku::test
