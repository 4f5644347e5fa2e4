#pragma once

#include <span>

#include "chaku/ops/scratch.hpp"

namespace chaku::detail {

struct Entry;

/// How a sharded model reaches the ranks that hold the rest of its embedding and its output matrix. The layers reach
/// them on their own. `sharding/leader.hpp` implements it.
class OtherRanks {
 public:
  virtual ~OtherRanks() = default;

  /// Tells them whose caches a pass works on, and returns the embedding of the entries' `tokens`: [tokens, hidden].
  virtual Scratch begin_pass(Pass& pass, std::span<const Entry> entries, std::span<const Token> tokens) = 0;
  /// From hidden states after the last norm to [rows, vocabulary], before any soft cap.
  virtual void write_logits(Pass& pass, const Rows& hidden, const Rows& logits) = 0;
  /// The `key_bias_ratio` of the whole model.
  virtual double key_bias_ratio() const = 0;
};

}  // namespace chaku::detail
