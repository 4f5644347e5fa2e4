#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "chaku/chat/chat.hpp"
#include "chaku/chat/dialects/list.hpp"
#include "support/small_tokenizer.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {

/// `content` is what it writes of the message `m`.
inline std::string chatml_template(const std::string& content = "m.content") {
  return "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ " + content +
         " }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
}

/// `small_tokenizer` with more added tokens, from id 266 on.
inline Tokenizer tokenizer_with(const std::vector<std::string>& added, bool special,
                                const std::string& chat_template = "") {
  Json json = small_tokenizer_json();
  for (Token id = 266; const std::string& spelling : added) {
    json["added_tokens"].push_back({{"id", id++}, {"content", spelling}, {"special", special}});
  }
  const Json config{{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"chat_template", chat_template}};
  return tokenizer_of({{"tokenizer.json", json.dump()}, {"tokenizer_config.json", config.dump()}});
}

/// The markers and end tokens of a template's dialect that `small_tokenizer` lacks, for `tokenizer_with`.
inline std::vector<std::string> dialect_markers(const std::string& chat_template) {
  const detail::Dialect dialect = detail::dialect_of(chat_template);
  std::set<std::string> all(dialect.markers.begin(), dialect.markers.end());
  for (const std::string_view token : dialect.end_tokens) all.emplace(token);
  all.erase("<|im_end|>");
  return {all.begin(), all.end()};
}

/// A token to a byte, but for the added tokens' spellings between braces after a dollar sign: "a${</think>}b".
inline Tokens spelled(const Tokenizer& tokenizer, std::string_view text) {
  Tokens tokens;
  while (!text.empty()) {
    const std::size_t size = text.starts_with("${") ? text.find('}') + 1 : 1;
    tokens.push_back(size > 1 ? tokenizer.find(text.substr(2, size - 3)).value()
                              : static_cast<unsigned char>(text.front()));
    text.remove_prefix(size);
  }
  return tokens;
}

inline constexpr Token config_end = 264;  // an end token that only the model's config names
inline constexpr Token no_text = 265;     // a logit that the tokenizer has no token for

inline LanguageModel small_llm(const Tokenizer& tokenizer = small_tokenizer(chatml_template())) {
  Config config = toy_config();
  config.shape.vocab = std::max(no_text + 1, tokenizer.size());
  config.end_tokens = {config_end};
  return {toy_model({.config = config}), tokenizer};
}

/// Options under which a model chooses just these tokens, once.
inline TextOptions saying(const Tokens& script, const std::vector<std::string>& stop = {}) {
  const auto force = [script, next = std::make_shared<std::size_t>()](std::span<const Token>, std::span<float> logits) {
    std::ranges::fill(logits, -std::numeric_limits<float>::infinity());
    logits[script.at((*next)++)] = 0;
  };
  return {.generation = {.max_tokens = static_cast<int>(script.size()), .edit_logits = force}, .stop = stop};
}

inline std::string text_of(const LanguageModel& llm, const Chat& chat) {
  return llm.tokenizer().decode(chat.session().tokens(), {.special = true});
}

inline std::vector<Message> messages_in(const Chat& chat) { return {chat.messages().begin(), chat.messages().end()}; }

/// Sampled letters, so that a reply depends on the whole cache.
inline TextOptions some_letters() {
  const auto mask = [](std::span<const Token>, std::span<float> logits) {
    std::ranges::fill(logits.first('c'), -std::numeric_limits<float>::infinity());
    std::ranges::fill(logits.subspan('z'), -std::numeric_limits<float>::infinity());
  };
  return {.generation = {.max_tokens = 12, .sampling = {.temperature = 1}, .edit_logits = mask}};
}

}  // namespace chaku::test
