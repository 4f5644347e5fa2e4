#pragma once

#include "chaku/base/concat.hpp"
#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// Kimi K2. Its templates write a call's id and not its name, so the id must hold that.
[[gnu::cold]] inline Dialect kimi(std::string_view source) {
  return {.applies = contains(source, "<|tool_call_argument_begin|>"),
          .unreadable_calls = "<|tool_calls_section_begin|>",
          .call_id = [](const std::string& name, std::size_t index) { return concat("functions.", name, ':', index); }};
}

}  // namespace chaku::detail::dialects
