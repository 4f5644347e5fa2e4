#pragma once

#include <initializer_list>
#include <string>
#include <utility>

#include "chaku/formats/json.hpp"
#include "chaku/model/model_parts.hpp"

namespace chaku::detail {

/// The files that `save_model` writes for a model with an adapter: the adapter's, and the base model's for whatever
/// those do not say. A base's file that would take precedence over the adapter's is left out.
[[gnu::cold]] inline CompanionFiles with_adapter_files(CompanionFiles base, CompanionFiles adapter) try {
  if (!base.problem.empty()) return base;
  if (!adapter.problem.empty()) return adapter;
  const std::string config = "tokenizer_config.json";
  const auto has = [&](const std::string& name) { return adapter.contents.contains(name); };
  const auto config_of = [&](const CompanionFiles& files) {
    const auto found = files.contents.find(config);
    return parse_json(found != files.contents.end() ? found->second : "{}", config);
  };
  const auto drop = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) base.contents.erase(name);
  };
  if (adapter.contents.empty()) return base;

  JsonDocument settings = config_of(adapter);
  const JsonDocument base_settings = config_of(base);
  if (!field(settings.root, "chat_template").is_null() || has("chat_template.jinja") || has("chat_template.json") ||
      has("additional_chat_templates/tool_use.jinja")) {
    drop({"chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja"});
  } else if (base_settings.root.contains("chat_template") && (has(config) || has("tokenizer.json"))) {
    settings.root["chat_template"] = base_settings.root["chat_template"];
    adapter.contents[config] = settings.root.dump(2);
  }
  if (has("tokenizer.json")) {
    drop({"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "tokenizer.model", "vocab.json",
          "merges.txt"});
  }
  adapter.contents.merge(base.contents);
  return adapter;
} catch (const Error& error) {
  return {.problem = error.what()};
}

}  // namespace chaku::detail
