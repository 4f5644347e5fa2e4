#pragma once

#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// <|tool_call|>[{"name": "f", "arguments": {...}}]. Granite 3.1 writes Hermes' opener, though its template asks for
/// this one.
inline constexpr CallForm granite_calls{.open = "<|tool_call|>", .body = CallForm::list, .other_open = "<tool_call>"};

/// Granite 3. Its plain words count only for a model whose template has them.
[[gnu::cold]] inline Dialect granite(std::string_view source) {
  constexpr Tags thoughts{"Here is my thought process:", "Here is my response:", "\n"};  // 3.2
  constexpr std::string_view instruction = "Write your thoughts ";                       // 3.2 and 3.3
  return {.applies = true,
          .markers = {"<|tool_call|>"},
          .reasoning_words = contains(source, thoughts.open) ? thoughts : Tags(),
          .answer = contains(source, "<response></response>") ? Tags{"<response>", "</response>"} : Tags(),  // 3.3
          .calls = {&granite_calls},
          .calls_in_content = contains(source, granite_calls.open) ? &granite_calls : nullptr,
          .reasoning_instruction = contains(source, instruction) ? instruction : ""};
}

}  // namespace chaku::detail::dialects
