#pragma once

#include <vector>

#include "chaku/families/family.hpp"

// SmolLM3 is Llama with no RoPE in some layers: NoPE.
namespace chaku::detail {

inline void rotate_only_where(const auto& rotates, Config& config) {
  std::vector<RopeConfig> ropes(config.shape.layers, config.rope);
  for (int layer = 0; layer < config.shape.layers; ++layer) {
    if (!rotates(layer)) ropes[layer] = {.pairing = config.rope.pairing, .partial_rotary_factor = 0};
  }
  set_ropes(config, ropes);
}

[[gnu::cold]] inline void read_hf_smollm3(const JsonObject& json, Config& config) {
  const auto listed = json.get<std::vector<int>>("no_rope_layers");  // despite the name, 1 for a layer that has it
  if (listed && std::ssize(*listed) < config.shape.layers) json.refuse_value("no_rope_layers", "List every layer");
  const int interval = json.at<int>("no_rope_layer_interval");
  if (!listed && interval < 1) json.refuse_value("no_rope_layer_interval");
  rotate_only_where([&](int layer) { return (listed ? (*listed)[layer] : (layer + 1) % interval) != 0; }, config);
}

[[gnu::cold]] inline void read_gguf_smollm3(GgufSettings& settings, Config& config) {
  const auto listed = settings.switches("attention.rope_pattern", config.shape.layers);
  rotate_only_where([&](int layer) { return listed ? (*listed)[layer] : (layer + 1) % 4 != 0; }, config);
}

[[gnu::cold]] inline void write_hf_smollm3(const Config& config, Json& json) {
  Json& listed = json["no_rope_layers"] = Json::array();
  for (int layer = 0; layer < config.shape.layers; ++layer) {
    listed.push_back(rope_of(config, layer).partial_rotary_factor != 0 ? 1 : 0);
  }
}

inline constexpr Family smollm3_family{
    .name = "smollm3",
    .class_name = "SmolLM3ForCausalLM",
    .gguf_name = "smollm3",
    .gguf_pairing = RopePairing::neighbours,
    .defaults = {{{"max_position_embeddings", 32768}, {"rope_theta", 2e6}, {"no_rope_layer_interval", 4}}},
    .attention_bias = true,
    .mlp_bias = true,
    .own_keys = {"no_rope_layers"},
    .read_hf = read_hf_smollm3,
    .read_gguf = read_gguf_smollm3,
    .write_hf = write_hf_smollm3};

}  // namespace chaku::detail
