#pragma once

#include <algorithm>
#include <limits>

#include "chaku/kernels/kernels.hpp"
#include "chaku/quant/panel.hpp"

namespace chaku::detail {

/// How a product is cut up for the threads.
struct Tiling {
  int tokens;         ///< in a run, which a thread packs once and then multiplies with many panels
  int item_panels;    ///< the fewest that a thread can claim
  int region_panels;  ///< the most in one call of the kernel
};

inline constexpr int longest_run = 516;  // whose sums stay in the second-level cache

/// The most panels that one call of the kernel takes, for a run of this many tokens.
inline int widest_region(const Tuning& tuning, int tokens) {
  return tokens == 1 ? 32 * strip_panels : tokens <= tuning.few_tokens ? strip_panels : tuning.widest_region;
}

/// The length of the runs with which `threads` threads finish soonest. Long runs unpack each weight less often. Short
/// ones make more items, and fewer threads have to pack each token. Costs are in units of one token times one strip.
inline int best_run(const Tuning& tuning, int threads, int tokens, int strips) {
  constexpr int shortest = 12;
  int best = tokens;
  double lowest = std::numeric_limits<double>::max();
  const int fewest_runs = ceil_div(tokens, longest_run);
  for (int runs = fewest_runs; runs <= std::max(fewest_runs, std::min(threads, tokens / shortest)); ++runs) {
    const int length = round_up(ceil_div(tokens, runs), 2);
    const double items = 1.0 * runs * strips / threads + 0.5;  // on average, a thread waits half an item at the end
    const double cost = items * (length + tuning.unpack_cost) + length * std::max(1.0, 1.0 * runs / threads);
    if (cost >= lowest) continue;
    lowest = cost;
    best = length;
  }
  return best;
}

/// For `tokens` tokens times `strips` strips, each of which stands for `depth` matrices' strips.
inline Tiling choose_tiling(const Tuning& tuning, int threads, int tokens, int strips, int depth) {
  if (tokens > tuning.few_tokens) {
    const int run = best_run(tuning, threads, tokens, strips * depth);
    const int share = strips * ceil_div(tokens, run) / (2 * threads);
    const int panels = std::clamp(share * strip_panels, strip_panels, tuning.widest_region);
    return {run, panels, panels};
  }
  // Whole strips, unless that leaves a thread fewer than 16 items.
  int panels = strip_panels;
  while (panels > (tokens == 1 ? 1 : 2) && strips * strip_panels < 16 * threads * panels) panels /= 2;
  return {std::max(tokens, 1), panels, widest_region(tuning, tokens)};
}

}  // namespace chaku::detail
