#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "chaku/families/family.hpp"
#include "chaku/families/hf_rope.hpp"

// Phi-3 and Phi-4 are Llama with fused matrices, and perhaps a partial RoPE and LongRoPE.
namespace chaku::detail {

/// LongRoPE has one table for sequences within the original context, and one for longer ones.
inline void set_long_rope(const std::vector<float>& for_short, const std::vector<float>& for_long, int original_context,
                          RopeConfig& rope) {
  rope.frequency_divisors = for_short;
  if (for_long == for_short) return;
  rope.long_frequency_divisors = for_long;
  rope.short_context = original_context;
}

[[gnu::cold]] inline void read_hf_phi3(const JsonObject& model, Config& config) {
  RopeConfig& rope = config.rope;
  rope.theta = model.get<double>("rope_theta").value_or(rope.theta);
  rope.partial_rotary_factor = model.get<double>("partial_rotary_factor").value_or(1);
  const auto json = find_rope_parameters(model);
  if (!json) return;
  refuse_unknown_rope_keys(*json, {"short_factor", "long_factor"});
  rope.theta = json->get<double>("rope_theta").value_or(rope.theta);
  rope.partial_rotary_factor = json->get<double>("partial_rotary_factor").value_or(rope.partial_rotary_factor);
  const std::string kind = json->get<std::string>(rope_type_key(*json)).value_or("default");
  if (kind == "default") return;
  if (kind != "longrope" && kind != "su" && kind != "yarn")
    json->refuse_value(rope_type_key(*json));  // its older names

  const int original = std::max(read_original_context(model, *json, 4096), 2);
  const double stretch = json->get<double>("factor").value_or(static_cast<double>(config.context) / original);
  rope.attention_factor = json->get<double>("attention_factor")
                              .value_or(std::sqrt(1 + std::log(std::max(stretch, 1.0)) / std::log(original)));
  const auto table = [&](const char* key) {
    std::vector<float> divisors;
    for (const double divisor : json->at<std::vector<double>>(key)) divisors.push_back(to_scale(divisor));
    if (divisors.empty()) json->refuse_value(key);
    return divisors;
  };
  set_long_rope(table("short_factor"), table("long_factor"), original, config.rope);
}

[[gnu::cold]] inline void read_gguf_phi3(GgufSettings& settings, Config& config) {
  const int head_dim = config.shape.head_dim;
  const int rotated = settings.get<int>("rope.dimension_count").value_or(head_dim);
  if (rotated < 2 || rotated > head_dim) settings.refuse_value("rope.dimension_count", rotated);
  config.rope.partial_rotary_factor = static_cast<double>(rotated) / head_dim;
  const std::vector<float> for_short = settings.take_tensor("rope_factors_short.weight", rotated / 2);
  if (for_short.empty()) return;
  const std::vector<float> for_long = settings.take_tensor("rope_factors_long.weight", rotated / 2);
  if (for_long.empty()) fail(ErrorCode::bad_file, settings.file(), " lacks the tensor rope_factors_long.weight");
  set_long_rope(for_short, for_long, settings.at<int>("rope.scaling.original_context_length"), config.rope);
}

/// A model with one table has it written as both.
[[gnu::cold]] inline void write_hf_phi3(const Config& config, Json& model) {
  const RopeConfig& rope = config.rope;
  const int original = rope.short_context > 0 ? rope.short_context : config.context;
  model["partial_rotary_factor"] = rope.partial_rotary_factor;
  model["original_max_position_embeddings"] = original;
  if (rope.frequency_divisors.empty() && rope.short_context == 0) return;
  Json& json = model["rope_scaling"] = Json::object();
  json["rope_type"] = "longrope";
  json["factor"] = std::max(1.0, static_cast<double>(config.context) / original);
  json["attention_factor"] = rope_amplitude(rope);
  for (const bool is_long : {false, true}) {
    std::vector<float> divisors = with_one_table(rope, is_long).frequency_divisors;
    divisors.resize(rotated_dims(rope, config.shape.head_dim) / 2, 1);
    Json& table = json[is_long ? "long_factor" : "short_factor"] = Json::array();
    for (const float divisor : divisors) table.push_back(divisor);
  }
}

inline constexpr auto phi3_hf_spellings = std::to_array<Spelling>({
    {.kind = PartKind::q, .name = "self_attn.qkv_proj", .fused = 3},
    {.kind = PartKind::gate, .name = "mlp.gate_up_proj", .fused = 2},
});
inline constexpr std::array phi3_gguf_spellings{Spelling{.kind = PartKind::gate, .name = "ffn_up", .fused = 2}};

inline constexpr Family phi3_family{.name = "phi3",
                                    .class_name = "Phi3ForCausalLM",
                                    .gguf_name = "phi3",
                                    .defaults = {{{"max_position_embeddings", 4096}, {"rms_norm_eps", 1e-5}}},
                                    .window = Family::Window::every_layer,
                                    .own_rope = true,
                                    .hf_spellings = phi3_hf_spellings,
                                    .gguf_spellings = phi3_gguf_spellings,
                                    .read_hf = read_hf_phi3,
                                    .read_gguf = read_gguf_phi3,
                                    .write_hf = write_hf_phi3};

}  // namespace chaku::detail
