#pragma once

#include <span>
#include <string>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/session/session.hpp"

// Looks inside a layer's attention.
namespace chaku {

/// One step of a layer, numbered as in docs/attention.md, and the shapes of its results.
struct Step {
  int number;
  std::string name;
  std::vector<std::vector<int>> shapes;
};

/// Runs the first layer that has attention on `tokens`, and lists its steps with their shapes, summed over the
/// chunks. Steps 5 to 7 are computed a tile at a time; their shape is that of the queries by the cached positions.
CHAKU_INLINE std::vector<Step> trace(const Model& model, std::span<const Token> tokens,
                                     const SessionOptions& options = {});

/// One head's attention weights, [tokens, tokens]: row `i` says how much position `i` takes from each position, and
/// sums to 1. Layers and heads count from 0.
CHAKU_INLINE Matrix attention_weights(const Model& model, std::span<const Token> tokens, int layer, int head,
                                      const SessionOptions& options = {});

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/session/trace.ipp"
#endif
