#pragma once

#include "chaku/base/concat.hpp"
#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// <|tool_calls_section_begin|><|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{...}<|tool_call_end|>
/// <|tool_calls_section_end|>, with no white space.
inline constexpr CallForm kimi_calls{.open = "<|tool_calls_section_begin|>",
                                     .body = CallForm::named,
                                     .close = "<|tool_calls_section_end|>",
                                     .before_name = "<|tool_call_begin|>functions.",
                                     .before_id = ":",
                                     .before_arguments = "<|tool_call_argument_begin|>",
                                     .after_arguments = "<|tool_call_end|>",
                                     .is_group = true,
                                     .has_index = true};

/// Kimi K2. Its templates write a call's id and not its name, so the id must hold that.
[[gnu::cold]] inline Dialect kimi(std::string_view source) {
  return {.applies = contains(source, "<|tool_call_argument_begin|>"),
          .markers = {"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>",
                      "<|tool_call_argument_begin|>", "<|tool_call_end|>"},
          .calls = {&kimi_calls},
          .calls_in_content = &kimi_calls,
          .call_id = [](const std::string& name, std::size_t index) { return concat("functions.", name, ':', index); }};
}

}  // namespace chaku::detail::dialects
