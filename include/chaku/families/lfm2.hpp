#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "chaku/families/family.hpp"
#include "chaku/families/windows.hpp"
#include "chaku/layers/short_conv.hpp"
#include "chaku/model/pre_norm_layer.hpp"

namespace chaku::families {

/// LFM2 and 2.5: Qwen3's layer, but in most layers a gated short convolution takes attention's place.
struct Lfm2 : Family {
  using ConvLayer = PreNormLayer<ShortConv, SwiGlu<>>;

  static constexpr FamilyTraits traits{.name = "lfm2",
                                       .class_name = "Lfm2ForCausalLM",
                                       .other_class = "LFM2ForCausalLM",
                                       .gguf_name = "lfm2",
                                       .defaults = {{"max_position_embeddings", 128000},
                                                    {"intermediate_size", 12288},
                                                    {"num_key_value_heads", 8},
                                                    {"rope_theta", 1e6},
                                                    {"norm_eps", 1e-5},
                                                    {"conv_L_cache", 3},
                                                    {"block_multiple_of", 256},
                                                    {"block_ffn_dim_multiplier", 1}},
                                       .windows = Windows::own,
                                       .qk_norm = true,
                                       .hf_names = {{"input_layernorm", "operator_norm"},
                                                    {"self_attn.o_proj", "self_attn.out_proj"},
                                                    {"self_attn.q_norm", "self_attn.q_layernorm"},
                                                    {"self_attn.k_norm", "self_attn.k_layernorm"},
                                                    {"post_attention_layernorm", "ffn_norm"},
                                                    {"mlp.gate_proj", "feed_forward.w1"},
                                                    {"mlp.up_proj", "feed_forward.w3"},
                                                    {"mlp.down_proj", "feed_forward.w2"},
                                                    {"norm", "embedding_norm"}},
                                       .gguf_names = {{"conv", "shortconv"}, {"norm", "token_embd_norm"}}};

  std::vector<bool> is_conv;  ///< for each layer
  int taps = 3;
  bool conv_bias = false;

  /// The first configs have `full_attn_idxs`, `block_ff_dim` and `tie_embedding`.
  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    const auto types = detail::read_layer_types(json, config.shape.layers, "conv");
    const auto attending = json.get<std::vector<int>>("full_attn_idxs");
    is_conv = types.value_or(std::vector<bool>(config.shape.layers));
    for (int layer = 0; !types && attending && layer < config.shape.layers; ++layer) {
      is_conv[layer] = std::count(attending->begin(), attending->end(), layer) == 0;
    }
    taps = json.at<int>("conv_L_cache");
    conv_bias = json.get<bool>("conv_bias").value_or(false);
    config.shape.ffn = read_ffn(json, config.shape.ffn);
    config.norm_eps = static_cast<float>(json.at<double>("norm_eps"));
    config.tied_output = json.get<bool>("tie_embedding").value_or(config.tied_output);
  }

  /// A convolution's layer has no KV heads.
  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    const auto kv_heads = gguf.by_layer<int>("attention.head_count_kv", config.shape.layers);
    is_conv = std::vector<bool>(config.shape.layers);
    for (int layer = 0; kv_heads && layer < config.shape.layers; ++layer) is_conv[layer] = (*kv_heads)[layer] == 0;
    taps = gguf.at<int>("shortconv.l_cache");
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    for (const bool convolves : is_conv) gguf.append("attention.head_count_kv", convolves ? 0 : config.shape.kv_heads);
    gguf.set("shortconv.l_cache", taps);
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> layers, JsonWriter json) const override {
    for (const AnyLayer& layer : layers) {
      const auto* const conv = layer.get_if<ConvLayer>();
      json.append("layer_types", conv != nullptr ? "conv" : "full_attention");
      if (conv == nullptr) continue;
      json.set("conv_L_cache", conv->mixer.taps());
      json.set("conv_bias", !conv->mixer.in_proj().affine().bias.empty());
    }
    json.set("block_auto_adjust_ff_dim", false);
    json.set("norm_eps", config.norm_eps);
    json.erase("rms_norm_eps");
  }

  [[gnu::cold]] AnyLayer layer(const LayerReader& read) const override {
    if (!is_conv[read.index()]) return read.decoder_layer();
    detail::require_within("conv_L_cache", taps, 2, 64);
    const int hidden = read.config().shape.hidden;
    return ConvLayer{read.norm("input_layernorm"),
                     {read.linear("conv.in_proj", hidden, 3 * hidden, conv_bias),
                      read.parameter("conv.conv.weight", {hidden, 1, taps}),
                      conv_bias ? read.parameter("conv.conv.bias", {hidden}) : Parameter(),
                      read.linear("conv.out_proj", hidden, hidden, conv_bias)},
                     read.norm("post_attention_layernorm"),
                     read.ffn()};
  }

 private:
  /// The width that config.json gives is nominal, unless `block_auto_adjust_ff_dim` is off.
  [[gnu::cold]] static int read_ffn(const JsonObject& json, int intermediate_size) {
    double width = json.get<int>("block_ff_dim").value_or(intermediate_size);
    if (json.get<bool>("block_auto_adjust_ff_dim").value_or(true)) {
      width = std::trunc(2 * width / 3);
      if (!json.is_null("block_ffn_dim_multiplier")) {
        const int multiple = json.at<int>("block_multiple_of");
        if (multiple < 1) json.refuse_value("block_multiple_of", "Make it positive");
        width = multiple * std::ceil(std::trunc(width * json.at<double>("block_ffn_dim_multiplier")) / multiple);
      }
    }
    return static_cast<int>(std::clamp(width, -1e9, 1e9));
  }
};

}  // namespace chaku::families
