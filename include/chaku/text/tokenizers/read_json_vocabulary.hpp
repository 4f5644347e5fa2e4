#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/base/error.hpp"
#include "chaku/io/json.hpp"
#include "chaku/io/model_files.hpp"
#include "chaku/text/tokenizers/vocabulary.hpp"

namespace chaku::detail {

/// Fills a vocabulary from tokenizer.json. It refuses each setting that it does not implement.
class TokenizerJson {
 public:
  /// `bos` and `eos` are the spellings from the folder's other files, or empty.
  [[gnu::cold]] static Vocabulary read(const Json& json, const std::string& bos, const std::string& eos) {
    TokenizerJson reader;
    const Json& model = json.at("model");
    reader.read_model_settings(model);
    for_each_step(field(json, "normalizer"), "normalizers", [&](const Json& step) { reader.read_normalizer(step); });
    for_each_step(field(json, "pre_tokenizer"), "pretokenizers", [&](const Json& step) { reader.read_split(step); });
    reader.check_kind();
    for_each_step(field(json, "decoder"), "decoders", [&](const Json& step) { reader.read_decoder(step); });
    reader.read_tokens(json, bos, eos);
    reader.read_merges(model.at("merges"));
    for_each_step(field(json, "post_processor"), "processors", [&](const Json& step) { reader.read_processor(step); });
    return std::move(reader.result_);
  }

  /// Null if there is no such key.
  static const Json& field(const Json& object, const char* key) {
    static const Json null;
    const auto found = object.find(key);
    return found == object.end() ? null : *found;
  }

 private:
  template <class Read>
  static void for_each_step(const Json& step, const char* list, const Read& read) {
    if (step.is_null()) return;
    if (string_in(step.at("type")) != "Sequence") return read(step);
    for (const Json& inner : step.at(list)) for_each_step(inner, list, read);
  }

  [[noreturn]] static void refuse(std::string_view setting, const Json& value) {
    fail(ErrorCode::unsupported, "the ", setting, " ", printable(value.dump(), 200),
         " is not supported; chaku reads SentencePiece BPE and byte-level BPE");
  }

  static bool replaces(const Json& step, std::string_view from, std::string_view to) {
    return string_in(step.at("type")) == "Replace" && field(step.at("pattern"), "String") == std::string(from) &&
           step.at("content") == std::string(to);
  }

  static Token id_of(const Json& id) {
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= max_tokenizer_tokens) {
      fail(ErrorCode::bad_file, "the token id ", printable(id.dump()), " is not from 0 to ", max_tokenizer_tokens - 1);
    }
    return id.get<Token>();
  }

  static const std::string& text_of(const Json& text) { return text.get_ref<const std::string&>(); }

  [[gnu::cold]] void read_model_settings(const Json& model) {
    if (model.value("type", "BPE") != "BPE") refuse("model type", model.at("type"));
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
      const Json& value = field(model, key);
      if (!value.is_null() && value != 0 && value != Json("")) refuse(key, value);
    }
    result_.bpe.ignore_merges = model.value("ignore_merges", false);
    result_.bpe.byte_fallback = model.value("byte_fallback", false);
    result_.bpe.fuse_unknown = model.value("fuse_unk", false);
  }

  [[gnu::cold]] void read_normalizer(const Json& step) {
    if (string_in(step.at("type")) == "NFC") {
      result_.nfc = true;
    } else if (string_in(step.at("type")) == "Prepend" && text_of(step.at("prepend")) == space_mark &&
               result_.space_prefix == SpacePrefix::none) {
      result_.space_prefix = SpacePrefix::always;
    } else if (replaces(step, " ", space_mark)) {
      result_.marks_in_normalizer = true;
    } else {
      refuse("normalizer", step);
    }
  }

  /// The encoder splits by patterns first and respells the bytes or the spaces last, so no other order is taken.
  [[gnu::cold]] void read_split(const Json& step) {
    const std::string_view type = string_in(step.at("type"));
    const bool is_first = result_.patterns.empty() && result_.space_prefix == SpacePrefix::none;
    if (result_.byte_level || metaspace_ || result_.marks_in_normalizer) refuse("pre_tokenizer", step);
    if (type == "Split" && string_in(step.at("behavior")) == "Isolated" && step.at("pattern").contains("Regex")) {
      result_.add_pattern(text_of(step.at("pattern").at("Regex")));
    } else if (type == "Digits") {
      result_.add_pattern(step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "ByteLevel" && (is_first || !step.value("add_prefix_space", true))) {
      result_.byte_level = true;
      if (step.value("add_prefix_space", true)) result_.space_prefix = SpacePrefix::each;
      if (step.value("use_regex", true)) result_.add_pattern(gpt2_pattern);
    } else if (type == "Metaspace" && is_first && text_of(step.at("replacement")) == space_mark) {
      metaspace_ = true;
      result_.space_prefix = prepend_scheme(step);
      result_.cut_at_marks = step.value("split", true);
    } else {
      refuse("pre_tokenizer", step);
    }
  }

  static SpacePrefix prepend_scheme(const Json& step) {
    const std::string scheme = step.value("add_prefix_space", true) ? step.value("prepend_scheme", "always") : "never";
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
    const std::string_view type = string_in(step.at("type"));
    if (result_.byte_level) {
      if (type != "ByteLevel") refuse("decoder", step);
    } else if (type == "Strip" && string_in(step.at("content")) == " " && step.at("start") == 1 &&
               step.at("stop") == 0) {
      result_.strip_first_space = true;
    } else if (type == "Metaspace") {
      result_.strip_first_space = prepend_scheme(step) != SpacePrefix::none;
    } else if (type != "ByteFallback" && type != "Fuse" && !replaces(step, space_mark, " ")) {
      refuse("decoder", step);
    }
  }

  [[gnu::cold]] void read_tokens(const Json& json, const std::string& bos, const std::string& eos) {
    const Json& model = json.at("model");
    const auto& pieces = model.at("vocab").get_ref<const Json::object_t&>();
    const auto is_control = [&](const Json& token) {
      const std::string& spelling = text_of(token.at("content"));
      return token.value("special", false) || is_spelled_as_control(spelling) || spelling == bos || spelling == eos;
    };
    std::set<std::int64_t> controls;  // of tokens; io/checkpoint.hpp compiles this type of set anyway
    for (const Json& token : field(json, "added_tokens")) {
      if (is_control(token)) controls.insert(id_of(token.at("id")));
    }
    for (const auto& [spelling, id] : pieces) {
      if (!controls.contains(id_of(id))) result_.add_piece(id_of(id), spelling);
    }
    for (const Json& token : field(json, "added_tokens")) {
      if (token.value("single_word", false)) refuse("single_word setting of the added token", token.at("content"));
      result_.add_token({text_of(token.at("content")), id_of(token.at("id")), is_control(token),
                         token.value("lstrip", false), token.value("rstrip", false)},
                        token.value("normalized", false));
    }
    if (const Json& unknown = field(model, "unk_token"); !unknown.is_null()) {
      result_.bpe.unknown = result_.find(text_of(unknown));
    }
    result_.bos = result_.find(bos);
    result_.eos = result_.find(eos);
  }

  void read_merges(const Json& merges) {
    int rank = 0;
    for (const Json& merge : merges.get_ref<const Json::array_t&>()) {
      if (merge.is_string()) {
        result_.add_merge(text_of(merge), rank++);
      } else {
        result_.add_merge(text_of(merge.at(0)), text_of(merge.at(1)), rank++);
      }
    }
  }

  /// As in transformers, this step and not tokenizer_config.json's `add_bos_token` says whether text gets a BOS.
  [[gnu::cold]] void read_processor(const Json& step) {
    if (string_in(step.at("type")) == "ByteLevel") return;  // it changes offsets, and no token
    if (string_in(step.at("type")) != "TemplateProcessing") refuse("post_processor", step.at("type"));
    const Json& items = step.at("single");
    if (items.empty() || items.size() > 2 || !items.back().contains("Sequence")) refuse("post_processor", items);
    if (items.size() == 1) return;
    const Json& ids = step.at("special_tokens").at(text_of(items.at(0).at("SpecialToken").at("id"))).at("ids");
    if (ids.size() != 1 || id_of(ids.at(0)) >= std::ssize(result_.entries)) refuse("post_processor's BOS", ids);
    result_.bos = id_of(ids.at(0));
    result_.add_bos = true;
  }

  Vocabulary result_;
  bool metaspace_ = false;
};

/// What the files beside tokenizer.json say.
struct TokenizerConfig {
  std::string bos{};
  std::string eos{};
  std::string chat_template{};

  explicit TokenizerConfig(const ModelFiles& files) {
    for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
      if (const auto file = files.find(name)) with_json_errors(file->name(), [&] { read(read_json(*file).root); });
    }
    if (const auto file = files.find("chat_template.jinja")) chat_template = file->contents(max_json_bytes);
  }

 private:
  [[gnu::cold]] void read(const Json& json) {
    for (const auto& [key, spelling] : {std::pair("bos_token", &bos), std::pair("eos_token", &eos)}) {
      const Json& token = TokenizerJson::field(json, key);
      if (!token.is_null()) (token.is_object() ? token.at("content") : token).get_to(*spelling);
    }
    const Json& templates = TokenizerJson::field(json, "chat_template");
    if (templates.is_string()) return static_cast<void>(templates.get_to(chat_template));
    for (const Json& named : templates) {
      if (string_in(named.at("name")) == "default") named.at("template").get_to(chat_template);
    }
  }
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
  Vocabulary vocabulary = with_json_errors(file->name(), [&] {
    return naming_file(file->name(), [&] { return TokenizerJson::read(json.root, config.bos, config.eos); });
  });
  vocabulary.chat_template = config.chat_template;
  return vocabulary;
}

}  // namespace chaku::detail
