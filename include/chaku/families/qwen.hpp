#pragma once

#include <algorithm>
#include <vector>

#include "chaku/families/expert_settings.hpp"
#include "chaku/families/family.hpp"

namespace chaku::detail {

inline constexpr Family qwen2_family{
    .name = "qwen2",
    .class_name = "Qwen2ForCausalLM",
    .gguf_name = "qwen2",
    .defaults = {{{"max_position_embeddings", 32768}, {"sliding_window", 4096}, {"max_window_layers", 28}}},
    .window = Family::Window::on_request,
    .qkv_bias = true};

inline constexpr Family qwen3_family{.name = "qwen3",
                                     .class_name = "Qwen3ForCausalLM",
                                     .gguf_name = "qwen3",
                                     .defaults = {{{"max_position_embeddings", 32768},
                                                   {"sliding_window", 4096},
                                                   {"max_window_layers", 28},
                                                   {"head_dim", 128}}},
                                     .window = Family::Window::on_request,
                                     .attention_bias = true,
                                     .qk_norm = true};

inline constexpr Multimodal qwen2_5_vl{
    .name = "qwen2_5_vl",
    .class_name = "Qwen2_5_VLForConditionalGeneration",
    .gguf_name = "qwen2vl",
    .text = &qwen2_family,
    .defaults = {{{"rope_theta", 1e6}, {"rms_norm_eps", 1e-5}, {"max_window_layers", 80}}},
    .has_mrope = true};

inline constexpr Multimodal qwen3_vl{.name = "qwen3_vl",
                                     .class_name = "Qwen3VLForConditionalGeneration",
                                     .gguf_name = "qwen3vl",
                                     .text = &qwen3_family,
                                     .defaults = {{{"rope_theta", 5e5}, {"max_position_embeddings", 128000}}},
                                     .has_mrope = true};

[[gnu::cold]] inline void read_hf_qwen3_moe(const JsonObject& json, Config& config) {
  read_hf_experts(json, config);
  ExpertsConfig& experts = config.experts;
  experts.ffn = json.at<int>("moe_intermediate_size");
  experts.routing.normalize = json.get<bool>("norm_topk_prob").value_or(false);
  const auto listed = json.get<std::vector<int>>("mlp_only_layers").value_or(std::vector<int>());
  const int step = json.get<int>("decoder_sparse_step").value_or(1);
  if (step < 1) json.refuse_value("decoder_sparse_step");
  for (int layer = 0; layer < config.shape.layers; ++layer) {
    if ((layer + 1) % step != 0 || std::ranges::count(listed, layer) > 0) experts.dense_layers.push_back(layer);
  }
  if (experts.dense_layers.empty()) config.shape.ffn = experts.ffn;
}

[[gnu::cold]] inline void read_gguf_qwen3_moe(GgufSettings& settings, Config& config) {
  read_gguf_experts(settings, config);
  const int share = config.shape.ffn / std::max(config.experts.routing.chosen, 1);  // llama.cpp's default
  config.shape.ffn = config.experts.ffn = settings.size("expert_feed_forward_length", share);
}

[[gnu::cold]] inline void write_hf_qwen3_moe(const Config& config, Json& json) {
  write_hf_experts(config, "num_experts", json);
  json["moe_intermediate_size"] = config.experts.ffn;
  json["norm_topk_prob"] = config.experts.routing.normalize;
  Json& dense = json["mlp_only_layers"] = Json::array();
  for (const int layer : config.experts.dense_layers) dense.push_back(layer);
}

inline constexpr Family qwen3_moe_family{.name = "qwen3_moe",
                                         .class_name = "Qwen3MoeForCausalLM",
                                         .gguf_name = "qwen3moe",
                                         .defaults = {{{"max_position_embeddings", 32768},
                                                       {"use_sliding_window", 0},
                                                       {"sliding_window", 4096},
                                                       {"num_local_experts", 128},
                                                       {"num_experts_per_tok", 8},
                                                       {"moe_intermediate_size", 768}}},
                                         .attention_bias = true,
                                         .qk_norm = true,
                                         .own_keys = {"num_local_experts", "num_experts"},
                                         .read_hf = read_hf_qwen3_moe,
                                         .read_gguf = read_gguf_qwen3_moe,
                                         .write_hf = write_hf_qwen3_moe};

}  // namespace chaku::detail
