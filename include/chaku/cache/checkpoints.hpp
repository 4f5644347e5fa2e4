#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "chaku/cache/layer_state.hpp"

namespace chaku::detail {

/// One to each layer; null for a layer that has none.
using LayerStates = std::vector<std::unique_ptr<LayerState>>;

/// What a session needs, beside its own states, to go back to a position.
struct Snapshot {
  /// Forks of the states that cannot go back there by themselves. Empty if all can.
  LayerStates states;
  /// The final hidden state of the token before the position, which gives the logits. Empty if it was not computed.
  std::vector<float> output;
};

/// A position that a session is to be able to go back to. Forks of the session share the snapshot.
struct SessionCheckpoint {
  int position;
  std::shared_ptr<const Snapshot> snapshot{};  ///< null while the position is pending

  bool holds_states() const { return snapshot != nullptr && !snapshot->states.empty(); }
};

/// Which of some ascending positions is missed least: the one that leaves the smallest gap for its age. So checkpoints
/// stay dense near the end, where edits are likeliest. The first, as after a system prompt, and the last go last.
inline std::size_t least_useful(const std::vector<int>& positions) {
  std::size_t least = 0;
  double smallest = 0;
  for (std::size_t i = 1; i + 1 < positions.size(); ++i) {
    const double loss = 1.0 * (positions[i + 1] - positions[i - 1]) / (positions.back() - positions[i]);
    if (least == 0 || loss < smallest) {
      least = i;
      smallest = loss;
    }
  }
  return least;
}

}  // namespace chaku::detail
