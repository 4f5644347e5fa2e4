// Saved sessions name their model by its fingerprint. These values are those that earlier versions gave.
#include <gtest/gtest.h>

#include <cstdint>

#include "chaku/chaku.hpp"

namespace chaku::test {
namespace {

template <class Edit>
Model pinned_model(const Edit& edit, Format format = Format::f32) {
  Config config{.shape = {.vocab = 50, .hidden = 32, .layers = 2, .heads = 4, .kv_heads = 2, .head_dim = 8, .ffn = 64}};
  edit(config);
  return random_model(config, {.format = format, .runtime = Runtime({.threads = 1})});
}

void with_biases_and_head_norms(Config& config) {
  config.qkv_bias = config.o_bias = config.ffn_bias = config.qk_norm = config.tied_output = true;
}

void like_gemma(Config& config) {
  config.gemma_layers = config.qk_norm = true;
  config.sliding_windows = {16, 0};
  config.ropes = {{}, {.theta = 1e6}};
  config.scoring = {.scale = 0.25F, .soft_cap = 50};
  config.embedding_scale = 4;
  config.logit_soft_cap = 30;
}

void with_experts(Config& config) { config.experts = {4, 32, {.chosen = 3, .normalize = false}, {0}}; }

void like_granite(Config& config) {
  config.embedding_scale = 12;
  config.residual_scale = 0.25F;
  config.logit_scale = 0.125F;
  config.scoring.scale = 0.5F;
  config.tied_output = true;
}

void like_smollm3(Config& config) { config.ropes = {{}, {.partial_rotary_factor = 0}}; }

void with_long_rope(Config& config) {
  config.rope = {.frequency_divisors = {1, 1, 2, 2}, .long_frequency_divisors = {1, 2, 4, 8}, .short_context = 64};
}

void unchanged(Config& /*config*/) {}

TEST(Fingerprints, OfEachKindOfModelAreThoseOfEarlierReleases) {
  EXPECT_EQ(pinned_model(unchanged).fingerprint(), 0x944326c8f7a2023aU);
  EXPECT_EQ(pinned_model(unchanged, Format::q8_0).fingerprint(), 0xce7e185c8caf6111U);
  EXPECT_EQ(pinned_model(with_biases_and_head_norms).fingerprint(), 0x418e4d38ab093c95U);
  EXPECT_EQ(pinned_model(like_gemma).fingerprint(), 0xc2a5f7af4a20f3e1U);
  EXPECT_EQ(pinned_model(with_experts).fingerprint(), 0x333045f4edcd5e7aU);
  EXPECT_EQ(pinned_model(like_granite).fingerprint(), 0xe577f19a0119a1f8U);
  EXPECT_EQ(pinned_model(like_smollm3).fingerprint(), 0x127dca03b8c9daeaU);
  EXPECT_EQ(pinned_model(with_long_rope).fingerprint(), 0x8c005ade2380c56bU);
}

TEST(Fingerprints, OfModelsBuiltByHandAreThoseOfEarlierReleases) {
  const Model llama = pinned_model(unchanged);
  const AnyLayer gemma = pinned_model(like_gemma).layers()[0];
  const AnyLayer experts = pinned_model(with_experts).layers()[1];
  DecoderLayer<> odd = pinned_model(with_biases_and_head_norms).layer(1);
  odd.q_norm.reset();
  odd.ffn_norm = RmsNorm<>(odd.ffn_norm.weight(), 1e-3F);
  EXPECT_EQ(llama.with_layer(1, odd).fingerprint(), 0x3335010eaafc52a4U);
  EXPECT_EQ(llama.with_layers({gemma, llama.layer(0), experts, odd}).fingerprint(), 0x0afa23cec32263abU);
  EXPECT_EQ(llama.with_layers({experts, gemma}).fingerprint(), 0x9bc483943a0750ceU);
  EXPECT_EQ(Decoder<>(llama.embedding(), {odd}, llama.norm(), llama.embedding().as_linear().scaled(2)).fingerprint(),
            0xe5d12f764e66ef3cU);
  EXPECT_EQ(llama.with_output(Linear<>(llama.output().weight(), Vector::Ones(50))).fingerprint(), 0x6fa131e43d1ff908U);
  EXPECT_EQ(llama
                .with_hook(
                    1, [](HiddenStates&) {}, 7)
                .fingerprint(),
            0xdb7c4abd8da6f18dU);
}

/// A layer of the user's own makes its fingerprint from these.
TEST(Fingerprints, OfBlocksAreThoseOfEarlierReleases) {
  const Model qwen = pinned_model(with_biases_and_head_norms);
  const auto gemma = pinned_model(like_gemma).layer<GemmaLayer>(0);
  const auto experts = pinned_model(with_experts).layer<ExpertLayer>(1);
  EXPECT_EQ(fingerprint_of(qwen.layer(0), qwen.layers(), qwen.embedding().scaled(2)), 0x9ae7af32f2353e74U);
  EXPECT_EQ(fingerprint_of(gemma, experts, pinned_model(with_long_rope).layer(0).rope), 0xc1b478b4378bfd51U);
}

}  // namespace
}  // namespace chaku::test
