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
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/base/finite.hpp"
#include "chaku/base/matrix.hpp"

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

/// e^-|x| to about float precision; 0 from |x| = 80 on. It is the same with every standard library.
inline float decay(float x) {
  constexpr auto limit = std::bit_cast<std::int32_t>(80.0F);
  const std::int32_t magnitude = std::bit_cast<std::int32_t>(x) & 0x7fffffff;
  const std::int32_t keep = (magnitude - limit) >> 31;
  const float halvings = std::bit_cast<float>(magnitude & keep) * 1.44269504F;
  const auto whole = static_cast<std::int32_t>(halvings + 0.5F);  // NOLINT(bugprone-incorrect-roundings): not negative
  const float r = (static_cast<float>(whole) - halvings) * 0.693147181F;
  const float series = 1 + r * (1 + r * (1.F / 2 + r * (1.F / 6 + r * (1.F / 24 + r * (1.F / 120 + r * (1.F / 720))))));
  return series * std::bit_cast<float>((127 - whole) << 23 & keep);
}

inline constexpr std::size_t logit_run = 64;
using LogitRun = std::array<float, logit_run>;

/// The logits from `first` on, padded with minus infinity.
inline LogitRun run_at(std::span<const float> logits, std::size_t first) {
  LogitRun run;
  if (first + logit_run <= logits.size()) {
    std::memcpy(run.data(), &logits[first], sizeof run);
  } else {
    std::array<std::uint32_t, logit_run> padding;
    padding.fill(0xff800000U);
    std::memcpy(padding.data(), &logits[first], (logits.size() - first) * sizeof(float));
    std::memcpy(run.data(), padding.data(), sizeof run);
  }
  return run;
}

/// The first token with the largest logit.
inline Token likeliest(std::span<const float> logits) {
  std::int32_t best = -infinity_bits;
  std::size_t token = 0;
  for (std::size_t first = 0; first < logits.size(); first += logit_run) {
    std::int32_t top = -infinity_bits;
    for (const float logit : run_at(logits, first)) top = std::max(top, order_of(logit));
    if (top > best) {
      best = top;
      token = first;
    }
  }
  require(best <= infinity_bits, "the logits hold a NaN: the weights are damaged, or an edit to the logits made it");
  require(best > -infinity_bits, "there is no token to choose: every logit is masked");
  while (order_of(logits[token]) != best) ++token;
  return static_cast<Token>(token);
}

/// The sum of e^((logit - top) * scale). If `terms` is not null it gets them, padded with zeros to whole runs.
inline double sum_of_exponentials(std::span<const float> logits, float top, float scale, float* terms = nullptr) {
  std::array<double, logit_run> sums{};
  for (std::size_t first = 0; first < logits.size(); first += logit_run) {
    LogitRun run = run_at(logits, first);
    for (float& value : run) value = decay((value - top) * scale);
    for (std::size_t i = 0; i < logit_run; ++i) sums[i] += run[i];
    if (terms != nullptr) std::memcpy(terms + first, run.data(), sizeof run);
  }
  double sum = 0;
  for (const double part : sums) sum += part;
  return sum;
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
