#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/families/hf_rope.hpp"
#include "chaku/families/windows.hpp"
#include "chaku/io/file_config.hpp"
#include "chaku/io/suggested_sampling.hpp"

// Reads config.json and generation_config.json as transformers does.
namespace chaku::detail {

/// Whether this is a family's class with its output matrix, or without. Any other has another head or code of its own.
[[gnu::cold]] inline bool is_family_class(std::string_view name, Families families) {
  for (const FamilyType& type : families) {
    for (const std::string_view known :
         {type.traits->class_name, type.traits->other_class, type.traits->multimodal.class_name}) {
      if (!known.empty() && (name == known || name == concat(known.substr(0, known.find("For")), "Model"))) return true;
    }
  }
  return false;
}

/// The decoder's part of config.json, with its class's defaults.
struct TextConfig {
  const FamilyType& type;
  JsonObject json;
  bool has_mrope = false;
};

/// As in transformers, `model_type` decides, whichever family `architectures` names.
[[gnu::cold]] inline TextConfig find_text_config(const JsonObject& json, Families families) {
  const auto name = json.at<std::string>("model_type");
  const FamilyType* type = nullptr;
  for (const FamilyType& known : families) {
    if (type == nullptr && (name == known.traits->name || name == known.traits->multimodal.name)) type = &known;
  }
  if (type == nullptr || name.empty()) refuse_architecture(json.name(), name, families);
  for (const std::string& given :
       json.get<std::vector<std::string>>("architectures").value_or(std::vector<std::string>{})) {
    if (!is_family_class(given, families)) refuse_architecture(json.name(), given, families);
  }
  const Multimodal& multimodal = type->traits->multimodal;
  if (name == type->traits->name) {  // a text half that was saved alone, as "NAME_text", keeps its RoPE's sections
    return {*type, json.with_defaults(type->traits->defaults),
            multimodal.has_mrope && name.starts_with(multimodal.name)};
  }
  const JsonObject text = json.child("text_config").value_or(json);  // Qwen2.5-VL was published without one
  const std::string text_name = text.text_or("model_type", name);
  if (!text_name.starts_with(name)) type = &find_family(json.name(), text_name, families);  // Mistral 3 can hold any
  return {*type, text.with_defaults(multimodal.defaults, type->traits->defaults), multimodal.has_mrope};
}

/// The block of a scale, if `settings` are those of FP8 weights: transformers' own, Meta's, NVIDIA's or vLLM's.
[[gnu::cold]] inline std::optional<ScaleBlock> read_fp8_settings(const JsonObject& settings) {
  const std::string method = settings.text_or("quant_method", "");
  const bool is_compressed = method == "compressed-tensors" && settings.text_or("format", "") == "float-quantized";
  if (method != "fp8" && method != "fbgemm_fp8" && !is_compressed &&
      !(method == "modelopt" && settings.text_or("quant_algo", "") == "FP8")) {
    return std::nullopt;
  }
  if (settings.is_on("transform_config")) settings.refuse_value("transform_config");
  std::optional<std::vector<int>> size = settings.get<std::vector<int>>("weight_block_size");
  const auto groups = settings.child("config_groups");
  for (const std::string& key : groups ? groups->keys() : std::vector<std::string>()) {
    const auto group = groups->child(key);
    const auto weights = group ? group->child("weights") : std::nullopt;
    if (!size && weights) size = weights->get<std::vector<int>>("block_structure");
  }
  if (!size) return ScaleBlock{};
  if (size->size() != 2 || size->front() < 1 || size->back() < 1)
    fail(ErrorCode::bad_file, settings.name(), ": the size of a block must be two positive numbers. Fix it");
  return ScaleBlock{static_cast<std::uint64_t>(size->front()), static_cast<std::uint64_t>(size->back())};
}

/// Refuses any other quantisation but the family's own.
[[gnu::cold]] inline std::optional<ScaleBlock> read_quantisation(const JsonObject& json, const FamilyTraits& family) {
  for (const char* key : {"quantization_config", "quantization"}) {
    const auto settings = json.child(key);
    if (!settings) continue;
    if (const auto block = read_fp8_settings(*settings)) return block;
    const auto method = settings->get<std::string>("quant_method");
    if (!family.quant_method.empty() && method == family.quant_method) continue;
    refuse(json.name(),
           concat("a model quantised with ", method ? upper_case(printable(*method)) : "another tool", " (", key, ")"),
           use_plain_weights);
  }
  return std::nullopt;
}

[[gnu::cold]] inline void refuse_unimplemented_settings(const JsonObject& json, const FamilyTraits& family) {
  const auto is_own = [&](std::string_view key) {
    return is_one_of(key, family.own_keys) || (family.has_experts && key.ends_with("_experts"));
  };
  const std::string activation = json.text_or("hidden_act", "silu");
  if (activation != "silu" && activation != "swish" && !is_own("hidden_act")) json.refuse_value("hidden_act");
  if (!json.get<bool>("is_causal").value_or(true)) json.refuse_value("is_causal");
  for (const char* key : {"rope_interleaved", "rope_traditional", "use_bidirectional_attention", "alibi", "clip_qkv",
                          "attn_logit_softcapping", "final_logit_softcapping", "attention_chunk_size", "no_rope_layers",
                          "num_local_experts", "num_experts", "per_layer_config"}) {
    if (json.is_on(key) && !is_own(key)) json.refuse_value(key);
  }
}

[[gnu::cold]] inline Shape read_hf_shape(const JsonObject& json) {
  Shape shape;
  shape.vocab = json.at<int>("vocab_size");
  shape.hidden = json.at<int>("hidden_size");
  shape.layers = json.at<int>("num_hidden_layers");
  shape.heads = json.at<int>("num_attention_heads");
  shape.kv_heads = json.get<int>("num_key_value_heads").value_or(shape.heads);
  shape.head_dim = json.get<int>("head_dim").value_or(shape.hidden / std::max(shape.heads, 1));
  shape.ffn = json.at<int>("intermediate_size");
  return shape;
}

/// transformers ends a reply at the ids of generation_config.json alone. Those that config.json has too come first,
/// as the model's EOS, and config.json's serve where the other file has none.
[[gnu::cold]] inline void read_hf_special_tokens(const JsonObject& json, const JsonObject& generation, Config& config) {
  using Ids = std::vector<std::int64_t>;
  Ids ends = json.get<Ids>("eos_token_id").value_or(Ids());
  const Ids chosen = generation.get<Ids>("eos_token_id").value_or(Ids());
  std::vector<bool> is_chosen(config.shape.vocab, chosen.empty());
  const auto exists = [&](std::int64_t id) { return id >= 0 && id < config.shape.vocab; };
  for (const std::int64_t id : chosen) {
    if (exists(id)) is_chosen[id] = true;
  }
  erase_where(ends, [&](std::int64_t id) { return exists(id) && !is_chosen[id]; });
  for (const std::int64_t id : chosen) ends.push_back(id);
  set_special_tokens(config, (json.has("bos_token_id") ? json : generation).get<std::int64_t>("bos_token_id"), ends);
}

/// `generation` is generation_config.json or, as in transformers, config.json again where the folder has none.
[[gnu::cold]] inline FileConfig read_hf_config(const JsonObject& whole, const JsonObject& generation,
                                               Families families) {
  const auto [type, json, has_mrope] = find_text_config(whole, families);
  const FamilyTraits& family = *type.traits;
  FileConfig result{.family = type.make(), .fp8 = read_quantisation(whole, family)};
  refuse_unimplemented_settings(json, family);
  Config& config = result.config;
  config.family = family.name;
  config.shape = read_hf_shape(json);
  config.context = json.at<int>("max_position_embeddings");
  config.norm_eps = static_cast<float>(json.get<double>("rms_norm_eps").value_or(1e-6));
  if (!family.own_rope)
    config.rope = read_hf_rope(json, config.context, has_mrope, family.partial_rope, family.own_keys);
  config.o_bias = !family.qkv_bias && json.get<bool>("attention_bias").value_or(false);
  config.qkv_bias = family.qkv_bias || config.o_bias;
  config.ffn_bias = json.get<bool>("mlp_bias").value_or(false);
  config.qk_norm = family.qk_norm;
  // Where this is not given, the weights decide: see `settle_output_matrix`.
  const auto is_tied = json.get<bool>("tie_word_embeddings");
  config.tied_output = is_tied == true || whole.get<bool>("tie_word_embeddings").value_or(!is_tied);
  validate_from(json.name(), config);

  result.predicting_layers = std::clamp(json.get<int>("num_nextn_predict_layers").value_or(0), 0, 16);
  stretch_context_for_yarn(config);
  result.family->read_hf(json, config);
  validate_from(json.name(), config);
  if (family.windows != Windows::own) config.sliding_windows = read_hf_windows(json, family.windows, config);
  read_hf_special_tokens(whole.has("eos_token_id") ? whole : json, generation, config);
  config.sampling = read_hf_sampling(generation, config.shape.vocab);
  validate_from(json.name(), config);
  return result;
}

}  // namespace chaku::detail
