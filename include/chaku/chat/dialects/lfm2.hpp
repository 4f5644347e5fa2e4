#pragma once

#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// <|tool_call_start|>[f(key="text", other=True), g()]<|tool_call_end|>: a list of calls in Python's syntax. Text may
/// follow it.
inline constexpr CallForm lfm2_calls{.open = "<|tool_call_start|>",
                                     .body = CallForm::literals,
                                     .close = "<|tool_call_end|>",
                                     .after_open = "[",
                                     .before_arguments = "(",
                                     .pairs = {.before_value = "=", .between = ", ", .has_python_words = true},
                                     .after_arguments = ")",
                                     .between_calls = ", ",
                                     .before_close = "]",
                                     .is_group = true};

/// LFM2 and LFM2.5. Their turns and reasoning are Hermes'. Most of their templates list the tools, and leave calls to
/// the content.
[[gnu::cold]] inline Dialect lfm2(std::string_view source) {
  return {.applies = contains(source, lfm2_calls.open) || contains(source, "List of tools: "),
          .markers = {"<|tool_call_start|>", "<|tool_call_end|>"},
          .calls = {&lfm2_calls},
          .calls_in_content = &lfm2_calls};
}

}  // namespace chaku::detail::dialects
