#pragma once

#include <string>
#include <string_view>

#include "chaku/formats/json.hpp"
#include "chaku/formats/model_files.hpp"
#include "chaku/model/model_parts.hpp"

namespace chaku::detail {

/// They are read as a model loads, as its files may go afterwards.
[[gnu::cold]] inline CompanionFiles read_companion_files(const ModelFiles& files) {
  CompanionFiles companions;
  if (files.is_gguf()) return companions;
  try {
    for (const std::string_view listed : companion_names) {
      const std::string name(listed);
      if (const auto file = files.find(name)) companions.contents[name] = file->contents(max_json_bytes);
    }
  } catch (const Error& error) {
    companions.contents.clear();
    companions.problem = error.what();
  }
  return companions;
}

}  // namespace chaku::detail
