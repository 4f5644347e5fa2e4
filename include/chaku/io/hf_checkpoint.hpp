#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "chaku/formats/float_tensors.hpp"
#include "chaku/formats/model_files.hpp"
#include "chaku/formats/safetensors.hpp"
#include "chaku/formats/weight_files.hpp"
#include "chaku/io/checkpoint.hpp"
#include "chaku/io/hf_config.hpp"
#include "chaku/io/pooling_settings.hpp"

// Opens a Hugging Face folder: config.json, and safetensors in one file or in shards.
namespace chaku::detail {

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

[[gnu::cold]] inline Checkpoint open_hf_checkpoint(const ModelFiles& files) {
  if (!files.find("config.json")) find_weight_files(files);  // can say what the folder holds instead
  const File config_file = files.open("config.json");
  const File generation_file = files.find("generation_config.json").value_or(config_file);
  const JsonDocument json = read_json(config_file, config_limits);
  const JsonDocument generation = read_json(generation_file, config_limits);
  Config config = read_hf_config({json.root, config_file.name()}, {generation.root, generation_file.name()});

  const WeightFiles weights = find_weight_files(files);
  TensorTable tensors(weights.description);
  for (const std::string& name : weights.names) add_safetensors(tensors, files.open(name));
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
