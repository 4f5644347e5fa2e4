#include "command/pull/selection.hpp"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <string>

#include "command/byte_size.hpp"
#include "common/strings.hpp"

namespace programs::command {
namespace {

using Paths = std::vector<std::string>;

constexpr const char* index_name = "model.safetensors.index.json";

/// The library ignores such files.
bool is_hidden(const std::string& path) { return ('/' + path).find("/.") != std::string::npos; }

/// The files of a Hugging Face folder, chosen as the library chooses them from one on disk.
class FolderSelection {
 public:
  /// `folder` is empty, or ends in a slash.
  FolderSelection(Repository& repository, const CacheEntry& cache, const std::string& folder)
      : repository_(repository), cache_(cache), folder_(folder) {}

  /// `chosen` is a file in the folder that the user named, or is empty.
  Paths select(const std::string& chosen) {
    add(chosen);
    for (const char* name : {"config.json", "adapter_config.json"}) add(name);
    for (const char* name : {"config_sentence_transformers.json", "sentence_bert_config.json"}) add(name);
    for (const std::string_view name : chaku::hub::companion_names) add(std::string(name));
    add("adapter_model.safetensors");
    const bool chose_weights = chosen.ends_with(".safetensors") && chosen.find("-of-0") == std::string::npos;
    if (!chose_weights && find("config.json") != nullptr) add_weights();
    add_modules();
    return paths_;
  }

 private:
  const RemoteFile* find(const std::string& name) const {
    const auto found = repository_.files().find(folder_ + name);
    return found == repository_.files().end() ? nullptr : &found->second;
  }

  nlohmann::json read_json(const RemoteFile& file) {
    if (!cache_.has(file)) return repository_.read_json(file);
    nlohmann::json value = nlohmann::json::parse(std::ifstream(cache_.path_of(file)), nullptr, false);
    require(!value.is_discarded(), cache_.path_of(file).string(), " cannot be read as JSON. Remove it, and pull again");
    return value;
  }

  /// Returns whether the folder has that file.
  bool add(const std::string& name) {
    if (find(name) != nullptr && std::ranges::count(paths_, folder_ + name) == 0) paths_.push_back(folder_ + name);
    return find(name) != nullptr;
  }

  void add_weights() {
    if (add("model.safetensors")) return;
    std::set<std::string> names = listed_shards();
    // Converters often copy the index of their source, and the library then takes the shards that there are.
    if (names.empty() || !std::ranges::all_of(names, [&](auto& name) { return find(name); })) names = other_weights();
    std::string list;
    for (const std::string& name : names) {
      add(name);
      list += concat("\n  ", repository_.id(), '/', printable(folder_ + name));
    }
    require(names.size() <= 1 || find(index_name), repository_.id(), " has ", names.size(),
            " safetensors files and no index of them. Name the one that holds the whole model:", list);
  }

  std::set<std::string> other_weights() const {
    std::set<std::string> names;
    for (const auto& [path, file] : repository_.files()) {
      const std::string name = path.starts_with(folder_) && !is_hidden(path) ? path.substr(folder_.size()) : "";
      const bool is_copy_or_adapter = name.starts_with("consolidated") || name.starts_with("adapter_");
      if (name.ends_with(".safetensors") && name.find('/') == std::string::npos && !is_copy_or_adapter)
        names.insert(name);
    }
    return names;
  }

  std::set<std::string> listed_shards() {
    std::set<std::string> shards;
    if (!add(index_name)) return shards;
    const nlohmann::json index = read_json(*find(index_name));
    require(index.contains("weight_map"), repository_.id(), ": ", index_name, " has no weight_map");
    for (const nlohmann::json& shard : index["weight_map"]) {
      if (shard.is_string()) shards.insert(shard.get<std::string>());
    }
    return shards;
  }

  /// Those of sentence-transformers: the pooling, and any projections.
  void add_modules() {
    const RemoteFile* const list = find("modules.json");
    if (list == nullptr) return;
    for (const nlohmann::json& module : read_json(*list)) {
      if (!module.contains("path") || !module["path"].is_string()) continue;
      for (const char* name : {"/config.json", "/model.safetensors"}) add(module["path"].get<std::string>() + name);
    }
  }

  Repository& repository_;
  const CacheEntry& cache_;
  std::string folder_;
  Paths paths_;
};

/// A line for each, with its name and its size.
std::string choices(const Repository& repository, const std::vector<chaku::hub::Gguf>& models) {
  std::string lines;
  for (const chaku::hub::Gguf& model : models) {
    double bytes = 0;
    for (const std::string& part : model.parts) bytes += static_cast<double>(repository.files().at(part).size);
    lines += concat("\n  ", repository.id(), printable(model.suffix), "  (", byte_size(bytes), ')');
  }
  return lines;
}

/// A line for each folder that holds a model or an adapter.
std::string folder_choices(const Repository& repository, const Paths& paths) {
  std::set<std::string> folders;
  for (const std::string& path : paths) {
    if (path.ends_with("config.json")) folders.insert(path.substr(0, path.rfind('/') + 1));
  }
  std::string lines;
  for (const std::string& folder : folders) {
    if (chaku::hub::has_safetensors_model(paths, folder))
      lines += concat("\n  ", repository.id(), '/', printable(folder));
  }
  return lines;
}

Paths select_gguf(const Repository& repository, const chaku::hub::Name& name, const Paths& paths) {
  const std::vector<chaku::hub::Gguf> all = chaku::hub::gguf_models(paths);
  std::vector<chaku::hub::Gguf> matches = all;
  std::erase_if(matches, [&](const chaku::hub::Gguf& model) {
    if (name.file.empty()) return !name.tag.empty() && model.tag != name.tag;
    return std::ranges::count(model.parts, name.file) == 0;
  });
  if (matches.size() == 1) return matches.front().parts;
  require(matches.empty(), name.id(), " has ", matches.size(), " GGUF models", name.tag.empty() ? "" : " of that type",
          ". Name one:", choices(repository, matches));
  require(all.empty(), name.id(), " has no model ", name.tag, name.file, ". It has:", choices(repository, all));
  require(!chaku::hub::has_safetensors_model(paths), name.id(), " has no ", name.file.empty() ? "GGUF file" : name.file,
          ". Its name alone gives its safetensors model, which `chaku quantize` can write as a GGUF file");
  const std::string folders = folder_choices(repository, paths);
  require(folders.empty(), name.id(), " keeps its models in folders. Name one:", folders);
  throw std::runtime_error(name.id() +
                           " has no model that chaku reads: neither a config.json with safetensors weights, "
                           "nor a whole GGUF model. Look on the hub for a conversion to one of those");
}

Paths select_paths(Repository& repository, const CacheEntry& cache, const chaku::hub::Name& name) {
  Paths paths;
  for (const auto& [path, file] : repository.files()) {
    if (!is_hidden(path)) paths.push_back(path);
  }
  if (name.tag.empty() && !name.file.ends_with(".gguf")) {
    const bool is_file = repository.files().contains(name.file);
    const std::string path = is_file || name.file.empty() ? name.file : name.file + '/';
    const std::string folder = path.substr(0, path.rfind('/') + 1);
    if (chaku::hub::has_safetensors_model(paths, folder)) {
      Paths selected = FolderSelection(repository, cache, folder).select(path.substr(folder.size()));
      require(chaku::hub::has_safetensors_model(selected, folder), name.id(), " has no adapter_model.safetensors");
      return selected;
    }
  }
  return select_gguf(repository, name, paths);
}

}  // namespace

std::vector<RemoteFile> select_files(Repository& repository, const CacheEntry& cache, const chaku::hub::Name& name) {
  std::vector<RemoteFile> files;
  for (const std::string& path : select_paths(repository, cache, name)) files.push_back(repository.files().at(path));
  return files;
}

}  // namespace programs::command
