#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/handle.hpp"
#include "chaku/formats/float_tensors.hpp"
#include "chaku/formats/gguf.hpp"
#include "chaku/formats/json_file.hpp"
#include "chaku/formats/model_files.hpp"
#include "chaku/formats/safetensors.hpp"
#include "chaku/model/config.hpp"
#include "chaku/model/validate.hpp"

// How an embedding model's files say to make its vectors: sentence-transformers' modules, or a GGUF's pooling and
// projections. Only `embed` needs them, so a fault here is kept for it to throw, and the model loads.
namespace chaku::detail {

inline constexpr std::string_view choose_pooling =
    "chaku pools by the last token or the mean: name one in EmbedOptions::pooling to get that instead";

/// Throws for any key that is set, other than the `known`.
[[gnu::cold]] inline void refuse_other_keys(const JsonObject& json, std::initializer_list<std::string_view> known) {
  for (const std::string& key : json.keys()) {
    if (json.is_on(key) && !is_one_of(key, known)) json.refuse_value(key, choose_pooling);
  }
}

/// Throws if the key holds another string than `wanted`.
[[gnu::cold]] inline void expect_string(const JsonObject& json, std::string_view key, std::string_view wanted) {
  if (json.text_or(key, wanted) != wanted) json.refuse_value(key, choose_pooling);
}

/// sentence-transformers gives the mode by name, or in older files as a switch for each.
[[gnu::cold]] inline Pooling read_pooling_mode(const JsonObject& json) {
  std::vector<std::string> modes =
      json.get<std::vector<std::string>>("pooling_mode").value_or(std::vector<std::string>());
  constexpr std::string_view prefix = "pooling_mode_";
  for (const std::string& key : json.keys()) {
    if (!json.has("pooling_mode") && key.starts_with(prefix) && json.get<bool>(key) == true) {
      modes.push_back(key.substr(prefix.size()));
    }
  }
  if (modes.size() > 1) refuse(json.name(), "pooling in several modes at once", choose_pooling);
  if (modes.empty() || modes.front() == "mean" || modes.front() == "mean_tokens") return Pooling::mean;
  if (modes.front() != "lasttoken")
    refuse(json.name(), concat("the pooling mode ", in_quotes(modes.front())), choose_pooling);
  return Pooling::last_token;
}

/// Takes `NAME.weight`, and `NAME.bias` if it is there, from `tensors`.
[[gnu::cold]] inline DenseModule take_dense(TensorTable& tensors, const std::string& name) {
  const std::string weight_name = name + ".weight";
  const std::string bias_name = name + ".bias";
  const std::vector<std::uint64_t>& shape = tensors.shape(weight_name);
  const auto is_size = [](std::uint64_t size) { return size >= 1 && size <= 1 << 17; };
  if (shape.size() != 2 || !is_size(shape[0]) || !is_size(shape[1])) {
    fail(ErrorCode::bad_file, name, ".weight has the shape ", TensorTable::describe(shape),
         ", which no projection has");
  }
  DenseModule dense{.in = static_cast<int>(shape[1]), .out = static_cast<int>(shape[0])};
  const Tensor weight = tensors.get({weight_name, shape}, dense.out, dense.in);
  dense.weight = make_handle<const std::vector<float>>(read_floats(weight, 0, dense.out));
  if (tensors.has(bias_name)) dense.bias = read_floats(tensors.get({bias_name, {shape[0]}}, 1, dense.out), 0, 1);
  tensors.erase(weight_name);
  tensors.erase(bias_name);
  return dense;
}

/// A module may be set to work on other features than the pooled vector, such as each token's.
inline void expect_pooled_vector(const JsonObject& json) {
  for (const char* key : {"module_input_name", "module_output_name"}) expect_string(json, key, "sentence_embedding");
}

[[gnu::cold]] inline DenseModule read_dense_module(const ModelFiles& files, const std::string& folder) {
  const std::string weights_name = folder + "/model.safetensors";
  if (!files.find(weights_name) && files.find(folder + "/pytorch_model.bin")) {
    refuse(files.name(), concat("a PyTorch pickle (", printable(folder), "/pytorch_model.bin)"),
           "Load and save the model with sentence-transformers, which writes safetensors");
  }
  const File weights = files.open(weights_name);
  TensorTable tensors(weights.name());
  add_safetensors(tensors, weights);
  DenseModule dense = take_dense(tensors, "linear");
  const JsonFile config(files.open(folder + "/config.json"));
  const JsonObject& json = config.object();
  refuse_other_keys(
      json, {"in_features", "out_features", "bias", "activation_function", "module_input_name", "module_output_name"});
  expect_pooled_vector(json);
  const std::string activation = json.text_or("activation_function", "torch.nn.Tanh");
  dense.has_tanh = activation.ends_with(".Tanh");
  if (!activation.starts_with("torch.") || !(dense.has_tanh || activation.ends_with(".Identity"))) {
    json.refuse_value("activation_function", choose_pooling);
  }
  return dense;
}

[[gnu::cold]] inline std::string module_folder(const JsonObject& module, const File& list) {
  std::string folder = module.at<std::string>("path");
  if (folder.empty() || folder.front() == '.' || folder.find('/') != std::string::npos) {
    reject_damaged(list, in_quotes(folder), " is not the name of a folder beside it");
  }
  return folder;
}

/// modules.json lists what follows the model, each with the folder of its own config.json. A pooling mode that chaku
/// lacks does not end the reading, as a caller can name another and keep the rest.
[[gnu::cold]] inline void read_modules(const ModelFiles& files, const File& list, PoolingSettings& settings) {
  const std::string text = list.contents(max_json_bytes);
  const std::string_view array = std::string_view(text).substr(text.starts_with("\uFEFF") ? 3 : 0);
  const JsonDocument document = parse_json(concat("{\"modules\":", array, "}"), list.name(), config_limits);
  const Json& modules = field(document.root, "modules");
  if (modules.size() > 16) reject_damaged(list, "it lists ", modules.size(), " modules, over the limit of 16");
  bool is_pooled = false;
  for (const Json& entry : items_in(modules)) {
    const JsonObject module(entry, list.name());
    const std::string type = module.at<std::string>("type");
    // A class from another package is the model's own code, whatever its name.
    const std::string kind = type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    if (kind == "Pooling" && !std::exchange(is_pooled, true)) {
      const JsonFile config(files.open(module_folder(module, list) + "/config.json"));
      settings.include_prompt = config.object().get<bool>("include_prompt").value_or(true);
      try {
        settings.method = read_pooling_mode(config.object());
      } catch (const Error& error) {
        settings.problem = error.what();
      }
    } else if (kind == "Dense" && is_pooled) {
      settings.dense.push_back(read_dense_module(files, module_folder(module, list)));
      settings.dense.back().normalizes_input = std::exchange(settings.normalize, false);
    } else if (kind == "Normalize" && is_pooled) {
      settings.normalize = true;
      if (module.text_or("path", "").empty()) continue;
      if (const auto file = files.find(module_folder(module, list) + "/config.json"))
        expect_pooled_vector(JsonFile(*file).object());
    } else if (kind != "Transformer" && kind != "Dropout") {
      refuse(list.name(), concat("the module ", in_quotes(type)), choose_pooling);
    }
  }
  if (!is_pooled) refuse(list.name(), "a list with no Pooling module", choose_pooling);
}

/// config_sentence_transformers.json
[[gnu::cold]] inline void read_prompts(const JsonObject& json, PoolingSettings& settings) {
  expect_string(json, "model_type", "SentenceTransformer");
  if (const auto prompts = json.child("prompts")) {
    for (const std::string& key : prompts->keys()) {
      settings.prompts[key] = prompts->text_or(key, "");
    }
  }
  for (const std::string name : {"query", "document"}) settings.prompts[name];  // every model has these two
  settings.default_prompt_name = json.text_or("default_prompt_name", "");
  if (!settings.default_prompt_name.empty() && !settings.prompts.contains(settings.default_prompt_name)) {
    json.refuse_value("default_prompt_name", "Name one of its prompts");
  }
  settings.truncate_dim = json.get<int>("truncate_dim").value_or(0);
  if (settings.truncate_dim < 0) json.refuse_value("truncate_dim", "Make it positive");
  settings.similarity_fn_name = json.text_or("similarity_fn_name", "");
}

/// A tokenizer without a limit gives 1e30.
[[gnu::cold]] inline void read_length_limit(const JsonObject& json, std::string_view key, PoolingSettings& settings) {
  if (const auto length = json.get<double>(key)) {
    settings.max_seq_length = *length >= 1 && *length <= max_context ? static_cast<int>(*length) : 0;
  }
}

/// What the tokenizer and the chat template are called with. Padding changes no vector.
[[gnu::cold]] inline void read_processing_arguments(const JsonObject& json, PoolingSettings& settings) {
  for (const char* key : {"common", "text"}) {
    if (const auto arguments = json.child(key)) {
      refuse_other_keys(*arguments, {"padding", "padding_side", "pad_to_multiple_of", "max_length"});
      for (const char* on_by_default : {"add_special_tokens", "truncation"}) {
        if (arguments->has(on_by_default)) arguments->refuse_value(on_by_default, choose_pooling);
      }
      read_length_limit(*arguments, "max_length", settings);
    }
  }
  const auto arguments = json.child("chat_template");
  if (!arguments) return;
  for (const char* key : {"max_length", "truncation", "chat_template", "continue_final_message", "tools"}) {
    if (arguments->is_on(key)) arguments->refuse_value(key, choose_pooling);
  }
  settings.chat_template.add_generation_prompt = arguments->get<bool>("add_generation_prompt").value_or(false);
  settings.chat_template.variables = arguments->as<Json>().dump();
}

/// sentence_bert_config.json
[[gnu::cold]] inline void read_transformer_module(const JsonObject& json, PoolingSettings& settings) {
  refuse_other_keys(json,
                    {"max_seq_length", "transformer_task", "modality_config", "module_output_name", "processing_kwargs",
                     "unpad_inputs", "model_args", "model_kwargs", "tokenizer_args", "processor_kwargs"});
  expect_string(json, "transformer_task", "feature-extraction");
  expect_string(json, "module_output_name", "token_embeddings");
  read_length_limit(json, "max_seq_length", settings);
  for (const char* key : {"model_args", "model_kwargs", "tokenizer_args", "processor_kwargs"}) {
    if (const auto arguments = json.child(key)) {
      refuse_other_keys(*arguments, {"dtype", "torch_dtype", "attn_implementation", "trust_remote_code", "padding_side",
                                     "model_max_length"});
      read_length_limit(*arguments, "model_max_length", settings);
    }
  }
  if (const auto arguments = json.child("processing_kwargs")) read_processing_arguments(*arguments, settings);
  const auto modalities = json.child("modality_config");
  if (!modalities) return;
  // A model that takes messages gets every text as one.
  settings.chat_template.is_used = modalities->has("message");
  const auto modality = modalities->child(settings.chat_template.is_used ? "message" : "text");
  if (!modality) json.refuse_value("modality_config", choose_pooling);
  expect_string(*modality, "method", "forward");
  expect_string(*modality, "method_output_name", "last_hidden_state");
  settings.chat_template.has_parts = modality->text_or("format", "") == "structured";
}

[[gnu::cold]] inline PoolingSettings read_hf_pooling(const ModelFiles& files) try {
  const auto list = files.find("modules.json");
  if (!list) return {};
  PoolingSettings settings{.normalize = false, .is_from_files = true};
  read_modules(files, *list, settings);
  if (const auto file = files.find("config_sentence_transformers.json"))
    read_prompts(JsonFile(*file).object(), settings);
  if (const auto file = files.find("tokenizer_config.json")) {
    const JsonFile config(*file);
    read_length_limit(config.object(), "model_max_length", settings);
    settings.truncates_left = config.object().text_or("truncation_side", "") == "left";
  }
  if (const auto file = files.find("sentence_bert_config.json"))
    read_transformer_module(JsonFile(*file).object(), settings);
  return settings;
} catch (const Error& error) {
  return {.problem = error.what()};
}

/// llama.cpp numbers its types: 0 for none, then mean, first token, last token and a reranker's. Its projections have
/// no activation. This takes them from `tensors`.
[[gnu::cold]] inline PoolingSettings read_gguf_pooling(const Gguf& gguf, TensorTable& tensors) {
  PoolingSettings settings;
  try {
    for (const std::string name : {"dense_2", "dense_3"}) {
      if (tensors.has(name + ".weight")) settings.dense.push_back(take_dense(tensors, name));
    }
    for (const std::string& name : tensors.names()) {
      if (name.starts_with("dense_"))
        refuse(gguf.file().name(), concat("the tensor ", printable(name)), choose_pooling);
    }
    const std::string key = gguf.at<std::string>("general.architecture") + ".pooling_type";
    const double type = gguf.number(key).value_or(0);
    if (type != 0 && type != 1 && type != 3) refuse(gguf.file().name(), concat(key, " = ", type), choose_pooling);
    settings.method = type == 1 ? Pooling::mean : Pooling::last_token;
    settings.is_from_files = type != 0;
  } catch (const Error& error) {
    settings.problem = error.what();
  }
  return settings;
}

}  // namespace chaku::detail
