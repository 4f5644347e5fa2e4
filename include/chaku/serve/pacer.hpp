#pragma once

#include <algorithm>
#include <array>

namespace chaku::detail {

/// Shares the time between running streams and prompts. After each pass of the streams, prompts get a few times as
/// long, and their pass is suspended between two layers when that is up.
///
/// A pass through all the layers in that time could hold only a few tokens. It would read the weights and the whole
/// cache for those few, at half of prefill's rate. So a pass holds nearly as many tokens as one layer can take in that
/// time. What that is differs tenfold between CPUs, formats and depths, so it goes by the clock. On a tuned back end
/// its choices change no output.
class Pacer {
 public:
  /// The prompts' time in a step, in passes of the streams. A stream waits one more than this for a token, on average.
  static constexpr double prompts_share = 2.5;

  /// What the cost of a prompt's token depends on.
  struct Work {
    int depth = 0;        ///< the most tokens in a prompt's cache
    bool scores = false;  ///< the pass ends with logits for every token
  };

  explicit Pacer(int layers) : layers_(layers) {}

  /// Notes the time of a pass of the streams, with no guesses in it.
  void time_streams(int streams, double seconds) {
    // The estimate falls at once but rises slowly, so that one delayed pass makes no long step.
    const double most = 1.25 * streams_seconds_ * std::max(1.0, 1.0 * streams / std::max(streams_, 1));
    streams_seconds_ = streams_seconds_ == 0 ? seconds : std::min(seconds, most);
    streams_ = streams;
  }

  /// The time that prompts have in this step. It is less by what they took too much in the last.
  double prompt_seconds() const { return usual_seconds() - debt_; }
  void time_prompts(double seconds) { debt_ = std::clamp(seconds - prompt_seconds(), 0.0, usual_seconds()); }

  /// How many tokens a new pass may hold. Until one has been timed, a token counts as much as a pass of the streams.
  int pass_tokens(Work work) const {
    const LayerCost& cost = costs_[work.scores ? 1 : 0];
    // At most: only attention grows with depth, and a token's products cost what some hundreds of positions do.
    const double growth = std::max(1.0, (work.depth + 256.0) / (cost.depth + 256.0));
    const double tokens = cost.seconds > 0 ? usual_seconds() / cost.seconds : prompts_share * layers_;
    return static_cast<int>(std::clamp(layers_part * tokens / growth, 1.0, 1e6));
  }

  /// Notes the time of the slowest layer of a pass that has ended. That includes reading the weights, so a pass of a
  /// few tokens gives too high a cost, and the estimate nears the truth from above.
  void time_pass(Work work, int tokens, double slowest_layer) {
    costs_[work.scores ? 1 : 0] = {slowest_layer / tokens, work.depth};
  }

 private:
  /// The slowest layer aims at this part of the prompts' time, which is thus the most that a step runs over.
  static constexpr double layers_part = 0.8;

  struct LayerCost {
    double seconds = 0;  ///< for each token
    int depth = 0;       ///< at which that was timed
  };

  double usual_seconds() const { return prompts_share * streams_seconds_; }

  int layers_;
  double streams_seconds_ = 0;
  int streams_ = 0;  // in the pass that was timed
  double debt_ = 0;
  std::array<LayerCost, 2> costs_{};  // without scores, and with
};

}  // namespace chaku::detail
