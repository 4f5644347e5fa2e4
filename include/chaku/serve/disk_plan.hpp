#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/session/prefix_query.hpp"

namespace chaku::detail {

/// When a request's cache goes to the disk, and with which checkpoints. A recurrent model's are tens of megabytes each,
/// so the disk gets fewer than memory does.
class DiskPlan {
 public:
  /// A position without which the next turn or a new conversation would compute the whole prompt.
  void add_vital(int position) { vital_.push_back(position); }

  /// Saves follow the computation, so that a kill loses little, and memory is not held for long.
  bool is_due(int computed) const {
    return computed >= saved_ + interval || any_of(vital_, [&](int at) { return at > saved_ && at <= computed; });
  }

  /// The positions for a save of all that `session` has computed: the vital ones, a finished sequence's end, and other
  /// likely ones that are far from the one before. Each is where a hit may end.
  std::vector<int> take(const Session& session, int prompt, std::span<const Token> end_tokens, bool is_done) {
    const SessionCache& cache = session.states();
    saved_ = cache.size();
    std::map<int, int> gaps;  // how far each must be from the one before
    for (const SessionCheckpoint& checkpoint : cache.checkpoints()) {
      if (checkpoint.holds_states() && checkpoint.priority >= Priority::likely) gaps[checkpoint.position] = wide_gap;
    }
    // In memory, a window goes back a little by itself, for another ending to the same text.
    if (const int margin = cache.rewind_margin(); margin > 0 && margin != LayerState::unlimited) {
      gaps[round_up(std::max(0, prompt - margin), hit_block)] = wide_gap;
    }
    const int end = is_done && saved_ >= prompt ? saved_ : prompt;
    gaps[end] = is_done ? least_gap : wide_gap;
    for (const int position : vital_) gaps[position] = 0;

    std::vector<int> positions;
    for (const auto& [position, gap] : gaps) {
      if (position > saved_) break;
      const bool may_end_hit = position == prompt || position == end ||
                               last_boundary(session.tokens().first(position), end_tokens) == position;
      if (may_end_hit && position >= (positions.empty() ? least_gap : positions.back() + gap)) {
        positions.push_back(position);
      }
    }
    return positions;
  }

 private:
  static constexpr int interval = 1024;
  static constexpr int least_gap = 32;
  static constexpr int wide_gap = 512;

  std::vector<int> vital_;
  int saved_ = 0;
};

}  // namespace chaku::detail
