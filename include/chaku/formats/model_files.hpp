#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/formats/file_names.hpp"
#include "chaku/formats/hub_cache.hpp"
#include "chaku/formats/memory_files.hpp"
#include "chaku/os/file.hpp"
#include "chaku/os/folder.hpp"

namespace chaku::detail {

[[gnu::cold]] inline std::vector<std::string> sorted_once_each(const std::vector<std::string>& names) {
  std::set<std::string> set;  // other readers compile this set anyway, and nothing else sorts strings
  for (const std::string& name : names) set.insert(name);
  std::vector<std::string> sorted;
  sorted.reserve(set.size());
  for (const std::string& name : set) sorted.push_back(name);
  return sorted;
}

/// The files of one model, on disk or in memory: a GGUF with its other parts, or a Hugging Face folder.
class ModelFiles {
 public:
  [[gnu::cold]] explicit ModelFiles(const std::filesystem::path& name) : folder_(find_model_path(name)) {
    std::error_code ignored;
    if (!std::filesystem::is_directory(*folder_, ignored)) {
      chosen_ = folder_->filename().string();
      folder_ = folder_->parent_path();
    }
    classify();
  }

  explicit ModelFiles(MemoryFiles files, std::string chosen = {})
      : memory_(std::move(files)), chosen_(std::move(chosen)) {
    classify();
  }

  bool is_gguf() const { return !gguf_.empty(); }
  /// The GGUF file; of a split one the first part, which holds the metadata.
  File gguf_file() const { return open(gguf_); }
  const std::string& gguf_name() const { return gguf_; }
  /// The file in the folder that the caller named, if any.
  const std::string& chosen() const { return chosen_; }

  /// What messages call the model: its GGUF file or its folder.
  [[gnu::cold]] std::string name() const { return is_gguf() ? path_of(gguf_) : folder_name(); }

  [[gnu::cold]] std::optional<File> find(std::string_view name) const {
    if (!folder_) {
      const auto found = memory_.find(std::string(name));
      if (found == memory_.end()) return std::nullopt;
      return File(path_of(name), found->second);
    }
    std::error_code ignored;  // a link that leads nowhere is found, so that the message names it
    const std::filesystem::path path = path_of(name);
    if (!std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) return std::nullopt;
    return File(path);
  }

  /// As `find`, but a missing file throws `bad_file`.
  [[gnu::cold]] File open(std::string_view name) const {
    std::optional<File> file = find(name);
    if (!file) fail(ErrorCode::bad_file, path_of(name), " is missing. Download all of the model's files");
    return std::move(*file);
  }

  /// The names that end in `suffix`, sorted, without hidden files.
  [[gnu::cold]] std::vector<std::string> list(std::string_view suffix) const {
    std::vector<std::string> names = folder_ ? list_folder(folder_name()) : std::vector<std::string>();
    for (const auto& entry : memory_) names.push_back(entry.first);
    erase_where(names, [&](const std::string& name) { return name.starts_with('.') || !name.ends_with(suffix); });
    return sorted_once_each(names);
  }

  /// The files on disk that the model may be read from.
  std::vector<std::filesystem::path> paths() const {
    std::vector<std::filesystem::path> paths;
    if (!folder_) return paths;
    for (const std::string& name : list("")) {
      const bool is_in_folder = name.ends_with(".json") || name.ends_with(".safetensors");
      if (name == chosen_ || (is_gguf() ? first_part(name) == gguf_ : is_in_folder)) paths.push_back(*folder_ / name);
    }
    for (const std::string_view name : companion_names) {
      std::error_code ignored;
      const bool is_listed = name.ends_with(".json") && name.find('/') == std::string_view::npos;
      if (!is_gguf() && !is_listed && std::filesystem::exists(*folder_ / name, ignored)) {
        paths.push_back(*folder_ / name);
      }
    }
    return paths;
  }

 private:
  [[gnu::cold]] std::string folder_name() const {
    return !folder_ ? "the model in memory" : folder_->empty() ? "." : folder_->string();
  }
  [[gnu::cold]] std::string path_of(std::string_view name) const {
    return folder_ ? (*folder_ / name).string() : concat(name, " (in memory)");
  }

  [[gnu::cold]] static std::string first_part(const std::string& name) {
    const auto split = SplitName::parse(name);
    return split ? split->part(1) : name;
  }

  /// A named file that is no part of a folder's model is taken for a GGUF, whose reader says what else it is.
  [[gnu::cold]] void classify() {
    if (!chosen_.empty()) {
      if (!chosen_.ends_with(".json") && !chosen_.ends_with(".safetensors")) gguf_ = first_part(chosen_);
      return;
    }
    if (!list(".safetensors").empty()) return;
    std::vector<std::string> models = list(".gguf");
    for (std::string& name : models) name = first_part(name);
    models = sorted_once_each(models);
    if (models.size() > 1) {
      fail(ErrorCode::bad_file, folder_name(), " holds ", models.size(), " GGUF models. Name one, such as ",
           path_of(models.front()));
    }
    if (!models.empty()) gguf_ = models.front();
  }

  std::optional<std::filesystem::path> folder_;  // unset for files in memory
  MemoryFiles memory_;
  std::string chosen_;
  std::string gguf_;
};

}  // namespace chaku::detail
