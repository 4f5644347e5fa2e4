#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "chaku/formats/json.hpp"
#include "chaku/model/config.hpp"

// Writes `PoolingSettings` as the files of sentence-transformers.
namespace chaku::detail {

inline std::string dense_safetensors(const DenseModule& dense) {
  const std::size_t weight_bytes = sizeof(float) * dense.weight->size();
  const std::size_t bias_bytes = sizeof(float) * dense.bias.size();
  std::string header = concat(R"({"linear.weight": {"dtype": "F32", "shape": [)", dense.out, ", ", dense.in,
                              R"(], "data_offsets": [0, )", weight_bytes, "]}");
  if (bias_bytes > 0) {
    header += concat(R"(, "linear.bias": {"dtype": "F32", "shape": [)", dense.out, R"(], "data_offsets": [)",
                     weight_bytes, ", ", weight_bytes + bias_bytes, "]}");
  }
  header += '}';
  header.resize(round_up<std::size_t>(header.size(), 8), ' ');
  const std::uint64_t length = header.size();
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  file.append(header).append(reinterpret_cast<const char*>(dense.weight->data()), weight_bytes);
  if (bias_bytes > 0) file.append(reinterpret_cast<const char*>(dense.bias.data()), bias_bytes);
  return file;
}

/// The text of config_sentence_transformers.json.
inline std::string write_prompts(const PoolingSettings& settings) {
  JsonDocument document;
  Json& json = document.root;
  json["model_type"] = "SentenceTransformer";
  json["prompts"] = Json::object();
  for (const auto& [name, prompt] : settings.prompts) json["prompts"][name] = prompt;
  if (!settings.default_prompt_name.empty()) json["default_prompt_name"] = settings.default_prompt_name;
  if (settings.truncate_dim > 0) json["truncate_dim"] = settings.truncate_dim;
  if (!settings.similarity_fn_name.empty()) json["similarity_fn_name"] = settings.similarity_fn_name;
  return json.dump(2) + '\n';
}

/// The text of sentence_bert_config.json.
inline std::string write_transformer_module(const Config& config) {
  const int length = config.pooling.max_seq_length;
  const EmbeddingTemplate& chat = config.pooling.chat_template;
  JsonDocument document;
  Json& json = document.root;
  json["max_seq_length"] = length > 0 && length < config.context ? length : config.context;
  if (!chat.is_used) return json.dump(2) + '\n';
  json["module_output_name"] = "token_embeddings";
  for (const char* modality : {"text", "message"}) {
    json["modality_config"][modality]["method"] = "forward";
    json["modality_config"][modality]["method_output_name"] = "last_hidden_state";
  }
  json["modality_config"]["message"]["format"] = chat.has_parts ? "structured" : "flat";
  Json& arguments = json["processing_kwargs"]["chat_template"];
  if (!chat.variables.empty()) {
    JsonDocument variables = parse_json(chat.variables, "the template's variables");
    arguments.swap(variables.root);
  }
  arguments["add_generation_prompt"] = chat.add_generation_prompt;
  return json.dump(2) + '\n';
}

/// Each file's contents by its name; none for a model that says nothing of embeddings.
[[gnu::cold]] inline std::map<std::string, std::string> write_pooling_settings(const Config& config) {
  const PoolingSettings& settings = config.pooling;
  if (settings == PoolingSettings{} && !config.embeds_only) return {};
  std::map<std::string, std::string> files{{"config_sentence_transformers.json", write_prompts(settings)},
                                           {"sentence_bert_config.json", write_transformer_module(config)}};
  JsonDocument list;
  list.root = Json::array();
  const auto add_module = [&](const std::string& kind) {
    const std::size_t index = list.root.size();
    std::string folder = index == 0 ? "" : concat(index, "_", kind);
    Json& entry = list.root[index];
    entry["idx"] = index;
    entry["name"] = std::to_string(index);
    entry["path"] = folder;
    entry["type"] = "sentence_transformers.models." + kind;
    return folder;
  };
  const auto spelled = [](bool value) { return value ? "true" : "false"; };
  add_module("Transformer");
  // With the older keys, which every version reads.
  files[add_module("Pooling") + "/config.json"] =
      concat(R"({"word_embedding_dimension": )", config.shape.hidden, R"(, "pooling_mode_mean_tokens": )",
             spelled(settings.method == Pooling::mean), R"(, "pooling_mode_lasttoken": )",
             spelled(settings.method == Pooling::last_token), R"(, "include_prompt": )",
             spelled(settings.include_prompt), "}\n");
  for (const DenseModule& dense : settings.dense) {
    if (dense.normalizes_input) add_module("Normalize");
    const std::string folder = add_module("Dense");
    files[folder + "/config.json"] =
        concat(R"({"in_features": )", dense.in, R"(, "out_features": )", dense.out, R"(, "bias": )",
               spelled(!dense.bias.empty()), R"(, "activation_function": "torch.nn.modules.)",
               dense.has_tanh ? "activation.Tanh" : "linear.Identity", "\"}\n");
    files[folder + "/model.safetensors"] = dense_safetensors(dense);
  }
  if (settings.normalize) add_module("Normalize");
  files["modules.json"] = list.root.dump(2) + '\n';
  return files;
}

}  // namespace chaku::detail
