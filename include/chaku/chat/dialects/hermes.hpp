#pragma once

#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// <tool_call>{"name": "f", "arguments": {...}}</tool_call>
inline constexpr CallForm hermes_calls{.open = "<tool_call>", .body = CallForm::object, .close = "</tool_call>"};

/// ChatML's turns, with Hermes' calls: Qwen, SmolLM and many fine-tunes.
[[gnu::cold]] inline Dialect hermes(std::string_view /*source*/) {
  return {.applies = true,
          .end_tokens = {"<|im_end|>"},
          .markers = {"<think>", "</think>", "<tool_call>", "</tool_call>"},
          .reasoning = {{"<think>", "</think>", "\n", "\n", "\n\n"}},
          .calls = {&hermes_calls}};
}

}  // namespace chaku::detail::dialects
