#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <future>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "chaku/engine.hpp"
#include "support/small_llm.hpp"

namespace chaku::test {

/// A request to sample `count` tokens, with their log-probabilities, which show any change to a bit of the logits.
inline Request sampling(Tokens prompt, int count, std::uint64_t seed = 0) {
  return {std::move(prompt),
          {.generation = {.max_tokens = count,
                          .sampling = {.temperature = 1, .seed = seed},
                          .ignore_end_tokens = true,
                          .log_probabilities = true}}};
}

/// What a request with token ids gets with no engine.
inline Completion alone(const LanguageModel& llm, const Request& request, const SessionOptions& options = {}) {
  Session session = session_of(llm.model(), std::get<Tokens>(request.prompt), options);
  return llm.generate(session, {}, request.options);
}

inline void expect_same(const Completion& actual, const Completion& expected) {
  EXPECT_EQ(actual.tokens, expected.tokens);
  EXPECT_EQ(actual.log_probabilities, expected.log_probabilities);
  EXPECT_EQ(actual.text, expected.text);
  EXPECT_EQ(actual.stop_reason, expected.stop_reason);
}

/// Requests of many lengths, most of which begin alike, and some of which guess, penalise or have a stop string.
inline std::vector<Request> mixed_requests(int count, unsigned seed) {
  std::mt19937 bits(seed);
  std::vector<Request> requests;
  for (int i = 0; i < count; ++i) {
    const Tokens shared = some_tokens(bits() % 50, bits() % 2);
    const Tokens own = some_tokens(1 + bits() % 20, bits());
    Request request = sampling(joined(shared, own), 1 + static_cast<int>(bits() % 40), bits());
    if (i % 3 == 0) request.options.generation.speculate = 4;
    if (i % 4 == 0) request.options.generation.frequency_penalty = 1;
    if (i % 5 == 0) request.options.stop = {"a", "e", "i"};
    requests.push_back(std::move(request));
  }
  return requests;
}

/// Bits are the same only on a tuned back end.
class Serving : public testing::Test {
 protected:
  explicit Serving(LanguageModel served = small_llm()) : llm(std::move(served)) {}

  void SetUp() override {
    if (llm.model().runtime().backend() == "eigen") GTEST_SKIP() << "needs a tuned back end";
  }

  std::size_t memory_for(int positions) const { return cache_bytes(llm.model(), positions); }

  const LanguageModel llm;
};

}  // namespace chaku::test
