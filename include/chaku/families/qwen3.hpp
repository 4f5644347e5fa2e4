#pragma once

#include <algorithm>
#include <vector>

#include "chaku/families/expert_family.hpp"

namespace chaku::families {

/// Llama with a norm on each Q and K head.
struct Qwen3 : Family {
  static constexpr FamilyTraits traits{
      .name = "qwen3",
      .class_name = "Qwen3ForCausalLM",
      .gguf_name = "qwen3",
      .defaults = {{"max_position_embeddings", 32768},
                   {"sliding_window", 4096},
                   {"max_window_layers", 28},
                   {"head_dim", 128}},
      .windows = Windows::on_request,
      .attention_bias = true,
      .qk_norm = true,
      .multimodal = {.name = "qwen3_vl",
                     .class_name = "Qwen3VLForConditionalGeneration",
                     .gguf_name = "qwen3vl",
                     .defaults = {{"rope_theta", 5e5}, {"max_position_embeddings", 128000}},
                     .has_mrope = true}};
};

/// The same with experts, which have a width of their own. Some layers may stay dense.
struct Qwen3Moe : ExpertFamily {
  static constexpr FamilyTraits traits{.name = "qwen3_moe",
                                       .class_name = "Qwen3MoeForCausalLM",
                                       .gguf_name = "qwen3moe",
                                       .defaults = {{"max_position_embeddings", 32768},
                                                    {"use_sliding_window", 0},
                                                    {"sliding_window", 4096},
                                                    {"num_local_experts", 128},
                                                    {"num_experts_per_tok", 8},
                                                    {"moe_intermediate_size", 768}},
                                       .attention_bias = true,
                                       .qk_norm = true,
                                       .has_experts = true};

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    ExpertFamily::read_hf(json, config);
    ExpertsConfig& experts = config.experts;
    experts.ffn = json.at<int>("moe_intermediate_size");
    experts.routing.normalize = json.get<bool>("norm_topk_prob").value_or(false);
    const auto listed = json.get<std::vector<int>>("mlp_only_layers").value_or(std::vector<int>());
    const int step = json.get<int>("decoder_sparse_step").value_or(1);
    if (step < 1) json.refuse_value("decoder_sparse_step");
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      if ((layer + 1) % step != 0 || std::count(listed.begin(), listed.end(), layer) > 0) {
        experts.dense_layers.push_back(layer);
      }
    }
    if (experts.dense_layers.empty()) config.shape.ffn = experts.ffn;
  }

  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    ExpertFamily::read_gguf(gguf, config);
    const int share = config.shape.ffn / std::max(config.experts.routing.chosen, 1);  // llama.cpp's default
    config.shape.ffn = config.experts.ffn = gguf.size("expert_feed_forward_length", share);
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    gguf.set("expert_feed_forward_length", config.experts.ffn);
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> /*layers*/,
                              JsonWriter json) const override {
    json.set("num_experts", config.experts.count);
    json.set("num_experts_per_tok", config.experts.routing.chosen);
    json.set("moe_intermediate_size", config.experts.ffn);
    json.set("norm_topk_prob", config.experts.routing.normalize);
    for (const int layer : config.experts.dense_layers) json.append("mlp_only_layers", layer);
  }
};

}  // namespace chaku::families
