#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/io/checkpoint.hpp"
#include "chaku/io/family.hpp"
#include "chaku/io/json_object.hpp"
#include "chaku/io/suggested_sampling.hpp"
#include "chaku/model/config.hpp"

// Reads config.json and generation_config.json as transformers does.
namespace chaku::detail {

/// In the order of `RopeScaling`.
inline constexpr std::array<std::string_view, 4> hf_rope_types{"default", "linear", "llama3", "yarn"};

[[noreturn]] inline void refuse_setting(const JsonObject& settings, const std::string& key) {
  refuse(settings.name(), settings.show(key), would_answer_wrongly);
}

/// Whether this is a family's class with its output matrix, or without. Any other has another head or code of its own.
inline bool is_family_class(std::string_view name) {
  return name == "LLaMAForCausalLM" || std::ranges::any_of(families, [&](const Family& family) {
           return name == family.class_name ||
                  name == concat(family.class_name.substr(0, family.class_name.find("For")), "Model");
         });
}

/// As in transformers, `model_type` decides, whichever family `architectures` names.
inline const Family& read_hf_family(const JsonObject& json) {
  const Family& family = find_family(json.name(), json.at<std::string>("model_type"));
  for (const std::string& name :
       json.get<std::vector<std::string>>("architectures").value_or(std::vector<std::string>{})) {
    if (!is_family_class(name)) refuse_architecture(json.name(), name);
  }
  return family;
}

[[gnu::cold]] inline void refuse_unimplemented_settings(const JsonObject& json) {
  for (const char* key : {"quantization_config", "quantization"}) {
    if (!json.has(key)) continue;
    const auto method = JsonObject(json.json()[key], json.name() + ", " + key).get<std::string>("quant_method");
    refuse(json.name(),
           concat("a checkpoint quantised with ", method ? upper_case(printable(*method)) : "another tool", " (", key,
                  ")"),
           use_plain_weights);
  }
  const std::string activation = json.get<std::string>("hidden_act").value_or("silu");
  if (activation != "silu" && activation != "swish") refuse_setting(json, "hidden_act");
  if (json.get<double>("partial_rotary_factor").value_or(1) != 1) refuse_setting(json, "partial_rotary_factor");
  if (!json.get<bool>("is_causal").value_or(true)) refuse_setting(json, "is_causal");
  for (const char* key : {"rope_interleaved", "rope_traditional", "use_bidirectional_attention", "alibi", "clip_qkv",
                          "attn_logit_softcapping", "final_logit_softcapping", "attention_chunk_size", "no_rope_layers",
                          "num_local_experts", "num_experts", "per_layer_config"}) {
    if (!json.has(key)) continue;
    const Json& value = json.json()[key];
    if (value != false && value != 0 && !value.empty()) refuse_setting(json, key);
  }
}

[[gnu::cold]] inline Shape read_hf_shape(const JsonObject& json, const Family& family) {
  Shape shape;
  shape.vocab = json.at<int>("vocab_size");
  shape.hidden = json.at<int>("hidden_size");
  shape.layers = json.at<int>("num_hidden_layers");
  shape.heads = json.at<int>("num_attention_heads");
  shape.kv_heads = json.get<int>("num_key_value_heads").value_or(shape.heads);
  const int head_dim = family.default_head_dim > 0 ? family.default_head_dim : shape.hidden / std::max(shape.heads, 1);
  shape.head_dim = json.get<int>("head_dim").value_or(head_dim);
  shape.ffn = json.at<int>("intermediate_size");
  return shape;
}

[[gnu::cold]] inline void read_hf_yarn(const JsonObject& json, int context, RopeConfig& rope) {
  rope.factor = json.get<double>("factor").value_or(static_cast<double>(context) / std::max(rope.original_context, 1));
  rope.beta_fast = json.get<double>("beta_fast").value_or(rope.beta_fast);
  rope.beta_slow = json.get<double>("beta_slow").value_or(rope.beta_slow);
  rope.truncate = json.get<bool>("truncate").value_or(true);
  rope.attention_factor = json.get<double>("attention_factor");
  const double mscale = json.get<double>("mscale").value_or(0);
  const double mscale_all_dim = json.get<double>("mscale_all_dim").value_or(0);
  if (!rope.attention_factor && mscale != 0 && mscale_all_dim != 0) {
    const double step = 0.1 * std::log(std::max(rope.factor, 1.0));
    rope.attention_factor = (step * mscale + 1) / (step * mscale_all_dim + 1);
  }
}

[[gnu::cold]] inline void refuse_unknown_rope_keys(const JsonObject& json) {
  // The last three are other engines' keys, which transformers ignores.
  constexpr auto known = std::to_array<std::string_view>(
      {"type", "rope_type", "rope_theta", "partial_rotary_factor", "factor", "original_max_position_embeddings",
       "low_freq_factor", "high_freq_factor", "beta_fast", "beta_slow", "truncate", "attention_factor", "mscale",
       "mscale_all_dim", "finetuned", "attn_factor", "extrapolation_factor"});
  if (json.get<double>("partial_rotary_factor").value_or(1) != 1) refuse_setting(json, "partial_rotary_factor");
  for (const auto& item : json.json().items()) {
    if (json.has(item.key()) && std::ranges::count(known, item.key()) == 0) {
      refuse(json.name(), json.show(item.key()), may_answer_wrongly);
    }
  }
}

/// `rope_theta` with `rope_scaling`, or transformers 5's `rope_parameters`, which holds both.
[[gnu::cold]] inline RopeConfig read_hf_rope(const JsonObject& model, int context) {
  RopeConfig rope;
  rope.theta = model.get<double>("rope_theta").value_or(rope.theta);
  const bool has_scaling = model.has("rope_scaling") && !model.json()["rope_scaling"].empty();
  const std::string key = has_scaling ? "rope_scaling" : "rope_parameters";
  if (!model.has(key)) return rope;
  const JsonObject json(model.json()[key], model.name() + ", " + key);
  // transformers lets rope_scaling replace all of rope_parameters, and so falls back to a theta of 10000 in silence.
  if (has_scaling && model.has("rope_parameters") && !model.has("rope_theta") && !json.has("rope_theta")) {
    refuse(model.name(), "rope_scaling beside rope_parameters", "Move the scaling's keys into rope_parameters");
  }
  rope.theta = json.get<double>("rope_theta").value_or(rope.theta);

  const std::string kind_key = json.has("rope_type") ? "rope_type" : "type";
  const std::string kind = json.get<std::string>(kind_key).value_or("default");
  const auto found = std::find(hf_rope_types.begin(), hf_rope_types.end(), kind);
  if (found == hf_rope_types.end()) refuse_setting(json, kind_key);
  rope.scaling = static_cast<RopeScaling>(found - hf_rope_types.begin());

  refuse_unknown_rope_keys(json);

  if (rope.scaling == RopeScaling::none) return rope;
  if (rope.scaling != RopeScaling::linear) {
    const std::string original = "original_max_position_embeddings";
    rope.original_context = model.get<int>(original).value_or(json.get<int>(original).value_or(context));
  }
  if (rope.scaling == RopeScaling::yarn) {
    read_hf_yarn(json, context, rope);
    return rope;
  }
  rope.factor = json.at<double>("factor");
  if (rope.scaling == RopeScaling::llama3) {
    rope.low_freq_factor = json.at<double>("low_freq_factor");
    rope.high_freq_factor = json.at<double>("high_freq_factor");
  }
  return rope;
}

/// `config` has been validated, so its count of layers is small.
[[gnu::cold]] inline std::vector<int> read_hf_windows(const JsonObject& json, const Family& family,
                                                      const Config& config) {
  using Window = Family::Window;
  const bool is_on = json.get<bool>("use_sliding_window").value_or(family.window != Window::on_request) ||
                     family.window == Window::every_layer || family.window == Window::by_layer;
  const int default_window = family.window == Window::never || json.json().contains("sliding_window") ? 0 : 4096;
  int window = is_on ? json.get<int>("sliding_window").value_or(default_window) : 0;
  if (window >= config.context) window = 0;
  if (window != 0 && family.window == Window::never) refuse_setting(json, "sliding_window");

  std::vector<int> windows(config.shape.layers, window);
  if (const auto types = json.get<std::vector<std::string>>("layer_types")) {
    if (types->size() != windows.size()) {
      fail(ErrorCode::bad_file, json.name(), " has ", types->size(), " layer_types for ", windows.size(),
           " layers. Mend it");
    }
    for (std::size_t layer = 0; layer < windows.size(); ++layer) {
      const std::string& type = (*types)[layer];
      if (type == "sliding_attention") continue;
      if (type != "full_attention") refuse(json.name(), in_quotes(type) + " in layer_types", would_answer_wrongly);
      windows[layer] = 0;
    }
  } else if (family.window == Window::on_request) {
    std::fill_n(windows.begin(), std::clamp(json.get<int>("max_window_layers").value_or(28), 0, config.shape.layers),
                0);
  }
  return window == 0 ? std::vector<int>{} : windows;
}

/// transformers ends a reply at the ids of generation_config.json alone. Those that config.json has too come first,
/// as the model's EOS, and config.json's serve where the other file has none.
[[gnu::cold]] inline void read_hf_special_tokens(const JsonObject& json, const JsonObject& generation, Config& config) {
  using Ids = std::vector<std::int64_t>;
  Ids ends = json.get<Ids>("eos_token_id").value_or(Ids());
  const Ids chosen = generation.get<Ids>("eos_token_id").value_or(Ids());
  const std::set<std::int64_t> is_chosen(chosen.begin(), chosen.end());
  if (!chosen.empty()) std::erase_if(ends, [&](std::int64_t id) { return !is_chosen.contains(id); });
  ends.insert(ends.end(), chosen.begin(), chosen.end());
  set_special_tokens(config, (json.has("bos_token_id") ? json : generation).get<std::int64_t>("bos_token_id"), ends);
}

/// `generation` is generation_config.json or, as in transformers, config.json again where the folder has none.
[[gnu::cold]] inline Config read_hf_config(const JsonObject& json, const JsonObject& generation) {
  const Family& family = read_hf_family(json);
  refuse_unimplemented_settings(json);
  Config config;
  config.family = family.name;
  config.shape = read_hf_shape(json, family);
  config.context = json.get<int>("max_position_embeddings").value_or(family.default_context);
  config.norm_eps = static_cast<float>(json.get<double>("rms_norm_eps").value_or(1e-6));
  config.rope = read_hf_rope(json, config.context);
  config.o_bias = !family.qkv_bias && json.get<bool>("attention_bias").value_or(false);
  config.qkv_bias = family.qkv_bias || config.o_bias;
  config.ffn_bias = json.get<bool>("mlp_bias").value_or(false);
  config.qk_norm = family.qk_norm;
  // Where this is not given, the weights decide: see `open_hf_checkpoint`.
  config.tied_output = json.get<bool>("tie_word_embeddings").value_or(true);
  validate_from(json.name(), config);

  stretch_context_for_yarn(config);
  config.sliding_windows = read_hf_windows(json, family, config);
  read_hf_special_tokens(json, generation, config);
  config.sampling = read_hf_sampling(generation.json());
  validate_from(json.name(), config);
  return config;
}

}  // namespace chaku::detail
