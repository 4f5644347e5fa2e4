#pragma once

#include <algorithm>

namespace chaku::detail {

/// Chunked prefill: decides how many tokens of prompts may join a step, so that running streams are not held up for
/// long. What a token costs beside a plain step (one with no prompt in it) differs tenfold between CPUs, formats and
/// depths, so it goes by the clock. On a tuned back end its choices change no output.
class Pacer {
 public:
  /// The time that a step aims at, in plain steps. The promise is 8, which leaves room for noise and a wrong estimate.
  static constexpr double target = 3.5;

  /// For a step with `streams` running sequences, at least 1, whose deepest prompt has `depth` tokens in its cache.
  /// 0 asks for a plain step, to time one.
  int prompt_tokens(int streams, int depth) const {
    if (streams > 2 * plain_streams_ || 2 * streams < plain_streams_ || steps_since_plain_ >= 16) return 0;
    if (token_seconds_ == 0) return 4;
    return static_cast<int>(std::clamp(target * plain_seconds(streams) / token_seconds(depth), 1.0, 1e6));
  }

  void record(int streams, int prompt_tokens, int depth, double seconds) {
    if (streams == 0) return;
    if (prompt_tokens == 0) {
      // The estimate falls at once but rises slowly, so that one delayed step lets in no long ones.
      const double most = 1.25 * plain_seconds_ * std::max(1.0, 1.0 * streams / std::max(plain_streams_, 1));
      plain_seconds_ = plain_streams_ == 0 ? seconds : std::min(seconds, most);
      plain_streams_ = streams;
      steps_since_plain_ = 0;
      return;
    }
    ++steps_since_plain_;
    // The whole step is charged to the prompts, so the estimate nears the truth from above. A short step with a high
    // cost a token says only that the prompts had few tokens left.
    const double each = seconds / prompt_tokens;
    if (token_seconds_ == 0 || each < token_seconds(depth) || seconds > target * plain_seconds(streams)) {
      token_seconds_ = each;
      token_depth_ = depth;
    }
  }

 private:
  /// At least: fewer streams take no less than their share.
  double plain_seconds(int streams) const {
    return plain_seconds_ * std::min(1.0, 1.0 * streams / std::max(plain_streams_, 1));
  }

  /// At most: only attention grows with depth, and a token's products cost what some hundreds of positions do.
  double token_seconds(int depth) const {
    return token_seconds_ * std::max(1.0, (depth + 256.0) / (token_depth_ + 256.0));
  }

  double plain_seconds_ = 0;
  int plain_streams_ = 0;  // in the step that was timed
  int steps_since_plain_ = 0;
  double token_seconds_ = 0;
  int token_depth_ = 0;  // at which that was timed
};

}  // namespace chaku::detail
