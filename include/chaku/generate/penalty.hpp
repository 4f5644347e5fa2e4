#pragma once

#include <cstddef>
#include <map>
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
      if (token >= std::ssize(logits)) continue;  // a drafter may have only the first ids' logits
      out[token] = logits[token] > 0 ? logits[token] / factor : logits[token] * factor;
    }
  }
};

/// The frequency and presence penalties of `GenerateOptions`, and the counts that they need.
class CountPenalty {
 public:
  CountPenalty(float frequency, float presence) : frequency_(frequency), presence_(presence) {}

  bool is_on() const { return frequency_ != 0 || presence_ != 0; }

  void count(Token chosen) {
    if (is_on()) ++counts_[chosen];
  }

  void apply(std::span<float> logits) const {
    for (const auto& [token, count] : counts_) logits[token] -= static_cast<float>(count) * frequency_ + presence_;
  }

 private:
  float frequency_;
  float presence_;
  std::map<Token, int> counts_;
};

}  // namespace chaku::detail
