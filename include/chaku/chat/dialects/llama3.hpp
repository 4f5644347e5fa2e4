#pragma once

#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// <|python_tag|>{"name": "f", "parameters": {...}}; {...}
inline constexpr CallForm llama3_calls{.open = "<|python_tag|>",
                                       .body = CallForm::object,
                                       .arguments_key = "parameters",
                                       .separator = ";",
                                       .may_have_type = true,
                                       .may_be_bare = true,
                                       .is_single = true};

[[gnu::cold]] inline Dialect llama3(std::string_view /*source*/) {
  return {.applies = true,
          .end_tokens = {"<|eot_id|>", "<|eom_id|>"},
          .markers = {"<|python_tag|>"},
          .calls = {&llama3_calls}};
}

}  // namespace chaku::detail::dialects
