#pragma once

#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// Phi-3 and Phi-4-mini, and OpenBuddy's turns. Other formats have `<|end|>` within a reply, as Harmony does after its
/// reasoning. So it ends one only where a template shows these turns, or there is no template to ask.
[[gnu::cold]] inline Dialect phi(std::string_view source) {
  return {.applies = source.empty() || contains(source, "<|assistant|>") || contains(source, "<|says|>"),
          .end_tokens = {"<|end|>"}};
}

}  // namespace chaku::detail::dialects
