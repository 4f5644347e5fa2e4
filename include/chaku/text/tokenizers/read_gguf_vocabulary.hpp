#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/io/gguf.hpp"
#include "chaku/io/json.hpp"
#include "chaku/text/tokenizers/vocabulary.hpp"

namespace chaku::detail {

/// What a name in `tokenizer.ggml.pre` stands for: the settings of that model's tokenizer.json.
struct NamedSplit {
  std::string_view name;
  std::array<std::string_view, 2> patterns;
  bool ignore_merges = false;
  bool add_bos = false;  // where the file does not say
  bool nfc = false;
};

inline constexpr std::string_view llama3_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view tekken_pattern =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

inline constexpr std::array<NamedSplit, 9> named_splits{{
    {.name = "llama-bpe", .patterns = {llama3_pattern}, .ignore_merges = true, .add_bos = true},
    {.name = "llama3", .patterns = {llama3_pattern}, .ignore_merges = true, .add_bos = true},
    {.name = "llama-v3", .patterns = {llama3_pattern}, .ignore_merges = true, .add_bos = true},
    {.name = "smaug-bpe", .patterns = {llama3_pattern}},
    {.name = "qwen2", .patterns = {qwen2_pattern}, .nfc = true},
    {.name = "deepseek-r1-qwen", .patterns = {qwen2_pattern}, .nfc = true},
    {.name = "tekken", .patterns = {tekken_pattern}, .ignore_merges = true, .add_bos = true},
    {.name = "smollm", .patterns = {R"(\p{N})", gpt2_pattern}},
    {.name = "gpt-2", .patterns = {gpt2_pattern}},
}};

/// Fills a vocabulary from a GGUF file's metadata.
class TokenizerGguf {
 public:
  [[gnu::cold]] static Vocabulary read(const Gguf& gguf) {
    TokenizerGguf reader(gguf);
    reader.read_settings();
    reader.read_tokens();
    reader.read_named_tokens();
    if (reader.result_.byte_level) {
      int rank = 0;
      for (const std::string& merge : gguf.at<Strings>("tokenizer.ggml.merges")) {
        reader.result_.add_merge(merge, rank++);
      }
    } else {
      reader.merge_by_scores();
    }
    return std::move(reader.result_);
  }

 private:
  using Strings = std::vector<std::string>;
  enum TokenType { normal = 1, unknown, control, user_defined, unused, byte };

  /// Finding a piece's merges takes time quadratic in its length. Llama 2's longest has 48 bytes.
  static constexpr std::size_t max_piece_bytes = 256;

  explicit TokenizerGguf(const Gguf& gguf) : gguf_(gguf) {}

  [[gnu::cold]] void read_settings() {
    const std::string model = gguf_.get<std::string>("tokenizer.ggml.model").value_or("none");
    if (model == "none" || model == "no_vocab") {
      fail(ErrorCode::bad_file, "the file holds no tokenizer. Use one that does, or work with token ids");
    }
    if (model == "llama") {
      result_.add_bos = result_.bpe.byte_fallback = result_.bpe.fuse_unknown = true;
    } else if (model == "gpt2") {
      read_named_split();
    } else {
      fail(ErrorCode::unsupported, "the tokenizer.ggml.model ", in_quotes(model),
           " is not supported; chaku reads \"llama\" (SentencePiece BPE) and \"gpt2\" (byte-level BPE)");
    }
    if (const char* key = "tokenizer.ggml.remove_extra_whitespaces"; gguf_.get<bool>(key).value_or(false)) {
      fail(ErrorCode::unsupported, key, " = true is not supported");
    }
    if (const char* key = "tokenizer.ggml.precompiled_charsmap"; gguf_.has(key)) {
      fail(ErrorCode::unsupported, key, " is not supported");
    }
    if (gguf_.get<bool>("tokenizer.ggml.add_space_prefix").value_or(!result_.byte_level)) {
      result_.space_prefix = result_.byte_level ? SpacePrefix::each : SpacePrefix::unstated;
      result_.strip_first_space = !result_.byte_level;
    }
    result_.add_bos = gguf_.get<bool>("tokenizer.ggml.add_bos_token").value_or(result_.add_bos);
    result_.chat_template = gguf_.get<std::string>("tokenizer.chat_template").value_or("");
    result_.tool_template = gguf_.get<std::string>("tokenizer.chat_template.tool_use").value_or("");
  }

  [[gnu::cold]] void read_named_split() {
    const std::string name = gguf_.get<std::string>("tokenizer.ggml.pre").value_or("");
    const auto* split = std::ranges::find(named_splits, name, &NamedSplit::name);
    if (split == named_splits.end()) {
      std::string known;
      for (const NamedSplit& other : named_splits) known.append(known.empty() ? "" : ", ").append(other.name);
      fail(ErrorCode::unsupported, "tokenizer.ggml.pre is ", name.empty() ? "missing" : in_quotes(name),
           ", and chaku knows how to split text only for ", known,
           ". Convert the model again, or use its Hugging Face folder");
    }
    result_.byte_level = true;
    result_.bpe.ignore_merges = split->ignore_merges;
    result_.add_bos = split->add_bos;
    result_.nfc = split->nfc;
    for (const std::string_view pattern : split->patterns) {
      if (!pattern.empty()) result_.add_pattern(pattern);
    }
  }

  /// A list with an item for each token.
  template <class T>
  std::vector<T> column(const char* key, T absent) const {
    std::vector<T> list = gguf_.get<std::vector<T>>(key).value_or(std::vector<T>(spellings_.size(), absent));
    if (list.size() != spellings_.size()) {
      fail(ErrorCode::bad_file, key, " has ", list.size(), " items for ", spellings_.size(), " tokens");
    }
    return list;
  }

  std::optional<Token> special_id(const char* key, Token sentencepiece_default) const {
    const auto id = gguf_.get<std::int64_t>(key);
    if (!id && (result_.byte_level || sentencepiece_default >= std::ssize(spellings_))) return std::nullopt;
    if (id && (*id < 0 || *id >= std::ssize(spellings_))) {
      fail(ErrorCode::bad_file, key, " is ", *id, ", outside the vocabulary of ", spellings_.size());
    }
    return static_cast<Token>(id.value_or(sentencepiece_default));
  }

  [[gnu::cold]] void read_tokens() {
    spellings_ = gguf_.at<Strings>("tokenizer.ggml.tokens");
    if (spellings_.empty()) fail(ErrorCode::bad_file, "the vocabulary is empty");
    types_ = column<int>("tokenizer.ggml.token_type", normal);
    result_.bos = special_id("tokenizer.ggml.bos_token_id", 1);
    result_.eos = special_id("tokenizer.ggml.eos_token_id", 2);
    if (gguf_.get<bool>("tokenizer.ggml.add_eos_token").value_or(false)) result_.appended = result_.eos;
    if (!result_.byte_level) result_.bpe.unknown = special_id("tokenizer.ggml.unknown_token_id", 0);
    for (Token id = 0; id < std::ssize(spellings_); ++id) {
      const std::string& spelling = spellings_[id];
      int& type = types_[id];
      const bool is_special = id == result_.bos || id == result_.eos;
      if (is_spelled_as_control(spelling) || (is_special && spelling.starts_with('<'))) type = control;
      if (type == normal || type == byte) {
        result_.add_piece(id, spelling);
      } else if (type == unknown || type == control || type == user_defined) {
        result_.add_token({spelling, id, type != user_defined}, false);
      } else if (type == unused) {
        result_.add_unused(id);
      } else {
        fail(ErrorCode::bad_file, "token ", id, " has the unknown type ", type);
      }
    }
  }

  [[gnu::cold]] void read_named_tokens() {
    const auto name = [&](const char* variable, const char* kind, std::optional<Token> usual = {}) {
      const double id = gguf_.number(concat("tokenizer.ggml.", kind, "_token_id")).value_or(usual.value_or(-1));
      if (id < 0 || id >= static_cast<double>(spellings_.size())) return;
      result_.named_tokens.emplace(variable, spellings_[static_cast<std::size_t>(id)]);
    };
    name("bos_token", "bos", result_.bos);
    name("eos_token", "eos", result_.eos);
    name("unk_token", "unknown", result_.bpe.unknown);
    name("sep_token", "seperator");  // as the format spells it
    name("pad_token", "padding");
    name("cls_token", "cls");
    name("mask_token", "mask");
  }

  /// SentencePiece lists no merges: any two pieces that spell a third merge, and the best score goes first.
  [[gnu::cold]] void merge_by_scores() {
    std::vector<int> ranks;
    for (const float score : column<float>("tokenizer.ggml.scores", 0)) {
      const auto bits = std::bit_cast<std::int32_t>(score);  // a float's bits sort as its magnitude does
      ranks.push_back(bits < 0 ? bits & 0x7FFFFFFF : -bits);
    }
    // A file made from tokenizer.json has one score for all; there the ids keep the order of the scores.
    const bool has_scores = std::ranges::adjacent_find(ranks, std::ranges::not_equal_to()) != ranks.end();
    for (Token id = 0; id < std::ssize(spellings_); ++id) {
      if (types_[id] != normal) continue;
      const std::string_view piece = spellings_[id];
      if (piece.size() > max_piece_bytes) {
        fail(ErrorCode::bad_file, "token ", id, " is longer than the limit of ", max_piece_bytes, " bytes");
      }
      for (std::size_t cut = 1; cut < piece.size(); ++cut) {
        result_.bpe.add_merge(piece.substr(0, cut), piece.substr(cut), has_scores ? ranks[id] : id);
      }
    }
  }

  const Gguf& gguf_;
  Strings spellings_;
  std::vector<int> types_;
  Vocabulary result_;
};

inline Vocabulary read_gguf_vocabulary(const File& file) {
  const Gguf gguf(file);
  return naming_file(file.name(), [&] { return TokenizerGguf::read(gguf); });
}

}  // namespace chaku::detail
