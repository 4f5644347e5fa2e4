#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "chaku/model/stack_parts.hpp"

namespace chaku::detail {

/// Whether the settings that every fingerprint covers say all that there is to say of the layer, but for its weights.
inline bool is_described_by(const AnyLayer& any, const Config& config) {
  const auto* const layer = any.get_if<DecoderLayer<>>();
  const auto is = [](const Linear<>& linear, bool biased) { return linear.affine().bias.empty() != biased; };
  return layer != nullptr && differing_setting(*view_of(any), config).empty() && layer->rope.config() == config.rope &&
         config.rope.partial_rotary_factor == 1 && config.scoring == Scoring{} && is(layer->q_proj, config.qkv_bias) &&
         is(layer->k_proj, config.qkv_bias) && is(layer->v_proj, config.qkv_bias) && is(layer->o_proj, config.o_bias) &&
         is(layer->ffn.gate(), config.ffn_bias) && is(layer->ffn.up(), config.ffn_bias) &&
         is(layer->ffn.down(), config.ffn_bias);
}

/// Session files store this, so what it covers, and in what order, is part of their format: the settings, the tensors,
/// and last whatever a config cannot say. A new setting goes in only where it is on. An adapted matrix counts here as
/// its `MergedTensor`, so this is the whole fingerprint in the files of releases that merged every update.
[[gnu::cold]] inline std::uint64_t merged_fingerprint(const ModelParts& stack) {
  std::uint64_t fingerprint = 0;
  const auto mix = [&](const auto& values) { fingerprint = hash(std::as_bytes(std::span(values)), fingerprint); };

  const Config& config = stack.config;
  const Shape& shape = config.shape;
  const RopeConfig& rope = config.rope;
  mix(std::array<std::int32_t, 11>{shape.vocab, shape.hidden, shape.layers, shape.heads, shape.kv_heads, shape.head_dim,
                                   shape.ffn, static_cast<int>(rope.pairing), static_cast<int>(rope.scaling),
                                   rope.original_context, rope.truncate ? 1 : 0});
  for (const double value :
       {double{config.norm_eps}, rope.theta, rope.factor, rope.low_freq_factor, rope.high_freq_factor, rope.beta_fast,
        rope.beta_slow, rope.attention_factor.value_or(0)}) {
    mix(std::array{static_cast<float>(value)});  // as floats, since a setting may have passed through one in a file
  }
  mix(rope.frequency_divisors);
  for (int layer = 0; layer < shape.layers; ++layer) mix(std::array{window_of(config, layer)});

  for (const auto& [part, matrix, vector, scale] : filled_parts(stack)) {
    if (matrix) {
      mix(std::array{matrix->digest()});
    } else {
      mix(vector.stored());
    }
    if (scale != 1) mix(std::array{scale});
  }

  if (config.logit_scale != 1 || config.logit_soft_cap != 0) mix(std::array{config.logit_scale, config.logit_soft_cap});
  for (int index = 0; index < shape.layers; ++index) {
    const AnyLayer& layer = stack.layers[index];
    if (!is_described_by(layer, config)) fingerprint = fingerprint_of(fingerprint, "layer", index, layer.fingerprint());
  }
  for (const PlacedHook& hook : stack.hooks) {
    if (hook.fingerprint) fingerprint = fingerprint_of(fingerprint, "hook", hook.layer, *hook.fingerprint);
  }
  return fingerprint;
}

/// The same, and then each adapted matrix as it really is.
[[gnu::cold]] inline std::uint64_t model_fingerprint(const ModelParts& stack) {
  std::uint64_t fingerprint = merged_fingerprint(stack);
  for (const auto& [part, matrix, vector, scale] : filled_parts(stack)) {
    if (matrix && matrix->exact_digest() != matrix->digest())
      fingerprint = fingerprint_of(fingerprint, matrix->exact_digest());
  }
  return fingerprint;
}

}  // namespace chaku::detail
