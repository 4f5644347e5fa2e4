#pragma once

#include <algorithm>
#include <string>

#include "chaku/families/hf_rope.hpp"
#include "chaku/families/hf_windows.hpp"
#include "chaku/families/list.hpp"

namespace chaku::detail {

inline void write_hf_special_tokens(const Config& config, Json& json) {
  json["bos_token_id"] = config.bos_token ? Json(*config.bos_token) : Json();
  Json& ends = json["eos_token_id"];
  if (config.end_tokens.size() == 1) {
    ends = config.end_tokens.front();
  } else if (!config.end_tokens.empty()) {
    ends = Json::array();
    for (const Token token : config.end_tokens) ends.push_back(token);
  }
}

/// The text of config.json, for a config that `hf_settings` gave and weights that all fit in `dtype`.
inline std::string write_hf_config(const Config& config, Format dtype) {
  const Family& family = find_family("", config.family);
  const Shape& shape = config.shape;
  JsonDocument document;
  Json& json = document.root;
  (json["architectures"] = Json::array()).push_back(family.class_name);
  json["model_type"] = family.name;
  json["torch_dtype"] = dtype == Format::f16 ? "float16" : dtype == Format::bf16 ? "bfloat16" : "float32";
  json["vocab_size"] = shape.vocab;
  json["hidden_size"] = shape.hidden;
  json["num_hidden_layers"] = shape.layers;
  json["num_attention_heads"] = shape.heads;
  json["num_key_value_heads"] = shape.kv_heads;
  json["head_dim"] = shape.head_dim;
  json["intermediate_size"] = shape.ffn;
  json["hidden_act"] = "silu";
  json["max_position_embeddings"] = config.context;
  json["rms_norm_eps"] = config.norm_eps;
  json["tie_word_embeddings"] = config.tied_output && !config.embeds_only;
  if (family.attention_bias) json["attention_bias"] = config.o_bias;
  if (family.mlp_bias) json["mlp_bias"] = config.ffn_bias;
  const auto turns = [](const RopeConfig& rope) { return rope.partial_rotary_factor != 0; };
  const auto turning = std::ranges::find_if(config.ropes, turns);
  write_hf_rope(turning != config.ropes.end() ? *turning : config.rope, json);
  write_hf_windows(config, family, json);
  write_hf_special_tokens(config, json);
  json["pad_token_id"] = Json();  // some classes' own would lie outside a small vocabulary
  if (family.write_hf != nullptr) family.write_hf(config, json);
  return json.dump(2) + '\n';
}

/// The text of generation_config.json. It repeats the special tokens, as transformers then looks for them only there.
inline std::string write_generation_config(const Config& config) {
  const SuggestedSampling& sampling = config.sampling;
  JsonDocument document;
  Json& json = document.root;
  write_hf_special_tokens(config, json);
  if (sampling.temperature) json["do_sample"] = *sampling.temperature > 0;
  if (sampling.temperature > 0) json["temperature"] = *sampling.temperature;
  if (sampling.top_k) json["top_k"] = *sampling.top_k;
  if (sampling.top_p) json["top_p"] = *sampling.top_p;
  if (sampling.min_p) json["min_p"] = *sampling.min_p;
  if (sampling.repetition_penalty) json["repetition_penalty"] = *sampling.repetition_penalty;
  if (sampling.frequency_penalty) json["frequency_penalty"] = *sampling.frequency_penalty;
  if (sampling.presence_penalty) json["presence_penalty"] = *sampling.presence_penalty;
  if (sampling.max_tokens) json["max_new_tokens"] = *sampling.max_tokens;
  for (const Token token : sampling.suppressed_tokens) json["suppress_tokens"].push_back(token);
  for (const std::string& stop : sampling.stop_strings) json["stop_strings"].push_back(stop);
  return json.dump(2) + '\n';
}

}  // namespace chaku::detail
