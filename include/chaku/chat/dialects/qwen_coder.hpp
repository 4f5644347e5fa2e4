#pragma once

#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// <tool_call>
/// <function=f>
/// <parameter=key>
/// value
/// </parameter>
/// </function>
/// </tool_call>
///
/// One line end on each side of a value belongs to the tags. Only the outermost tags are tokens.
inline constexpr CallForm qwen_coder_calls{.open = "<tool_call>",
                                           .body = CallForm::tagged,
                                           .close = "</tool_call>",
                                           .after_open = "\n",
                                           .before_name = "<function=",
                                           .before_arguments = ">\n",
                                           .pairs = {.before_key = "<parameter=",
                                                     .before_value = ">\n",
                                                     .after_value = "\n</parameter>\n",
                                                     .has_python_words = true},
                                           .after_arguments = "</function>\n",
                                           .between_calls = "\n"};

/// Qwen3-Coder, Qwen3.5 and Step 3.5. Their turns and reasoning are Hermes'.
[[gnu::cold]] inline Dialect qwen_coder(std::string_view source) {
  return {.applies = contains(source, "<tool_call>") && contains(source, "<parameter="), .calls = {&qwen_coder_calls}};
}

}  // namespace chaku::detail::dialects
