#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "chaku/families/expert_family.hpp"
#include "chaku/families/windows.hpp"
#include "chaku/model/pre_norm_layer.hpp"

namespace chaku::families {

/// OpenAI's gpt-oss. Each head has a sink, and every other layer a narrow window. The experts are clamped SwiGLUs, and
/// every matrix in a layer has a bias.
struct GptOss : ExpertFamily {
  using Layer = PreNormLayer<AttentionBlock, MixtureOf<ClampedSwiGlu<>>>;

  Clamping clamping;

  [[gnu::cold]] AnyLayer layer(const LayerReader& read) const override {
    const RmsNorm<> norm = read.norm("input_layernorm");
    AttentionBlock block = read.attention();
    block.attention =
        block.attention.with_sinks(read.parameter("self_attn.attention.sinks", {block.attention.heads()}));
    return Layer{norm, block, read.norm("post_attention_layernorm"),
                 read.experts<ClampedSwiGlu<>>("mlp", {}, /*has_router_bias=*/true, clamping)};
  }

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    ExpertFamily::read_hf(json, config);
    config.ffn_bias = true;
    clamping = {to_scale(json.at<double>("swiglu_alpha")), to_scale(json.at<double>("swiglu_limit"))};
    if (!json.has("rope_parameters") && !json.is_on("rope_scaling")) {  // the class's default is YaRN
      config.rope.scaling = RopeScaling::yarn;
      config.rope.factor = 32;
      config.rope.original_context = json.get<int>("original_max_position_embeddings").value_or(4096);
      config.rope.truncate = false;
    }
    config.sliding_windows = detail::read_hf_windows(json, Windows::by_layer, config);
    if (!json.has("layer_types")) keep_even_windows(config);
  }

  /// The converter leaves out the SwiGLU's numbers and the pattern of windows. Its first files also lack YaRN's
  /// `truncate`, which every published model has off.
  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    ExpertFamily::read_gguf(gguf, config);
    config.ffn_bias = true;
    config.experts.ffn = config.shape.ffn = gguf.size("expert_feed_forward_length", config.shape.ffn);
    if (config.rope.scaling == RopeScaling::yarn) {
      config.rope.truncate = gguf.get<bool>("rope.scaling.yarn_truncate").value_or(false);
    }
    gguf.expect("rope.freq_base_swa", config.rope.theta);
    const int window = gguf.at<int>("attention.sliding_window");
    if (window != 0 && window < config.context) config.sliding_windows.assign(config.shape.layers, window);
    const char* const pattern = "attention.sliding_window_pattern";
    if (const auto slides = gguf.by_layer<bool>(pattern, config.shape.layers)) {
      for (std::size_t i = 0; i < config.sliding_windows.size(); ++i)
        config.sliding_windows[i] = (*slides)[i] ? window : 0;
    } else {
      gguf.expect(pattern, 2);
      keep_even_windows(config);
    }
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    gguf.set("expert_feed_forward_length", config.experts.ffn);
    if (config.rope.scaling == RopeScaling::yarn) gguf.set("rope.scaling.yarn_truncate", config.rope.truncate);
    detail::write_gguf_window_pattern(config, gguf);
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> layers, JsonWriter json) const override {
    ExpertFamily::write_hf(config, layers, json);
    const Layer* const first = layers.front().get_if<Layer>();
    const Clamping own = first != nullptr ? first->ffn.experts().front().clamping() : clamping;
    json.set("swiglu_alpha", own.alpha);
    json.set("swiglu_limit", own.limit);
    if (config.rope.scaling == RopeScaling::none) json.child("rope_scaling").set("rope_type", "default");
    detail::write_hf_windows(config, Windows::by_layer, json);
    if (detail::shared_window(config) == 0) json.erase("sliding_window");  // transformers needs one, even if unused
  }

  /// A folder has the rows of gate and up in turns. Its experts' matrices are transposed, unless they are MXFP4.
  [[gnu::cold]] TensorOrder order_in(std::string_view stored, std::string_view tensor,
                                     const Config& config) const override {
    TensorOrder order{.is_transposed = stored.ends_with("_proj")};
    if (stored.find(".gate_up_proj") == std::string_view::npos) return order;
    std::vector<int>& places = tensor.ends_with(".bias") ? order.columns : order.rows;
    const int start = tensor.find(".up_proj.") != std::string_view::npos ? 1 : 0;
    for (int row = 0; row < config.experts.ffn; ++row) places.push_back(start + 2 * row);
    return order;
  }

  static constexpr FamilyTraits traits{
      .name = "gpt_oss",
      .class_name = "GptOssForCausalLM",
      .gguf_name = "gpt-oss",
      .defaults = {{"max_position_embeddings", 131072},
                   {"rms_norm_eps", 1e-5},
                   {"rope_theta", 150000},
                   {"head_dim", 64},
                   {"num_key_value_heads", 8},
                   {"sliding_window", 128},
                   {"attention_bias", 1},
                   {"tie_word_embeddings", 0},
                   {"num_local_experts", 128},
                   {"num_experts_per_tok", 4},
                   {"swiglu_alpha", 1.702},
                   {"swiglu_limit", 7}},
      .windows = Windows::own,
      .attention_bias = true,
      .has_experts = true,
      .quant_method = "mxfp4",
      .hf_names = {{"self_attn.attention.sinks", "self_attn.sinks"},
                   {"mlp.gate", "mlp.router"},
                   {"mlp.experts.#.{gate,up}_proj.weight", "mlp.experts.gate_up_proj"},
                   {"mlp.experts.#.{gate,up}_proj.weight", "mlp.experts.gate_up_proj_blocks"},
                   {"mlp.experts.#.{gate,up}_proj.bias", "mlp.experts.gate_up_proj_bias"},
                   {"mlp.experts.#.down_proj.weight", "mlp.experts.down_proj"},
                   {"mlp.experts.#.down_proj.weight", "mlp.experts.down_proj_blocks"},
                   {"mlp.experts.#.down_proj.bias", "mlp.experts.down_proj_bias"}},
      .gguf_names = {{"self_attn.attention.sinks", "attn_sinks.weight"},
                     {"post_attention_layernorm", "post_attention_norm"}}};

 private:
  static void keep_even_windows(Config& config) {
    for (std::size_t layer = 1; layer < config.sliding_windows.size(); layer += 2) config.sliding_windows[layer] = 0;
  }
};

}  // namespace chaku::families
