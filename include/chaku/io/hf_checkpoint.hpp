#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/io/checkpoint.hpp"
#include "chaku/io/float_tensors.hpp"
#include "chaku/io/hf_config.hpp"
#include "chaku/io/model_files.hpp"
#include "chaku/io/pooling_settings.hpp"
#include "chaku/io/safetensors.hpp"

// Opens a Hugging Face folder: config.json, and safetensors in one file or in shards.
namespace chaku::detail {

/// Says what a folder holds in place of transformers' safetensors.
[[noreturn]] inline void reject_folder_without_weights(const ModelFiles& files) {
  if (files.find("adapter_config.json")) {
    refuse(files.name(), "a LoRA adapter without its base model",
           "Merge it as that loads, with --lora, which is LoadOptions::lora in the API");
  }
  if (files.find("params.json")) {
    refuse(files.name(), "a checkpoint in Meta's or Mistral's own layout (params.json)",
           "Download the model's transformers version, which has config.json and model.safetensors, or a GGUF file");
  }
  for (const char* suffix : {".bin", ".pth", ".pt"}) {
    for (const std::string& name : files.list(suffix)) {
      if (name == "training_args.bin") continue;
      refuse(files.name(), "a PyTorch pickle (" + printable(name) + ")",
             "Download the model's safetensors or GGUF files, or write safetensors with transformers' save_pretrained");
    }
  }
  fail(ErrorCode::bad_file, files.name(),
       " has no weights: no model.safetensors, model.safetensors.index.json or .gguf ",
       "file. Download all of the model's files, as `hf download` does");
}

[[gnu::cold]] inline std::set<std::string> read_shard_names(const File& index) {
  const JsonDocument document = read_json(index, max_config_values);
  const Json& json = document.root;
  if (!json.contains("weight_map")) reject_damaged(index, "it has no weight_map");
  const JsonObject map(json["weight_map"], index.name() + ", weight_map");
  std::set<std::string> names;
  for (const auto& item : map.json().items()) names.insert(map.at<std::string>(item.key()));
  for (const std::string& name : names) {
    const auto is_forbidden = [](unsigned char c) { return c < ' ' || c == 0x7f || c == '/'; };
    if (name.empty() || name.size() > 255 || std::any_of(name.begin(), name.end(), is_forbidden)) {
      reject_damaged(index, "the shard ", in_quotes(name), " is not the name of a file in the same folder");
    }
  }
  return names;
}

/// As in transformers, a whole model comes before an index. A file that the caller named is never passed over.
[[gnu::cold]] inline std::set<std::string> find_weight_files(const ModelFiles& files) {
  const std::string& chosen = files.chosen();
  if (chosen.ends_with(".index.json")) return read_shard_names(files.open(chosen));
  const bool chose_weights = chosen.ends_with(".safetensors");
  if (!chose_weights && files.find("model.safetensors")) return {"model.safetensors"};
  if (const auto index = files.find("model.safetensors.index.json")) {
    std::set<std::string> shards = read_shard_names(*index);
    if (!chose_weights || shards.contains(chosen)) return shards;
  }
  std::vector<std::string> others = chose_weights ? std::vector{chosen} : files.list(".safetensors");
  std::erase_if(others,
                [](const auto& name) { return name.starts_with("consolidated") || name.starts_with("adapter_"); });
  if (others.empty()) reject_folder_without_weights(files);
  if (others.size() > 1 || others.front().find("-of-0") != std::string::npos) {
    fail(ErrorCode::bad_file, files.name(), " lacks model.safetensors.index.json, which lists a model's shards. ",
         "Download it, or name the one safetensors file that holds the whole model");
  }
  return {others.front()};
}

/// Drops what lies beside the decoder, such as a vision tower, or a value head that training has left: no logit of a
/// text depends on those. Returns the root of the decoder's names.
[[gnu::cold]] inline std::string_view keep_the_decoder(TensorTable& tensors) {
  tensors.rename("language_model.lm_head.weight", "lm_head.weight");
  for (const std::string_view root : hf_roots) {
    if (!tensors.has(concat(root, "norm.weight"))) continue;
    tensors.keep_if([&](std::string_view name) { return name.starts_with(root) || name.starts_with("lm_head."); });
    return root;
  }
  return hf_roots.front();
}

/// A tied pair may be stored under either name. A file that holds both has each used as it is, as in transformers.
[[gnu::cold]] inline void settle_output_matrix(const ModelFiles& files, const PartNames& names, Config& config,
                                               TensorTable& tensors) {
  if (config.tied_output) tensors.rename("lm_head.weight", concat(names.root, "embed_tokens.weight"));
  if (tensors.has("lm_head.weight")) {
    config.tied_output = false;
  } else if (!config.tied_output && files.find("modules.json")) {
    config.tied_output = config.embeds_only = true;  // the embedding stands in for a matrix that nothing will use
  } else if (!config.tied_output) {
    fail(ErrorCode::bad_file, files.name(),
         " lacks the tensor lm_head.weight, and tie_word_embeddings is false: it was ",
         "saved without an output matrix, as embedding models are, and has no logits. Set that to true in config.json ",
         "if it does use its embedding as that matrix, or if you need only its hidden states");
  }
}

[[gnu::cold]] inline Checkpoint open_hf_checkpoint(const ModelFiles& files, const LoadOptions& options) {
  if (!files.find("config.json")) find_weight_files(files);  // can say what the folder holds instead
  const File config_file = files.open("config.json");
  const File generation_file = files.find("generation_config.json").value_or(config_file);
  const JsonDocument json = read_json(config_file, max_config_values);
  const JsonDocument generation = read_json(generation_file, max_config_values);
  Config config = read_hf_config({json.root, config_file.name()}, {generation.root, generation_file.name()}, options);

  TensorTable tensors(files.name());
  for (const std::string& name : find_weight_files(files)) add_safetensors(tensors, files.open(name));
  const Family& family = find_family(config_file.name(), config.family);
  const PartNames names = family.hf_names(keep_the_decoder(tensors));
  // Configs carry switches that their class does not have. Those count only if the biases are there.
  const auto stores = [&](PartKind kind) {
    return tensors.has(names.places({kind, 0, true, 1, 1}, config).front().name);
  };
  config.o_bias = config.o_bias && (family.attention_bias || stores(PartKind::o));
  config.qkv_bias = family.qkv_bias || config.o_bias;
  config.ffn_bias = config.ffn_bias && (family.mlp_bias || stores(PartKind::up));
  settle_output_matrix(files, names, config, tensors);
  config.pooling = read_hf_pooling(files);
  Checkpoint checkpoint(std::move(config), std::move(tensors), names);
  if (checkpoint.config.gemma_layers) {
    checkpoint.source = [stored = checkpoint.source](const Part& part) {
      return part.is_norm() ? plus_one(stored(part)) : stored(part);
    };
  }
  return checkpoint;
}

}  // namespace chaku::detail
