#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "chaku/formats/gguf.hpp"
#include "chaku/io/suggested_sampling.hpp"
#include "chaku/model/config.hpp"

// The settings for sampling and for embeddings that a folder can state, and that GGUF has no keys for. `quantize`
// stores them under keys that begin with "chaku.", which other engines ignore.
namespace chaku::detail {

inline constexpr const char* prompt_names_key = "chaku.embedding.prompt_names";
inline constexpr const char* prompts_key = "chaku.embedding.prompts";
inline constexpr const char* suppressed_tokens_key = "tokenizer.ggml.suppress_tokens";  // llama.cpp's own

/// Calls `on_setting(key, field)` for those that are stored as they are.
template <class AnyConfig, class OnSetting>
void for_each_gguf_extra(AnyConfig& config, const OnSetting& on_setting) {
  auto& pooling = config.pooling;
  on_setting("chaku.sampling.stop_strings", config.sampling.stop_strings);
  on_setting("chaku.embedding.lacks_output_matrix", config.embeds_only);
  on_setting("chaku.embedding.normalize", pooling.normalize);
  on_setting("chaku.embedding.default_prompt_name", pooling.default_prompt_name);
  on_setting("chaku.embedding.include_prompt", pooling.include_prompt);
  on_setting("chaku.embedding.max_seq_length", pooling.max_seq_length);
  on_setting("chaku.embedding.truncates_left", pooling.truncates_left);
  on_setting("chaku.embedding.truncate_dim", pooling.truncate_dim);
  on_setting("chaku.embedding.similarity_fn_name", pooling.similarity_fn_name);
  on_setting("chaku.embedding.template.is_used", pooling.chat_template.is_used);
  on_setting("chaku.embedding.template.has_parts", pooling.chat_template.has_parts);
  on_setting("chaku.embedding.template.add_generation_prompt", pooling.chat_template.add_generation_prompt);
  on_setting("chaku.embedding.template.variables", pooling.chat_template.variables);
}

[[gnu::cold]] inline void read_gguf_extras(const Gguf& gguf, Config& config) {
  for_each_gguf_extra(config, [&]<class T>(const char* key, T& field) {
    if (gguf.has(key)) field = gguf.at<T>(key);
  });
  SuggestedSampling& sampling = config.sampling;
  sampling.frequency_penalty = real_within(gguf.number("chaku.sampling.frequency_penalty"), -100, 100);
  sampling.presence_penalty = real_within(gguf.number("chaku.sampling.presence_penalty"), -100, 100);
  sampling.max_tokens = count_from(gguf.number("chaku.sampling.max_tokens"), 1);
  if (gguf.is_array(suppressed_tokens_key))
    sampling.suppressed_tokens = gguf.at<std::vector<Token>>(suppressed_tokens_key);
  erase_where(sampling.suppressed_tokens, [&](Token token) { return token < 0 || token >= config.shape.vocab; });

  PoolingSettings& pooling = config.pooling;
  if (gguf.has(prompts_key)) {
    const auto names = gguf.at<std::vector<std::string>>(prompt_names_key);
    const auto prompts = gguf.at<std::vector<std::string>>(prompts_key);
    for (std::size_t i = 0; i < std::min(names.size(), prompts.size()); ++i) pooling.prompts[names[i]] = prompts[i];
  }
  if (pooling.max_seq_length < 0 || pooling.truncate_dim < 0 ||
      !(pooling.default_prompt_name.empty() || pooling.prompts.contains(pooling.default_prompt_name))) {
    reject_damaged(gguf.file(), "its chaku.embedding keys have a negative length, or name a prompt that they lack");
  }
}

}  // namespace chaku::detail
