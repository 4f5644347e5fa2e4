#pragma once

#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// Qwen3-Coder's form within tags of its own, and with no line ends around a value: <parameter=key>value</parameter>
inline constexpr CallForm seed_calls{.open = "<seed:tool_call>",
                                     .body = CallForm::tagged,
                                     .close = "</seed:tool_call>",
                                     .after_open = "\n",
                                     .before_name = "<function=",
                                     .before_arguments = ">\n",
                                     .pairs = {.before_key = "<parameter=",
                                               .before_value = ">",
                                               .after_value = "</parameter>\n",
                                               .has_python_words = true},
                                     .after_arguments = "</function>\n",
                                     .between_calls = "\n"};

inline constexpr Effort seed_efforts[] = {{"none", "thinking_budget", "0"}};

/// Seed-OSS.
[[gnu::cold]] inline Dialect seed(std::string_view source) {
  return {.applies = contains(source, seed_calls.open),
          .end_tokens = {"<seed:eos>"},
          .markers = {"<seed:think>", "</seed:think>", "<seed:tool_call>", "</seed:tool_call>"},
          .reasoning = {{"<seed:think>", "</seed:think>"}},
          .calls = {&seed_calls},
          .efforts = seed_efforts};
}

}  // namespace chaku::detail::dialects
