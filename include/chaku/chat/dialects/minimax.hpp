#pragma once

#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// <minimax:tool_call>
/// <invoke name="f">
/// <parameter name="key">value</parameter>
/// </invoke>
/// </minimax:tool_call>
inline constexpr CallForm minimax_calls{
    .open = "<minimax:tool_call>",
    .body = CallForm::tagged,
    .close = "</minimax:tool_call>",
    .after_open = "\n",
    .before_name = "<invoke name=\"",
    .before_arguments = "\">\n",
    .pairs = {.before_key = "<parameter name=\"", .before_value = "\">", .after_value = "</parameter>\n"},
    .after_arguments = "</invoke>\n",
    .is_group = true};

/// MiniMax M2. Its reasoning is Hermes'.
[[gnu::cold]] inline Dialect minimax(std::string_view source) {
  return {.applies = contains(source, minimax_calls.open),
          .end_tokens = {"[e~["},
          .markers = {"<minimax:tool_call>", "</minimax:tool_call>"},
          .calls = {&minimax_calls}};
}

}  // namespace chaku::detail::dialects
