#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "chaku/base/types.hpp"

namespace chaku::detail {

/// As `GenerateOptions` describes it.
struct RepetitionPenalty {
  float factor;
  int window;

  /// Makes `out` a copy of the logits that follow `text`, with the penalty applied.
  void apply(std::span<const Token> text, std::span<const float> logits, std::vector<float>& out) const {
    out.assign(logits.begin(), logits.end());
    const auto count = static_cast<std::size_t>(window);
    for (const Token token : count > 0 && count < text.size() ? text.last(count) : text) {
      out[token] = logits[token] > 0 ? logits[token] / factor : logits[token] * factor;
    }
  }
};

}  // namespace chaku::detail
