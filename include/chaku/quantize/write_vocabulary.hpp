#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "chaku/model/config.hpp"
#include "chaku/quantize/metadata.hpp"
#include "chaku/tokenizer/encoder.hpp"
#include "chaku/tokenizer/read_gguf_vocabulary.hpp"

// A tokenizer as GGUF's keys: the inverse of tokenizer/read_gguf_vocabulary.hpp.
namespace chaku::detail {

/// Text in which each kind of character that splits tell apart follows each other kind.
[[gnu::cold]] inline std::string mixed_text() {
  constexpr std::string_view kinds[]{"the",  "The", "US",  "x",  "'ll",     "'S",     "'",    "7",
                                     "2024", " ",   "   ", "\t", "\n",      "\r\n",   ".",    "/",
                                     "$",    "_",   "(",   "é",  "e\u0301", "Ж",      "语言", "かな",
                                     "한",   "कि",  "٣",   "。", "😀",      "\u00A0", " in",  "ation"};
  std::string text = "A";
  for (const std::string_view first : kinds) {
    for (const std::string_view second : kinds) text.append(first).append(second);
  }
  return text;
}

/// GGUF has only a name for a split. This finds one with the same patterns, or else with patterns that cut alike.
[[gnu::cold]] inline std::string_view name_of_split(const Vocabulary& vocabulary) {
  const std::string text = mixed_text();
  std::vector<std::string_view> sources;
  std::vector<std::string_view> words{text};
  for (const Pattern& pattern : vocabulary.patterns) {
    sources.push_back(pattern.source());
    words = pattern.split(words);
  }
  for (const bool by_source : {true, false}) {
    const NamedSplit* best = nullptr;
    const auto fit = [&](const NamedSplit& split) {
      return (split.ignore_merges == vocabulary.bpe.ignore_merges ? 2 : 0) + (split.nfc == vocabulary.nfc ? 1 : 0);
    };
    for (const NamedSplit& split : named_splits) {
      std::vector<std::string_view> own_sources;
      std::vector<std::string_view> own_words{text};
      for (const std::string_view source : split.patterns) {
        if (!source.empty()) own_sources.push_back(source);
        if (!source.empty() && !by_source) own_words = Pattern(source).split(own_words);
      }
      const bool is_alike = by_source ? own_sources == sources : own_words == words;
      if (is_alike && (best == nullptr || fit(split) > fit(*best))) best = &split;
    }
    if (best != nullptr && vocabulary.letter_patterns.empty()) return best->names.substr(0, best->names.find(' '));
  }
  refuse_to_write_gguf("its tokenizer splits text in a way that tokenizer.ggml.pre has no name for");
}

class VocabularyWriter {
 public:
  /// The file has a token for each row of the embedding.
  [[gnu::cold]] VocabularyWriter(const Vocabulary& vocabulary, const Config& config, bool is_gemma4)
      : vocabulary_(vocabulary),
        config_(config),
        is_gemma4_(is_gemma4 && !vocabulary.byte_level && vocabulary.space_prefix == SpacePrefix::none &&
                   vocabulary.add_bos),
        texts_(config.shape.vocab),
        types_(config.shape.vocab, unused) {
    list_tokens();
  }

  [[gnu::cold]] void write(GgufMetadata& metadata) const {
    metadata.set("tokenizer.ggml.model", vocabulary_.byte_level ? "gpt2" : is_gemma4_ ? "gemma4" : "llama");
    metadata.set("tokenizer.ggml.tokens", texts_);
    metadata.set("tokenizer.ggml.token_type", types_);
    write_merges(metadata);
    if (vocabulary_.byte_level) {
      metadata.set("tokenizer.ggml.pre", name_of_split(vocabulary_));
      metadata.set("tokenizer.ggml.normalizer.nfc", vocabulary_.nfc);
      metadata.set("tokenizer.ggml.clean_spaces", false);  // or llama.cpp may decode " ." as "."
    } else {
      const SpacePrefix prefix = vocabulary_.space_prefix;
      metadata.set("tokenizer.ggml.add_space_prefix", prefix != SpacePrefix::none);
      if (prefix == SpacePrefix::first || prefix == SpacePrefix::each)
        metadata.set("tokenizer.ggml.metaspace.prepend_scheme", prefix == SpacePrefix::first ? "first" : "always");
    }
    write_special_tokens(metadata);
    if (!vocabulary_.chat_template.empty()) metadata.set("tokenizer.chat_template", vocabulary_.chat_template);
    if (!vocabulary_.tool_template.empty()) {
      metadata.set("tokenizer.chat_template.tool_use", vocabulary_.tool_template);
      metadata.set("tokenizer.chat_templates", std::vector<std::string>{"tool_use"});
    }
    // By this name llama.cpp knows that added tokens take the white space after them.
    const AddedToken* const end = vocabulary_.raw_tokens.longest_prefix("</s>");
    if (end != nullptr && end->rstrip && vocabulary_.find("<|placeholder1|>") && !metadata.has("general.name"))
      metadata.set("general.name", "Phi-3");
  }

  /// Those that `config` alone gives.
  [[gnu::cold]] static void write_end_tokens(const Config& config, std::optional<Token> bos, std::optional<Token> eos,
                                             GgufMetadata& metadata) {
    if (!bos) bos = config.bos_token;
    if (bos) metadata.set("tokenizer.ggml.bos_token_id", *bos);
    std::vector<Token> ends = config.end_tokens;
    if (eos) {
      std::erase(ends, *eos);
      ends.insert(ends.begin(), *eos);
    }
    for (std::size_t i = 0; const char* kind : {"eos", "eot", "eom"}) {
      if (i < ends.size()) metadata.set(concat("tokenizer.ggml.", kind, "_token_id"), ends[i++]);
    }
    if (ends.size() > 3) metadata.set("tokenizer.ggml.eos_token_ids", ends);
  }

 private:
  enum TokenType { normal = 1, unknown, control, user_defined, unused, byte };

  bool exists(std::optional<Token> id) const { return id && *id < std::ssize(texts_); }

  [[gnu::cold]] void list_tokens() {
    vocabulary_.bpe.for_each_piece([&](const std::string& content, Token id) {
      if (!exists(id))
        refuse_to_write_gguf(
            concat("its tokenizer has the id ", id, ", and its embedding only ", texts_.size(), " rows"));
      const std::string& bytes = vocabulary_.entries[id].bytes;
      texts_[id] = content;
      types_[id] = !vocabulary_.byte_level && bytes.size() == 1 && content == byte_piece(bytes[0]) ? byte : normal;
    });
    for (const AddedTokens* added :
         {&vocabulary_.raw_tokens, &vocabulary_.normalized_tokens, &vocabulary_.normalized_markers}) {
      for (const AddedToken& token : added->tokens()) {
        if (exists(token.id)) list_added_token(token, added != &vocabulary_.raw_tokens);
      }
    }
    std::unordered_set<std::string_view> seen;  // llama.cpp needs each text once
    for (std::size_t id = 0; id < texts_.size(); ++id) {
      if (types_[id] == unused || seen.contains(texts_[id])) {
        texts_[id] = concat("[PAD", id, "]");
        types_[id] = unused;
      }
      seen.insert(texts_[id]);
    }
  }

  [[gnu::cold]] void list_added_token(const AddedToken& token, bool is_normalized) {
    const std::string& content = token.content;
    const Token id = token.id;
    if (token.control) {
      // llama.cpp's parser must see the markers of Gemma 4's reasoning and calls. Our reader makes them control tokens
      // again.
      const bool is_shown =
          is_gemma4_ &&
          is_one_of(content,
                    R"(<|channel> <channel|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|>)");
      texts_[id] = content;
      types_[id] = is_shown ? user_defined : id == vocabulary_.bpe.unknown ? unknown : control;
      return;
    }
    // GGUF's added tokens are no pieces. So a byte's letter stays a piece, and so does a run of marks, which only
    // merges make of spaces.
    const bool has_mark = !vocabulary_.byte_level && contains(content, space_mark);
    const bool is_byte = vocabulary_.byte_level && first_character(content).size == content.size();
    if (types_[id] == normal && (is_byte || (has_mark && !is_normalized))) return;
    texts_[id] = has_mark ? replace_all(content, space_mark, " ") : content;
    types_[id] = user_defined;
  }

  /// SentencePiece has a score for each piece in their place: the sooner a merge makes it, the higher.
  [[gnu::cold]] void write_merges(GgufMetadata& metadata) const {
    std::vector<std::array<int, 4>> merges;
    vocabulary_.bpe.for_each_merge([&](int rank, Token left, Token right, Token result) {
      merges.push_back({rank, left, right, result});
    });
    std::sort(merges.begin(), merges.end());
    constexpr float unmerged = -1e9F;
    std::vector<float> scores(texts_.size(), unmerged);
    std::vector<std::string> pairs;
    for (const auto& [rank, left, right, result] : merges) {
      if (scores[result] == unmerged) scores[result] = -static_cast<float>(pairs.size());
      pairs.push_back(concat(texts_[left], " ", texts_[right]));
    }
    vocabulary_.byte_level || is_gemma4_ ? metadata.set("tokenizer.ggml.merges", pairs)
                                         : metadata.set("tokenizer.ggml.scores", scores);
  }

  [[gnu::cold]] void write_special_tokens(GgufMetadata& metadata) const {
    const auto existing = [&](std::optional<Token> id) { return exists(id) ? id : std::nullopt; };
    // GGUF can append only its EOS.
    write_end_tokens(config_, existing(vocabulary_.bos),
                     existing(vocabulary_.appended ? vocabulary_.appended : vocabulary_.eos), metadata);
    metadata.set("tokenizer.ggml.add_bos_token", vocabulary_.add_bos);
    metadata.set("tokenizer.ggml.add_eos_token", vocabulary_.appended.has_value());
    constexpr std::pair<const char*, const char*> kinds[]{{"unk_token", "unknown"},
                                                          {"sep_token", "seperator"},
                                                          {"pad_token", "padding"},
                                                          {"cls_token", "cls"},
                                                          {"mask_token", "mask"}};
    for (const auto& [variable, kind] : kinds) {
      const auto named = vocabulary_.named_tokens.find(variable);
      std::optional<Token> id =
          named != vocabulary_.named_tokens.end() ? vocabulary_.find(named->second) : std::nullopt;
      if (vocabulary_.bpe.unknown && std::string_view(kind) == "unknown") id = vocabulary_.bpe.unknown;
      if (exists(id)) metadata.set(concat("tokenizer.ggml.", kind, "_token_id"), *id);
    }
  }

  const Vocabulary& vocabulary_;
  const Config& config_;
  bool is_gemma4_;  // SentencePiece's pieces, but with a list of merges
  std::vector<std::string> texts_;
  std::vector<int> types_;
};

/// Throws unless the keys read back as a tokenizer that gives the same ids. Returns an added token that does so only
/// with no white space beside it, as GGUF has no key for that, or nothing.
[[gnu::cold]] inline std::string check_same_tokens(const Vocabulary& vocabulary, const GgufMetadata& metadata) {
  const Vocabulary read = [&] {
    try {
      return TokenizerGguf::read(MetadataReadBack(metadata).gguf());
    } catch (const Error& error) {
      refuse_to_write_gguf(concat("in its tokenizer, ", error.what()));
    }
  }();
  const auto agree = [&](const std::string& text) {
    const auto ids = [&](const Vocabulary& one) {
      return Encoder{one, [](std::size_t, std::size_t) { return true; }}.encode(text, one.add_bos);
    };
    return ids(read) == ids(vocabulary);
  };
  if (!agree(mixed_text()) || !agree(" a"))
    refuse_to_write_gguf("its tokenizer has rules that GGUF has no keys for, and would give other ids");
  for (const AddedTokens* added : {&vocabulary.raw_tokens, &vocabulary.normalized_tokens}) {
    for (const AddedToken& token : added->tokens()) {
      const std::string text = replace_all(token.content, space_mark, " ");
      if (token.id < std::ssize(read.entries) && !agree(concat("a ", text, " b"))) return text;
    }
  }
  return {};
}

}  // namespace chaku::detail
