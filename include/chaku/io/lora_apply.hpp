#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "chaku/io/checkpoint.hpp"
#include "chaku/io/format_after_load.hpp"
#include "chaku/io/lora_changes.hpp"
#include "chaku/io/lora_merge.hpp"
#include "chaku/io/pooling_settings.hpp"
#include "chaku/io/suggested_sampling.hpp"

// Applies a LoRA adapter to a checkpoint: to its tensors, its vocabulary's size and its settings.
namespace chaku::detail {

/// Cut short, or padded with zeros.
inline Tensor with_height(const Tensor& tensor, int rows) {
  if (rows == tensor.rows) return tensor;
  const auto read = [=](int first, int count, std::byte* out) {
    std::memset(out, 0, count * tensor.row_bytes());
    if (first < tensor.rows) tensor.read(first, std::min(count, tensor.rows - first), out);
  };
  return {tensor.format, rows, tensor.cols, read, tensor.name};
}

/// Only F32 takes an update without rounding it. Beside any other format, the update is kept as it is.
[[gnu::cold]] inline Tensor adapted(const Tensor& base, const PartChange& change, const Part& part,
                                    std::optional<Format> quantize) {
  Tensor weights = change.replacement.value_or(change.shared.value_or(with_height(base, part.rows)));
  if (!change.update) return weights;
  if (format_after_load(part, weights.format, quantize) == Format::f32)
    return merged(weights, change.update, Format::f32);
  weights.update = change.update;
  return weights;
}

/// What releases that merged every update made of the part, or null if that is `now`.
[[gnu::cold]] inline std::shared_ptr<const MergedTensor> as_once_merged(const Tensor& base, const PartChange& change,
                                                                        const Part& part,
                                                                        std::optional<Format> quantize,
                                                                        const Tensor& now) {
  Tensor weights = change.replacement.value_or(base);
  const Format format = quantize || part.kind == PartKind::router ? Format::f32
                        : info(base.format).is_float()            ? base.format
                                                                  : Format::q8_0;
  if (change.update) weights = merged(weights, change.update, format);
  const Format held = format_after_load(part, weights.format, quantize);
  const bool is_same = !change.shared && !now.update && weights.format == now.format;
  return is_same ? nullptr : std::make_shared<const MergedTensor>(MergedTensor{weights, held});
}

/// In PEFT, a tied pair has one matrix and the embedding's trained tokens in common, but no factors and no copy.
/// Returns whether one matrix can still serve as both.
[[gnu::cold]] inline bool share_between_tied(const LoraAdapter& adapter, PartChange& embedding, PartChange& output) {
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
[[gnu::cold]] inline void check_new_rows(const LoraAdapter& adapter, const PartChange& change, const char* module,
                                         int base_vocab, int vocab) {
  if (vocab <= base_vocab || change.replacement || change.shared) return;
  std::set<int> given;
  if (change.update) given.insert(change.update->replaced.begin(), change.update->replaced.end());
  if (std::distance(given.lower_bound(base_vocab), given.end()) == vocab - base_vocab) return;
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

/// Throws unless the adapter is for a model of the checkpoint's shape, and every tensor of it has a use.
[[gnu::cold]] inline void apply_lora(const ModelFiles& files, std::optional<Format> quantize, Checkpoint& checkpoint) {
  const LoraAdapter adapter(files);
  Config& config = checkpoint.config;
  const bool was_tied = std::exchange(config.tied_output, false);
  const int base_vocab = std::exchange(config.shape.vocab, adapter.vocab_for(config.shape.vocab));
  validate_from(adapter.name(), config);
  read_adapter_settings(files, config);

  using Key = std::array<int, 4>;
  std::map<Key, PartChange> changes;
  const auto key = [](const Part& part) {
    return Key{static_cast<int>(part.kind), part.layer, part.expert, part.is_bias ? 1 : 0};
  };
  ChangeFinder finder(adapter, config);
  int layers = 0;  // up to the last whose attention it changes
  const std::vector<Part> parts = parts_of(config);
  for (const Part& part : parts) {
    const PartChange& change = changes[key(part)] = finder.find(part);
    if (change.update && part.kind >= PartKind::q && part.kind <= PartKind::o) layers = part.layer + 1;
  }
  finder.check_all_are_used();
  if (adapter.covers_all_layers() && layers != 0 && layers != config.shape.layers) {
    adapter.reject_other_base("its layers end at ", layers - 1, ", and this model's at ", config.shape.layers - 1);
  }
  PartChange& embedding = changes[key(parts.front())];
  PartChange& output = changes[key(parts.back())];
  config.tied_output = was_tied && share_between_tied(adapter, embedding, output);
  check_new_rows(adapter, embedding, "embed_tokens", base_vocab, config.shape.vocab);
  if (!config.tied_output) check_new_rows(adapter, output, "lm_head", base_vocab, config.shape.vocab);

  const bool has_old_sessions = adapter.has_only_modules() && config.shape.vocab == base_vocab;
  checkpoint.source = [=, stored = checkpoint.source](const Part& part) {
    Part held = part;
    if (was_tied && part.kind == PartKind::output) held.kind = PartKind::embedding;
    if (part.layer < 0 && part.is_matrix()) held.rows = base_vocab;
    const Tensor base = stored(held);
    const PartChange& change = changes.at(key(part));
    Tensor tensor = adapted(base, change, part, quantize);
    if (has_old_sessions) tensor.merged = as_once_merged(base, change, part, quantize, tensor);
    return tensor;
  };
}

}  // namespace chaku::detail
