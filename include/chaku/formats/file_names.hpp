#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "chaku/base/concat.hpp"

// How a model's files are named.
namespace chaku::detail {

/// What a Hugging Face folder may hold beside its config and its weights: the tokenizer, and how to sample and pool.
inline constexpr std::array<std::string_view, 13> companion_names{"tokenizer.json",
                                                                  "tokenizer_config.json",
                                                                  "special_tokens_map.json",
                                                                  "added_tokens.json",
                                                                  "tokenizer.model",
                                                                  "vocab.json",
                                                                  "merges.txt",
                                                                  "chat_template.jinja",
                                                                  "chat_template.json",
                                                                  "additional_chat_templates/tool_use.jinja",
                                                                  "generation_config.json",
                                                                  "modules.json",
                                                                  "1_Pooling/config.json"};

/// The name of a part of a split GGUF, or of a shard: STEM-00002-of-00003.gguf.
struct SplitName {
  std::string stem;
  int count;
  const char* suffix;

  [[gnu::cold]] static std::optional<SplitName> parse(std::string_view name, const char* suffix = ".gguf") {
    const std::string pattern = std::string("-#####-of-#####").append(suffix);
    const auto matches = [](char wanted, char c) { return wanted == '#' ? c >= '0' && c <= '9' : c == wanted; };
    if (name.size() < pattern.size()) return std::nullopt;
    const std::string_view tail = name.substr(name.size() - pattern.size());
    if (!std::equal(pattern.begin(), pattern.end(), tail.begin(), matches)) return std::nullopt;
    return SplitName{std::string(name.substr(0, name.size() - tail.size())),
                     static_cast<int>(std::strtol(&tail[10], nullptr, 10)), suffix};
  }

  /// `number` counts from 1.
  [[gnu::cold]] std::string part(int number) const {
    const auto five_digits = [](int value) { return concat(100000 + value).substr(1); };
    return concat(stem, "-", five_digits(number), "-of-", five_digits(count), suffix);
  }
};

}  // namespace chaku::detail
