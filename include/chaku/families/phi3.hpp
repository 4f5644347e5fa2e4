#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "chaku/families/family.hpp"
#include "chaku/families/hf_rope.hpp"
#include "chaku/families/windows.hpp"

namespace chaku::families {

/// Phi-3 and Phi-4: Llama with fused matrices, and perhaps a partial RoPE and LongRoPE.
struct Phi3 : Family {
  static constexpr FamilyTraits traits{
      .name = "phi3",
      .class_name = "Phi3ForCausalLM",
      .gguf_name = "phi3",
      .defaults = {{"max_position_embeddings", 4096}, {"rms_norm_eps", 1e-5}},
      .windows = Windows::every_layer,
      .own_rope = true,
      .partial_rope = true,
      .rope_tables = true,
      .hf_names = {{"self_attn.{q,k,v}_proj", "self_attn.qkv_proj"}, {"mlp.{gate,up}_proj", "mlp.gate_up_proj"}},
      .gguf_names = {{"self_attn.{q,k,v}_proj", "attn_qkv"},
                     {"self_attn.q_proj", "attn_q"},
                     {"self_attn.k_proj", "attn_k"},
                     {"self_attn.v_proj", "attn_v"},
                     {"mlp.{gate,up}_proj", "ffn_up"}}};

  [[gnu::cold]] void read_hf(const JsonObject& model, Config& config) override {
    RopeConfig& rope = config.rope;
    rope.theta = model.get<double>("rope_theta").value_or(rope.theta);
    rope.partial_rotary_factor = model.get<double>("partial_rotary_factor").value_or(1);
    const auto json = detail::find_rope_parameters(model);
    if (!json) return;
    detail::refuse_unknown_rope_keys(*json, {"short_factor", "long_factor"});
    rope.theta = json->get<double>("rope_theta").value_or(rope.theta);
    rope.partial_rotary_factor = json->get<double>("partial_rotary_factor").value_or(rope.partial_rotary_factor);
    const char* const type_key = detail::rope_type_key(*json);
    const std::string kind = json->text_or(type_key, "default");
    if (kind == "default") return;
    if (kind != "longrope" && kind != "su" && kind != "yarn") json->refuse_value(type_key);  // its older names

    const int original = std::max(detail::read_original_context(model, *json, 4096), 2);
    const double stretch = json->get<double>("factor").value_or(static_cast<double>(config.context) / original);
    rope.attention_factor = json->get<double>("attention_factor")
                                .value_or(std::sqrt(1 + std::log(std::max(stretch, 1.0)) / std::log(original)));
    const auto table = [&](const char* key) {
      std::vector<float> divisors;
      for (const double divisor : json->at<std::vector<double>>(key)) divisors.push_back(to_scale(divisor));
      if (divisors.empty()) json->refuse_value(key);
      return divisors;
    };
    set_long_rope(table("short_factor"), table("long_factor"), original, rope);
  }

  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    const Shape& shape = config.shape;
    const int rotated = detail::rotated_dims(config.rope, shape.head_dim);
    if (const auto for_short = gguf.take_tensor("rope_factors_short.weight", rotated / 2); !for_short.empty()) {
      const std::vector<float> for_long = gguf.take_tensor("rope_factors_long.weight", rotated / 2);
      if (for_long.empty())
        detail::fail(ErrorCode::bad_file, gguf.name(), " lacks the tensor rope_factors_long.weight");
      set_long_rope(for_short, for_long, gguf.at<int>("rope.scaling.original_context_length"), config.rope);
    }
    // The first files of the models with a context of 4,096 are older than the window's key.
    const bool is_mini_or_medium = shape == Shape{shape.vocab, 3072, 32, 32, 32, 96, 8192} ||
                                   shape == Shape{shape.vocab, 5120, 40, 40, 10, 128, 17920};
    detail::read_gguf_window(gguf, config, is_mini_or_medium && config.context == 4096 ? 2047 : 0);
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    const RopeConfig& rope = config.rope;
    gguf.set("rope.scaling.original_context_length", rope.short_context > 0 ? rope.short_context : config.context);
    if (rope.frequency_divisors.empty()) return;
    gguf.set_tensor("rope_factors_short.weight", rope.frequency_divisors);
    gguf.set_tensor("rope_factors_long.weight",
                    rope.short_context > 0 ? rope.long_frequency_divisors : rope.frequency_divisors);
  }

  /// A model with one table has it written as both.
  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> /*layers*/,
                              JsonWriter model) const override {
    const RopeConfig& rope = config.rope;
    const int original = rope.short_context > 0 ? rope.short_context : config.context;
    model.set("original_max_position_embeddings", original);
    if (rope.frequency_divisors.empty() && rope.short_context == 0) return;
    JsonWriter json = model.child("rope_scaling");
    json.set("rope_type", "longrope");
    json.set("factor", std::max(1.0, static_cast<double>(config.context) / original));
    json.set("attention_factor", detail::rope_amplitude(rope));
    for (const bool is_long : {false, true}) {
      std::vector<float> divisors = detail::with_one_table(rope, is_long).frequency_divisors;
      divisors.resize(detail::rotated_dims(rope, config.shape.head_dim) / 2, 1);
      for (const float divisor : divisors) json.append(is_long ? "long_factor" : "short_factor", divisor);
    }
  }

 private:
  /// LongRoPE has one table for sequences within the original context, and one for longer ones.
  static void set_long_rope(const std::vector<float>& for_short, const std::vector<float>& for_long,
                            int original_context, RopeConfig& rope) {
    rope.frequency_divisors = for_short;
    if (for_long == for_short) return;
    rope.long_frequency_divisors = for_long;
    rope.short_context = original_context;
  }
};

}  // namespace chaku::families
