// What one client of an engine can learn of another, and take from it.
#include <set>

#include "serve/stepper.hpp"
#include "support/windowed_model.hpp"

namespace chaku::test {
namespace {

using Clients = Serving;

Request of_client(const std::string& client, Request request) {
  request.client = client;
  return request;
}

/// The first `right` tokens of `secret`, and then two that it does not have there.
Tokens guess_at(const Tokens& secret, int right) {
  return joined(Tokens(secret.begin(), secret.begin() + right), Tokens{200, 201});
}

TEST_F(Clients, AHitEndsOnlyAtABlockAMessageOrAWholeSequence) {
  Tokens secret = some_tokens(150);
  secret[20] = secret[99] = config_end;
  const std::set<int> ends{0, 21, 64, 100, 128, 150};
  for (const bool is_running : {false, true}) {
    Stepper stepper(llm, memory_for(1 << 15));
    const int victim = stepper.add(sampling(secret, is_running ? 3000 : 1));
    stepper.step();
    for (int right = 0; right <= 150; ++right) {
      EXPECT_EQ(stepper.cached_tokens(guess_at(secret, right)), *std::prev(ends.upper_bound(right))) << right;
    }
    EXPECT_EQ(stepper.is_done(victim), !is_running);
  }
}

TEST_F(Clients, APromptsLastTokenIsNotConfirmedApartFromTheRest) {
  const LanguageModel sliding{windowed_model({8, 0}, llm.model().config()), llm.tokenizer()};
  for (const LanguageModel& served : {llm, sliding}) {
    Stepper stepper(served, memory_for(4096));
    const Tokens secret = some_tokens(70);
    stepper.finish(stepper.add(sampling(secret, 5)));
    EXPECT_EQ(stepper.cached_tokens(guess_at(secret, 69)), 64);
    EXPECT_EQ(stepper.cached_tokens(secret), 70);
  }
}

TEST_F(Clients, AWholeSequenceStaysAHitOnceALongerOneHasTakenItsPlace) {
  Stepper stepper(llm, memory_for(4096));
  const Tokens prompt = some_tokens(30);
  const Tokens whole = joined(prompt, stepper.finish(stepper.add(sampling(prompt, 10))).tokens);
  EXPECT_EQ(stepper.cached_tokens(joined(whole, Tokens{1, 2, 3})), 39);
  EXPECT_EQ(stepper.cached_tokens(joined(whole, Tokens{4, 5, 6})), 39);
  EXPECT_EQ(stepper.cached_tokens(guess_at(whole, 38)), 30);
}

TEST_F(Clients, ShareNoPrefixAndDoNotWaitForEachOthers) {
  Stepper stepper(llm, memory_for(4096), 16);
  const Tokens prompt = some_tokens(200);
  const int first = stepper.add(of_client("a", sampling(prompt, 500)));
  const int second = stepper.add(of_client("b", sampling(prompt, 1)));
  stepper.step();
  EXPECT_EQ(stepper.stats().running, 2);
  EXPECT_EQ(stepper.finish(second).usage.cached_tokens, 0);
  EXPECT_EQ(stepper.cached_tokens(prompt, "c"), 0);
  EXPECT_FALSE(stepper.is_done(first));
  EXPECT_EQ(stepper.cached_tokens(prompt, "b"), 200);
}

TEST_F(Clients, ARequestGetsAPlaceAtOnceWhileManyChoicesRunAndTheirAnswersDoNotChange) {
  const Request one = sampling(some_tokens(60, 2), 3);
  for (const bool lacks_places : {true, false}) {  // or else memory
    Stepper stepper(llm, memory_for(lacks_places ? 4096 : 768), 256, lacks_places ? 4 : 32);
    stepper.add(sampling(some_tokens(10), 100), 10);
    for (int step = 0; step < 45; ++step) stepper.step();
    ASSERT_LT(stepper.stats().running, 10);
    const std::int64_t begun = stepper.stats().prompt_tokens;
    const int late = stepper.add(one);
    stepper.step();
    EXPECT_EQ(stepper.stats().prompt_tokens, begun + 60);
    expect_same(stepper.finish(late), alone(llm, one));
    for (int i = 0; i < 10; ++i) expect_same(stepper.finish(i), alone(llm, sampling(some_tokens(10), 100, i)));
  }
}

TEST_F(Clients, GetEvenSharesHoweverManyRequestsEachSends) {
  Stepper stepper(llm, memory_for(4096), 256, 6);
  for (int i = 0; i < 8; ++i) stepper.add(of_client("greedy", sampling({i}, 100)));
  stepper.step();
  stepper.add(of_client("second", sampling({50}, 100)), 8);
  stepper.add(of_client("third", sampling({60}, 100)));
  for (int step = 0; step < 5; ++step) stepper.step();
  std::vector<int> before(17);
  for (int i = 0; i < 17; ++i) before[i] = stepper.tokens_of(i);
  const std::int64_t pauses = stepper.stats().pauses;
  stepper.step();
  int places[3] = {};
  for (int i = 0; i < 17; ++i) places[i / 8] += stepper.tokens_of(i) - before[i];
  EXPECT_THAT(places, testing::ElementsAre(3, 2, 1));
  EXPECT_EQ(stepper.stats().pauses, pauses);
}

TEST_F(Clients, TakeTurnsAtASinglePlace) {
  Stepper stepper(llm, memory_for(4096), 256, 1);
  stepper.add(sampling({1}, 5), 10);
  for (int i = 0; i < 10; ++i) stepper.add(of_client("greedy", sampling({2}, 5)));
  stepper.finish(stepper.add(of_client("modest", sampling({3}, 5))));
  EXPECT_EQ(stepper.stats().new_tokens, 15);
}

TEST_F(Clients, TheBudgetCountsThePageTablesOfPrefixesThatShareTheirPages) {
  const std::size_t budget = memory_for(2048);
  Stepper stepper(llm, budget);
  const Tokens opening = some_tokens(1024);
  for (Token last = 0; last < 100; ++last) {
    EXPECT_EQ(stepper.cached_tokens(joined(opening, Tokens{last})), last == 0 ? 0 : 1024);
    EXPECT_LE(stepper.stats().cache_bytes, budget);
  }
  // Each ending has a page of its own, 1,025 tokens, and a pointer to each of 65 pages in 2 layers.
  const std::size_t ending = memory_for(16) + 1025 * sizeof(Token) + 130 * sizeof(std::shared_ptr<std::byte>);
  const auto most = static_cast<Token>(memory_for(1024) / ending);
  EXPECT_EQ(stepper.cached_tokens(joined(opening, Tokens{99 - most / 2, 0})), 1025);
  EXPECT_EQ(stepper.cached_tokens(joined(opening, Tokens{99 - most, 0})), 1024);
}

}  // namespace
}  // namespace chaku::test
