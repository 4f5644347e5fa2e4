#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "chaku/base/handle.hpp"
#include "chaku/io/file_config.hpp"
#include "chaku/io/lora_changes.hpp"
#include "chaku/io/lora_merge.hpp"
#include "chaku/io/pooling_settings.hpp"
#include "chaku/io/suggested_sampling.hpp"

// Applies a LoRA adapter to a plan: to its tensors, its vocabulary's size and its settings.
namespace chaku::detail {

/// Cut short, or padded with zeros.
inline Tensor with_height(const Tensor& tensor, int rows) {
  if (rows == tensor.rows) return tensor;
  const auto read = [=](int first, int count, std::byte* out) {
    std::memset(out, 0, count * tensor.row_bytes());
    if (first < tensor.rows) tensor.read(first, std::min(count, tensor.rows - first), out);
  };
  return {.format = tensor.format,
          .rows = rows,
          .cols = tensor.cols,
          .read = read,
          .name = tensor.name,
          .scale = tensor.scale};
}

/// Only F32 takes an update without rounding it. Beside any other format, the update is kept as it is.
[[gnu::cold]] inline Tensor adapted(const Tensor& base, const TensorChange& change, const PlannedTensor& target,
                                    std::optional<Format> quantize) {
  Tensor weights = change.replacement.value_or(change.shared.value_or(with_height(base, target.rows)));
  if (!change.update) return weights;
  if (!target.is_matrix() || target.held_format(weights.format, quantize) == Format::f32)
    return merged(weights, change.update, Format::f32);
  weights.update = change.update;
  return weights;
}

/// What releases that merged every update made of the tensor, or null if that is `now`.
[[gnu::cold]] inline std::shared_ptr<const MergedTensor> as_once_merged(const Tensor& base, const TensorChange& change,
                                                                        const PlannedTensor& target,
                                                                        std::optional<Format> quantize,
                                                                        const Tensor& now) {
  Tensor weights = change.replacement.value_or(base);
  const Format format = quantize || target.kind == TensorRequest::exact_matrix ? Format::f32
                        : info(base.format).is_float()                         ? base.format
                                                                               : Format::q8_0;
  if (change.update) weights = merged(weights, change.update, format);
  const Format held = target.held_format(weights.format, quantize);
  const bool is_same = !change.shared && !now.update && weights.format == now.format;
  return is_same ? nullptr : make_handle<const MergedTensor>(MergedTensor{weights, held});
}

/// In PEFT, a tied pair has one matrix and the embedding's trained tokens in common, but no factors and no copy.
/// Returns whether one matrix can still serve as both.
[[gnu::cold]] inline bool share_between_tied(const LoraAdapter& adapter, TensorChange& embedding,
                                             TensorChange& output) {
  const bool has_tokens = embedding.update && !embedding.update->left;
  if (has_tokens && output.update && output.update->left) {
    refuse(adapter.name(), "trainable_token_indices with LoRA on a tied lm_head",
           "Merge it with PEFT's merge_and_unload");
  }
  if (output.empty() && !embedding.replacement && (has_tokens || !embedding.update)) return true;
  if (has_tokens && !output.update) output.update = embedding.update;
  if (!output.replacement && !embedding.is_copy) output.shared = embedding.replacement;
  if (!embedding.replacement && !output.is_copy) embedding.shared = output.replacement;
  return false;
}

/// Throws unless the adapter gives the matrix a row for each token that the base model lacks.
[[gnu::cold]] inline void check_new_rows(const LoraAdapter& adapter, const TensorChange& change, const char* module,
                                         int base_vocab, int vocab) {
  if (vocab <= base_vocab || change.replacement || change.shared) return;
  std::vector<bool> is_given(vocab);
  for (std::size_t i = 0; change.update && i < change.update->replaced.size(); ++i)
    is_given[change.update->replaced[i]] = true;
  if (std::find(is_given.begin() + base_vocab, is_given.end(), false) == is_given.end()) return;
  fail(ErrorCode::bad_file, adapter.name(), " is for a vocabulary of ", vocab, " tokens, and this model has ",
       base_vocab, ". It lacks the new tokens' rows of ", module,
       ": load the resized model that it was trained on, or train it with ", module, " in modules_to_save");
}

/// An adapter's generation_config.json, and its modules.json for embeddings, take the place of the model's.
[[gnu::cold]] inline void read_adapter_settings(const ModelFiles& files, Config& config) {
  std::int64_t bos = config.bos_token.value_or(-1);
  std::vector<std::int64_t> ends(config.end_tokens.begin(), config.end_tokens.end());
  if (const auto file = files.find("generation_config.json")) {
    const JsonDocument document = read_json(*file, config_limits);
    const JsonObject json(document.root, file->name());
    bos = json.get<std::int64_t>("bos_token_id").value_or(bos);
    ends = json.get<std::vector<std::int64_t>>("eos_token_id").value_or(ends);
    config.sampling = read_hf_sampling(json, config.shape.vocab);
  }
  config.bos_token.reset();
  config.end_tokens.clear();
  set_special_tokens(config, bos, ends);
  if (files.find("modules.json")) config.pooling = read_hf_pooling(files);
}

/// Throws unless the adapter is for a model of the base's shape, and every tensor of it has a use.
[[gnu::cold]] inline ModelPlan with_lora(const ModelPlan& base, const ModelFiles& files,
                                         std::optional<Format> quantize) {
  const LoraAdapter adapter(files);
  const int base_vocab = base.config.shape.vocab;
  Config untied = base.config;
  untied.tied_output = false;
  untied.shape.vocab = adapter.vocab_for(base_vocab);
  validate_from(adapter.name(), untied);
  read_adapter_settings(files, untied);
  ModelPlan plan(base.family, std::move(untied));
  Config& config = plan.config;

  std::vector<TensorChange> changes(plan.tensors.size());
  ChangeFinder finder(adapter, plan);
  int adapted_layers = 0;  // up to the last whose attention it changes
  int layers = 0;          // and the last that has attention
  for (std::size_t i = 0; i < changes.size(); ++i) {
    const PlannedTensor& tensor = plan.tensors[i];
    if (tensor.name.starts_with(mtp_scope)) continue;  // PEFT never sees it
    changes[i] = finder.find(tensor);
    if (tensor.name.find(".self_attn.") == std::string::npos) continue;
    layers = tensor.layer + 1;
    if (changes[i].update) adapted_layers = layers;
  }
  finder.check_all_are_used();
  if (adapter.covers_all_layers() && adapted_layers != 0 && adapted_layers != layers) {
    adapter.reject_other_base("its layers end at ", adapted_layers - 1, ", and this model's at ", layers - 1);
  }
  config.tied_output = base.config.tied_output && share_between_tied(adapter, changes.front(), changes.back());
  check_new_rows(adapter, changes.front(), "embed_tokens", base_vocab, config.shape.vocab);
  if (config.tied_output) {
    plan.indices.erase(plan.tensors.back().name);
    plan.tensors.pop_back();
  } else {
    check_new_rows(adapter, changes.back(), "lm_head", base_vocab, config.shape.vocab);
  }

  const bool has_old_sessions = adapter.has_only_modules() && config.shape.vocab == base_vocab;
  for (std::size_t i = 0; i < plan.tensors.size(); ++i) {
    PlannedTensor& tensor = plan.tensors[i];
    const PlannedTensor* const own = base.find(tensor.name);  // an output matrix that was tied has none
    const Tensor& stored = (own != nullptr ? *own : base.tensors.front()).source;
    if (const TensorChange& change = changes[i]; change.update && change.transposed_heads > 0) {
      tensor.source = merged_by_head(change.replacement.value_or(stored), *change.update, change.transposed_heads);
      tensor.kind = TensorRequest::exact_matrix;
      continue;
    }
    tensor.source = adapted(stored, changes[i], tensor, quantize);
    if (has_old_sessions) tensor.source.merged = as_once_merged(stored, changes[i], tensor, quantize, tensor.source);
  }
  return plan;
}

}  // namespace chaku::detail
