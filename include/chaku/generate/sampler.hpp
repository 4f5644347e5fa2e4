#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/base/error.hpp"
#include "chaku/base/matrix.hpp"
#include "chaku/generate/softmax.hpp"

namespace chaku {

/// How a token is chosen. The steps apply in this order, as in transformers; of equal logits, the lower id ranks first.
struct SamplerOptions {
  float temperature = 0;  ///< divides the logits; 0 takes the likeliest token, and the other options then do nothing
  int top_k = 0;          ///< keep this many of the likeliest tokens; 0 for all
  float top_p = 1;        ///< of those, keep the fewest that hold this share of the probability
  float min_p = 0;        ///< drop tokens less likely than this fraction of the likeliest
  std::uint64_t seed = 0;
};

/// A token that is likely to be chosen next.
struct Guess {
  Token token = 0;
  float confidence = 1;  ///< the chance that it is, from 0 to 1
};

namespace detail {

enum class CutBy { count, weight };

inline void validate(const SamplerOptions& options) {
  require(is_within(options.temperature, 0), "the temperature must be a number of 0 or more, not ",
          options.temperature);
  require(options.top_k >= 0, "top-k must be 0 (for all tokens) or more, not ", options.top_k);
  require(is_within(options.top_p, 0, 1), "top-p must be from 0 to 1, not ", options.top_p);
  require(is_within(options.min_p, 0, 1), "min-p must be from 0 to 1, not ", options.min_p);
}

}  // namespace detail

/// Chooses a token from logits. A logit of minus infinity masks its token. Only the first call allocates.
class Sampler {
 public:
  explicit Sampler(const SamplerOptions& options = {}) : options_(options) { detail::validate(options); }

  /// Chooses with the seed's next random number.
  Token operator()(const Eigen::Ref<const Eigen::VectorXf>& logits) { return (*this)(logits, draws_++); }

  /// Chooses with the seed's random number `draw`, counted from 0, whatever was drawn before.
  CHAKU_INLINE Token operator()(const Eigen::Ref<const Eigen::VectorXf>& logits, std::uint64_t draw);

  /// What a sampler with these options is likeliest to choose with that random number, from logits that are similar.
  CHAKU_INLINE Guess predict(const Eigen::Ref<const Eigen::VectorXf>& logits, std::uint64_t draw);

 private:
  /// Consecutive tokens, of which some are still candidates. Most cuts leave few runs, and the rest are never weighed.
  struct Run {
    std::size_t index;
    double weight;  ///< of its candidates

    std::size_t first() const { return index * detail::logit_run; }
  };

  /// The likeliest token. It also notes each run's largest logit.
  CHAKU_INLINE Token find_best(std::span<const float> logits);

  /// Whether `best` is chosen whatever the random number.
  CHAKU_INLINE bool is_certain(std::span<const float> logits, Token best) const;

  /// Weighs the tokens and makes the cuts. Returns the weight of those that are kept.
  CHAKU_INLINE double keep_candidates(std::span<const float> logits, Token best);

  /// Output number `draw` of SplitMix64, in [0, 1). The distributions of <random> differ between standard libraries.
  CHAKU_INLINE double uniform(std::uint64_t draw) const;

  /// A weight below which a cut keeps nothing, as the runs' peaks alone reach its budget by then.
  CHAKU_INLINE float lightest_kept(double budget, detail::CutBy by) const;

  /// Keeps tokens, likeliest first and at least one, until their count or their weight reaches `budget`, and none under
  /// `lightest`. A histogram finds the bin in which that happens, so only that bin is sorted.
  CHAKU_INLINE void keep_likeliest(std::span<const float> logits, double budget, detail::CutBy by, float lightest);

  CHAKU_INLINE void drop_runs_below(float lightest);
  CHAKU_INLINE void drop_tokens_below(float lightest);

  double kept_weight() const {
    double sum = 0;
    for (const Run& run : runs_) sum += run.weight;
    return sum;
  }

  SamplerOptions options_;
  std::uint64_t draws_ = 0;
  std::vector<float> maxima_;   // each run's largest logit
  std::vector<float> peaks_;    // and its weight
  std::vector<Run> runs_;       // in order of id
  std::vector<float> weights_;  // in those runs, a candidate's probability over the likeliest's, and 0 for the rest
  std::vector<Token> tied_;
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/generate/sampler.ipp"
#endif
