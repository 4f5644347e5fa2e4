#pragma once

#include <cstdlib>
#include <initializer_list>
#include <string>

#include "common/strings.hpp"

// Environment variables, read as huggingface_hub reads them.
namespace programs {

/// The value of the first of these variables that has one, or an empty string.
inline std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

inline bool is_switched_on(std::initializer_list<const char*> names) {
  const std::string value = lower_case(first_variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

inline bool is_hub_offline() { return is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

}  // namespace programs
