#pragma once

#include <array>

#include "chaku/families/expert_settings.hpp"
#include "chaku/families/family.hpp"

// Granite is Llama, or Mixtral, with four factors. Files give the divisor of the logits.
namespace chaku::detail {

[[gnu::cold]] inline void read_hf_granite(const JsonObject& json, Config& config) {
  const auto factor = [&](const char* key) { return json.get<double>(key).value_or(1); };
  config.embedding_scale = to_scale(factor("embedding_multiplier"));
  config.scoring.scale = to_scale(factor("attention_multiplier"));
  config.residual_scale = to_scale(factor("residual_multiplier"));
  config.logit_scale = 1 / to_scale(factor("logits_scaling"));
}

[[gnu::cold]] inline void read_gguf_granite(GgufSettings& settings, Config& config) {
  const auto factor = [&](const char* key, float unset) {  // 0 is llama.cpp's word for none
    const double value = settings.get<double>(key).value_or(0);
    return value != 0 ? to_scale(value) : unset;
  };
  config.embedding_scale = factor("embedding_scale", 1);
  config.scoring.scale = factor("attention.scale", Scoring().scale_for(config.shape.head_dim));
  config.residual_scale = factor("residual_scale", 1);
  config.logit_scale = 1 / factor("logit_scale", 1);
  settings.expect("rope.scaling.finetuned", true);  // here it is a switch for RoPE itself
}

[[gnu::cold]] inline void write_hf_granite(const Config& config, Json& json) {
  json["embedding_multiplier"] = config.embedding_scale;
  json["attention_multiplier"] = config.scoring.scale_for(config.shape.head_dim);
  json["residual_multiplier"] = config.residual_scale;
  json["logits_scaling"] = 1.0 / config.logit_scale;
}

inline constexpr Family granite_family{.name = "granite",
                                       .class_name = "GraniteForCausalLM",
                                       .gguf_name = "granite",
                                       .gguf_pairing = RopePairing::neighbours,
                                       .defaults = {{{"max_position_embeddings", 2048}}},
                                       .attention_bias = true,
                                       .mlp_bias = true,
                                       .read_hf = read_hf_granite,
                                       .read_gguf = read_gguf_granite,
                                       .write_hf = write_hf_granite};

inline constexpr auto granitemoe_spellings = std::to_array<Spelling>({
    {PartKind::router, "block_sparse_moe.router.layer"},
    {.kind = PartKind::gate, .name = "block_sparse_moe.input_linear", .fused = 2, .stacked = true},
    {.kind = PartKind::down, .name = "block_sparse_moe.output_linear", .stacked = true},
    {PartKind::router, "block_sparse_moe.router"},
    {.kind = PartKind::gate,
     .name = "block_sparse_moe.experts.gate_up_proj",
     .fused = 2,
     .stacked = true,
     .bare = true},
    {.kind = PartKind::down, .name = "block_sparse_moe.experts.down_proj", .stacked = true, .bare = true},
});

inline constexpr Family granitemoe_family{
    .name = "granitemoe",
    .class_name = "GraniteMoeForCausalLM",
    .gguf_name = "granitemoe",
    .gguf_pairing = RopePairing::neighbours,
    .defaults = {{{"max_position_embeddings", 2048}, {"num_local_experts", 8}, {"num_experts_per_tok", 2}}},
    .attention_bias = true,
    .own_keys = {"num_local_experts"},
    .hf_spellings = granitemoe_spellings,
    .read_hf =
        [](const JsonObject& json, Config& config) {
          read_hf_granite(json, config);
          read_hf_experts(json, config);
        },
    .read_gguf =
        [](GgufSettings& settings, Config& config) {
          read_gguf_granite(settings, config);
          read_gguf_experts(settings, config);
        },
    .write_hf =
        [](const Config& config, Json& json) {
          write_hf_granite(config, json);
          write_hf_experts(config, "num_local_experts", json);
        }};

}  // namespace chaku::detail
