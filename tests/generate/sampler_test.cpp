#include "chaku/generate/sampler.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "support/errors.hpp"

namespace chaku::test {
namespace {

constexpr float masked = -std::numeric_limits<float>::infinity();

Eigen::VectorXf vector_of(std::vector<float> values) {
  return Eigen::Map<Eigen::VectorXf>(values.data(), std::ssize(values));
}

/// Each token's chance, by the definitions: sort, then cut three times.
std::vector<double> plain_chances(const Eigen::VectorXf& logits, const SamplerOptions& options) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [of = logits.data()](int a, int b) { return of[a] > of[b]; });
  const auto weight = [&](int token) {
    return std::exp((double{logits[token]} - logits[order[0]]) / options.temperature);
  };
  const auto total = [&] {
    return std::accumulate(order.begin(), order.end(), 0.0, [&](double sum, int token) { return sum + weight(token); });
  };
  if (options.top_k > 0) order.resize(std::min<std::size_t>(order.size(), options.top_k));
  std::size_t kept = 1;
  for (double left = options.top_p * total() - 1; left > 0 && kept < order.size(); ++kept) left -= weight(order[kept]);
  order.resize(kept);
  while (weight(order.back()) < options.min_p) order.pop_back();
  std::vector<double> chances(logits.size());
  const double sum = total();
  for (const int token : order) chances[token] = weight(token) / sum;
  return chances;
}

/// Output number `draw` of SplitMix64, as a fraction.
double random_number(std::uint64_t seed, int draw) {
  std::uint64_t z = seed + (draw + std::uint64_t{1}) * 0x9e3779b97f4a7c15U;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
  return std::ldexp(static_cast<double>(z ^ (z >> 31)), -64);
}

void check_draws(const Eigen::VectorXf& logits, const SamplerOptions& options, int draws) {
  const std::vector<double> chances = plain_chances(logits, options);
  Sampler sampler(options);
  for (int draw = 0; draw < draws; ++draw) {
    const Token token = sampler(logits);
    const double before = std::accumulate(chances.data(), chances.data() + token, 0.0);
    ASSERT_GT(chances[token], 0);
    ASSERT_LE(before, random_number(options.seed, draw) + 1e-6);
    ASSERT_GE(before + chances[token], random_number(options.seed, draw) - 1e-6);
  }
}

TEST(Sampler, GreedyTakesTheFirstOfTheLargest) {
  for (const int size : {1, 63, 64, 65, 1000}) {
    for (const int best : {0, size / 2, size - 1}) {
      Eigen::VectorXf logits = Eigen::VectorXf::Constant(size, -7);
      logits[best] = logits[size - 1] = -3;
      EXPECT_EQ(Sampler()(logits), best);
      EXPECT_EQ(Sampler({.temperature = 5, .top_k = 1})(logits), best);
      EXPECT_EQ(Sampler({.temperature = 5, .top_p = 0})(logits), best);
    }
  }
}

TEST(Sampler, ASeedGivesSplitMix64sPublishedSequence) {
  const Eigen::VectorXf flat = Eigen::VectorXf::Zero(1 << 16);  // so a token is the top 16 bits of a random number
  Sampler sampler({.temperature = 1, .seed = 1234567});
  for (const std::uint64_t bits : {6457827717110365317U, 3203168211198807973U, 9817491932198370423U}) {
    EXPECT_EQ(sampler(flat), bits >> 48);
  }
  EXPECT_EQ(sampler(flat, 1), 3203168211198807973U >> 48);
}

TEST(Sampler, EachDrawFallsWhereAPlainSortPutsIt) {
  std::mt19937 bits(3);
  const auto pick = [&](const std::vector<float>& values) { return values[bits() % values.size()]; };
  for (unsigned round = 0; round < 300; ++round) {
    const float spread = pick({0.01F, 1, 4, 30});
    const bool has_ties = round % 3 == 0;
    Eigen::VectorXf logits(2 + bits() % 700);
    for (float& logit : logits) {
      logit = std::normal_distribution<float>(10, spread)(bits);
      logit = bits() % 10 == 0 ? masked : has_ties ? std::round(logit) : logit;
    }
    logits[0] = 10;
    const SamplerOptions options{.temperature = pick({0.3F, 1, 2.5F}),
                                 .top_k = static_cast<int>(pick({0, 0, 2, 5, 40, 5000})),
                                 .top_p = pick({1, 1, 0.3137F, 0.9137F}),
                                 .min_p = pick({0, 0, 0.02F, 0.5F}),
                                 .seed = round};
    ASSERT_NO_FATAL_FAILURE(check_draws(logits, options, 20)) << "round " << round;
  }
}

/// Most runs of 64 logits then hold no candidate, or else all do.
TEST(Sampler, SoDoesEachFromManyRunsOfPeakedOrFlatLogits) {
  std::mt19937 bits(4);
  for (const float peak : {0.0F, 15.0F}) {
    Eigen::VectorXf logits(9001);
    for (float& logit : logits) logit = std::normal_distribution<float>()(bits);
    for (int rank = 1; rank <= 50; ++rank) logits[bits() % 2000] += peak / std::sqrt(static_cast<float>(rank));
    for (const SamplerOptions& options : std::vector<SamplerOptions>{{.temperature = 1},
                                                                     {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F},
                                                                     {.temperature = 2, .top_k = 200},
                                                                     {.temperature = 2, .top_p = 0.95F},
                                                                     {.temperature = 1, .min_p = 0.05F}}) {
      ASSERT_NO_FATAL_FAILURE(check_draws(logits, options, 10)) << "peak " << peak;
    }
  }
}

TEST(Sampler, PredictsTheTokenThatCoversMostOfAWindowAroundTheNumber) {
  std::mt19937 bits(6);
  Eigen::VectorXf logits(1000);
  for (float& logit : logits) logit = std::normal_distribution<float>(0, 2)(bits);
  for (const int top_k : {0, 20}) {
    const SamplerOptions options{.temperature = 1, .top_k = top_k};
    const std::vector<double> chances = plain_chances(logits, options);
    Sampler sampler(options);
    for (int draw = 0; draw < 20; ++draw) {
      const double low = std::max(0.0, random_number(0, draw) - 0.2);
      const double high = std::min(1.0, random_number(0, draw) + 0.2);
      std::vector<double> covered;
      for (double edge = 0; const double chance : chances) {
        covered.push_back((std::min(edge + chance, high) - std::max(edge, low)) / (high - low));
        edge += chance;
      }
      const Guess guess = sampler.predict(logits, draw);
      EXPECT_EQ(guess.token, std::max_element(covered.begin(), covered.end()) - covered.begin());
      EXPECT_NEAR(guess.confidence, covered[guess.token], 1e-5);
    }
  }
}

TEST(Sampler, TopPCountsWhatTopKLeft) {
  // Top-k leaves 4:3:2, of which two tokens hold 0.78; of the whole they hold only 0.7.
  const Eigen::VectorXf logits = vector_of({2, 4, 1, 3}).array().log();
  Sampler sampler({.temperature = 1, .top_k = 3, .top_p = 0.75F});
  std::vector<int> counts(4);
  for (int draw = 0; draw < 7000; ++draw) ++counts[sampler(logits)];
  EXPECT_NEAR(counts[1], 4000, 170);  // four standard deviations
  EXPECT_EQ(counts[1] + counts[3], 7000);
}

TEST(Sampler, ExtremeTemperaturesNeverChooseAMaskedToken) {
  const Eigen::VectorXf logits = vector_of({masked, -3e38F, 3e38F, masked});
  for (const float temperature : {1e-44F, 1e-20F, 1e20F}) EXPECT_EQ(Sampler({.temperature = temperature})(logits), 2);
  Sampler hottest({.temperature = 3e38F});
  for (int draw = 0; draw < 50; ++draw) EXPECT_THAT(hottest(vector_of({masked, 1, 2, masked})), testing::AnyOf(1, 2));
}

TEST(Sampler, RefusesWhatItCannotSample) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const std::vector<std::pair<SamplerOptions, const char*>> cases{{{.temperature = -1}, "temperature"},
                                                                  {{.temperature = nan}, "temperature"},
                                                                  {{.top_k = -1}, "top-k"},
                                                                  {{.top_p = 1.5F}, "top-p"},
                                                                  {{.top_p = nan}, "top-p"},
                                                                  {{.min_p = -0.1F}, "min-p"}};
  for (const auto& bad : cases)
    EXPECT_THAT([&] { return Sampler(bad.first); }, fails(ErrorCode::bad_argument, bad.second));
  EXPECT_THAT([&] { Sampler()(vector_of({1, -nan})); }, fails(ErrorCode::bad_argument, "NaN"));
  EXPECT_THAT([&] { Sampler()(vector_of({masked, masked})); }, fails(ErrorCode::bad_argument, "masked"));
}

TEST(LogProbability, MatchesDoublePrecisionOnALargeVocabulary) {
  std::mt19937 bits(5);
  Eigen::VectorXf logits(151936 + 1);
  for (float& logit : logits) logit = std::normal_distribution<float>(500, 4)(bits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(double{logit});
  for (const Token token : {0, 77, 151936})
    EXPECT_NEAR(log_probability(logits, token), logits[token] - std::log(sum), 4e-6);
  EXPECT_THAT([&] { log_probability(logits, 151937); }, fails(ErrorCode::bad_argument, "outside the vocabulary"));
}

}  // namespace
}  // namespace chaku::test
