#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <limits>

#include "chaku/generate/sampler.hpp"

namespace chaku {

CHAKU_INLINE void Sampler::keep_likeliest(std::span<const float> logits, double budget, Measure by) {
  const auto measure = [by](float weight) { return by == Measure::count ? 1.0 : weight; };
  constexpr auto bin_of = [](float weight) { return std::bit_cast<std::uint32_t>(weight) >> 19; };
  std::array<double, bin_of(1) + 1> bins{};
  for (const Token token : kept_) bins[bin_of(weights_[token])] += measure(weights_[token]);
  std::uint32_t edge = bin_of(1);
  for (; edge > 0 && bins[edge] < budget; --edge) budget -= bins[edge];

  tied_.clear();
  std::copy_if(kept_.begin(), kept_.end(), std::back_inserter(tied_),
               [&](Token token) { return bin_of(weights_[token]) == edge; });
  if (tied_.empty()) return;  // the budget covers them all
  const auto ranks_before = [&](Token a, Token b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; };
  std::sort(tied_.begin(), tied_.end(), ranks_before);
  auto last = tied_.begin();
  while ((budget -= measure(weights_[*last])) > 0 && last + 1 != tied_.end()) ++last;
  std::erase_if(kept_, [&](Token token) { return ranks_before(*last, token); });
}

CHAKU_INLINE bool Sampler::is_certain(std::span<const float> logits, Token best) const {
  return options_.temperature < 1e-30F || detail::order_of(logits[best]) == detail::infinity_bits;
}

CHAKU_INLINE double Sampler::keep_candidates(std::span<const float> values, Token best) {
  weights_.resize(detail::round_up(values.size(), detail::logit_run));
  tied_.reserve(values.size());
  const double all = detail::sum_of_exponentials(values, values[best], 1 / options_.temperature, weights_.data());
  list_candidates(lightest_candidate(all));
  if (options_.top_k > 0) keep_likeliest(values, options_.top_k, Measure::count);
  if (options_.top_p < 1) {
    keep_likeliest(values, options_.top_p * (options_.top_k > 0 ? kept_weight() : all), Measure::weight);
  }
  if (options_.min_p > 0) std::erase_if(kept_, [&](Token token) { return weights_[token] < options_.min_p; });
  return cuts() ? kept_weight() : all;
}

CHAKU_INLINE Token Sampler::operator()(const Eigen::Ref<const Eigen::VectorXf>& logits, std::uint64_t draw) {
  const std::span<const float> values = detail::span_of(logits);
  const Token best = detail::likeliest(values);
  if (is_certain(values, best)) return best;
  double left = uniform(draw) * keep_candidates(values, best);
  for (const Token token : kept_) {
    left -= weights_[token];
    if (left < 0) return token;
  }
  return best;  // only by rounding
}

/// The tokens lie side by side between 0 and 1, each as wide as its probability, and the random number picks one. Other
/// logits move their edges, so the best guess is the token that covers most of a window around the number.
CHAKU_INLINE Guess Sampler::predict(const Eigen::Ref<const Eigen::VectorXf>& logits, std::uint64_t draw) {
  constexpr double reach = 0.2;
  const std::span<const float> values = detail::span_of(logits);
  Guess guess{detail::likeliest(values), 0};
  if (is_certain(values, guess.token)) {
    const double all = detail::sum_of_exponentials(values, values[guess.token], 1);
    return {guess.token, static_cast<float>(1 / std::max(all, 1.0))};
  }
  const double all = keep_candidates(values, guess.token);
  const double low = std::max(0.0, uniform(draw) - reach) * all;
  const double high = std::min(1.0, uniform(draw) + reach) * all;
  double edge = 0;
  for (const Token token : kept_) {
    const double covered = (std::min(edge + weights_[token], high) - std::max(edge, low)) / (high - low);
    if (covered > guess.confidence) guess = {token, static_cast<float>(covered)};
    edge += weights_[token];
  }
  return guess;
}

CHAKU_INLINE double Sampler::uniform(std::uint64_t draw) const {
  std::uint64_t bits = options_.seed + (draw + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

CHAKU_INLINE float Sampler::lightest_candidate(double all) {
  // Together, the tokens under this share weigh less than what top-p leaves out.
  const auto share = static_cast<float>((1.0 - options_.top_p) * all / static_cast<double>(weights_.size()));
  if (options_.top_k == 0) return std::min(std::max(options_.min_p, share), 1.0F);
  // The k-th largest of the runs' maxima: at least k tokens reach it. Weights sort as their bits do.
  maxima_.assign(weights_.size() / detail::logit_run, 0);
  if (options_.top_k > std::ssize(maxima_)) return 0;
  for (std::size_t run = 0; run < maxima_.size(); ++run) {
    std::int32_t top = 0;
    for (const float weight : detail::run_at(weights_, run * detail::logit_run)) {
      top = std::max(top, std::bit_cast<std::int32_t>(weight));
    }
    maxima_[run] = top;
  }
  std::nth_element(maxima_.begin(), maxima_.end() - options_.top_k, maxima_.end());
  return std::bit_cast<float>(*(maxima_.end() - options_.top_k));
}

CHAKU_INLINE void Sampler::list_candidates(float lightest) {
  lightest = std::max(lightest, std::numeric_limits<float>::min());
  kept_.resize(weights_.size());
  std::size_t count = 0;
  for (std::size_t token = 0; token < weights_.size(); ++token) {  // with no branch to mispredict
    kept_[count] = static_cast<Token>(token);
    count += weights_[token] >= lightest ? 1 : 0;
  }
  kept_.resize(count);
}

}  // namespace chaku
