#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "chaku/model/config.hpp"

namespace chaku::calibrating {

/// The tokens that a model is fitted on: windows that are spread evenly over the text, after any openers.
///
/// An opener is a sequence of one token. A model makes its first position an attention sink, where heads rest when they
/// have nothing to find, and it collapses if that fails. A few windows hold too few first tokens to fit that on.
struct Calibration {
  /// Consecutive tokens that are computed together: one window, or all the openers.
  struct Stretch {
    int first;
    int tokens;
    int length;  ///< of each sequence in it
  };

  Calibration() = default;

  /// Takes `tokens` of the text's tokens for the windows.
  Calibration(const Config& config, std::span<const Token> text, int tokens, int opener_count)
      : openers(opener_count), has_bos(config.bos_token == text.front()) {
    for (std::size_t i = 0; i < static_cast<std::size_t>(openers); ++i) {
      ids.push_back(i % 2 == 0 ? static_cast<Token>(i * config.shape.vocab / openers)
                               : text[i * text.size() / openers]);
    }
    if (openers > 0) {
      ids.front() = config.bos_token.value_or(0);
      stretches.push_back({0, openers, 1});
    }

    const int window = std::min(512, config.context);
    const std::size_t gap = (text.size() - tokens) / ((tokens + window - 1) / window);
    for (int taken = 0; taken < tokens; taken += window) {
      append(text.subspan(taken + taken / window * gap, std::min(window, tokens - taken)));
      if (has_bos) ids[openers + taken] = text.front();
    }
  }

  void append(std::span<const Token> sequence) {
    const auto length = static_cast<int>(sequence.size());
    stretches.push_back({static_cast<int>(ids.size()), length, length});
    ids.insert(ids.end(), sequence.begin(), sequence.end());
  }

  int openers = 0;
  bool has_bos = false;  ///< whether the text begins with BOS, and so each window
  std::vector<Token> ids;
  std::vector<Stretch> stretches;
};

}  // namespace chaku::calibrating
