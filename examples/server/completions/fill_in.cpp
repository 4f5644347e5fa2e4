#include "server/completions/fill_in.hpp"

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "server/api_error.hpp"

namespace programs {
namespace {

/// The tokens before the prefix, before the suffix, and before the middle that the model writes.
struct FillInTokens {
  std::string_view prefix, suffix, middle;
};

constexpr FillInTokens fill_in_tokens[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},  // Qwen, Granite 4
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},        // StarCoder, Granite 3
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},  // DeepSeek
};

/// A middle ends as a file does, which a chat model's end tokens may not cover.
constexpr std::string_view file_ends[] = {"<|endoftext|>", "<|fim_pad|>", "<|file_sep|>",      "<|repo_name|>",
                                          "<fim_pad>",     "<file_sep>",  "<|file_separator|>"};

}  // namespace

void ask_for_middle(const chaku::Engine& engine, const std::string& prefix, const std::string& suffix,
                    chaku::Request& request) {
  const chaku::Tokenizer& tokenizer = engine.llm().tokenizer();
  const auto* const tokens = std::ranges::find_if(fill_in_tokens, [&](const FillInTokens& set) {
    return tokenizer.find(set.prefix) && tokenizer.find(set.suffix) && tokenizer.find(set.middle);
  });
  if (tokens == std::end(fill_in_tokens)) {
    throw ApiError(
        400,
        "suffix needs a model with the fill-in-the-middle tokens of Qwen, StarCoder or DeepSeek. If this one "
        "has others, write them in the prompt",
        "", "suffix");
  }
  engine.check_text_size(prefix.size() + suffix.size());
  const chaku::ChatFormat format(tokenizer, [&](std::span<const chaku::Message> /*none*/) {
    chaku::ChatPrompt prompt;
    return prompt.markup(tokens->prefix).text(prefix).markup(tokens->suffix).text(suffix).markup(tokens->middle);
  });
  request.prompt = format.encode({});
  std::vector<chaku::Token>& ends = request.options.generation.end_tokens;
  if (ends.empty()) ends = engine.llm().end_tokens();
  for (const std::string_view spelling : file_ends) {
    if (const auto token = tokenizer.find(spelling)) ends.push_back(*token);
  }
}

}  // namespace programs
