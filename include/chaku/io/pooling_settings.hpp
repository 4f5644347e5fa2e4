#pragma once

#include <string>
#include <string_view>

#include "chaku/io/gguf.hpp"
#include "chaku/io/json_object.hpp"
#include "chaku/io/model_files.hpp"
#include "chaku/model/config.hpp"

// How an embedding model's files say to pool. Only `embed` minds, so a fault here is kept for it, and the model loads.
namespace chaku::detail {

inline constexpr std::string_view choose_pooling =
    "chaku pools by the last token or the mean: name one in EmbedOptions::pooling to get that instead";

/// sentence-transformers gives the mode by name, or in older files as a switch for each.
[[gnu::cold]] inline Pooling read_pooling_mode(const File& file) {
  const JsonDocument document = read_json(file, max_config_values);
  const JsonObject json(document.root, file.name());
  std::vector<std::string> modes =
      json.get<std::vector<std::string>>("pooling_mode").value_or(std::vector<std::string>());
  constexpr std::string_view prefix = "pooling_mode_";
  for (const auto& item : document.root.items()) {
    if (!json.has("pooling_mode") && item.key().starts_with(prefix) && json.get<bool>(item.key()) == true) {
      modes.push_back(item.key().substr(prefix.size()));
    }
  }
  if (modes.size() > 1) refuse(file.name(), "pooling in several modes at once", choose_pooling);
  if (modes.empty() || modes.front() == "mean" || modes.front() == "mean_tokens") return Pooling::mean;
  if (modes.front() != "lasttoken") refuse(file.name(), "the pooling mode " + in_quotes(modes.front()), choose_pooling);
  return Pooling::last_token;
}

/// modules.json lists what follows the model, each with the folder of its own config.json.
[[gnu::cold]] inline PoolingSettings read_hf_pooling(const ModelFiles& files) try {
  const auto list = files.find("modules.json");
  if (!list) return {};
  const std::string text = list->contents(max_json_bytes);
  const std::string_view array = std::string_view(text).substr(text.starts_with("\uFEFF") ? 3 : 0);
  const JsonDocument document = parse_json(concat("{\"modules\":", array, "}"), list->name(), max_config_values);
  PoolingSettings settings{.normalize = false};
  for (const Json& entry : field(document.root, "modules")) {
    const JsonObject module(entry, list->name());
    const std::string type = module.at<std::string>("type");
    if (type.ends_with(".Pooling")) {
      const std::string folder = module.at<std::string>("path");
      if (folder.empty() || folder.front() == '.' || folder.find('/') != std::string::npos) {
        reject_damaged(*list, in_quotes(folder), " is not the name of a folder beside it");
      }
      settings.method = read_pooling_mode(files.open(folder + "/config.json"));
    } else if (type.ends_with(".Normalize")) {
      settings.normalize = true;
    } else if (!type.ends_with(".Transformer")) {
      refuse(list->name(), "the module " + in_quotes(type), choose_pooling);
    }
  }
  return settings;
} catch (const Error& error) {
  return {.problem = error.what()};
}

/// llama.cpp numbers its types: 0 for none, then mean, first token, last token and a reranker's.
[[gnu::cold]] inline PoolingSettings read_gguf_pooling(const Gguf& gguf, std::string_view architecture) try {
  const std::string key = concat(architecture, ".pooling_type");
  const double type = gguf.number(key).value_or(0);
  if (type != 0 && type != 1 && type != 3) refuse(gguf.file().name(), concat(key, " = ", type), choose_pooling);
  return {.method = type == 1 ? Pooling::mean : Pooling::last_token};
} catch (const Error& error) {
  return {.problem = error.what()};
}

}  // namespace chaku::detail
