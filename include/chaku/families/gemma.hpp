#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "chaku/families/family.hpp"
#include "chaku/families/hf_rope.hpp"
#include "chaku/families/windows.hpp"

namespace chaku {

/// The layer of Gemma 2 and 3: Llama's, with GELU, and with a norm after each block as well as before it.
struct GemmaLayer {
  RmsNorm<> attention_norm;
  AttentionBlock attention_block;
  RmsNorm<> post_attention_norm;
  RmsNorm<> ffn_norm;
  GeGlu<> ffn;
  RmsNorm<> post_ffn_norm;

  void forward(Pass& pass, Rows x, Batch& batch) const {
    add_normalised(x, post_attention_norm, self_attention(pass, attention_block, attention_norm.lazy(x), batch));
    add_normalised(x, post_ffn_norm, ffn(pass, ffn_norm.lazy(x)));
  }

  void fill_cache(Pass& pass, Rows x, Batch& batch) const {
    cache_keys_and_values(pass, attention_block, attention_norm.lazy(x), batch);
  }

  CacheShape cache_shape() const { return attention_block.cache_shape(); }

  void visit(Visitor& visitor) const {
    visitor("input_layernorm", attention_norm);
    visitor("self_attn", attention_block);
    visitor("post_attention_layernorm", post_attention_norm);
    visitor("pre_feedforward_layernorm", ffn_norm);
    visitor("mlp", ffn);
    visitor("post_feedforward_layernorm", post_ffn_norm);
  }
  std::size_t weight_bytes() const { return weight_bytes_of(*this); }
  std::uint64_t fingerprint() const { return fingerprint_of_members(*this); }

  void describe(Config& config) const {
    config.gemma_layers = true;
    config.residual_scale = 1;  // the norms undo it
  }

  void check_sizes() const {
    const int hidden = attention_norm.width();
    detail::check_attention_sizes(attention_block, hidden);
    detail::check_size("the width of post_attention_norm", post_attention_norm.width(), hidden);
    detail::check_size("the width of ffn_norm", ffn_norm.width(), hidden);
    detail::check_size("the hidden size of ffn", ffn.hidden(), hidden);
    detail::check_size("the width of post_ffn_norm", post_ffn_norm.width(), hidden);
  }
};

template <>
inline constexpr TypeId type_id<GemmaLayer> = 2;

namespace families {

/// What Gemma 2 and 3 share: `GemmaLayer`s, a scaled embedding, and sliding windows in most layers.
struct Gemma : Family {
  [[gnu::cold]] AnyLayer layer(const LayerReader& read) const override {
    return GemmaLayer{
        read.norm("input_layernorm"),           read.attention(),    read.norm("post_attention_layernorm"),
        read.norm("pre_feedforward_layernorm"), read.ffn<GeGlu<>>(), read.norm("post_feedforward_layernorm")};
  }

  float hf_offset(std::string_view tensor) const override { return tensor.ends_with("norm.weight") ? 1 : 0; }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> /*layers*/,
                              JsonWriter json) const override {
    const auto cap = [](float value) { return value != 0 ? value : JsonWriter::Value(); };
    json.erase("hidden_act");
    json.set("hidden_activation", "gelu_pytorch_tanh");
    const double scalar = std::pow(config.scoring.scale_for(config.shape.head_dim), -2);
    json.set("query_pre_attn_scalar", static_cast<int>(std::lround(std::min(scalar, 1e9))));
    json.set("attn_logit_softcapping", cap(config.scoring.soft_cap));
    json.set("final_logit_softcapping", cap(config.logit_soft_cap));
    detail::write_hf_windows(config, Windows::by_layer, json);
    if (detail::shared_window(config) == 0) json.set("sliding_window", config.context);  // needed, used or not
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    detail::write_gguf_window_pattern(config, gguf);
    gguf.set("final_logit_softcapping", config.logit_soft_cap);
  }

 protected:
  /// 0 turns a cap off.
  [[gnu::cold]] static float read_soft_cap(const JsonObject& json, const char* key) {
    const auto cap = json.get_or_off<double>(key);
    return cap == 0 ? 0 : to_scale(cap);
  }

  [[gnu::cold]] static void read_common(const JsonObject& json, int period, const RopeConfig& local_rope,
                                        Config& config) {
    if (json.text_or("hidden_activation", "gelu_pytorch_tanh") != "gelu_pytorch_tanh") {
      json.refuse_value("hidden_activation");
    }
    config.logit_soft_cap = read_soft_cap(json, "final_logit_softcapping");
    set_layers(detail::read_layer_types(json, config.shape.layers), period, json.get_or_off<int>("sliding_window"),
               local_rope, json.at<double>("query_pre_attn_scalar"), config);
  }

  /// GGUF does not record the scale of the scores. As in llama.cpp, the 27B models are known by their count of layers.
  [[gnu::cold]] static void read_common(GgufSettings& gguf, int period, int window, RopeConfig local_rope,
                                        int layers_of_27b, Config& config) {
    const Shape& shape = config.shape;
    const auto slides = gguf.by_layer<bool>("attention.sliding_window_pattern", shape.layers);
    if (!slides) period = gguf.get<int>("attention.sliding_window_pattern").value_or(period);
    window = gguf.get<int>("attention.sliding_window").value_or(window);
    local_rope.theta = gguf.get<double>("rope.freq_base_swa").value_or(local_rope.theta);
    set_layers(slides, period, window, window != 0 ? local_rope : config.rope,
               shape.layers == layers_of_27b ? shape.hidden / shape.heads : shape.head_dim, config);
  }

 private:
  /// The layers that `slides` names get the window and `local_rope`; without it, all but the last of each `period`.
  [[gnu::cold]] static void set_layers(const std::optional<std::vector<bool>>& slides, int period, int window,
                                       const RopeConfig& local_rope, double query_scalar, Config& config) {
    config.gemma_layers = true;
    config.embedding_scale = std::sqrt(static_cast<float>(config.shape.hidden));
    config.scoring.scale = 1 / std::sqrt(to_scale(query_scalar));
    std::vector<int> windows(config.shape.layers);
    std::vector<RopeConfig> ropes(config.shape.layers, config.rope);
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      if (slides ? !(*slides)[layer] : period >= 1 && (layer + 1) % period == 0) continue;
      windows[layer] = window;
      ropes[layer] = local_rope;
    }
    detail::set_windows(config, windows);
    detail::set_ropes(config, ropes);
  }
};

/// Soft caps, and a window in every other layer.
struct Gemma2 : Gemma {
  static constexpr FamilyTraits traits{.name = "gemma2",
                                       .class_name = "Gemma2ForCausalLM",
                                       .gguf_name = "gemma2",
                                       .defaults = {{"max_position_embeddings", 8192},
                                                    {"num_key_value_heads", 4},
                                                    {"head_dim", 256},
                                                    {"query_pre_attn_scalar", 256},
                                                    {"sliding_window", 4096},
                                                    {"attn_logit_softcapping", 50},
                                                    {"final_logit_softcapping", 30}},
                                       .windows = Windows::own,
                                       .attention_bias = true,
                                       .heads_divide_hidden = true,
                                       .own_keys = {"hidden_act", "attn_logit_softcapping", "final_logit_softcapping"},
                                       .gguf_names = {{"post_attention_layernorm", "post_attention_norm"}}};

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    config.scoring.soft_cap = read_soft_cap(json, "attn_logit_softcapping");
    read_common(json, 2, config.rope, config);
  }

  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    config.scoring.soft_cap = gguf.get<float>("attn_logit_softcapping").value_or(50);
    config.logit_soft_cap = gguf.get<float>("final_logit_softcapping").value_or(30);
    read_common(gguf, 2, 4096, config.rope, 46, config);
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    Gemma::write_gguf(config, gguf);
    gguf.set("attn_logit_softcapping", config.scoring.soft_cap);
  }
};

/// Norms on Q and K, and in five layers of six a window and a RoPE of their own.
struct Gemma3 : Gemma {
  /// The published `text_config`s leave out even the sizes that are as here. transformers applies no
  /// `attn_logit_softcapping`.
  static constexpr FamilyTraits traits{.name = "gemma3_text",
                                       .class_name = "Gemma3ForCausalLM",
                                       .other_class = "Gemma3TextModel",
                                       .gguf_name = "gemma3",
                                       .defaults = {{"max_position_embeddings", 131072},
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
                                                    {"rope_local_base_freq", 1e4}},
                                       .windows = Windows::own,
                                       .own_rope = true,
                                       .attention_bias = true,
                                       .qk_norm = true,
                                       .heads_divide_hidden = true,
                                       .own_keys = {"hidden_act", "attn_logit_softcapping", "final_logit_softcapping"},
                                       .gguf_names = {{"post_attention_layernorm", "post_attention_norm"}},
                                       .multimodal = {"gemma3", "Gemma3ForConditionalGeneration"}};

  /// transformers 5 has `rope_parameters` for each type of layer. In 4, `rope_scaling` is for the full layers alone.
  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    const auto by_type = json.child("rope_parameters");
    const auto rope_for = [&](const char* type, const char* theta_key, const std::optional<JsonObject>& old) {
      const auto own = by_type ? by_type->child(type) : std::nullopt;
      const auto usual = json.at<double>(theta_key);
      const double theta = own ? own->get<double>("rope_theta").value_or(usual) : usual;
      return old || own ? detail::read_rope_parameters(json, old ? *old : *own, theta, config.context)
                        : RopeConfig{theta};
    };
    if (json.is_on("rope_parameters") && !by_type->has("full_attention") && !by_type->has("sliding_attention")) {
      json.refuse_value("rope_parameters", "Give them for full_attention and for sliding_attention");
    }
    config.rope = rope_for("full_attention", "rope_theta", json.child("rope_scaling"));
    read_common(json, json.at<int>("sliding_window_pattern"), rope_for("sliding_attention", "rope_local_base_freq", {}),
                config);
  }

  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    config.logit_soft_cap = gguf.get<float>("final_logit_softcapping").value_or(0);
    read_common(gguf, 6, 0, {}, 62, config);
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> layers, JsonWriter json) const override {
    Gemma::write_hf(config, layers, json);
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      const RopeConfig& rope = detail::rope_of(config, layer);
      if (detail::window_of(config, layer) == 0) detail::write_hf_rope(rope, json);
      if (detail::window_of(config, layer) != 0) json.set("rope_local_base_freq", rope.theta);
    }
  }
};

}  // namespace families
}  // namespace chaku
