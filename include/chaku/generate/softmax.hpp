#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/base/finite.hpp"
#include "chaku/base/matrix.hpp"
#include "chaku/base/wide_vectors.hpp"

// Passes over one position's logits. They compare bits, because -ffast-math may drop a comparison with an infinity,
// and they work in runs of a fixed length, which compilers vectorise at -O2.
namespace chaku {
namespace detail {

inline constexpr std::int32_t infinity_bits = 0x7f800000;

/// An integer that sorts as `value` does, with every NaN above infinity.
inline std::int32_t order_of(float value) {
  const auto bits = std::bit_cast<std::int32_t>(value);
  const std::int32_t magnitude = bits & 0x7fffffff;
  const std::int32_t flip = (bits >> 31) & ((magnitude - infinity_bits - 1) >> 31);
  return (magnitude ^ flip) - flip;
}

/// Whether `low <= value <= high`; never for a NaN.
inline bool is_within(float value, float low, float high = std::numeric_limits<float>::max()) {
  return order_of(low) <= order_of(value) && order_of(value) <= order_of(high);
}

inline constexpr std::size_t logit_run = 64;
using LogitRun = std::array<float, logit_run>;

/// The run of logits from `first` on. If they end sooner it is a copy in `spare`, padded with minus infinity.
inline const float* run_at(std::span<const float> logits, std::size_t first, LogitRun& spare) {
  if (first + logit_run <= logits.size()) return logits.data() + first;
  std::array<std::uint32_t, logit_run> padded;
  padded.fill(0xff800000U);
  std::memcpy(padded.data(), &logits[first], (logits.size() - first) * sizeof(float));
  std::memcpy(spare.data(), padded.data(), sizeof spare);
  return spare.data();
}

/// The first token with the largest logit. If `maxima` is not null, it gets the largest logit of each run.
inline Token likeliest(std::span<const float> logits, float* maxima = nullptr) {
  auto [best, token] = with_wide_vectors([=] {
    std::pair<std::int32_t, std::size_t> found{-infinity_bits, 0};
    LogitRun spare;
    for (std::size_t first = 0; first < logits.size(); first += logit_run) {
      const float* const run = run_at(logits, first, spare);
      std::int32_t top = -infinity_bits;
      for (std::size_t i = 0; i < logit_run; ++i) top = std::max(top, order_of(run[i]));
      if (top > found.first) found = {top, first};
      const std::uint32_t bits = top < 0 ? 0x80000000U - top : top;
      if (maxima != nullptr) std::memcpy(maxima + first / logit_run, &bits, sizeof bits);
    }
    return found;
  });
  require(best <= infinity_bits, "the logits hold a NaN: the weights are damaged, or an edit to the logits made it");
  require(best > -infinity_bits, "there is no token to choose: every logit is masked");
  while (order_of(logits[token]) != best) ++token;
  return static_cast<Token>(token);
}

[[gnu::always_inline]] inline double sum_of_run(const float* run) {
  double sums[16];
  for (int i = 0; i < 16; ++i) sums[i] = (double{run[i]} + run[i + 16]) + (double{run[i + 32]} + run[i + 48]);
  for (int i = 0; i < 4; ++i) sums[i] = (sums[i] + sums[i + 4]) + (sums[i + 8] + sums[i + 12]);
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

/// Writes e^((logit - top) * scale) for each logit of a run, and returns their sum. The terms have about float
/// precision, are 0 from e^-80 down, and are the same with every standard library. Two short loops overlap better than
/// one long chain.
[[gnu::always_inline]] inline double exponentiate_run(const float* run, float top, float scale, float* terms) {
#ifdef __clang__
#pragma clang fp contract(off)
#endif
  constexpr auto limit = std::bit_cast<std::int32_t>(80.0F);
  float rests[logit_run];
  float powers[logit_run];
  for (std::size_t i = 0; i < logit_run; ++i) {
    const std::int32_t magnitude = std::bit_cast<std::int32_t>((run[i] - top) * scale) & 0x7fffffff;
    const std::int32_t keep = (magnitude - limit) >> 31;
    const float halvings = std::bit_cast<float>(magnitude & keep) * 1.44269504F;
    const auto whole =
        static_cast<std::int32_t>(halvings + 0.5F);  // NOLINT(bugprone-incorrect-roundings): not negative
    rests[i] = (static_cast<float>(whole) - halvings) * 0.693147181F;
    powers[i] = std::bit_cast<float>((127 - whole) << 23 & keep);
  }
  for (std::size_t i = 0; i < logit_run; ++i) {
    const float r = rests[i];
    terms[i] =
        powers[i] * (1 + r * (1 + r * (1.F / 2 + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r * (1.F / 720)))))));
  }
  return sum_of_run(terms);
}

/// The sum of e^((logit - top) * scale). If `terms` is not null it gets them, padded with zeros to whole runs.
inline double sum_of_exponentials(std::span<const float> logits, float top, float scale, float* terms = nullptr) {
  return with_wide_vectors([=] {
    double sum = 0;
    LogitRun spare;
    LogitRun unwanted;
    for (std::size_t first = 0; first < logits.size(); first += logit_run) {
      sum += exponentiate_run(run_at(logits, first, spare), top, scale,
                              terms != nullptr ? terms + first : unwanted.data());
    }
    return sum;
  });
}

inline std::span<const float> span_of(const Eigen::Ref<const Eigen::VectorXf>& logits) {
  return {logits.data(), static_cast<std::size_t>(logits.size())};
}

}  // namespace detail

/// The natural logarithm of the probability that the softmax of `logits` gives to `token`.
inline float log_probability(const Eigen::Ref<const Eigen::VectorXf>& logits, Token token) {
  const std::span<const float> values = detail::span_of(logits);
  detail::require(token >= 0 && token < logits.size(), "token ", token, " is outside the vocabulary of ",
                  values.size());
  const float top = values[detail::likeliest(values)];
  detail::require(detail::order_of(top) < detail::infinity_bits, "the logits hold an infinity");
  return static_cast<float>(double{values[token]} - top - std::log(detail::sum_of_exponentials(values, top, 1)));
}

/// The Kullback-Leibler divergence of the softmax of `logits`, q, from that of `reference`, p: the sum of p log(p / q),
/// in nats. All must be finite.
inline float kl_divergence(const Eigen::Ref<const Eigen::VectorXf>& reference,
                           const Eigen::Ref<const Eigen::VectorXf>& logits) {
  const std::span<const float> p = detail::span_of(reference);
  const std::span<const float> q = detail::span_of(logits);
  detail::require(p.size() == q.size(), "there are ", q.size(), " logits, but the reference has ", p.size());
  detail::require(detail::all_finite(p) && detail::all_finite(q), "the logits hold a NaN or an infinity");
  const float p_top = p[detail::likeliest(p)];
  const float q_top = q[detail::likeliest(q)];
  std::vector<float> terms(detail::round_up(p.size(), detail::logit_run));
  const double p_sum = detail::sum_of_exponentials(p, p_top, 1, terms.data());
  double weighted = 0;
  for (std::size_t i = 0; i < p.size(); ++i) weighted += double{terms[i]} * ((p[i] - p_top) - (q[i] - q_top));
  return static_cast<float>(
      std::max(0.0, weighted / p_sum + std::log(detail::sum_of_exponentials(q, q_top, 1) / p_sum)));
}

}  // namespace chaku
