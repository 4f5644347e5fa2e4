#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <utility>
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

/// The order in which checkpoints are dropped, lowest first.
enum class Priority {
  stale,    ///< was `likely` for an earlier prompt
  history,  ///< was `vital` for an earlier prompt, or the user asked for it
  likely,   ///< spares an edit or another try of the latest prompt a message's work
  vital,    ///< without it, the next turn or a new conversation would compute the whole prompt
};

/// A position that a session is to be able to go back to. Forks of the session share the snapshot.
struct SessionCheckpoint {
  int position;
  std::shared_ptr<const Snapshot> snapshot{};  ///< null while the position is pending
  Priority priority = Priority::history;
  bool is_lasting = true;  ///< whether it is `history` for later prompts, and not `stale`

  bool holds_states() const { return snapshot != nullptr && !snapshot->states.empty(); }
};

/// Which of some checkpoints, in order of position, is missed least. Within the lowest priority, that is the `stale` or
/// `likely` one that saves the fewest tokens, or else the one that leaves the smallest gap for its age. So checkpoints
/// stay dense near the end, where edits are likeliest. The first, as after a system prompt, and the last go last.
inline const SessionCheckpoint* least_useful(const std::vector<const SessionCheckpoint*>& all) {
  const auto worth = [&](std::size_t i) -> std::pair<Priority, double> {
    const Priority priority = all[i]->priority;
    const int before = i > 0 ? all[i - 1]->position : 0;
    if (priority == Priority::stale || priority == Priority::likely) return {priority, all[i]->position - before};
    if (i == 0 || i + 1 == all.size()) return {priority, std::numeric_limits<double>::infinity()};
    return {priority, 1.0 * (all[i + 1]->position - before) / (all.back()->position - all[i]->position)};
  };
  std::size_t least = 0;
  for (std::size_t i = 1; i < all.size(); ++i) least = worth(i) < worth(least) ? i : least;
  return all.empty() ? nullptr : all[least];
}

}  // namespace chaku::detail
