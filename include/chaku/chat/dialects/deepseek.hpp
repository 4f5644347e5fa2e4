#pragma once

#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// DeepSeek V3 and R1.
[[gnu::cold]] inline Dialect deepseek(std::string_view source) {
  constexpr std::string_view opener = "<｜tool▁calls▁begin｜>";
  return {.applies = contains(source, opener), .unreadable_calls = opener};
}

}  // namespace chaku::detail::dialects
