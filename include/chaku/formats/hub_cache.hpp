#pragma once

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "chaku/os/file.hpp"

// Finds models in the cache that `hf download` and transformers fill.
namespace chaku::detail {

/// The folder that an environment variable names, with a leading "~/" expanded.
inline std::optional<std::filesystem::path> folder_from_environment(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  const char* home = std::getenv("HOME");
  if (home != nullptr && std::string_view(value).starts_with("~/")) return std::filesystem::path(home) / (value + 2);
  return value;
}

inline std::filesystem::path hub_cache() {
  if (const auto folder = folder_from_environment("HF_HUB_CACHE")) return *folder;
  if (const auto folder = folder_from_environment("HUGGINGFACE_HUB_CACHE")) return *folder;
  if (const auto folder = folder_from_environment("HF_HOME")) return *folder / "hub";
  if (const auto folder = folder_from_environment("XDG_CACHE_HOME")) return *folder / "huggingface/hub";
  return folder_from_environment("HOME").value_or("") / ".cache/huggingface/hub";
}

/// Whether `word` could be the name of an owner, a repository or a revision.
inline bool is_hub_word(std::string_view word) {
  const auto is_allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' || c == '_' ||
           c == '.';
  };
  return !word.empty() && word.front() != '.' && std::all_of(word.begin(), word.end(), is_allowed);
}

/// The cached folder of the main revision of "owner/repository", if it is there.
[[gnu::cold]] inline std::optional<std::filesystem::path> hub_snapshot(const std::string& owner,
                                                                       const std::string& repository) {
  const std::filesystem::path folder = hub_cache() / ("models--" + owner + "--" + repository);
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(folder / "refs/main", ignored)) return std::nullopt;
  std::string revision = File(folder / "refs/main").head(200);
  revision.erase(revision.find_last_not_of(" \r\n") + 1);
  const std::filesystem::path snapshot = folder / "snapshots" / revision;
  if (!is_hub_word(revision) || !std::filesystem::is_directory(snapshot, ignored)) return std::nullopt;
  return snapshot;
}

/// `name` itself if that exists; else the cached copy of "owner/repository" or "owner/repository/file".
[[gnu::cold]] inline std::filesystem::path find_model_path(const std::filesystem::path& name) {
  require(!name.empty(), "no model was named: give a folder, a .gguf file or a Hugging Face name");
  std::error_code error;
  if (std::filesystem::exists(name, error)) return name;
  if (error) fail(ErrorCode::bad_file, name.string(), " cannot be opened: ", error.message());
  auto part = name.begin();
  const std::string owner = (part++)->string();
  const std::string repository = part == name.end() ? "" : (part++)->string();
  if (!is_hub_word(owner) || !is_hub_word(repository) || repository.ends_with(".gguf")) {
    fail(ErrorCode::bad_file, name.string(), " does not exist. Give a model's folder, a .gguf file, or a Hugging Face ",
         "name such as HuggingFaceTB/SmolLM2-135M-Instruct");
  }
  std::filesystem::path file;
  for (; part != name.end(); ++part) file /= *part;
  if (const auto snapshot = hub_snapshot(owner, repository)) {
    if (file.empty()) return *snapshot;
    if (std::filesystem::exists(*snapshot / file, error)) return *snapshot / file;
  }
  fail(ErrorCode::bad_file, name.string(), " does not exist. If it is a path, there is nothing at ",
       std::filesystem::absolute(name, error).string(), ". If it is a Hugging Face name, it is not in the cache at ",
       hub_cache().string(), ": run `hf download ", owner, "/", repository, file.empty() ? "" : " ", file.string(),
       "`");
}

}  // namespace chaku::detail
