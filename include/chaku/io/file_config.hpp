#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/families/family.hpp"
#include "chaku/formats/fp8.hpp"
#include "chaku/model/validate.hpp"

// What the readers of both formats' settings share.
namespace chaku::detail {

using Families = std::span<const FamilyType>;

/// A model's settings: the common ones, and its family's own.
struct FileConfig {
  std::shared_ptr<Family> family;
  Config config{};
  int predicting_layers = 0;        ///< that a folder numbers after the model's own. They predict further tokens
  std::optional<ScaleBlock> fp8{};  ///< set if a folder has FP8 weights with scales
};

[[noreturn, gnu::cold]] inline void refuse_architecture(const std::string& file, std::string_view architecture,
                                                        Families families) {
  std::string names;
  std::string multimodals;
  for (const FamilyType& type : families) {
    names += concat(names.empty() ? "" : ", ", type.traits->name);
    if (!type.traits->multimodal.name.empty()) multimodals += concat(", ", type.traits->multimodal.name);
  }
  refuse(file, concat("the architecture ", in_quotes(architecture)),
         concat("Use a causal language model of one of these families: ", names, multimodals));
}

inline const FamilyType& find_family(const std::string& file, std::string_view name, Families families) {
  for (const FamilyType& type : families) {
    if (type.traits->name == name) return type;
  }
  refuse_architecture(file, name, families);
}

/// Throws an error about a setting again, as the fault of the file that gave it and not of the caller.
[[noreturn, gnu::cold]] inline void blame_file(const std::string& file, const Error& error) {
  fail(error.code() == ErrorCode::bad_argument ? ErrorCode::bad_file : error.code(), file,
       " has a setting that chaku cannot run: ", error.what());
}

[[gnu::cold]] inline void validate_from(const std::string& file, const Config& config) {
  try {
    validate(config);
  } catch (const Error& error) {
    blame_file(file, error);
  }
}

/// Files mark "no such token" with ids such as -1, so ids outside the vocabulary are dropped, and so are repeats.
[[gnu::cold]] inline void set_special_tokens(Config& config, std::optional<std::int64_t> bos,
                                             const std::vector<std::int64_t>& ends) {
  const auto exists = [&](std::int64_t id) { return id >= 0 && id < config.shape.vocab; };
  if (bos && exists(*bos)) config.bos_token = static_cast<Token>(*bos);
  std::vector<bool> seen(config.shape.vocab);
  for (const std::int64_t id : ends) {
    if (!exists(id) || seen[id]) continue;
    seen[id] = true;
    config.end_tokens.push_back(static_cast<Token>(id));
  }
}

/// Qwen's users switch YaRN on by adding its settings, and leave the context at the length that it stretches.
inline void stretch_context_for_yarn(Config& config) {
  if (config.rope.scaling != RopeScaling::yarn) return;
  const double stretched = std::min<double>(config.rope.factor * config.rope.original_context, max_context);
  config.context = std::max(config.context, static_cast<int>(stretched));
}

}  // namespace chaku::detail
