#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/base64.hpp"
#include "server/fields.hpp"

// Some clients send back only the opaque field of a model's reasoning: `encrypted_content` in Responses, and
// `signature` in Messages. So that field holds the text. It is encoded and not encrypted, as it is no secret from them.
namespace programs {

inline constexpr std::string_view opaque_prefix = "chaku1:";

inline std::string to_opaque(const std::string& reasoning) {
  return std::string(opaque_prefix) + to_base64(std::as_bytes(std::span(reasoning)));
}

/// Empty for another provider's, which only its own models can read.
inline std::string from_opaque(std::string_view opaque) {
  if (!opaque.starts_with(opaque_prefix)) return "";
  const std::string bytes = from_base64(opaque.substr(opaque_prefix.size())).value_or("");
  return Json::parse(to_text(bytes)).get<std::string>();  // as valid UTF-8
}

}  // namespace programs
