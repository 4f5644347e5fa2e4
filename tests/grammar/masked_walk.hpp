#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "chaku/chat/constraint.hpp"
#include "support/small_llm.hpp"

namespace chaku::test {

/// `tokenizer_with`, and pieces that cross the parts of JSON, as real vocabularies have.
inline Tokenizer json_tokenizer(const std::vector<std::string>& added = {}, bool special = false,
                                const std::string& chat_template = chatml_template(),
                                const std::vector<std::string>& more_pieces = {}) {
  Json json = small_tokenizer_json();
  Token id = 266;
  for (const std::string& spelling : added) {
    json["added_tokens"].push_back({{"id", id++}, {"content", spelling}, {"special", special}});
  }
  for (const char* piece :
       {"▁{",    "{\"",  "\":", "\":▁\"", "\",",    "\",▁\"",  "\"}",  "\"]",    "}}",   "]}",      "},{\"",
        "[[",    "[]",   "{}",  "▁\"",    "\"\"",   "a\"",     "▁▁",   "\n▁▁",   "\n\n", ",\n",     "true",
        "false", "null", "nul", "name",   "abc",    "▁the",    "10",   "00",     "255",  "-1",      ".5",
        "e+",    "1,",   "é",   "中文",   "😀",     "\\n",     "\\\"", "\\\\",   "\\u",  "\\ud83d", "\\ude00",
        "x\n",   "@a.",  "-0",  "<tool",  "_call>", "_call>{", "</",   "think>x"}) {
    json["model"]["vocab"][piece] = id++;
  }
  for (const std::string& piece : more_pieces) json["model"]["vocab"][piece] = id++;
  const Json config{{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"chat_template", chat_template}};
  return tokenizer_of({{"tokenizer.json", json.dump()}, {"tokenizer_config.json", config.dump()}});
}

/// A sequence under a constraint, without a model.
class MaskedWalk {
 public:
  MaskedWalk(const LanguageModel& llm, const Constraint& constraint, const Tokens& prompt = {'p'})
      : llm_(llm), options_(llm.for_text({.constraint = constraint}, prompt)), text_(prompt), start_(prompt.size()) {}

  Tokens allowed() const {
    std::vector<float> logits(llm_.model().config().shape.vocab);
    options_.edit_logits(text_, logits);
    Tokens tokens;
    for (Token token = 0; token < std::ssize(logits); ++token) {
      if (logits[token] == 0) tokens.push_back(token);
    }
    return tokens;
  }

  bool allows(Token token) const { return std::ranges::binary_search(allowed(), token); }
  bool may_end() const { return allows(llm_.end_tokens().front()); }

  /// Adds what `spelled` makes of the text, as far as it is allowed. Returns whether all was.
  bool write(std::string_view text) {
    return std::ranges::all_of(spelled(llm_.tokenizer(), text), [&](Token token) {
      const bool is_allowed = allows(token);
      if (is_allowed) text_.push_back(token);
      return is_allowed;
    });
  }

  /// Adds any allowed token, and returns false if that is an end token. Now and then it takes one that closes
  /// something, or strings would run to hundreds of tokens.
  bool step(std::mt19937& bits) {
    Tokens tokens = allowed();
    if (bits() % 4 == 0) {
      Tokens closing = tokens;
      std::erase_if(closing, [&](Token token) {
        return !is_end(token) && llm_.tokenizer().bytes(token).find_first_of("\"]}@.>") == std::string_view::npos;
      });
      if (!closing.empty()) tokens = closing;
    }
    const Token token = tokens[bits() % tokens.size()];
    if (!is_end(token)) text_.push_back(token);
    return !is_end(token);
  }

  /// Returns whether it has ended within so many tokens.
  bool finish(std::mt19937& bits, int most = 1000) {
    while (most > 0 && step(bits)) --most;
    return most > 0;
  }

  std::span<const Token> reply() const { return std::span(text_).subspan(start_); }
  std::string text() const { return llm_.tokenizer().decode(reply()); }

 private:
  bool is_end(Token token) const { return std::ranges::count(llm_.end_tokens(), token) > 0; }

  LanguageModel llm_;
  GenerateOptions options_;
  Tokens text_;
  std::size_t start_;
};

}  // namespace chaku::test
