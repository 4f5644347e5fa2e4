#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "chaku/os/file.hpp"

// Finds models in the cache that `hf download` and transformers fill.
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

/// Whether `word` could be the name of an owner, a repository or a revision.
inline bool is_hub_word(std::string_view word) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  return !word.empty() && word.front() != '.' && word.find_first_not_of(allowed) == std::string_view::npos;
}

/// The cached folder of the main revision of "owner/repository", if it is there.
[[gnu::cold]] inline std::optional<std::filesystem::path> hub_snapshot(const std::string& owner,
                                                                       const std::string& repository) {
  const std::filesystem::path folder = hub_cache() / concat("models--", owner, "--", repository);
  std::error_code ignored;
  const std::filesystem::path reference = folder / "refs/main";
  if (!std::filesystem::is_regular_file(reference, ignored)) return std::nullopt;
  std::string revision = File(reference).head(200);
  revision.erase(revision.find_last_not_of(" \r\n") + 1);
  std::filesystem::path snapshot = folder / concat("snapshots/", revision);
  if (!is_hub_word(revision) || !std::filesystem::is_directory(snapshot, ignored)) return std::nullopt;
  return snapshot;
}

/// `name` itself if that exists; else the cached copy of "owner/repository" or "owner/repository/file".
[[gnu::cold]] inline std::filesystem::path find_model_path(const std::filesystem::path& name) {
  require(!name.empty(), "no model was named: give a folder, a .gguf file or a Hugging Face name");
  std::error_code error;
  if (std::filesystem::exists(name, error)) return name;
  if (error) fail(ErrorCode::bad_file, name.native(), " cannot be opened: ", error.message());
  auto part = name.begin();
  const std::string owner = (part++)->string();
  const std::string repository = part == name.end() ? "" : (part++)->string();
  if (!is_hub_word(owner) || !is_hub_word(repository) || repository.ends_with(".gguf")) {
    fail(ErrorCode::bad_file, name.native(), " does not exist. Give a model's folder, a .gguf file, or a Hugging Face ",
         "name such as HuggingFaceTB/SmolLM2-135M-Instruct");
  }
  std::filesystem::path file;
  for (; part != name.end(); ++part) file /= *part;
  if (const auto snapshot = hub_snapshot(owner, repository)) {
    if (file.empty()) return *snapshot;
    if (std::filesystem::exists(*snapshot / file, error)) return *snapshot / file;
  }
  fail(ErrorCode::bad_file, name.native(), " does not exist. If it is a path, there is nothing at ",
       std::filesystem::absolute(name, error).native(), ". If it is a Hugging Face name, it is not in the cache at ",
       hub_cache().native(), ": run `hf download ", owner, "/", repository, file.empty() ? "" : " ", file.native(),
       "`");
}

}  // namespace chaku::detail
