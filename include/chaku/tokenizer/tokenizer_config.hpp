#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/formats/model_files.hpp"
#include "chaku/tokenizer/added_tokens.hpp"

namespace chaku::detail {

// The JSON library's own accessors are templates, which would be compiled again for each length of a literal key.
[[gnu::noinline]] inline const Json& required(const Json& object, std::string_view key) {
  return object.at(std::string(key));
}
inline bool has_key(const Json& object, const char* key) { return find_member(object, key) != nullptr; }
[[gnu::noinline]] inline bool flag(const Json& object, const char* key, bool absent = false) {
  return object.value(key, absent);
}
[[gnu::noinline]] inline std::string text_or(const Json& object, const char* key, const char* absent) {
  return object.value(key, absent);
}

/// An added token as a folder's files describe it.
struct ListedToken {
  AddedToken token;
  bool normalized = false;
  bool single_word = false;

  /// `json` is a text, or an object with the fields of the `tokenizers` package's `AddedToken`.
  [[gnu::cold]] static ListedToken read(const Json& json) {
    if (!json.is_object()) return {{.content = json.get<std::string>()}};
    return {{.content = required(json, "content").get<std::string>(),
             .control = flag(json, "special"),
             .lstrip = flag(json, "lstrip"),
             .rstrip = flag(json, "rstrip")},
            flag(json, "normalized"),
            flag(json, "single_word")};
  }
};

/// What the files beside tokenizer.json say, with transformers' order of precedence among them.
class TokenizerConfig {
 public:
  std::string chat_template{};
  std::string tool_template{};
  std::map<std::string, std::string> named_tokens{};
  std::map<std::int64_t, ListedToken> added_tokens{};  // by the ids that these files give
  std::vector<ListedToken> special_tokens{};           // the named ones and the extra ones, which have no ids there

  [[gnu::cold]] explicit TokenizerConfig(const ModelFiles& files) {
    const auto read = [&](const char* name, void (TokenizerConfig::*reader)(const Json&)) {
      if (const auto file = files.find(name))
        naming_file(file->name(), [&] { (this->*reader)(read_json(*file).root); });
    };
    read("tokenizer_config.json", &TokenizerConfig::read_config);
    if (!has_decoder_) {  // which has replaced these two files
      read("special_tokens_map.json", &TokenizerConfig::read_special_tokens);
      read("added_tokens.json", &TokenizerConfig::read_added_tokens);
    }
    list_special_tokens();
    read_template_files(files);
    // transformers leaves this file to a model's processor, so it serves only where the tokenizer has no template.
    if (chat_template.empty() && tool_template.empty()) read("chat_template.json", &TokenizerConfig::read_templates);
  }

  /// The text of a named token, or nothing.
  std::string_view content_of(const std::string& name) const {
    const auto found = named_tokens.find(name);
    return found == named_tokens.end() ? std::string_view() : found->second;
  }

 private:
  static constexpr std::array<std::string_view, 7> usual_names{"bos_token", "eos_token", "unk_token", "sep_token",
                                                               "pad_token", "cls_token", "mask_token"};

  [[gnu::cold]] void read_config(const Json& json) {
    read_special_tokens(json);
    read_templates(json);
    const Json& decoder = field(json, "added_tokens_decoder");
    has_decoder_ = !decoder.is_null();
    if (!has_decoder_) return;
    for (const auto& [key, token] : decoder.get_ref<const Json::object_t&>()) {
      std::int64_t id = 0;
      const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
      if (error != std::errc() || end != key.data() + key.size()) {
        fail(ErrorCode::bad_file, "the key ", in_quotes(key), " of added_tokens_decoder is not a token id");
      }
      added_tokens[id] = ListedToken::read(token);
    }
  }

  [[gnu::cold]] void read_special_tokens(const Json& json) {
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
      if (key == "additional_special_tokens" || key == "extra_special_tokens" ||
          key == "model_specific_special_tokens") {
        for (auto item = value.begin(); item != value.end(); ++item) {
          if (value.is_object()) {
            name_token(item.key(), *item);
          } else {
            const ListedToken listed = ListedToken::read(*item);
            extra_.push_back(listed);
          }
        }
      } else if (includes(usual_names, key) ||
                 (key.ends_with("_token") && (value.is_string() || has_key(value, "content")))) {
        name_token(key, value);
      }
    }
  }

  [[gnu::cold]] void name_token(const std::string& name, const Json& token) {
    if (token.is_string() || token.is_object()) {
      named_[name] = ListedToken::read(token);
    } else if (const auto old = named_.find(name); old != named_.end()) {
      named_.erase(old);
    }
  }

  /// In the order in which transformers gives ids to those that have none.
  [[gnu::cold]] void list_special_tokens() {
    for (const std::string_view name : usual_names) {
      if (const auto found = named_.find(std::string(name)); found != named_.end())
        special_tokens.push_back(found->second);
    }
    for (const auto& [name, listed] : named_) {
      named_tokens[name] = listed.token.content;
      if (!includes(usual_names, name)) special_tokens.push_back(listed);
    }
    for (const ListedToken& listed : extra_) special_tokens.push_back(listed);
  }

  [[gnu::cold]] void read_added_tokens(const Json& json) {
    std::set<std::string> special;
    for (const ListedToken& listed : extra_) special.insert(listed.token.content);
    for (const auto& named : named_) special.insert(named.second.token.content);
    for (const auto& [content, id] : json.get_ref<const Json::object_t&>()) {
      const bool is_special = special.contains(content);
      if (!id.is_number_unsigned()) fail(ErrorCode::bad_file, "the id of ", in_quotes(content), " is not a token id");
      added_tokens[id.get<std::int64_t>()] = {{.content = content, .control = is_special}, !is_special};
    }
  }

  /// One template, a list of named ones, or an object that maps names to them.
  [[gnu::cold]] void read_templates(const Json& json) {
    const Json& templates = field(json, "chat_template");
    if (templates.is_string()) return static_cast<void>(chat_template = string_in(templates));
    for (auto item = templates.begin(); item != templates.end(); ++item) {
      const std::string_view name = templates.is_object() ? item.key() : string_in(required(*item, "name"));
      const Json& source = templates.is_object() ? *item : required(*item, "template");
      if (name == "default") chat_template = source.get<std::string>();
      if (name == "tool_use") tool_template = source.get<std::string>();
    }
  }

  /// Templates in files of their own replace all of those in tokenizer_config.json.
  [[gnu::cold]] void read_template_files(const ModelFiles& files) {
    const auto usual = files.find("chat_template.jinja");
    const auto for_tools = files.find("additional_chat_templates/tool_use.jinja");
    if (!usual && !for_tools) return;
    chat_template = usual ? usual->contents(max_json_bytes) : "";
    tool_template = for_tools ? for_tools->contents(max_json_bytes) : "";
  }

  bool has_decoder_ = false;
  std::map<std::string, ListedToken> named_;
  std::vector<ListedToken> extra_;
};

}  // namespace chaku::detail
