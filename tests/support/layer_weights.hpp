#pragma once

#include "chaku/model/decoder_layer.hpp"
#include "support/reference.hpp"

namespace chaku::test {

/// One layer's weights, with a hidden size of 64 and 6 heads of 16, as a layer and as plain loops.
struct LayerWeights {
  Matrix attention_norm = noise(1, 64, 1), ffn_norm = noise(1, 64, 2), q_norm = noise(1, 16, 3, 2),
         k_norm = noise(1, 16, 4, 2);
  Matrix q = weight_noise(96, 64, 5), k = weight_noise(32, 64, 6), v = weight_noise(32, 64, 7),
         o = weight_noise(64, 96, 8);
  Matrix gate = weight_noise(96, 64, 9), up = weight_noise(96, 64, 10), down = weight_noise(64, 96, 11);
  RopeConfig rope{};
  int window = 0;

  DecoderLayer<> layer() const {
    return {.attention_norm = RmsNorm<>(attention_norm),
            .q_proj = Linear<>(q),
            .k_proj = Linear<>(k),
            .v_proj = Linear<>(v),
            .q_norm = RmsNorm<>(q_norm),
            .k_norm = RmsNorm<>(k_norm),
            .rope = Rope<>(rope, 16),
            .attention = {6, static_cast<int>(k.rows()) / 16, 16, window},
            .o_proj = Linear<>(o),
            .ffn_norm = RmsNorm<>(ffn_norm),
            .ffn = {gate, up, down}};
  }

  Exact expected(Exact x) const {
    using namespace reference;
    const Exact normed = rms_norm(x, attention_norm);
    const Exact queries = reference::rope(rms_norm(linear(normed, q), q_norm), 16, 0, rope.pairing, rope.theta);
    const Exact keys = reference::rope(rms_norm(linear(normed, k), k_norm), 16, 0, rope.pairing, rope.theta);
    x += linear(attention(queries, keys, linear(normed, v), 16, window), o);
    return x + swiglu(rms_norm(x, ffn_norm), gate, up, down);
  }
};

}  // namespace chaku::test
