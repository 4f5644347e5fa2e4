#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/families/windows.hpp"
#include "chaku/io/file_config.hpp"
#include "chaku/io/gguf_extras.hpp"
#include "chaku/io/pooling_settings.hpp"
#include "chaku/io/suggested_sampling.hpp"
#include "chaku/model/config.hpp"

namespace chaku::detail {

[[gnu::cold]] inline RopeConfig read_gguf_rope(GgufSettings& settings, RopePairing pairing, int context) {
  RopeConfig rope;
  rope.theta = settings.get<double>("rope.freq_base").value_or(rope.theta);
  rope.pairing = pairing;
  const std::string kind = settings.get<std::string>("rope.scaling.type").value_or("linear");
  if (kind != "none" && kind != "linear" && kind != "yarn") settings.refuse_value("rope.scaling.type", kind);
  const double old_factor = settings.get<double>("rope.scale_linear").value_or(0);
  const double factor = settings.get<double>("rope.scaling.factor").value_or(old_factor);
  const int original_context = settings.get<int>("rope.scaling.original_context_length").value_or(context);
  settings.ignore("rope.scaling.finetuned");
  if (kind != "none" && factor != 0) {
    rope.scaling = kind == "yarn" ? RopeScaling::yarn : RopeScaling::linear;
    rope.factor = factor;
  }
  double attention_factor = 1;
  if (rope.scaling == RopeScaling::yarn) {
    rope.original_context = original_context;
    rope.beta_fast = settings.get<double>("rope.scaling.yarn_beta_fast").value_or(rope.beta_fast);
    rope.beta_slow = settings.get<double>("rope.scaling.yarn_beta_slow").value_or(rope.beta_slow);
    rope.truncate = settings.get<bool>("rope.scaling.yarn_truncate").value_or(true);
    settings.expect("rope.scaling.yarn_ext_factor", 1.0);
    rope.attention_factor = settings.get<double>("rope.scaling.yarn_attn_factor");
    // The converter fills this key from transformers' attention_factor, which enlarges, or from vLLM's attn_factor,
    // which shrinks the usual one and which transformers ignores. llama.cpp ignores the key.
    if (rope.attention_factor && *rope.attention_factor < 1) rope.attention_factor.reset();
    attention_factor = rope.attention_factor.value_or(0.1 * std::log(std::max(factor, 1.0)) + 1);
  }
  for (const char* key : {"beta_fast", "beta_slow", "truncate", "ext_factor", "attn_factor"}) {
    settings.ignore(concat("rope.scaling.yarn_", key));  // without YaRN they do nothing
  }
  if (const auto more = settings.get<double>("rope.scaling.attn_factor"))
    rope.attention_factor = attention_factor * *more;
  return rope;
}

/// GGUF has room for three end tokens, and converters often fill one, so those of the supported families are also
/// found by their text. Where there are channels, "<|end|>" ends a message and not the reply.
[[gnu::cold]] inline std::vector<std::int64_t> read_gguf_end_tokens(const Gguf& gguf) {
  std::vector<std::int64_t> ends;
  for (const char* kind : {"eos", "eot", "eom"}) {
    if (const auto id = gguf.get<std::int64_t>(concat("tokenizer.ggml.", kind, "_token_id"))) ends.push_back(*id);
  }
  if (const char* key = "tokenizer.ggml.eos_token_ids"; gguf.is_array(key)) {  // Ollama's, from generation_config.json
    for (const std::int64_t id : gguf.at<std::vector<std::int64_t>>(key)) ends.push_back(id);
  }
  constexpr std::string_view usual[]{"<|eot_id|>",    "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>",
                                     "<end_of_turn>", "<eos>",      "<turn|>",         "<|return|>", "<|call|>"};
  constexpr int control = 3;
  const auto tokens = gguf.get<std::vector<std::string>>("tokenizer.ggml.tokens");
  const auto types = gguf.get<std::vector<int>>("tokenizer.ggml.token_type");
  const bool has_channels = tokens && std::count(tokens->begin(), tokens->end(), "<|channel|>") > 0;
  for (std::size_t id = 0; tokens && types && id < std::min(tokens->size(), types->size()); ++id) {
    const std::string& text = (*tokens)[id];
    if ((*types)[id] == control && (is_one_of(text, usual) || (text == "<|end|>" && !has_channels))) {
      ends.push_back(static_cast<std::int64_t>(id));
    }
  }
  return ends;
}

/// Two families may share an architecture, one with experts and one without, or one with a key of its own.
[[gnu::cold]] inline const FamilyType& find_gguf_family(const Gguf& gguf, Families families) {
  const auto name = gguf.at<std::string>("general.architecture");
  const bool has_experts = gguf.number(name + ".expert_count") > 0;
  const FamilyType* found = nullptr;
  for (const FamilyType& type : families) {
    if (name.empty() || (name != type.traits->gguf_name && name != type.traits->multimodal.gguf_name)) continue;
    const std::string_view key = type.traits->gguf_key;
    if (!key.empty() && gguf.has(concat(name, ".", key))) return type;
    const bool is_better =
        found == nullptr || (found->traits->has_experts != has_experts && type.traits->has_experts == has_experts);
    if (key.empty() && is_better) found = &type;
  }
  if (found != nullptr) return *found;
  const std::string& file = gguf.file().name();
  refuse(file, concat("the architecture ", in_quotes(find_family(file, name, families).traits->name)),
         "Convert the model with llama.cpp, which stores it under another name, such as \"llama\"");
}

[[gnu::cold]] inline const FamilyType& read_gguf_family(const Gguf& gguf, Families families) {
  const FamilyType& family = find_gguf_family(gguf, families);
  if (gguf.get<std::string>("general.type") == "adapter") {
    refuse(
        gguf.file().name(), "a LoRA adapter in GGUF",
        "Merge it into its base model with llama-export-lora, or give the PEFT folder that it was made from to --lora");
  }
  // The one change to a model's arithmetic that is not among its architecture's keys.
  if (gguf.has("prism.hadamard.version")) {
    refuse(gguf.file().name(), "a Hadamard transform of the weights (prism.hadamard)", would_answer_wrongly);
  }
  return family;
}

/// Takes from `tensors` those that hold settings, and the MTP layers but for a first that is wanted.
[[gnu::cold]] inline FileConfig read_gguf_config(const Gguf& gguf, const FamilyType& type, TensorTable& tensors,
                                                 bool wants_mtp = false) {
  const FamilyTraits& family = *type.traits;
  GgufSettings settings(gguf, tensors);
  const std::vector<std::uint64_t>& embedding = tensors.shape("token_embd.weight");
  FileConfig result{type.make()};
  Config& config = result.config;
  config.family = family.name;
  Shape& shape = config.shape;
  shape.vocab = embedding.size() < 2 ? 1 : static_cast<int>(std::min<std::uint64_t>(embedding[0], 1 << 30));
  shape.hidden = settings.at<int>("embedding_length");
  shape.layers = settings.at<int>("block_count");
  shape.heads = settings.size("attention.head_count");
  const auto first_listed = [&](const char* key) {
    const auto list = family.sizes_by_layer ? settings.by_layer<int>(key, shape.layers) : std::nullopt;
    return list && !list->empty() ? std::optional(list->front()) : std::nullopt;
  };
  const std::optional<int> first_kv_heads = first_listed("attention.head_count_kv");
  const std::optional<int> first_ffn = first_listed("feed_forward_length");
  shape.kv_heads = first_kv_heads ? *first_kv_heads : settings.size("attention.head_count_kv", shape.heads);
  shape.head_dim = settings.get<int>("attention.key_length").value_or(shape.hidden / std::max(shape.heads, 1));
  shape.ffn = first_ffn            ? *first_ffn
              : family.has_experts ? settings.size("feed_forward_length", 0)
                                   : settings.size("feed_forward_length");
  if (shape.ffn == 0 && family.has_experts) shape.ffn = settings.size("expert_feed_forward_length");
  config.context = settings.at<int>("context_length");
  config.norm_eps = settings.at<float>("attention.layer_norm_rms_epsilon");
  config.rope = read_gguf_rope(settings, family.gguf_pairing, config.context);
  config.qk_norm = family.qk_norm;
  // Biases and tying show only in the tensors.
  for (const std::string& name : tensors.names()) {
    config.qkv_bias |= name.ends_with(".attn_q.bias") || name.ends_with(".attn_qkv.bias");
    config.o_bias |= name.ends_with(".attn_output.bias");
    config.ffn_bias |= name.ends_with(".ffn_up.bias");
  }
  config.tied_output = !tensors.has("output.weight");
  validate_from(gguf.file().name(), config);

  stretch_context_for_yarn(config);
  config.rope.frequency_divisors = settings.take_tensor("rope_freqs.weight", shape.head_dim / 2);
  if (family.partial_rope) {
    const int turning = settings.get<int>("rope.dimension_count").value_or(shape.head_dim);
    if (turning < 2 || turning > shape.head_dim || turning % 2 != 0)
      settings.refuse_value("rope.dimension_count", turning);
    config.rope.partial_rotary_factor = static_cast<double>(turning) / shape.head_dim;
  }
  const int blocks = shape.layers;
  result.family->read_gguf(settings, config);
  config.has_mtp =
      wants_mtp && family.has_mtp && shape.layers < blocks && tensors.has_under(concat("blk.", shape.layers, "."));
  for (int block = shape.layers + (config.has_mtp ? 1 : 0); block < blocks; ++block)
    tensors.erase_under(concat("blk.", block, "."));
  if (family.windows != Windows::own && config.sliding_windows.empty()) {
    read_gguf_window(settings, config);
    // Qwen has a window in some layers only, and the file does not say which.
    if (family.windows != Windows::every_layer && !config.sliding_windows.empty()) {
      settings.refuse_value("attention.sliding_window", config.sliding_windows.front());
    }
  }
  validate_from(gguf.file().name(), config);
  if (!settings.is_read("attention.value_length")) settings.expect("attention.value_length", shape.head_dim);
  const int rotated = rotated_dims(config.rope, shape.head_dim);
  if (!settings.is_read("rope.dimension_count"))
    settings.expect("rope.dimension_count", rotated > 0 ? rotated : shape.head_dim);
  settings.expect("attention.causal", true);
  // These repeat what the tensors say, mean nothing to these families, or tell how to pool an embedding model's output.
  for (const char* key : {"vocab_size", "attention.head_dim", "tensor_data_layout", "attention.layer_norm_epsilon",
                          "use_parallel_residual", "pooling_type", "embedding_length_out", "classifier.output_labels",
                          "dense_2_feat_in", "dense_2_feat_out", "dense_3_feat_in", "dense_3_feat_out"}) {
    settings.ignore(key);
  }
  // These concern images. A text token has one position in all the sections of a multimodal RoPE.
  for (const char* key : {"rope.dimension_sections", "n_deepstack_layers"}) settings.ignore(key);
  settings.refuse_unread();
  set_special_tokens(config, gguf.get<std::int64_t>("tokenizer.ggml.bos_token_id"), read_gguf_end_tokens(gguf));
  config.sampling = read_gguf_sampling(gguf);
  config.pooling = read_gguf_pooling(gguf, tensors);
  read_gguf_extras(gguf, config);
  return result;
}

}  // namespace chaku::detail
