#pragma once

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "chaku/formats/hub_names.hpp"
#include "chaku/os/file.hpp"
#include "chaku/os/folder.hpp"

// Finds models in the cache that `chaku pull`, `hf download` and transformers fill.
namespace chaku::detail {

[[gnu::cold]] inline std::filesystem::path hub_cache() {
  constexpr const char* choices[][2]{{"HF_HUB_CACHE", ""},  // a variable, and the way on from its folder
                                     {"HUGGINGFACE_HUB_CACHE", ""},
                                     {"HF_HOME", "/hub"},
                                     {"XDG_CACHE_HOME", "/huggingface/hub"},
                                     {"HOME", "/.cache/huggingface/hub"}};
  const char* const home = std::getenv("HOME");
  for (const auto& [variable, below] : choices) {
    const char* const value = std::getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    const bool is_in_home = home != nullptr && std::string_view(value).starts_with("~/");
    return concat(is_in_home ? home : "", is_in_home ? value + 1 : value, below);
  }
  return ".cache/huggingface/hub";
}

[[gnu::cold]] inline std::filesystem::path hub_folder(const std::string& owner, const std::string& repository) {
  return hub_cache() / concat("models--", owner, "--", repository);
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

/// The folder of all repositories.
inline std::filesystem::path cache() { return detail::hub_cache(); }

/// A repository's folder, which need not exist.
inline std::filesystem::path folder_of(const Name& name) { return detail::hub_folder(name.owner, name.repository); }

/// The paths of the files in a folder and its subfolders, relative to it and in any order.
[[gnu::cold]] inline std::vector<std::string> files_in(const std::filesystem::path& folder) {
  std::vector<std::string> files;
  for (const std::string& name : detail::list_folder(folder.string())) {
    std::error_code ignored;
    if (name.starts_with('.')) continue;
    if (!std::filesystem::is_directory(std::filesystem::symlink_status(folder / name, ignored))) {
      files.push_back(name);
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

/// The file or folder of this model, if the cache has its weights. A name without a tag means safetensors if there are
/// any. Throws `bad_file` if the name fits several GGUF models.
[[gnu::cold]] inline std::optional<std::filesystem::path> find(const Name& name) {
  const std::vector<std::filesystem::path> snapshots = snapshots_of(name);
  for (const std::filesystem::path& snapshot : snapshots) {
    std::error_code ignored;
    if (!name.file.empty() && std::filesystem::exists(snapshot / name.file, ignored)) return snapshot / name.file;
    if (name.file.empty() && name.tag.empty() && has_safetensors_model(files_in(snapshot))) return snapshot;
  }
  if (!name.file.empty()) return std::nullopt;
  for (const std::filesystem::path& snapshot : snapshots) {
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
  if (model->file.empty() && model->tag.empty()) {  // a tokenizer needs no weights, and a reader says what it lacks
    if (const auto snapshot = hub_snapshot(model->owner, model->repository)) return *snapshot;
  }
  const std::string other_way =
      concat(" or `hf download ", model->id(), model->file.empty() ? "" : " ", model->file, "`");
  fail(ErrorCode::bad_file, name.native(), " does not exist. If it is a path, there is nothing at ",
       std::filesystem::absolute(name, error).native(), ". If it is a Hugging Face name, it is not in the cache at ",
       hub_cache().native(), ": run `chaku pull ", name.native(), "`", model->tag.empty() ? other_way : "");
}

}  // namespace chaku::detail
