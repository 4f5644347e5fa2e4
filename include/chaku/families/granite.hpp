#pragma once

#include "chaku/families/expert_family.hpp"

namespace chaku::families {

/// Granite is Llama, or Mixtral, with four factors. Files give the divisor of the logits.
template <class Base>
struct GraniteFactors : Base {
  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    Base::read_hf(json, config);
    const auto factor = [&](const char* key) { return to_scale(json.get<double>(key).value_or(1)); };
    config.embedding_scale = factor("embedding_multiplier");
    config.scoring.scale = factor("attention_multiplier");
    config.residual_scale = factor("residual_multiplier");
    config.logit_scale = 1 / factor("logits_scaling");
  }

  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    Base::read_gguf(gguf, config);
    const auto factor = [&](const char* key, float unset) {  // 0 is llama.cpp's word for none
      const double value = gguf.get<double>(key).value_or(0);
      return value != 0 ? to_scale(value) : unset;
    };
    config.embedding_scale = factor("embedding_scale", 1);
    config.scoring.scale = factor("attention.scale", Scoring().scale_for(config.shape.head_dim));
    config.residual_scale = factor("residual_scale", 1);
    config.logit_scale = 1 / factor("logit_scale", 1);
    gguf.expect("rope.scaling.finetuned", true);  // here it is a switch for RoPE itself
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    gguf.set("embedding_scale", config.embedding_scale);
    gguf.set("attention.scale", config.scoring.scale_for(config.shape.head_dim));
    gguf.set("residual_scale", config.residual_scale);
    gguf.set("logit_scale", 1.0 / config.logit_scale);
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> layers, JsonWriter json) const override {
    Base::write_hf(config, layers, json);
    json.set("embedding_multiplier", config.embedding_scale);
    json.set("attention_multiplier", config.scoring.scale_for(config.shape.head_dim));
    json.set("residual_multiplier", config.residual_scale);
    json.set("logits_scaling", 1.0 / config.logit_scale);
  }
};

struct Granite : GraniteFactors<Family> {
  static constexpr FamilyTraits traits{.name = "granite",
                                       .class_name = "GraniteForCausalLM",
                                       .gguf_name = "granite",
                                       .gguf_pairing = RopePairing::neighbours,
                                       .defaults = {{"max_position_embeddings", 2048}},
                                       .attention_bias = true,
                                       .mlp_bias = true};
};

struct GraniteMoe : GraniteFactors<ExpertFamily> {
  static constexpr FamilyTraits traits{
      .name = "granitemoe",
      .class_name = "GraniteMoeForCausalLM",
      .gguf_name = "granitemoe",
      .gguf_pairing = RopePairing::neighbours,
      .defaults = {{"max_position_embeddings", 2048}, {"num_local_experts", 8}, {"num_experts_per_tok", 2}},
      .attention_bias = true,
      .has_experts = true,
      .hf_names = {{"mlp.gate", "block_sparse_moe.router.layer"},
                   {"mlp.experts.#.{gate,up}_proj", "block_sparse_moe.input_linear"},
                   {"mlp.experts.#.down_proj", "block_sparse_moe.output_linear"},
                   {"mlp.gate", "block_sparse_moe.router"},  // as transformers 5 holds them
                   {"mlp.experts.#.{gate,up}_proj.weight", "block_sparse_moe.experts.gate_up_proj"},
                   {"mlp.experts.#.down_proj.weight", "block_sparse_moe.experts.down_proj"}}};
};

}  // namespace chaku::families
