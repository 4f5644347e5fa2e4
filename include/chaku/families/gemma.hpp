#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <vector>

#include "chaku/families/family.hpp"
#include "chaku/families/hf_rope.hpp"
#include "chaku/families/hf_windows.hpp"

// Gemma 2 and 3: `GemmaLayer`s, a scaled embedding, and sliding windows in all but every second or sixth layer. Gemma 2
// has soft caps, and Gemma 3 a RoPE of their own for the windowed layers.
namespace chaku::detail {

/// The layers that `slides` names get the window and `local_rope`; without it, all but the last of each `period`.
[[gnu::cold]] inline void make_gemma(const std::optional<std::vector<bool>>& slides, int period, int window,
                                     const RopeConfig& local_rope, double query_scalar, Config& config) {
  config.gemma_layers = true;
  config.embedding_scale = std::sqrt(static_cast<float>(config.shape.hidden));
  config.scoring.scale = 1 / std::sqrt(to_scale(query_scalar));
  std::vector<int> windows;
  std::vector<RopeConfig> ropes;
  for (int layer = 0; layer < config.shape.layers; ++layer) {
    const bool is_local = slides ? (*slides)[layer] : period < 1 || (layer + 1) % period != 0;
    windows.push_back(is_local ? window : 0);
    ropes.push_back(is_local ? local_rope : config.rope);
  }
  set_windows(config, windows);
  set_ropes(config, ropes);
}

[[gnu::cold]] inline void read_hf_gemma(const JsonObject& json, int period, const RopeConfig& local_rope,
                                        Config& config) {
  if (json.get<std::string>("hidden_activation").value_or("gelu_pytorch_tanh") != "gelu_pytorch_tanh") {
    json.refuse_value("hidden_activation");
  }
  config.logit_soft_cap = to_soft_cap(json.get_or_off<double>("final_logit_softcapping"));
  make_gemma(read_sliding_layers(json, config.shape.layers), period, json.get_or_off<int>("sliding_window"), local_rope,
             json.at<double>("query_pre_attn_scalar"), config);
}

[[gnu::cold]] inline void read_hf_gemma2(const JsonObject& json, Config& config) {
  config.scoring.soft_cap = to_soft_cap(json.get_or_off<double>("attn_logit_softcapping"));
  read_hf_gemma(json, 2, config.rope, config);
}

/// transformers 5 has `rope_parameters` for each type of layer. In 4, `rope_scaling` is for the full layers alone.
[[gnu::cold]] inline void read_hf_gemma3(const JsonObject& json, Config& config) {
  const auto by_type = json.child("rope_parameters");
  const auto rope_for = [&](const char* type, const char* theta_key, const std::optional<JsonObject>& old) {
    const auto own = by_type ? by_type->child(type) : std::nullopt;
    const double theta = json.at<double>(theta_key);
    if (old)
      return read_rope_parameters(json, *old, own ? own->get<double>("rope_theta").value_or(theta) : theta,
                                  config.context);
    return own ? read_rope_parameters(json, *own, theta, config.context) : RopeConfig{theta};
  };
  if (by_type && !by_type->json().empty() && !by_type->has("full_attention") && !by_type->has("sliding_attention")) {
    json.refuse_value("rope_parameters", "Give them for full_attention and for sliding_attention");
  }
  config.rope = rope_for("full_attention", "rope_theta", json.child("rope_scaling"));
  read_hf_gemma(json, json.at<int>("sliding_window_pattern"), rope_for("sliding_attention", "rope_local_base_freq", {}),
                config);
}

/// GGUF does not record the scale of the scores. As in llama.cpp, the 27B models are known by their count of layers.
[[gnu::cold]] inline void read_gguf_gemma(GgufSettings& settings, int period, int window, RopeConfig local_rope,
                                          int layers_of_27b, Config& config) {
  const Shape& shape = config.shape;
  const auto slides = settings.switches("attention.sliding_window_pattern", shape.layers);
  if (!slides) period = settings.get<int>("attention.sliding_window_pattern").value_or(period);
  window = settings.get<int>("attention.sliding_window").value_or(window);
  local_rope.theta = settings.get<double>("rope.freq_base_swa").value_or(local_rope.theta);
  make_gemma(slides, period, window, window != 0 ? local_rope : config.rope,
             shape.layers == layers_of_27b ? shape.hidden / shape.heads : shape.head_dim, config);
}

[[gnu::cold]] inline void read_gguf_gemma2(GgufSettings& settings, Config& config) {
  config.scoring.soft_cap = settings.get<float>("attn_logit_softcapping").value_or(50);
  config.logit_soft_cap = settings.get<float>("final_logit_softcapping").value_or(30);
  read_gguf_gemma(settings, 2, 4096, config.rope, 46, config);
}

[[gnu::cold]] inline void read_gguf_gemma3(GgufSettings& settings, Config& config) {
  config.logit_soft_cap = settings.get<float>("final_logit_softcapping").value_or(0);
  read_gguf_gemma(settings, 6, 0, {}, 62, config);
}

[[gnu::cold]] inline void write_hf_gemma(const Config& config, Json& json) {
  const auto cap = [](float value) { return value != 0 ? Json(value) : Json(); };
  json.erase("hidden_act");
  json["hidden_activation"] = "gelu_pytorch_tanh";
  json["query_pre_attn_scalar"] = std::llround(std::pow(config.scoring.scale_for(config.shape.head_dim), -2));
  json["attn_logit_softcapping"] = cap(config.scoring.soft_cap);
  json["final_logit_softcapping"] = cap(config.logit_soft_cap);
  if (shared_window(config) == 0) json["sliding_window"] = config.context;  // transformers needs one, used or not
}

[[gnu::cold]] inline void write_hf_gemma3(const Config& config, Json& json) {
  write_hf_gemma(config, json);
  for (int layer = 0; layer < config.shape.layers; ++layer) {
    if (window_of(config, layer) == 0) write_hf_rope(rope_of(config, layer), json);
    if (window_of(config, layer) != 0) json["rope_local_base_freq"] = rope_of(config, layer).theta;
  }
}

inline constexpr auto gemma_spellings = std::to_array<Spelling>({
    {PartKind::post_attention_norm, "post_attention_layernorm"},
    {PartKind::ffn_norm, "pre_feedforward_layernorm"},
    {PartKind::post_ffn_norm, "post_feedforward_layernorm"},
});

inline constexpr Family gemma2_family{.name = "gemma2",
                                      .class_name = "Gemma2ForCausalLM",
                                      .gguf_name = "gemma2",
                                      .defaults = {{{"max_position_embeddings", 8192},
                                                    {"num_key_value_heads", 4},
                                                    {"head_dim", 256},
                                                    {"query_pre_attn_scalar", 256},
                                                    {"sliding_window", 4096},
                                                    {"attn_logit_softcapping", 50},
                                                    {"final_logit_softcapping", 30}}},
                                      .window = Family::Window::own,
                                      .attention_bias = true,
                                      .heads_divide_hidden = true,
                                      .own_keys = {"hidden_act", "attn_logit_softcapping", "final_logit_softcapping"},
                                      .hf_spellings = gemma_spellings,
                                      .read_hf = read_hf_gemma2,
                                      .read_gguf = read_gguf_gemma2,
                                      .write_hf = write_hf_gemma};

/// The published `text_config`s leave out even the sizes that are as here.
inline constexpr Family gemma3_family{
    .name = "gemma3_text",
    .class_name = "Gemma3ForCausalLM",
    .gguf_name = "gemma3",
    .defaults = {{{"max_position_embeddings", 131072},
                  {"vocab_size", 262208},
                  {"hidden_size", 2304},
                  {"intermediate_size", 9216},
                  {"num_hidden_layers", 26},
                  {"num_attention_heads", 8},
                  {"num_key_value_heads", 4},
                  {"head_dim", 256},
                  {"query_pre_attn_scalar", 256},
                  {"sliding_window", 4096},
                  {"sliding_window_pattern", 6},
                  {"rope_theta", 1e6},
                  {"rope_local_base_freq", 1e4}}},
    .window = Family::Window::own,
    .own_rope = true,
    .attention_bias = true,
    .qk_norm = true,
    .heads_divide_hidden = true,
    .own_keys = gemma2_family.own_keys,  // transformers applies no attn_logit_softcapping
    .hf_spellings = gemma_spellings,
    .read_hf = read_hf_gemma3,
    .read_gguf = read_gguf_gemma3,
    .write_hf = write_hf_gemma3};

inline constexpr Multimodal gemma3{"gemma3", "Gemma3ForConditionalGeneration", "", &gemma3_family};

}  // namespace chaku::detail
