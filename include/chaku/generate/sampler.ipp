#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "chaku/base/loops.hpp"
#include "chaku/generate/sampler.hpp"

namespace chaku {
namespace detail {

/// The count or the sum of the weights in each of some ranges, from `lightest` to 1. Weights sort as their bits do.
class WeightHistogram {
 public:
  WeightHistogram(float lightest, CutBy by)
      : floor_(std::bit_cast<std::int32_t>(lightest)),
        shift_(std::bit_width(static_cast<std::uint32_t>(one - floor_) / bins)),
        by_(by) {}

  /// Each weight that is too light goes to a spare bin of its own, so that no addition waits for the one before.
  [[gnu::always_inline]] void add_run(const float* weights) {
    std::int32_t places[logit_run];
    for (int i = 0; i < spare_bins; ++i) {
      const std::int32_t above = std::bit_cast<std::int32_t>(weights[i]) - floor_;
      places[i] = above < 0 ? i : spare_bins + (above >> shift_);
    }
    if (by_ == CutBy::count) {
      for (const std::int32_t place : places) sums_[place] += 1;
    } else {
#pragma GCC unroll 4
      for (std::size_t i = 0; i < logit_run; ++i) sums_[places[i]] += weights[i];
    }
  }

  struct Bin {
    float lightest;
    std::uint32_t width;
    double budget;  ///< what the heavier bins leave

    bool holds(float weight) const {
      return std::bit_cast<std::uint32_t>(weight) - std::bit_cast<std::uint32_t>(lightest) < width;
    }
  };

  /// The bin in which the weights, heaviest first, reach `budget`; or else the last.
  Bin reaching(double budget) const {
    int bin = (one - floor_) >> shift_;
    for (; bin > 0 && sums_[spare_bins + bin] < budget; --bin) budget -= sums_[spare_bins + bin];
    return {std::bit_cast<float>(floor_ + (bin << shift_)), 1U << shift_, budget};
  }

 private:
  static constexpr auto one = std::bit_cast<std::int32_t>(1.0F);
  static constexpr int bins = 4096;
  static constexpr int spare_bins = logit_run;

  std::int32_t floor_;
  int shift_;
  CutBy by_;
  std::array<double, spare_bins + bins> sums_{};
};

inline constexpr float least_weight = std::numeric_limits<float>::min();

}  // namespace detail

CHAKU_INLINE void Sampler::drop_runs_below(float lightest) {
  detail::erase_where(runs_, [&](const Run& run) { return peaks_[run.index] < lightest; });
}

CHAKU_INLINE void Sampler::drop_tokens_below(float lightest) {
  drop_runs_below(lightest);
  detail::with_wide_vectors([this, floor = std::bit_cast<std::int32_t>(lightest)] {
    for (Run& run : runs_) {
      float* const weights = &weights_[run.first()];
      for (std::size_t i = 0; i < detail::logit_run; ++i) {
        const auto bits = std::bit_cast<std::int32_t>(weights[i]);
        weights[i] = std::bit_cast<float>(bits & ~((bits - floor) >> 31));
      }
      run.weight = detail::sum_of_run(weights);
    }
  });
}

CHAKU_INLINE float Sampler::lightest_kept(double budget, detail::CutBy by) const {
  detail::WeightHistogram histogram(detail::least_weight, by);
  for (std::size_t first = 0; first < peaks_.size(); first += detail::logit_run) histogram.add_run(&peaks_[first]);
  return histogram.reaching(budget).lightest;
}

CHAKU_INLINE void Sampler::keep_likeliest(std::span<const float> logits, double budget, detail::CutBy by,
                                          float lightest) {
  drop_runs_below(lightest);
  const auto edge = detail::with_wide_vectors([&] {
    detail::WeightHistogram histogram(lightest, by);
    for (const Run& run : runs_) histogram.add_run(&weights_[run.first()]);
    return histogram.reaching(budget);
  });
  tied_.clear();
  detail::with_wide_vectors([this, edge] {
    for (const Run& run : runs_) {
      const float* const weights = &weights_[run.first()];
      int count = 0;
      for (std::size_t i = 0; i < detail::logit_run; ++i) count += edge.holds(weights[i]) ? 1 : 0;
      for (std::size_t i = 0; count > 0; ++i) {
        if (!edge.holds(weights[i])) continue;
        tied_.push_back(static_cast<Token>(run.first() + i));
        --count;
      }
    }
  });
  std::sort(tied_.begin(), tied_.end(),
            [&](Token a, Token b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  double left = edge.budget;
  for (const Token token : tied_) {
    if (left <= 0 && token != tied_.front()) weights_[token] = 0;
    left -= by == detail::CutBy::count ? 1 : weights_[token];
  }
  drop_tokens_below(edge.lightest);
}

CHAKU_INLINE Token Sampler::find_best(std::span<const float> logits) {
  maxima_.resize(detail::ceil_div(logits.size(), detail::logit_run));
  return detail::likeliest(logits, maxima_.data());
}

CHAKU_INLINE bool Sampler::is_certain(std::span<const float> logits, Token best) const {
  return options_.temperature < 1e-30F || detail::order_of(logits[best]) == detail::infinity_bits;
}

CHAKU_INLINE double Sampler::keep_candidates(std::span<const float> logits, Token best) {
  using detail::CutBy;
  const float top = logits[best];
  const float scale = 1 / options_.temperature;
  weights_.resize(maxima_.size() * detail::logit_run);
  tied_.reserve(logits.size());
  peaks_.resize(detail::round_up(maxima_.size(), detail::logit_run));
  detail::sum_of_exponentials(maxima_, top, scale, peaks_.data());

  // Top-p takes its share of all that top-k leaves, so min-p spares no weighing before those.
  const float least = std::max(options_.min_p, detail::least_weight);
  const float lightest = options_.top_k > 0   ? lightest_kept(options_.top_k, CutBy::count)
                         : options_.top_p < 1 ? detail::least_weight
                                              : least;
  runs_.resize(maxima_.size());
  std::size_t count = 0;
  for (std::size_t index = 0; index < runs_.size(); ++index) {  // with no branch to mispredict
    runs_[count].index = index;
    count += peaks_[index] >= lightest ? 1 : 0;
  }
  runs_.resize(count);
  detail::with_wide_vectors([=, this] {
    detail::LogitRun spare;
    for (Run& run : runs_) {
      run.weight =
          detail::exponentiate_run(detail::run_at(logits, run.first(), spare), top, scale, &weights_[run.first()]);
    }
  });

  if (options_.top_k > 0) keep_likeliest(logits, options_.top_k, CutBy::count, lightest);
  if (options_.top_p < 1) {
    const double all = kept_weight();
    const double budget = options_.top_p * all;
    // Together, the tokens under this share weigh less than what top-p leaves out.
    const auto share = static_cast<float>((all - budget) / static_cast<double>(weights_.size()));
    keep_likeliest(logits, budget, CutBy::weight, std::max({least, share, lightest_kept(budget, CutBy::weight)}));
  } else if (options_.min_p > 0) {
    drop_tokens_below(least);
  }
  return kept_weight();
}

CHAKU_INLINE Token Sampler::operator()(const Eigen::Ref<const Eigen::VectorXf>& logits, std::uint64_t draw) {
  const std::span<const float> values = detail::span_of(logits);
  const Token best = find_best(values);
  if (is_certain(values, best)) return best;
  double left = uniform(draw) * keep_candidates(values, best);
  for (const Run& run : runs_) {
    if (left >= run.weight) {
      left -= run.weight;
      continue;
    }
    for (std::size_t token = run.first(); token < run.first() + detail::logit_run; ++token) {
      left -= weights_[token];
      if (left < 0) return static_cast<Token>(token);
    }
  }
  return best;  // only by rounding
}

/// The tokens lie side by side between 0 and 1, each as wide as its probability, and the random number picks one. Other
/// logits move their edges, so the best guess is the token that covers most of a window around the number.
CHAKU_INLINE Guess Sampler::predict(const Eigen::Ref<const Eigen::VectorXf>& logits, std::uint64_t draw) {
  constexpr double reach = 0.2;
  const std::span<const float> values = detail::span_of(logits);
  Guess guess{find_best(values), 0};
  if (is_certain(values, guess.token)) {
    const double all = detail::sum_of_exponentials(values, values[guess.token], 1);
    return {guess.token, static_cast<float>(1 / std::max(all, 1.0))};
  }
  const double all = keep_candidates(values, guess.token);
  const double low = std::max(0.0, uniform(draw) - reach) * all;
  const double high = std::min(1.0, uniform(draw) + reach) * all;
  double end = 0;
  for (const Run& run : runs_) {
    double edge = std::exchange(end, end + run.weight);
    if (end <= low || edge >= high || peaks_[run.index] < guess.confidence * (high - low)) continue;
    for (std::size_t token = run.first(); token < run.first() + detail::logit_run; ++token) {
      const double covered = (std::min(edge + weights_[token], high) - std::max(edge, low)) / (high - low);
      if (covered > guess.confidence) guess = {static_cast<Token>(token), static_cast<float>(covered)};
      edge += weights_[token];
    }
  }
  return guess;
}

CHAKU_INLINE double Sampler::uniform(std::uint64_t draw) const {
  std::uint64_t bits = options_.seed + (draw + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

}  // namespace chaku
