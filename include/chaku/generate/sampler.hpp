#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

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

/// Chooses a token from logits. A logit of minus infinity masks its token. Only the first call allocates.
class Sampler {
 public:
  explicit Sampler(const SamplerOptions& options = {}) : options_(options) {
    detail::require(detail::is_within(options.temperature, 0), "the temperature must be a number of 0 or more, not ",
                    options.temperature);
    detail::require(options.top_k >= 0, "top-k must be 0 (for all tokens) or more, not ", options.top_k);
    detail::require(detail::is_within(options.top_p, 0, 1), "top-p must be from 0 to 1, not ", options.top_p);
    detail::require(detail::is_within(options.min_p, 0, 1), "min-p must be from 0 to 1, not ", options.min_p);
  }

  /// Chooses with the seed's next random number.
  Token operator()(const Eigen::Ref<const Eigen::VectorXf>& logits) { return (*this)(logits, draws_++); }

  /// Chooses with the seed's random number `draw`, counted from 0, whatever was drawn before.
  Token operator()(const Eigen::Ref<const Eigen::VectorXf>& logits, std::uint64_t draw) {
    const std::span<const float> values = detail::span_of(logits);
    const Token best = detail::likeliest(values);
    if (options_.temperature < 1e-30F || detail::order_of(values[best]) == detail::infinity_bits) return best;

    weights_.resize(detail::round_up(values.size(), detail::logit_block));
    tied_.reserve(values.size());
    double total = detail::sum_of_exponentials(values, values[best], 1 / options_.temperature, weights_.data());
    if (options_.top_k > 0) total = keep_likeliest(values, options_.top_k, [](float) { return 1.0; });
    if (options_.top_p < 1) total = keep_likeliest(values, options_.top_p * total, [](float weight) { return weight; });
    if (options_.min_p > 0) total = keep_at_least(options_.min_p);  // the likeliest token weighs 1

    double left = uniform(draw) * total;
    for (std::size_t token = 0; token < values.size(); ++token) {
      if (weights_[token] == 0) continue;
      left -= weights_[token];
      if (left < 0) return static_cast<Token>(token);
    }
    return best;  // only by rounding
  }

 private:
  /// Output number `draw` of SplitMix64, in [0, 1). The distributions of <random> differ between standard libraries.
  double uniform(std::uint64_t draw) const {
    std::uint64_t bits = options_.seed + (draw + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
  }

  /// Keeps tokens, likeliest first and at least one, until their `measure` reaches `budget`; returns their weight.
  /// A histogram over the weights' leading bits finds the bin in which that happens, so only that bin is sorted.
  template <class Measure>
  double keep_likeliest(std::span<const float> logits, double budget, const Measure& measure) {
    constexpr auto bin_of = [](float weight) { return std::bit_cast<std::uint32_t>(weight) >> 19; };
    std::array<double, bin_of(1) + 1> bins{};
    for (const float weight : weights_) {
      if (weight > 0) bins[bin_of(weight)] += measure(weight);
    }
    std::uint32_t edge = bin_of(1);
    for (; edge > 0 && bins[edge] < budget; --edge) budget -= bins[edge];

    double kept = 0;
    tied_.clear();
    for (std::size_t token = 0; token < logits.size(); ++token) {
      const std::uint32_t bin = bin_of(weights_[token]);
      if (bin < edge) {
        weights_[token] = 0;
      } else if (bin > edge) {
        kept += weights_[token];
      } else if (weights_[token] > 0) {
        tied_.push_back(static_cast<Token>(token));
      }
    }
    std::sort(tied_.begin(), tied_.end(),
              [&](Token a, Token b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
    for (const Token token : tied_) {
      if (budget <= 0 && kept > 0) weights_[token] = 0;
      budget -= measure(weights_[token]);
      kept += weights_[token];
    }
    return kept;
  }

  /// Keeps the tokens that weigh `floor` or more; returns their weight.
  double keep_at_least(float floor) {
    double kept = 0;
    for (float& weight : weights_) {
      if (weight < floor) {
        weight = 0;
      } else {
        kept += weight;
      }
    }
    return kept;
  }

  SamplerOptions options_;
  std::uint64_t draws_ = 0;
  std::vector<float> weights_;  // each token's probability over the likeliest's; 0 once it is dropped
  std::vector<Token> tied_;
};

}  // namespace chaku
