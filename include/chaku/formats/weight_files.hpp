#pragma once

#include <string>
#include <vector>

#include "chaku/formats/json_file.hpp"
#include "chaku/formats/model_files.hpp"

// Which files of a Hugging Face folder hold the model's weights.
namespace chaku::detail {

/// Says what a folder holds in place of transformers' safetensors.
[[noreturn, gnu::cold]] inline void reject_folder_without_weights(const ModelFiles& files) {
  if (files.find("adapter_config.json")) {
    refuse(files.name(), "a LoRA adapter without its base model",
           "Merge it as that loads, with --lora, which is LoadOptions::lora in the API");
  }
  if (files.find("params.json")) {
    refuse(files.name(), "a model in Meta's or Mistral's own layout (params.json)",
           "Download the model's transformers version, which has config.json and model.safetensors, or a GGUF file");
  }
  for (const char* suffix : {".bin", ".pth", ".pt"}) {
    for (const std::string& name : files.list(suffix)) {
      if (name == "training_args.bin") continue;
      refuse(files.name(), concat("a PyTorch pickle (", printable(name), ")"),
             "Download the model's safetensors or GGUF files, or write safetensors with transformers' save_pretrained");
    }
  }
  fail(ErrorCode::bad_file, files.name(),
       " has no weights: no model.safetensors, model.safetensors.index.json or .gguf ",
       "file. Download all of the model's files, as `chaku pull` and `hf download` do");
}

[[gnu::cold]] inline std::vector<std::string> read_shard_names(const File& index) {
  const JsonFile file(index);
  const Json* const listed = find_member(file.object().as<Json>(), "weight_map");
  if (listed == nullptr) reject_damaged(index, "it has no weight_map");
  const JsonObject map(*listed, concat(index.name(), ", weight_map"));
  std::vector<std::string> names = map.keys();
  for (std::string& name : names) name = map.at<std::string>(name);
  names = sorted_once_each(names);
  for (const std::string& name : names) {
    const auto is_forbidden = [](unsigned char c) { return c < ' ' || c == 0x7f || c == '/'; };
    if (name.empty() || name.size() > 255 || any_of(name, is_forbidden)) {
      reject_damaged(index, "the shard ", in_quotes(name), " is not the name of a file in the same folder");
    }
  }
  return names;
}

/// Without the files of another layout or of an adapter.
[[gnu::cold]] inline std::vector<std::string> only_model_weights(std::vector<std::string> names) {
  erase_where(names, [](const auto& name) { return name.starts_with("consolidated") || name.starts_with("adapter_"); });
  return names;
}

/// Whether these sorted names are shards 1 to N of one set, and nothing else.
[[gnu::cold]] inline bool are_all_shards_of_one_set(const std::vector<std::string>& names) {
  const auto split = SplitName::parse(names.front(), ".safetensors");
  if (!split || split->count != std::ssize(names)) return false;
  for (int number = 1; number <= split->count; ++number) {
    if (names[number - 1] != split->part(number)) return false;
  }
  return true;
}

struct WeightFiles {
  std::vector<std::string> names;  ///< sorted
  std::string description;         ///< what messages say lacks a tensor
};

/// Tools that convert a model often copy the index of its source. So where an index names none of the folder's files,
/// and those are one whole set of shards, they are the model.
[[gnu::cold]] inline WeightFiles follow_index(const ModelFiles& files, const File& index) {
  const std::vector<std::string> listed = read_shard_names(index);
  const std::vector<std::string> present = only_model_weights(files.list(".safetensors"));
  std::vector<std::string> unlisted = present;
  erase_where(unlisted, [&](const std::string& name) { return includes(listed, name); });
  if (unlisted.empty()) return {listed, files.name()};
  auto missing = listed.begin();
  while (missing != listed.end() && files.find(*missing)) ++missing;
  if (missing == listed.end()) {
    return {listed, concat(index.name(), ", which does not list ", printable(unlisted.front()), ",")};
  }
  if (unlisted.size() == present.size() && are_all_shards_of_one_set(present)) return {present, files.name()};
  index.reject(
      "lists ", printable(*missing), ", which is missing, and does not list ", printable(unlisted.front()),
      ", which is there: it may be the index of another model. Download this model's index and all its shards, ",
      "or name the one safetensors file that holds the whole model");
}

/// As in transformers, a whole model comes before an index. A file that the caller named is never ignored.
[[gnu::cold]] inline WeightFiles find_weight_files(const ModelFiles& files) {
  const std::string& chosen = files.chosen();
  if (chosen.ends_with(".index.json")) return {read_shard_names(files.open(chosen)), files.name()};
  const bool chose_weights = chosen.ends_with(".safetensors");
  if (!chose_weights && files.find("model.safetensors")) return {{"model.safetensors"}, files.name()};
  const auto is_shard = [](const std::string& name) { return name.find("-of-0") != std::string::npos; };
  const auto index = files.find("model.safetensors.index.json");
  if (index && (!chose_weights || is_shard(chosen) || includes(read_shard_names(*index), chosen))) {
    WeightFiles shards = follow_index(files, *index);
    if (!chose_weights || includes(shards.names, chosen)) return shards;
    index->reject("does not list ", printable(chosen), ": it is the index of another model. Download this one's");
  }
  const auto others = only_model_weights(chose_weights ? std::vector{chosen} : files.list(".safetensors"));
  if (others.empty()) reject_folder_without_weights(files);
  if (others.size() > 1 || is_shard(others.front())) {
    fail(ErrorCode::bad_file, files.name(), " lacks model.safetensors.index.json, which lists a model's shards. ",
         "Download it, or name the one safetensors file that holds the whole model");
  }
  return {{others.front()}, files.name()};
}

}  // namespace chaku::detail
