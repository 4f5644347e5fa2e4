#pragma once

#include <cmath>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/formats/gguf_tensors.hpp"
#include "chaku/formats/safetensors.hpp"
#include "chaku/formats/weight_files.hpp"
#include "chaku/io/gguf_config.hpp"
#include "chaku/io/hf_config.hpp"
#include "chaku/io/tensor_names.hpp"

// From a GGUF file or a Hugging Face folder to a plan whose tensors are in those files.
namespace chaku::detail {

[[gnu::cold]] inline ModelPlan plan_from(const std::string& file, const FileConfig& settings) {
  try {
    return {settings.family, settings.config};
  } catch (const Error& error) {
    blame_file(file, error);
  }
}

/// GGUF's NAME.scale multiplies the matrix NAME.weight, with one value for each expert. Its NAME.input_scale is for
/// GPUs that round activations. `names` has the name of each of the plan's tensors, which `stored` no longer holds: so
/// a NAME.scale that the family asks for itself is not taken here.
[[gnu::cold]] inline void take_gguf_scales(TensorTable& stored, std::span<const std::string> names, ModelPlan& plan) {
  std::vector<std::string> used;
  for (std::size_t i = 0; i < names.size(); ++i) {
    PlannedTensor& tensor = plan.tensors[i];
    if (!tensor.is_matrix() || tensor.kind == TensorRequest::table || !names[i].ends_with(".weight")) continue;
    const std::string module = names[i].substr(0, names[i].rfind('.'));
    stored.erase(module + ".input_scale");
    if (!stored.has(module + ".scale")) continue;
    used.push_back(module + ".scale");
    const bool is_stacked = module.ends_with("_exps");
    const int count = is_stacked ? plan.config.experts.count : 1;
    const Tensor scales = stored.get({used.back(), {static_cast<std::uint64_t>(count)}}, 1, count);
    tensor.source.scale = read_floats(scales, 0, 1)[is_stacked ? tensor.expert : 0];
    if (!std::isfinite(tensor.source.scale)) reject_damaged(stored.file(used.back()), used.back(), " is not finite");
  }
  for (const std::string& name : used) stored.erase(name);
}

/// Gives each of the plan's tensors its source. Throws unless the files hold exactly those: one that is left over
/// stands for a step that chaku would skip.
[[gnu::cold]] inline void find_sources(TensorTable& stored, const TensorLocator& locator, ModelPlan& plan) {
  std::vector<std::string> used;
  for (PlannedTensor& tensor : plan.tensors) {
    const std::vector<TensorSlice> slices = locator.slices(tensor);
    const TensorSlice* chosen = nullptr;
    for (const TensorSlice& slice : slices) {
      if (!stored.has(slice.name)) continue;
      tensor.source = stored.get(slice, tensor.rows, tensor.cols);
      if (chosen != nullptr) stored.file(slice.name).reject("holds both ", slice.name, " and its part ", chosen->name);
      chosen = &slice;
    }
    if (chosen == nullptr) {
      std::string others;
      for (std::size_t i = 1; i < slices.size(); ++i) others += concat(i > 1 ? " or " : "", slices[i].name);
      stored.reject_missing(slices.front().name, others);
    }
    used.push_back(chosen->name);
  }
  for (const std::string& name : used) stored.erase(name);
  if (locator.is_gguf()) take_gguf_scales(stored, used, plan);
  for (const std::string& name : stored.names()) {
    if (locator.is_ignored(name)) continue;
    refuse(stored.file(name).name(), concat("the tensor ", printable(name)),
           concat("A ", plan.config.family, " model with these settings has no use for it, and would answer wrongly ",
                  "without it. Check that the weights and the settings are those of one model"));
  }
}

/// In F32.
[[gnu::cold]] inline Tensor decoded(const Tensor& tensor, Family::Decoding decode) {
  const auto read = [tensor, decode](int first, int count, std::byte* out) {
    std::vector<float> floats = read_floats(tensor, first, count);
    for (float& value : floats) {
      const float stored = std::exchange(value, decode(value));
      if (!std::isfinite(value))
        fail(ErrorCode::bad_file, tensor.name, " holds ", stored, ", which is out of its range");
    }
    std::memcpy(out, floats.data(), sizeof(float) * floats.size());
  };
  return {Format::f32, tensor.rows, tensor.cols, read, tensor.name};
}

[[gnu::cold]] inline ModelPlan open_gguf(const ModelFiles& files, Families families, bool wants_mtp = false) {
  const Gguf gguf(files.gguf_file());
  check_split_name(files, gguf);
  const FamilyType& type = read_gguf_family(gguf, families);
  TensorTable tensors = read_gguf_tensors(files, gguf);
  ModelPlan plan = plan_from(files.name(), read_gguf_config(gguf, type, tensors, wants_mtp));
  // No logit depends on these heads, which come after a pooling. If one is left, `embed` refuses that pooling.
  for (const std::string& name : tensors.names()) {
    if (name.starts_with("cls.") || name.starts_with("dense_")) tensors.erase(name);
  }
  find_sources(tensors, TensorLocator::gguf(plan), plan);
  for (PlannedTensor& tensor : plan.tensors) {
    if (const auto decode = plan.family->gguf_decoding(tensor.name)) tensor.source = decoded(tensor.source, decode);
  }
  return plan;
}

/// Drops the MTP layers, but for a first that is wanted. Returns whether there is one left.
[[gnu::cold]] inline bool keep_mtp(TensorTable& tensors, bool is_wanted) {
  for (const std::string& name : tensors.names()) {
    if (name.starts_with("model.mtp.")) tensors.rename(name, name.substr(name.find('.') + 1));
  }
  for (const std::string& name : tensors.names()) {
    if (name.starts_with(is_wanted ? "mtp.layers." : "mtp.") && !(is_wanted && name.starts_with(mtp_layer_scope))) {
      tensors.erase(name);
    }
  }
  return tensors.has_under("mtp.");
}

/// Drops what lies beside the decoder, such as a vision tower, or a value head that training has left: no logit of a
/// text depends on those. Returns the root of the decoder's names, which is where its last norm is.
[[gnu::cold]] inline std::string_view keep_the_decoder(const ModelPlan& plan, TensorTable& tensors) {
  tensors.rename("language_model.lm_head.weight", "lm_head.weight");
  for (const std::string_view root : hf_roots) {
    if (!tensors.has(TensorLocator::hf(plan, root).slices(*plan.find("norm.weight")).front().name)) continue;
    for (const std::string& name : tensors.names()) {
      if (!name.starts_with(root) && !name.starts_with("lm_head.") && !name.starts_with(mtp_scope)) tensors.erase(name);
    }
    return root;
  }
  return hf_roots[0];
}

/// A tied pair may be stored under either name. A file that holds both has each used as it is, as in transformers.
[[gnu::cold]] inline void settle_output_matrix(const ModelFiles& files, const std::string& embedding, Config& config,
                                               TensorTable& tensors) {
  if (config.tied_output) tensors.rename("lm_head.weight", embedding);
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

/// MLX's converter moves a convolution's axes and, in the same step, adds `hf_offset` to the gains. Nothing else shows
/// it.
[[gnu::cold]] inline void refuse_mlx_layout(const ModelPlan& plan, const TensorLocator& locator,
                                            const TensorTable& stored) {
  for (const PlannedTensor& tensor : plan.tensors) {
    if (tensor.shape.size() != 3 || tensor.shape[2] == 1 || plan.family->hf_offset("norm.weight") == 0) continue;
    const std::string name = locator.slices(tensor).front().name;
    if (!stored.has(name) || stored.shape(name) != std::vector{tensor.shape[0], tensor.shape[2], tensor.shape[1]})
      continue;
    refuse(stored.file(name).name(), concat("MLX's layout of the tensor ", name), use_plain_weights);
  }
}

[[gnu::cold]] inline ModelPlan open_folder(const ModelFiles& files, Families families, bool wants_mtp = false) {
  if (!files.find("config.json")) find_weight_files(files);  // can say what the folder holds instead
  const File config_file = files.open("config.json");
  const File generation_file = files.find("generation_config.json").value_or(config_file);
  const JsonFile json(config_file);
  const JsonFile generation(generation_file);
  FileConfig settings = read_hf_config(json.object(), generation.object(), families);

  const WeightFiles weights = find_weight_files(files);
  TensorTable tensors(weights.description);
  for (const std::string& name : weights.names) add_safetensors(tensors, files.open(name));
  tensors.join_mxfp4();
  if (settings.fp8) tensors.join_fp8(*settings.fp8);

  // The tensors settle what config.json leaves in doubt. It may carry switches for biases that its class does not have.
  const ModelPlan claimed = plan_from(config_file.name(), settings);
  settings.config.has_mtp = keep_mtp(tensors, wants_mtp && settings.family->type().traits->has_mtp);
  const std::string_view root = keep_the_decoder(claimed, tensors);
  for (int extra = 0; extra < settings.predicting_layers; ++extra) {
    tensors.erase_under(concat(root, "layers.", claimed.config.shape.layers + extra, "."));
  }
  const auto name_of = [&](const PlannedTensor& tensor) {
    return TensorLocator::hf(claimed, root).slices(tensor).front().name;
  };
  const auto stores = [&](std::string_view suffix) {
    for (const PlannedTensor& tensor : claimed.tensors) {
      if (tensor.name.ends_with(suffix)) return tensors.has(name_of(tensor));
    }
    return false;
  };
  Config& config = settings.config;
  const FamilyTraits& traits = *settings.family->type().traits;
  if (config.o_bias && !traits.attention_bias && !stores("o_proj.bias")) config.qkv_bias = config.o_bias = false;
  if (config.ffn_bias && !traits.mlp_bias && !stores("up_proj.bias")) config.ffn_bias = false;
  settle_output_matrix(files, name_of(claimed.tensors.front()), config, tensors);
  config.pooling = read_hf_pooling(files);

  ModelPlan plan = plan_from(config_file.name(), settings);
  refuse_mlx_layout(plan, TensorLocator::hf(plan, root), tensors);
  find_sources(tensors, TensorLocator::hf(plan, root), plan);
  for (PlannedTensor& tensor : plan.tensors) {
    tensor.source = with_offset(tensor.source, plan.family->hf_offset(tensor.name));
  }
  return plan;
}

}  // namespace chaku::detail
