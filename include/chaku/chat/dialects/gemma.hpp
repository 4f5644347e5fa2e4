#pragma once

#include "chaku/chat/dialects/dialect.hpp"

namespace chaku::detail::dialects {

/// Gemma 1 to 3, which have no calls of their own.
[[gnu::cold]] inline Dialect gemma(std::string_view /*source*/) {
  return {.applies = true, .end_tokens = {"<end_of_turn>"}};
}

}  // namespace chaku::detail::dialects
