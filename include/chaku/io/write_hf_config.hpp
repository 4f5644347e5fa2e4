#pragma once

#include <span>
#include <string>

#include "chaku/families/hf_rope.hpp"
#include "chaku/families/windows.hpp"
#include "chaku/formats/json.hpp"

namespace chaku::detail {

[[gnu::cold]] inline void write_hf_special_tokens(const Config& config, JsonWriter json) {
  json.set("bos_token_id", config.bos_token ? *config.bos_token : JsonWriter::Value());
  json.set("eos_token_id", config.end_tokens.size() == 1 ? config.end_tokens.front() : JsonWriter::Value());
  if (config.end_tokens.size() == 1) return;
  for (const Token token : config.end_tokens) json.append("eos_token_id", token);
}

/// The text of config.json, for a config in transformers' terms and weights that all fit in `dtype`.
[[gnu::cold]] inline std::string write_hf_config(const Family& family, const Config& config,
                                                 std::span<const AnyLayer> layers, Format dtype) {
  const FamilyTraits& traits = *family.type().traits;
  const Shape& shape = config.shape;
  JsonDocument document;
  JsonWriter json(document.root);
  json.append("architectures", traits.class_name);
  json.set("model_type", traits.name);
  json.set("torch_dtype", dtype == Format::f16 ? "float16" : dtype == Format::bf16 ? "bfloat16" : "float32");
  json.set("vocab_size", shape.vocab);
  json.set("hidden_size", shape.hidden);
  json.set("num_hidden_layers", shape.layers);
  json.set("num_attention_heads", shape.heads);
  json.set("num_key_value_heads", shape.kv_heads);
  json.set("head_dim", shape.head_dim);
  json.set("intermediate_size", shape.ffn);
  json.set("hidden_act", "silu");
  json.set("max_position_embeddings", config.context);
  json.set("rms_norm_eps", config.norm_eps);
  json.set("tie_word_embeddings", config.tied_output && !config.embeds_only);
  if (traits.attention_bias) json.set("attention_bias", config.o_bias || config.qkv_bias);
  if (traits.mlp_bias) json.set("mlp_bias", config.ffn_bias);
  int turning = 0;  // the first layer that has RoPE
  while (turning + 1 < shape.layers && rope_of(config, turning).partial_rotary_factor == 0) ++turning;
  write_hf_rope(rope_of(config, turning), json);
  if (traits.partial_rope) json.set("partial_rotary_factor", rope_of(config, turning).partial_rotary_factor);
  write_hf_windows(config, traits.windows, json);
  if (config.has_mtp) json.set("mtp_num_hidden_layers", 1);
  write_hf_special_tokens(config, json);
  json.set("pad_token_id", {});  // some classes' own would lie outside a small vocabulary
  family.write_hf(config, layers, json);
  return document.root.dump(2) + '\n';
}

/// The text of generation_config.json. It repeats the special tokens, as transformers then looks for them only there.
inline std::string write_generation_config(const Config& config) {
  const SuggestedSampling& sampling = config.sampling;
  JsonDocument document;
  JsonWriter json(document.root);
  write_hf_special_tokens(config, json);
  if (sampling.temperature) json.set("do_sample", *sampling.temperature > 0);
  if (sampling.temperature > 0) json.set("temperature", *sampling.temperature);
  if (sampling.top_k) json.set("top_k", *sampling.top_k);
  if (sampling.top_p) json.set("top_p", *sampling.top_p);
  if (sampling.min_p) json.set("min_p", *sampling.min_p);
  if (sampling.repetition_penalty) json.set("repetition_penalty", *sampling.repetition_penalty);
  if (sampling.frequency_penalty) json.set("frequency_penalty", *sampling.frequency_penalty);
  if (sampling.presence_penalty) json.set("presence_penalty", *sampling.presence_penalty);
  if (sampling.max_tokens) json.set("max_new_tokens", *sampling.max_tokens);
  for (const Token token : sampling.suppressed_tokens) json.append("suppress_tokens", token);
  for (const std::string& stop : sampling.stop_strings) json.append("stop_strings", stop);
  return document.root.dump(2) + '\n';
}

}  // namespace chaku::detail
