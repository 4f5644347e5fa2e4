#pragma once

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/formats/hub_names.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/os/file.hpp"
#include "chaku/os/folder.hpp"

// Finds models in the cache that `chaku pull`, `hf download` and transformers fill.
namespace chaku::detail {

/// The path in an environment variable, or an empty string. As in huggingface_hub, a leading ~ is the home, and $NAME
/// and ${NAME} are the values of those variables if they are set.
[[gnu::cold]] inline std::string path_in_variable(const char* variable) {
  constexpr const char* letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  const char* const given = std::getenv(variable);
  std::string path = given != nullptr ? given : "";
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, "$HOME");
  for (std::size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const std::size_t braces = path[at + 1] == '{' ? 1 : 0;
    const std::size_t first = at + 1 + braces;
    const std::string name = path.substr(first, path.find_first_not_of(letters, first) - first);
    const char* const value = braces == 0 || path[first + name.size()] == '}' ? std::getenv(name.c_str()) : nullptr;
    if (value != nullptr) path.replace(at, 1 + name.size() + 2 * braces, value);
    at += value != nullptr ? std::string_view(value).size() : 1;
  }
  return path;
}

[[gnu::cold]] inline std::filesystem::path hub_cache() {
  constexpr const char* choices[][2]{{"HF_HUB_CACHE", ""},  // a variable, and the way on from its folder
                                     {"HUGGINGFACE_HUB_CACHE", ""},
                                     {"HF_HOME", "/hub"},
                                     {"XDG_CACHE_HOME", "/huggingface/hub"},
                                     {"HOME", "/.cache/huggingface/hub"}};
  for (const auto& [variable, below] : choices) {
    if (const std::string path = path_in_variable(variable); !path.empty()) return concat(path, below);
  }
  return ".cache/huggingface/hub";
}

/// The hub ignores the case of a name, so a folder that differs only in that will do.
[[gnu::cold]] inline std::filesystem::path hub_folder(const std::string& owner, const std::string& repository) {
  const std::filesystem::path cache = hub_cache();
  const std::string name = concat("models--", owner, "--", repository);
  std::error_code ignored;
  if (std::filesystem::exists(cache / name, ignored)) return cache / name;
  for (const std::string& other : list_folder(cache.string())) {
    if (in_capitals(other) == in_capitals(name)) return cache / other;
  }
  return cache / name;
}

/// The cached folder of the revision of "owner/repository" that `ref` names, if it is there.
[[gnu::cold]] inline std::optional<std::filesystem::path> hub_snapshot(const std::string& owner,
                                                                       const std::string& repository,
                                                                       const std::string& ref = "main") {
  const std::filesystem::path folder = hub_folder(owner, repository);
  std::error_code ignored;
  const std::filesystem::path reference = folder / concat("refs/", ref);
  if (!std::filesystem::is_regular_file(reference, ignored)) return std::nullopt;
  std::string revision = File(reference).head(200);
  revision.erase(revision.find_last_not_of(" \r\n") + 1);
  std::filesystem::path snapshot = folder / concat("snapshots/", revision);
  if (!is_hub_word(revision) || !std::filesystem::is_directory(snapshot, ignored)) return std::nullopt;
  return snapshot;
}

}  // namespace chaku::detail

namespace chaku::hub {

using detail::path_in_variable;

/// The folder of all repositories.
inline std::filesystem::path cache() { return detail::hub_cache(); }

/// A repository's folder, which need not exist.
inline std::filesystem::path folder_of(const Name& name) { return detail::hub_folder(name.owner, name.repository); }

/// The paths of the files in a folder and its subfolders, relative to it and in any order. A link that
/// leads nowhere is left out.
[[gnu::cold]] inline std::vector<std::string> files_in(const std::filesystem::path& folder) {
  std::vector<std::string> files;
  for (const std::string& name : detail::list_folder(folder.string())) {
    std::error_code ignored;
    if (name.starts_with('.')) continue;
    if (!std::filesystem::is_directory(std::filesystem::symlink_status(folder / name, ignored))) {
      if (std::filesystem::exists(folder / name, ignored)) files.push_back(name);
      continue;
    }
    for (const std::string& file : files_in(folder / name)) files.push_back(detail::concat(name, "/", file));
  }
  return files;
}

/// A later download moves the ref `main` to a snapshot that holds only its own files. So `chaku pull` gives each model
/// a ref of its own in this folder of refs/, which also keeps `hf cache prune` from deleting it.
inline constexpr std::string_view pulled_refs = "chaku/";

/// The snapshots that a repository's models are looked for in: that of `main`, and then those that `chaku pull`
/// filled, the newest first. Those of other branches hold other models.
[[gnu::cold]] inline std::vector<std::filesystem::path> snapshots_of(const Name& name) {
  std::vector<std::filesystem::path> snapshots;
  if (const auto main = detail::hub_snapshot(name.owner, name.repository)) snapshots.push_back(*main);
  const std::filesystem::path folder = folder_of(name) / detail::concat("refs/", pulled_refs);
  const auto time_of = [&](const std::string& ref) {
    std::error_code ignored;
    return std::filesystem::last_write_time(folder / ref, ignored);
  };
  for (std::vector<std::string> refs = files_in(folder); !refs.empty(); refs.pop_back()) {
    for (std::string& ref : refs) {
      if (time_of(ref) > time_of(refs.back())) ref.swap(refs.back());
    }
    const auto snapshot = detail::hub_snapshot(name.owner, name.repository, detail::concat(pulled_refs, refs.back()));
    if (snapshot) snapshots.push_back(*snapshot);
  }
  return snapshots;
}

}  // namespace chaku::hub

namespace chaku::detail {

/// Whether a folder lacks no shard that its index lists. An index that lists none of its files is another model's.
[[gnu::cold]] inline bool has_every_shard(const std::filesystem::path& folder, const std::vector<std::string>& files) {
  if (includes(files, "model.safetensors")) return true;
  if (!includes(files, "model.safetensors.index.json")) {
    for (const std::string& file : files) {
      if (file.find('/') == std::string::npos && SplitName::parse(file, ".safetensors")) return false;
    }
    return true;
  }
  bool has_one = false;
  bool lacks_one = false;
  try {
    const JsonDocument index = read_json(File(folder / "model.safetensors.index.json"), config_limits);
    const auto* const shards = field(index.root, "weight_map").get_ptr<const Json::object_t*>();
    if (shards == nullptr) return false;
    for (const auto& [tensor, shard] : *shards) (includes(files, string_in(shard)) ? has_one : lacks_one) = true;
  } catch (const Error&) {
    return false;  // a damaged index hides no other snapshot
  }
  return !has_one || !lacks_one;
}

/// Whether a snapshot has all the weights of the model in `file`, which is a file, a folder or empty.
[[gnu::cold]] inline bool has_whole_weights(const std::filesystem::path& snapshot, const std::string& file) {
  std::error_code ignored;
  const std::filesystem::path path = snapshot / file;
  if (!std::filesystem::exists(path, ignored)) return false;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  const std::filesystem::path folder = is_folder ? path : path.parent_path();
  const std::vector<std::string> files = hub::files_in(folder);
  if (file.ends_with(".gguf")) {
    const auto split = SplitName::parse(path.filename().native());
    return !split || !parts_from(split->part(1), files).empty();
  }
  if (!hub::has_safetensors_model(files)) return is_folder && !file.empty() && !hub::gguf_models(files).empty();
  return (file.ends_with(".safetensors") && !SplitName::parse(file, ".safetensors")) || has_every_shard(folder, files);
}

/// Whether a model's folder lacks a file that changes what the model does, and that `other` has.
[[gnu::cold]] inline bool lacks_a_companion(const std::filesystem::path& folder, const std::filesystem::path& other) {
  std::error_code ignored;
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json",
                           "modules.json", "1_Pooling/config.json"}) {
    if (std::filesystem::exists(other / name, ignored) && !std::filesystem::exists(folder / name, ignored)) return true;
  }
  return false;
}

}  // namespace chaku::detail

namespace chaku::hub {

/// The first snapshot that has the whole model in `name.file`, or the safetensors model if that is empty. Other tools
/// may fetch only some of a revision's files, so a snapshot that lacks what `chaku pull` fetched is skipped.
[[gnu::cold]] inline std::optional<std::filesystem::path> snapshot_with(const Name& name) {
  const std::filesystem::path file = name.file;
  const std::filesystem::path folder = name.file.ends_with(".safetensors") ? file.parent_path() : file;
  std::optional<std::filesystem::path> pulled;
  for (const std::filesystem::path& ref : {file, folder / "config.json", folder / "adapter_config.json"}) {
    if (!pulled) pulled = detail::hub_snapshot(name.owner, name.repository, detail::concat(pulled_refs, ref.native()));
  }
  for (const std::filesystem::path& snapshot : snapshots_of(name)) {
    const bool is_partial = pulled && detail::lacks_a_companion(snapshot / folder, *pulled / folder) &&
                            detail::has_whole_weights(*pulled, name.file);
    if (!is_partial && detail::has_whole_weights(snapshot, name.file)) return snapshot;
  }
  return std::nullopt;
}

/// The file or folder of this model, if the cache has all its weights. A name without a tag means safetensors if there
/// are any. Throws `bad_file` if the name fits several GGUF models.
[[gnu::cold]] inline std::optional<std::filesystem::path> find(const Name& name) {
  if (const auto snapshot = name.tag.empty() ? snapshot_with(name) : std::nullopt) {
    return name.file.empty() ? *snapshot : *snapshot / name.file;
  }
  if (!name.file.empty()) return std::nullopt;
  for (const std::filesystem::path& snapshot : snapshots_of(name)) {
    std::string file;
    std::string names;
    int count = 0;
    for (const Gguf& model : gguf_models(files_in(snapshot))) {
      if (!name.tag.empty() && model.tag != name.tag) continue;
      file = model.parts.front();
      names += detail::concat(count++ > 0 ? ", " : "", name.id(), model.suffix);
    }
    if (count > 1) detail::fail(ErrorCode::bad_file, "the cache holds ", count, " such GGUF models. Name one: ", names);
    if (count == 1) return snapshot / file;
  }
  return std::nullopt;
}

}  // namespace chaku::hub

namespace chaku::detail {

/// `name` itself if that exists; else the cached copy of the model that has this name on the hub.
[[gnu::cold]] inline std::filesystem::path find_model_path(const std::filesystem::path& name) {
  require(!name.empty(), "no model was named: give a folder, a .gguf file or a Hugging Face name");
  std::error_code error;
  if (std::filesystem::exists(name, error)) return name;
  if (error) fail(ErrorCode::bad_file, name.native(), " cannot be opened: ", error.message());
  const std::optional<hub::Name> model = hub::Name::parse(name);
  if (!model) {
    fail(ErrorCode::bad_file, name.native(), " does not exist. Give a model's folder, a .gguf file, or a Hugging Face ",
         "name such as HuggingFaceTB/SmolLM2-135M-Instruct");
  }
  if (const auto found = hub::find(*model)) return *found;
  // A tokenizer needs no weights, and a reader says what it lacks.
  for (const std::filesystem::path& snapshot : hub::snapshots_of(*model)) {
    const std::filesystem::path path = model->file.empty() ? snapshot : snapshot / model->file;
    if (model->tag.empty() && std::filesystem::exists(path, error)) return path;
  }
  const std::string other_way =
      concat(" or `hf download ", model->id(), model->file.empty() ? "" : " ", model->file, "`");
  fail(ErrorCode::bad_file, name.native(), " does not exist. If it is a path, there is nothing at ",
       std::filesystem::absolute(name, error).native(), ". If it is a Hugging Face name, it is not in the cache at ",
       hub_cache().native(), ": run `chaku pull ", model->text(), "`", model->tag.empty() ? other_way : "");
}

}  // namespace chaku::detail
