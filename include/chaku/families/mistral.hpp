#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "chaku/families/family.hpp"
#include "chaku/families/hf_rope.hpp"
#include "chaku/layers/scaled_query_attention.hpp"
#include "chaku/model/pre_norm_layer.hpp"

namespace chaku::families {

/// Llama with a sliding window. GGUF stores it as a Llama.
struct Mistral : Family {
  static constexpr FamilyTraits traits{.name = "mistral",
                                       .class_name = "MistralForCausalLM",
                                       .gguf_stored_as = "llama",
                                       .gguf_pairing = RopePairing::neighbours,
                                       .defaults = {{"max_position_embeddings", 131072}, {"sliding_window", 4096}},
                                       .windows = Windows::every_layer,
                                       .multimodal = {"mistral3", "Mistral3ForConditionalGeneration", "mistral3"}};
};

/// The same, with the window in some layers only.
struct Ministral : Family {
  static constexpr FamilyTraits traits{.name = "ministral",
                                       .class_name = "MinistralForCausalLM",
                                       .gguf_stored_as = "llama",
                                       .defaults = {{"max_position_embeddings", 131072}, {"sliding_window", 4096}},
                                       .windows = Windows::by_layer};
};

/// Mistral with YaRN, and queries that grow past its original context. GGUF stores it as it does Mistral Small 3.
struct Ministral3 : Family {
  using Layer = PreNormLayer<ScaledQueryAttention, SwiGlu<>>;

  static constexpr FamilyTraits traits{.name = "ministral3",
                                       .class_name = "Ministral3ForCausalLM",
                                       .gguf_name = "mistral3",
                                       .gguf_key = "attention.temperature_scale",
                                       .gguf_pairing = RopePairing::neighbours,
                                       .defaults = {{"max_position_embeddings", 262144},
                                                    {"rms_norm_eps", 1e-5},
                                                    {"head_dim", 128},
                                                    {"num_key_value_heads", 8}},
                                       .windows = Windows::every_layer,
                                       .own_keys = {"llama_4_scaling_beta", "max_position_embeddings"}};

  QueryScale query_scale;

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    const std::optional<JsonObject> rope = detail::find_rope_parameters(json);
    if (!rope) {  // the class then has those of the published models
      config.rope = {
          .theta = 1e6, .scaling = RopeScaling::yarn, .factor = 16, .original_context = 16384, .attention_factor = 1};
      query_scale = {0.1, config.rope.original_context};
      return;
    }
    query_scale.beta = rope->get<double>("llama_4_scaling_beta").value_or(0);
    if (query_scale.beta == 0) return;
    query_scale.original_context = config.rope.original_context > 0 ? config.rope.original_context
                                                                    : rope->at<int>("original_max_position_embeddings");
  }

  /// The converter stores YaRN's `mscale_all_dim`, and not its `mscale`, which is 1 in every published model.
  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    query_scale = {gguf.at<double>(traits.gguf_key),
                   gguf.get<int>("rope.scaling.original_context_length").value_or(config.context)};
    const double mscale_all_dim = gguf.get<double>("rope.scaling.yarn_log_multiplier").value_or(0);
    RopeConfig& rope = config.rope;
    if (rope.scaling != RopeScaling::yarn || mscale_all_dim == 0 || rope.attention_factor) return;
    rope.attention_factor = (yarn_step(rope) + 1) / (yarn_step(rope) * mscale_all_dim + 1);
  }

  /// With `mscale` and `mscale_all_dim`, which repeat the attention factor, as llama.cpp's converter reads only those.
  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> layers, JsonWriter json) const override {
    const Layer* const first = layers.front().get_if<Layer>();
    const QueryScale scale = first != nullptr ? first->mixer.query_scale : QueryScale{0, config.context};
    json.erase("rope_theta");
    json.erase("rope_scaling");
    JsonWriter rope = json.child("rope_parameters");
    rope.set("rope_theta", config.rope.theta);
    rope.set("llama_4_scaling_beta", scale.beta);
    rope.set("original_max_position_embeddings", scale.original_context);
    detail::write_hf_rope_scaling(config.rope, rope);
    if (const double step = yarn_step(config.rope); config.rope.scaling == RopeScaling::yarn && step > 0) {
      rope.set("mscale", 1.0);
      rope.set("mscale_all_dim", ((step + 1) / detail::rope_amplitude(config.rope) - 1) / step);
    }
  }

  [[gnu::cold]] void write_gguf(const Config& /*config*/, GgufSettingsWriter& gguf) const override {
    gguf.set(traits.gguf_key, query_scale.beta);
    if (query_scale.beta != 0) gguf.set("rope.scaling.original_context_length", query_scale.original_context);
  }

  [[gnu::cold]] AnyLayer layer(const LayerReader& read) const override {
    if (query_scale.beta == 0) return read.decoder_layer();
    return Layer{read.norm("input_layernorm"),
                 {read.attention(), query_scale},
                 read.norm("post_attention_layernorm"),
                 read.ffn()};
  }

 private:
  /// What each unit of `mscale` adds to YaRN's attention factor.
  static double yarn_step(const RopeConfig& rope) { return 0.1 * std::log(std::max(rope.factor, 1.0)); }
};

}  // namespace chaku::families
