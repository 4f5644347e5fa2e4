#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "chaku/base/loops.hpp"
#include "chaku/base/types.hpp"

namespace chaku::detail {

/// Where a later prompt is likely to diverge from this one, which is a conversation's, and so where to take
/// checkpoints; 0 stands for none. They are found by the end tokens, which needs no second rendering:
/// - after the first message, the system's with the tools, for a new conversation;
/// - before the last message, for an edit;
/// - before the opening of the reply, which templates rewrite once the reply is history.
inline std::array<int, 3> divergence_points(std::span<const Token> prompt, std::span<const Token> end_tokens) {
  constexpr int longest_opening = 16;  // for a template that has no end token after the user's message
  const int size = static_cast<int>(prompt.size());
  const auto is_message_end = [&](int position) { return includes(end_tokens, prompt[position - 1]); };
  int opening = size;
  while (opening > std::max(size - longest_opening, 0) && !is_message_end(opening)) --opening;
  int last = std::max(opening - 1, 0);
  while (last > 0 && !is_message_end(last)) --last;
  int first = std::min(last, 1);
  while (first < last && !is_message_end(first)) ++first;
  return {first, last, opening};
}

}  // namespace chaku::detail
