#pragma once

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/concat.hpp"
#include "chaku/formats/file_names.hpp"

// How models are named on the Hugging Face hub, and which of a repository's files a name means.
namespace chaku::detail {

/// Whether `word` could be the name of an owner, a repository, a tag or a revision.
inline bool is_hub_word(std::string_view word) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  return !word.empty() && word.front() != '.' && word.find_first_not_of(allowed) == std::string_view::npos &&
         word.find("--") == std::string_view::npos;
}

[[gnu::cold]] inline std::string in_capitals(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

/// Takes `prefix` off the front of `text`, and returns whether it was there.
inline bool strip_prefix(std::string_view& text, std::string_view prefix) {
  const bool is_there = text.starts_with(prefix);
  if (is_there) text.remove_prefix(prefix.size());
  return is_there;
}

/// The name in the address of a repository's page, or of a file or folder on its main branch. Any other address on the
/// hub gives an empty string, and what is no such address is returned as it is.
[[gnu::cold]] inline std::string name_in_address(std::string_view text) {
  std::string_view rest = text;
  if (!strip_prefix(rest, "https://")) strip_prefix(rest, "http://");
  if (!strip_prefix(rest, "hf.co/") && !strip_prefix(rest, "huggingface.co/")) return std::string(text);
  rest = rest.substr(0, rest.find_first_of("?#"));
  std::string name(rest.substr(0, rest.find('/', rest.find('/') + 1)));
  rest.remove_prefix(name.size());
  for (const std::string_view page : {"/blob/main", "/resolve/main", "/tree/main"}) {
    if (strip_prefix(rest, page)) break;
    if (rest.starts_with(page.substr(0, page.size() - 4))) return "";
  }
  if (!rest.empty() && rest.front() != '/') return "";
  for (std::size_t at = 0; at < rest.size(); ++at) {
    const bool is_escape = rest[at] == '%' && at + 2 < rest.size();
    const long byte = is_escape ? std::strtol(std::string(rest.substr(at + 1, 2)).c_str(), nullptr, 16) : 0;
    name += byte >= ' ' ? static_cast<char>(byte) : rest[at];
    if (byte >= ' ') at += 2;
  }
  return name;
}

/// The last word of a path in capitals that names a weight type, such as Q4_K_M, BF16 or Unsloth's UD-Q4_K_XL.
[[gnu::cold]] inline std::string weight_type_in(std::string_view path) {
  for (std::size_t at = path.size(); at-- > 0;) {
    if (at > 0 && std::string_view("-._/ ").find(path[at - 1]) == std::string_view::npos) continue;
    const std::string_view word = path.substr(at, path.find_first_of("-./ ", at) - at);
    const std::size_t digit = word.find_first_of("0123456789");
    for (const std::string_view kind : {"Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"}) {
      if (digit == kind.size() && word.starts_with(kind)) {
        return concat(path.substr(0, at).ends_with("UD-") ? "UD-" : "", word);
      }
    }
  }
  return "";
}

/// The file `path` if it is not split, or all the parts of STEM-00001-of-00003.EXTENSION if it is the first of those.
/// Otherwise, or if `files` lacks a part, there are none.
[[gnu::cold]] inline std::vector<std::string> parts_from(const std::string& path,
                                                         const std::vector<std::string>& files) {
  const auto split = SplitName::parse(path, path.ends_with(".gguf") ? ".gguf" : ".safetensors");
  if (!split) return {path};
  if (path != split->part(1)) return {};
  std::vector<std::string> parts;
  for (int number = 1; number <= split->count; ++number) {
    const std::string part = split->part(number);
    bool is_there = false;
    for (const std::string& file : files) is_there = is_there || file == part;
    if (!is_there) return {};
    parts.push_back(part);
  }
  return parts;
}

}  // namespace chaku::detail

namespace chaku::hub {

/// The files beside a folder's config and weights that hold the tokenizer, and how to sample and pool.
using detail::companion_names;

/// "owner/repository", "owner/repository:TAG" or "owner/repository/file".
struct Name {
  std::string owner;
  std::string repository;
  std::string tag;   ///< a GGUF's weight type, in capitals, or empty
  std::string file;  ///< a file or folder in the repository, or empty

  /// Nothing, if `text` has none of these forms and is not the address of one on hf.co or huggingface.co.
  [[gnu::cold]] static std::optional<Name> parse(const std::filesystem::path& text) {
    std::vector<std::string> words;
    for (const auto& word : std::filesystem::path(detail::name_in_address(text.native()))) {
      words.push_back(word.string());
    }
    if (!words.empty() && words.back().empty()) words.pop_back();
    if (words.size() < 2) return std::nullopt;
    const std::size_t colon = words[1].find(':');
    Name name{words[0], words[1].substr(0, colon), "", ""};
    for (std::size_t i = 2; i < words.size(); ++i) name.file += detail::concat(i > 2 ? "/" : "", words[i]);
    if (colon != std::string::npos) name.tag = detail::in_capitals(words[1].substr(colon + 1));
    const bool is_sound =
        colon == std::string::npos ? !words[1].ends_with(".gguf") : detail::is_hub_word(name.tag) && name.file.empty();
    if (!is_sound || !detail::is_hub_word(name.owner) || !detail::is_hub_word(name.repository)) return std::nullopt;
    return name;
  }

  /// "owner/repository"
  [[gnu::cold]] std::string id() const { return detail::concat(owner, "/", repository); }

  /// As `parse` reads it.
  [[gnu::cold]] std::string text() const {
    return detail::concat(id(), tag.empty() ? "" : ":", tag, file.empty() ? "" : "/", file);
  }
};

/// One GGUF model in a repository.
struct Gguf {
  std::vector<std::string> parts;  ///< its file, or the parts of a split one in order
  std::string tag;                 ///< the weight type in its path, in capitals, or empty
  std::string suffix;              ///< that names it after "owner/repository": ":TAG" if no other has that, or "/file"
};

/// The GGUF models that are whole among these paths. Projectors for images, importance matrices and separate MTP layers
/// are GGUF files too, but not models.
[[gnu::cold]] inline std::vector<Gguf> gguf_models(const std::vector<std::string>& files) {
  std::vector<Gguf> models;
  for (const std::string& file : files) {
    if (!file.ends_with(".gguf")) continue;
    const std::string path = detail::in_capitals(file);
    const std::string_view name = std::string_view(path).substr(path.rfind('/') + 1);
    Gguf model{detail::parts_from(file, files), detail::weight_type_in(path), ""};
    const bool is_model = name.find("MMPROJ") == std::string_view::npos && !name.starts_with("MTP-") &&
                          (!model.tag.empty() || name.find("IMATRIX") == std::string_view::npos);
    if (is_model && !model.parts.empty()) models.push_back(std::move(model));
  }
  for (Gguf& model : models) {
    bool is_unique = detail::is_hub_word(model.tag);
    for (const Gguf& other : models) is_unique = is_unique && (&other == &model || other.tag != model.tag);
    model.suffix = is_unique ? detail::concat(":", model.tag) : detail::concat("/", model.parts.front());
  }
  return models;
}

/// Whether `folder`, which is empty or ends in a slash, holds the config and the whole safetensors weights of a model
/// or of an adapter among these paths.
[[gnu::cold]] inline bool has_safetensors_model(const std::vector<std::string>& files, std::string_view folder = "") {
  bool has_config = false;
  bool has_weights = false;
  for (const std::string& file : files) {
    if (!file.starts_with(folder) || file.find('/', folder.size()) != std::string::npos) continue;
    const std::string_view name = std::string_view(file).substr(folder.size());
    has_config = has_config || name == "config.json" || name == "adapter_config.json";
    has_weights = has_weights || (name.ends_with(".safetensors") && !name.starts_with("consolidated") &&
                                  !detail::parts_from(file, files).empty());
  }
  return has_config && has_weights;
}

}  // namespace chaku::hub
