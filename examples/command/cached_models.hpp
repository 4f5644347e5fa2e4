#pragma once

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "chaku/formats/hub_cache.hpp"
#include "common/strings.hpp"

namespace programs::command {

struct CachedModel {
  std::string suffix;  ///< that names it after "owner/repository"
  const char* format;
  /// In the snapshot. The first stands for the model, as in `select_files`.
  std::vector<std::string> files;
};

/// The models in one of a repository's snapshots that -m would load from there, and not from another.
inline std::vector<CachedModel> models_loaded_from(const chaku::hub::Name& name,
                                                   const std::filesystem::path& snapshot) {
  const std::vector<std::string> files = chaku::hub::files_in(snapshot);
  const auto has = [&](const std::string& file) { return std::ranges::count(files, file) > 0; };
  const auto is_loaded = [&](const std::string& file) {
    return chaku::hub::snapshot_with({name.owner, name.repository, "", file}) == snapshot;
  };
  std::vector<CachedModel> models;
  for (const chaku::hub::Gguf& model : chaku::hub::gguf_models(files)) {
    if (is_loaded(model.parts.front())) models.push_back({model.suffix, "GGUF", model.parts});
  }
  std::set<std::string> folders{""};
  if (!has("modules.json")) {  // whose folders are parts of one model
    for (const std::string& file : files) folders.insert(file.substr(0, file.rfind('/') + 1));
  }
  for (const std::string& folder : folders) {
    const std::string path = folder.substr(0, folder.size() - 1);
    if (!chaku::hub::has_safetensors_model(files, folder) || !is_loaded(path)) continue;
    const bool is_adapter = has(folder + "adapter_model.safetensors") && !has(folder + "model.safetensors") &&
                            !has(folder + "model.safetensors.index.json");
    const std::string config = concat(folder, has(folder + "config.json") ? "" : "adapter_", "config.json");
    models.push_back({path.empty() ? "" : '/' + path, is_adapter ? "LoRA adapter" : "safetensors", {config}});
    for (const std::string& file : files) {
      if (file != config && file.starts_with(folder) && !file.ends_with(".gguf")) models.back().files.push_back(file);
    }
  }
  return models;
}

}  // namespace programs::command
