#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/base/error.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/formats/model_files.hpp"
#include "chaku/tokenizer/tokenizer_config.hpp"
#include "chaku/tokenizer/vocabulary.hpp"

namespace chaku::detail {

/// Fills a vocabulary from tokenizer.json. It refuses each setting that it does not implement.
class TokenizerJson {
 public:
  [[gnu::cold]] static Vocabulary read(const Json& json, const TokenizerConfig& config) {
    Vocabulary vocabulary;
    TokenizerJson reader(vocabulary);
    const Json& model = required(json, "model");
    reader.read_model_settings(model);
    reader.read_steps(field(json, "normalizer"), "normalizers", &TokenizerJson::read_normalizer);
    reader.read_steps(field(json, "pre_tokenizer"), "pretokenizers", &TokenizerJson::read_split);
    reader.check_kind();
    reader.read_steps(field(json, "decoder"), "decoders", &TokenizerJson::read_decoder);
    reader.read_tokens(json, config);
    reader.read_merges(required(model, "merges"));
    reader.read_steps(field(json, "post_processor"), "processors", &TokenizerJson::read_processor);
    return vocabulary;
  }

 private:
  explicit TokenizerJson(Vocabulary& result) : result_(result) {}

  /// `step` is null, one step, or a sequence that has its steps under the key `list`.
  [[gnu::cold]] void read_steps(const Json& step, const char* list, void (TokenizerJson::*read_step)(const Json&)) {
    if (step.is_null()) return;
    if (string_in(required(step, "type")) != "Sequence") return (this->*read_step)(step);
    for (const Json& inner : required(step, list)) read_steps(inner, list, read_step);
  }

  [[noreturn]] static void refuse(std::string_view setting, const Json& value) {
    fail(ErrorCode::unsupported, "the ", setting, " ", printable(value.dump(), 200),
         " is not supported; chaku reads SentencePiece BPE and byte-level BPE");
  }

  [[gnu::cold]] static bool replaces(const Json& step, std::string_view from, std::string_view to) {
    return string_in(required(step, "type")) == "Replace" &&
           string_in(field(required(step, "pattern"), "String")) == from && string_in(required(step, "content")) == to;
  }

  static Token id_of(const Json& id) {
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= max_tokenizer_tokens) {
      fail(ErrorCode::bad_file, "the token id ", printable(id.dump()), " is not from 0 to ", max_tokenizer_tokens - 1);
    }
    return id.get<Token>();
  }

  static const std::string& text_of(const Json& text) { return text.get_ref<const std::string&>(); }

  [[gnu::cold]] void read_model_settings(const Json& model) {
    if (text_or(model, "type", "BPE") != "BPE") refuse("model type", required(model, "type"));
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
      const Json& value = field(model, key);
      if (!value.is_null() && number_in(value) != 0 && !(value.is_string() && string_in(value).empty()))
        refuse(key, value);
    }
    result_.bpe.ignore_merges = flag(model, "ignore_merges");
    result_.bpe.byte_fallback = flag(model, "byte_fallback");
    result_.bpe.fuse_unknown = flag(model, "fuse_unk");
  }

  [[gnu::cold]] void read_normalizer(const Json& step) {
    if (string_in(required(step, "type")) == "NFC") {
      result_.nfc = true;
    } else if (string_in(required(step, "type")) == "Prepend" && text_of(required(step, "prepend")) == space_mark &&
               result_.space_prefix == SpacePrefix::none) {
      result_.space_prefix = SpacePrefix::always;
    } else if (replaces(step, " ", space_mark)) {
      result_.marks_in_normalizer = true;
    } else {
      refuse("normalizer", step);
    }
  }

  /// The encoder puts a space in front before it splits, and marks spaces last, so no other order is taken.
  [[gnu::cold]] void read_split(const Json& step) {
    const std::string_view type = string_in(required(step, "type"));
    const std::string_view behavior = string_in(field(step, "behavior"));
    const bool is_first = result_.patterns.empty() && result_.space_prefix == SpacePrefix::none && !result_.byte_level;
    // Gemma's splits at spaces, of which its normalizer has left none.
    const bool splits_at_spaces =
        type == "Split" && string_in(field(required(step, "pattern"), "String")) == " " && !flag(step, "invert");
    if (splits_at_spaces && result_.marks_in_normalizer) return;
    if (metaspace_ || result_.marks_in_normalizer) refuse("pre_tokenizer", step);
    const bool keeps_matches = behavior == "Isolated" || (behavior == "Removed" && flag(step, "invert"));
    if (type == "Split" && keeps_matches && has_key(required(step, "pattern"), "Regex")) {
      result_.add_pattern(text_of(required(required(step, "pattern"), "Regex")), behavior == "Isolated");
    } else if (type == "Digits") {
      result_.add_pattern(flag(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "Punctuation" && (behavior == "Isolated" || behavior == "Contiguous")) {
      result_.add_pattern(concat(R"([\p{P}!-/:-@\[-`{-~])", behavior == "Contiguous" ? "+" : ""));
    } else if (type == "ByteLevel" && !result_.byte_level && (is_first || !flag(step, "add_prefix_space", true))) {
      if (flag(step, "add_prefix_space", true)) result_.space_prefix = SpacePrefix::each;
      if (flag(step, "use_regex", true)) result_.add_pattern(gpt2_pattern);
      result_.byte_level = true;
    } else if (type == "Metaspace" && is_first && text_of(required(step, "replacement")) == space_mark) {
      metaspace_ = true;
      result_.space_prefix = prepend_scheme(step);
      result_.cut_at_marks = flag(step, "split", true);
    } else {
      refuse("pre_tokenizer", step);
    }
  }

  [[gnu::cold]] static SpacePrefix prepend_scheme(const Json& step) {
    const std::string scheme =
        flag(step, "add_prefix_space", true) ? text_or(step, "prepend_scheme", "always") : "never";
    if (scheme == "always") return SpacePrefix::each;
    if (scheme == "first") return SpacePrefix::first;
    if (scheme != "never") refuse("prepend_scheme", scheme);
    return SpacePrefix::none;
  }

  void check_kind() const {
    if (result_.marks_in_normalizer) return;
    if (result_.space_prefix == SpacePrefix::always) refuse("normalizer", "Prepend without Replace");
    if (!result_.byte_level && !metaspace_) refuse("pre_tokenizer", "without ByteLevel or Metaspace");
  }

  [[gnu::cold]] void read_decoder(const Json& step) {
    const std::string_view type = string_in(required(step, "type"));
    if (result_.byte_level) {
      if (type != "ByteLevel") refuse("decoder", step);
    } else if (type == "Strip" && string_in(required(step, "content")) == " " &&
               number_in(required(step, "start")) == 1 && number_in(required(step, "stop")) == 0) {
      result_.strip_first_space = true;
    } else if (type == "Metaspace") {
      result_.strip_first_space = prepend_scheme(step) != SpacePrefix::none;
    } else if (type != "ByteFallback" && type != "Fuse" && !replaces(step, space_mark, " ")) {
      refuse("decoder", step);
    }
  }

  /// The added tokens of all the files, by id. As in transformers, one that tokenizer.json lacks gets the next free id.
  [[gnu::cold]] static std::map<std::int64_t, ListedToken> gather_added_tokens(const Json& json,
                                                                               const TokenizerConfig& config) {
    const auto& pieces = required(required(json, "model"), "vocab").get_ref<const Json::object_t&>();
    std::map<std::int64_t, ListedToken> tokens;
    std::map<std::string, Token> ids;
    Token next = 0;
    for (const auto& piece : pieces) next = std::max(next, id_of(piece.second) + 1);
    const auto add = [&](ListedToken listed, Token id) {
      listed.token.id = ids[listed.token.content] = id;
      next = std::max(next, id + 1);
      tokens[id] = std::move(listed);
    };
    const auto add_by_content = [&](const ListedToken& listed) {
      const std::string& content = listed.token.content;
      if (content.empty()) return;
      add(listed, ids.contains(content) ? ids[content] : pieces.contains(content) ? id_of(pieces.at(content)) : next);
    };
    for (const Json& token : field(json, "added_tokens")) add(ListedToken::read(token), id_of(required(token, "id")));
    for (const auto& listed : config.added_tokens) add_by_content(listed.second);
    for (ListedToken listed : config.special_tokens) {
      // To be named does not make a word of the vocabulary a control token, which would be lost from every text.
      listed.token.control = !pieces.contains(listed.token.content) || looks_like_marker(listed.token.content);
      if (!ids.contains(listed.token.content)) add_by_content(listed);
    }
    return tokens;
  }

  [[gnu::cold]] void read_tokens(const Json& json, const TokenizerConfig& config) {
    const Json& model = required(json, "model");
    const auto& pieces = required(model, "vocab").get_ref<const Json::object_t&>();
    const std::string_view bos = config.content_of("bos_token");
    const std::string_view eos = config.content_of("eos_token");
    result_.has_html_tags = pieces.contains(sign_of_html);
    std::map<std::int64_t, ListedToken> added = gather_added_tokens(json, config);
    for (auto& item : added) {
      AddedToken& token = item.second.token;
      const std::string& content = token.content;
      if (item.second.single_word) refuse("single_word setting of the added token", content);
      // Some models mark "!" as special, to pad with it. It must stay text, since no other token has it.
      const bool is_letter = first_character(content).size == content.size() && pieces.contains(content);
      token.control = !is_letter && (token.control || looks_like_control(content) || content == bos || content == eos);
    }
    for (const auto& [content, id] : pieces) {
      const auto found = added.find(id_of(id));
      if (found == added.end() || !found->second.token.control) result_.add_piece(id_of(id), content);
    }
    for (auto& item : added) result_.add_token(std::move(item.second.token), item.second.normalized);
    if (result_.entries.empty()) fail(ErrorCode::bad_file, "the vocabulary is empty");
    if (const Json& unknown = field(model, "unk_token"); !unknown.is_null()) {
      result_.bpe.unknown = result_.find(text_of(unknown));
    }
    result_.bos = result_.find(bos);
    result_.eos = result_.find(eos);
  }

  [[gnu::cold]] void read_merges(const Json& merges) {
    int rank = 0;
    for (const Json& merge : merges.get_ref<const Json::array_t&>()) {
      if (merge.is_string()) {
        result_.add_merge(text_of(merge), rank++);
      } else {
        result_.add_merge(text_of(merge.at(0)), text_of(merge.at(1)), rank++);
      }
    }
  }

  /// As in transformers, this step says whether a text gets a BOS and an EOS, and tokenizer_config.json's
  /// `add_bos_token` and `add_eos_token` do not.
  [[gnu::cold]] void read_processor(const Json& step) {
    if (string_in(required(step, "type")) == "ByteLevel") return;  // it changes offsets, and no token
    if (string_in(required(step, "type")) != "TemplateProcessing") refuse("post_processor", required(step, "type"));
    const auto& items = required(step, "single").get_ref<const Json::array_t&>();
    const auto token_of = [&](const Json& item) {
      if (!has_key(item, "SpecialToken")) refuse("post_processor", required(step, "single"));
      const Json& tokens = required(step, "special_tokens");
      const std::string& name = text_of(required(required(item, "SpecialToken"), "id"));
      const Json& ids = required(required(tokens, name), "ids");
      if (ids.size() != 1 || id_of(ids.at(0)) >= std::ssize(result_.entries)) refuse("post_processor's token", ids);
      return id_of(ids.at(0));
    };
    std::ptrdiff_t before = 0;
    while (before < std::ssize(items) && !has_key(items[before], "Sequence")) ++before;
    const std::ptrdiff_t after = std::ssize(items) - before - 1;
    if (after < 0 || before > (result_.add_bos ? 0 : 1) || after > (result_.appended ? 0 : 1)) {
      refuse("post_processor", required(step, "single"));
    }
    if (before == 1) {
      result_.bos = token_of(items.front());
      result_.add_bos = true;
    }
    if (after == 1) result_.appended = token_of(items.back());
  }

  Vocabulary& result_;
  bool metaspace_ = false;
};

[[gnu::cold]] inline Vocabulary read_json_vocabulary(const ModelFiles& files) {
  const std::optional<File> file = files.find("tokenizer.json");
  if (!file) {
    fail(ErrorCode::bad_file, files.name(), " has no tokenizer.json. ",
         files.find("tokenizer.model") || files.find("merges.txt")
             ? "Write one from its other tokenizer files, with transformers' AutoTokenizer and save_pretrained"
             : "Download it with the model's other files, or work with token ids");
  }
  const JsonDocument json = read_json(*file);
  const TokenizerConfig config(files);
  Vocabulary vocabulary = naming_file(file->name(), [&] { return TokenizerJson::read(json.root, config); });
  vocabulary.chat_template = config.chat_template;
  vocabulary.tool_template = config.tool_template;
  vocabulary.named_tokens = config.named_tokens;
  return vocabulary;
}

}  // namespace chaku::detail
