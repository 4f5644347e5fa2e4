#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/base/loops.hpp"
#include "chaku/formats/gguf.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/tokenizer/named_splits.hpp"
#include "chaku/tokenizer/vocabulary.hpp"

namespace chaku::detail {

[[gnu::cold]] inline void read_gguf_templates(const Gguf& gguf, Vocabulary& vocabulary) {
  vocabulary.chat_template = gguf.get<std::string>("tokenizer.chat_template").value_or("");
  vocabulary.tool_template = gguf.get<std::string>("tokenizer.chat_template.tool_use").value_or("");
}

/// Fills a vocabulary from a GGUF file's metadata.
class TokenizerGguf {
 public:
  [[gnu::cold]] static Vocabulary read(const Gguf& gguf) {
    Vocabulary vocabulary;
    TokenizerGguf reader(gguf, vocabulary);
    reader.read_settings();
    reader.read_tokens();
    reader.read_named_tokens();
    if (vocabulary.byte_level || reader.is_gemma4_) {
      int rank = 0;
      for (const std::string& merge : gguf.at<Strings>("tokenizer.ggml.merges")) {
        vocabulary.add_merge(merge, rank++);
      }
    } else {
      reader.merge_by_scores();
    }
    return vocabulary;
  }

 private:
  using Strings = std::vector<std::string>;
  enum TokenType { normal = 1, unknown, control, user_defined, unused, byte };

  /// Finding a piece's merges takes time quadratic in its length. Llama 2's longest has 48 bytes.
  static constexpr std::size_t max_piece_bytes = 256;

  TokenizerGguf(const Gguf& gguf, Vocabulary& result) : gguf_(gguf), result_(result) {}

  [[gnu::cold]] void read_settings() {
    const std::string model = gguf_.get<std::string>("tokenizer.ggml.model").value_or("none");
    if (model == "none" || model == "no_vocab") {
      fail(ErrorCode::bad_file, "the file holds no tokenizer. Use one that does, or work with token ids");
    }
    if (model == "llama") {
      result_.add_bos = result_.bpe.byte_fallback = result_.bpe.fuse_unknown = true;
      read_space_prefix();
    } else if (model == "gemma4") {
      is_gemma4_ = result_.marks_in_normalizer = result_.bpe.byte_fallback = result_.bpe.fuse_unknown = true;
    } else if (model == "gpt2") {
      read_named_split();
    } else {
      fail(ErrorCode::unsupported, "the tokenizer.ggml.model ", in_quotes(model),
           " is not supported; chaku reads \"llama\" and \"gemma4\" (SentencePiece BPE) and \"gpt2\" (byte-level BPE)");
    }
    // Gemma 4's first files say that it takes no BOS. It does, and llama.cpp adds one too.
    result_.add_bos = is_gemma4_ || gguf_.get<bool>("tokenizer.ggml.add_bos_token").value_or(result_.add_bos);
    read_gguf_templates(gguf_, result_);
  }

  /// Only a recent converter copies tokenizer.json's `prepend_scheme`.
  [[gnu::cold]] void read_space_prefix() {
    const std::string scheme = gguf_.get<std::string>("tokenizer.ggml.metaspace.prepend_scheme").value_or("");
    if (scheme == "never" || !gguf_.get<bool>("tokenizer.ggml.add_space_prefix").value_or(true)) {
      result_.marks_in_normalizer = true;  // so that Gemma's runs of spaces are found as SentencePiece finds them
      return;
    }
    result_.space_prefix = scheme == "first"    ? SpacePrefix::first
                           : scheme == "always" ? SpacePrefix::each
                                                : SpacePrefix::unstated;
    result_.strip_first_space = true;
  }

  [[gnu::cold]] void read_named_split() {
    const std::string name = gguf_.get<std::string>("tokenizer.ggml.pre").value_or("");
    if (name.empty() || name == "default") {
      fail(ErrorCode::unsupported, "tokenizer.ggml.pre is ", name.empty() ? "missing" : in_quotes(name),
           ", so the file does not say how the model splits text, and a guess would make it answer worse. ",
           "Use its Hugging Face folder, or convert that with a current llama.cpp");
    }
    const NamedSplit* split = find_named_split(name);
    if (split == nullptr) {
      fail(ErrorCode::unsupported, "tokenizer.ggml.pre is ", in_quotes(name),
           ", a way to split text that chaku does not know. Use the model's Hugging Face folder, which defines it");
    }
    result_.bpe.ignore_merges = split->ignore_merges;
    result_.add_bos = split->add_bos;
    result_.nfc = gguf_.get<bool>("tokenizer.ggml.normalizer.nfc").value_or(split->nfc);
    for (const std::string_view pattern : split->patterns) {
      if (!pattern.empty()) result_.add_pattern(pattern);
    }
    result_.byte_level = true;
  }

  /// A list with an item for each token.
  template <class T>
  [[gnu::cold]] std::vector<T> column(const char* key, T absent) const {
    std::vector<T> list = gguf_.get<std::vector<T>>(key).value_or(std::vector<T>(tokens_.size(), absent));
    if (list.size() < tokens_.size()) {
      fail(ErrorCode::bad_file, key, " has ", list.size(), " items for ", tokens_.size(), " tokens");
    }
    list.resize(tokens_.size());
    return list;
  }

  /// As in llama.cpp, an id outside the vocabulary counts as none.
  [[gnu::cold]] std::optional<Token> special_id(const char* kind,
                                                std::optional<Token> sentencepiece_default = {}) const {
    const auto exists = [&](double id) { return id >= 0 && id < static_cast<double>(tokens_.size()); };
    const std::optional<double> id = gguf_.number(concat("tokenizer.ggml.", kind, "_token_id"));
    if (id && exists(*id)) return static_cast<Token>(*id);
    return !result_.byte_level && exists(sentencepiece_default.value_or(-1)) ? sentencepiece_default : std::nullopt;
  }

  [[gnu::cold]] bool has(std::string_view content) const { return includes(tokens_, content); }

  /// Phi's added tokens take the white space after them, and Phi-4's that before them too. GGUF does not record this,
  /// and a fine-tune may have any name, so each vocabulary is known by a token of its own.
  [[gnu::cold]] auto added_token_maker() const {
    const bool is_phi4 = has("<|dummy_0|>");
    const bool is_phi3_or_4_mini = has("<|placeholder1|>") || has("<|/tool_call|>");
    return [=](const std::string& content, Token id, bool is_control) {
      const bool is_exception = is_one_of(content, "<unk> <s> <|endoftext|> <|endofprompt|>");
      const bool rstrip = is_phi4 || (is_phi3_or_4_mini && !is_exception);
      return AddedToken{.content = content, .id = id, .control = is_control, .lstrip = is_phi4, .rstrip = rstrip};
    };
  }

  [[gnu::cold]] void read_tokens() {
    tokens_ = gguf_.at<Strings>("tokenizer.ggml.tokens");
    if (tokens_.empty()) fail(ErrorCode::bad_file, "the vocabulary is empty");
    types_ = column<int>("tokenizer.ggml.token_type", normal);
    result_.bos = special_id("bos", 1);
    result_.eos = special_id("eos", 2);
    if (gguf_.get<bool>("tokenizer.ggml.add_eos_token").value_or(false)) result_.appended = result_.eos;
    if (!result_.byte_level) result_.bpe.unknown = special_id("unknown", 0);
    result_.has_html_tags = has(sign_of_html);
    const auto added_token = added_token_maker();
    for (Token id = 0; id < std::ssize(tokens_); ++id) {
      const std::string& content = tokens_[id];
      int& type = types_[id];
      const bool is_special = id == result_.bos || id == result_.eos;
      if (looks_like_control(content) || (is_special && content.starts_with('<'))) type = control;
      // The converter unmarks those of Gemma 4's control tokens that llama.cpp's parser needs to see.
      if (is_gemma4_ && type == user_defined && (content.starts_with("<|") || content.ends_with("|>"))) type = control;
      if (type == normal || type == byte) {
        result_.add_piece(id, content);
      } else if (type == unknown || type == control || type == user_defined) {
        result_.add_token(added_token(content, id, type != user_defined), result_.marks_in_normalizer);
      } else if (type == unused) {
        result_.add_unused(id);
      } else {
        fail(ErrorCode::bad_file, "token ", id, " has the unknown type ", type);
      }
    }
  }

  [[gnu::cold]] void read_named_tokens() {
    const auto name = [&](const char* variable, std::optional<Token> id) {
      if (id) result_.named_tokens[variable] = tokens_[*id];
    };
    name("bos_token", result_.bos);
    name("eos_token", result_.eos);
    name("unk_token", special_id("unknown", 0));
    name("sep_token", special_id("seperator"));  // sic
    name("pad_token", special_id("padding"));
    name("cls_token", special_id("cls"));
    name("mask_token", special_id("mask"));
  }

  /// SentencePiece lists no merges: any two pieces that make a third merge, and the best score goes first.
  [[gnu::cold]] void merge_by_scores() {
    std::vector<int> ranks;
    for (const float score : column<float>("tokenizer.ggml.scores", 0)) {
      const auto bits = std::bit_cast<std::int32_t>(score);  // a float's bits sort as its magnitude does
      ranks.push_back(bits < 0 ? bits & 0x7FFFFFFF : -bits);
    }
    // A file made from tokenizer.json has one score for all; there the ids keep the order of the scores.
    const bool has_scores = !std::equal(ranks.begin() + 1, ranks.end(), ranks.begin());
    for (Token id = 0; id < std::ssize(tokens_); ++id) {
      if (types_[id] != normal) continue;
      const std::string_view piece = tokens_[id];
      if (piece.size() > max_piece_bytes) {
        fail(ErrorCode::bad_file, "token ", id, " is longer than the limit of ", max_piece_bytes, " bytes");
      }
      for (std::size_t cut = 1; cut < piece.size(); ++cut) {
        result_.bpe.add_merge(piece.substr(0, cut), piece.substr(cut), has_scores ? ranks[id] : id);
      }
    }
  }

  const Gguf& gguf_;
  Vocabulary& result_;
  Strings tokens_;
  std::vector<int> types_;
  bool is_gemma4_ = false;  // SentencePiece's pieces, but with a list of merges
};

[[gnu::cold]] inline Vocabulary read_gguf_vocabulary(const File& file) {
  const Gguf gguf(file);
  return naming_file(file.name(), [&] { return TokenizerGguf::read(gguf); });
}

}  // namespace chaku::detail
