#pragma once

#include <vector>

#include "chaku/families/family.hpp"

namespace chaku::families {

/// Llama with no RoPE in some layers: NoPE.
struct SmolLm3 : Family {
  static constexpr FamilyTraits traits{
      .name = "smollm3",
      .class_name = "SmolLM3ForCausalLM",
      .gguf_name = "smollm3",
      .gguf_pairing = RopePairing::neighbours,
      .defaults = {{"max_position_embeddings", 32768}, {"rope_theta", 2e6}, {"no_rope_layer_interval", 4}},
      .attention_bias = true,
      .mlp_bias = true,
      .own_keys = {"no_rope_layers"}};

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    const auto listed = json.get<std::vector<int>>("no_rope_layers");  // despite the name, 1 for a layer that has it
    if (listed && std::ssize(*listed) < config.shape.layers) json.refuse_value("no_rope_layers", "List every layer");
    const int interval = json.at<int>("no_rope_layer_interval");
    if (!listed && interval < 1) json.refuse_value("no_rope_layer_interval");
    rotate_only_where([&](int layer) { return (listed ? (*listed)[layer] : (layer + 1) % interval) != 0; }, config);
  }

  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    const auto listed = gguf.by_layer<bool>("attention.rope_pattern", config.shape.layers);
    rotate_only_where([&](int layer) { return listed ? (*listed)[layer] : (layer + 1) % 4 != 0; }, config);
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      gguf.append("attention.rope_pattern", detail::rope_of(config, layer).partial_rotary_factor != 0);
    }
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> /*layers*/,
                              JsonWriter json) const override {
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      json.append("no_rope_layers", detail::rope_of(config, layer).partial_rotary_factor != 0 ? 1 : 0);
    }
  }

 private:
  template <class Rotates>
  [[gnu::cold]] static void rotate_only_where(const Rotates& rotates, Config& config) {
    std::vector<RopeConfig> ropes(config.shape.layers, config.rope);
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      if (!rotates(layer)) ropes[layer] = {.pairing = config.rope.pairing, .partial_rotary_factor = 0};
    }
    detail::set_ropes(config, ropes);
  }
};

}  // namespace chaku::families
