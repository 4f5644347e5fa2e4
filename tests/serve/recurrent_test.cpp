// The engine on models with recurrent layers, a step at a time.
#include <algorithm>
#include <random>

#include "serve/stepper.hpp"
#include "support/delta_model.hpp"
#include "support/files.hpp"
#include "support/recurrent_model.hpp"
#include "support/windowed_model.hpp"

namespace chaku::test {
namespace {

/// `llm` counts nothing, and `counted` the tokens that it computes.
class RecurrentServing : public Serving, public testing::WithParamInterface<std::string> {
 protected:
  RecurrentServing() : Serving(served()) {}

  /// Checks the response, and that its cached tokens are those that were not computed.
  Response serve_alone(Stepper& stepper, const Request& request) {
    computed = 0;
    Response response = stepper.finish(stepper.add(request));
    expect_same(response, alone(llm, request));
    const Usage& usage = response.usage;
    EXPECT_EQ(computed, usage.prompt_tokens - usage.cached_tokens + usage.new_tokens - 1);
    return response;
  }

  /// With no end token, at which a hit could end.
  static Tokens text_of(int count) {
    Tokens tokens = some_tokens(count);
    for (Token& token : tokens) token += 10;
    return tokens;
  }

  int computed = 0;
  const LanguageModel counted{counting(llm.model(), computed), llm.tokenizer()};

 private:
  static LanguageModel served() {
    if (GetParam() == "lfm2") return LanguageModel::load(committed("lfm2_chat"), {.runtime = Runtime({.threads = 1})});
    const LanguageModel small = small_llm();
    if (GetParam() == "delta") return {delta_model(small.model()), small.tokenizer()};
    return {recurrent_model(windowed_model({8, 0}, small.model().config())), small.tokenizer()};
  }
};

TEST_P(RecurrentServing, ANextTurnARewrittenReplyAndTheSameRequestReadNoPromptTwice) {
  Stepper stepper(counted, memory_for(4096));
  const Tokens prompt = text_of(30);
  const Tokens whole = joined(prompt, serve_alone(stepper, sampling(prompt, 10)).tokens);
  EXPECT_EQ(serve_alone(stepper, sampling(joined(whole, Tokens{1, 2, 3}), 5)).usage.cached_tokens, 39);
  EXPECT_EQ(serve_alone(stepper, sampling(joined(whole, Tokens{4, 5, 6}), 5)).usage.cached_tokens, 39);
  EXPECT_EQ(serve_alone(stepper, sampling(joined(prompt, Tokens{200, 201}), 5)).usage.cached_tokens, 30);
  EXPECT_EQ(serve_alone(stepper, sampling(prompt, 5, 1)).usage.cached_tokens, 30);
  EXPECT_EQ(stepper.cached_tokens(prompt, "another client"), 0);
}

TEST_P(RecurrentServing, APrefixIsAHitOnceTwoPromptsHaveDivergedThere) {
  Stepper stepper(counted, memory_for(4096));
  for (const auto& [last, hit] : {std::pair(200, 0), {201, 0}, {202, 64}}) {
    EXPECT_EQ(serve_alone(stepper, sampling(joined(text_of(70), Tokens{last}), 2)).usage.cached_tokens, hit);
  }
}

TEST_P(RecurrentServing, RequestsThatArriveTogetherComputeWhatTheyShareOnce) {
  Stepper stepper(counted, memory_for(4096));
  const Request first = sampling(text_of(100), 4);
  const Request second = sampling(joined(text_of(70), Tokens{200}), 4);
  stepper.add(first, 3);
  const Response response = stepper.finish(stepper.add(second));
  expect_same(stepper.finish(2), alone(llm, sampling(text_of(100), 4, 2)));
  expect_same(response, alone(llm, second));
  EXPECT_EQ(computed, 100 + (71 - 64) + 4 * 3);
}

// Whether one budget causes a pause depends on what it has to spare beside a whole number of states.
TEST_P(RecurrentServing, PausesAndEvictionsChangeNothingAndStayInTheBudget) {
  const std::vector<Request> requests = mixed_requests(12, 1);
  std::vector<Completion> expected(requests.size());
  std::ranges::transform(requests, expected.begin(), [&](const Request& request) { return alone(llm, request); });
  std::int64_t pauses = 0;
  for (const std::size_t more : {20'000, 40'000, 60'000, 80'000}) {
    const std::size_t budget = peak_cache_bytes(llm.model(), 112) + more;
    Stepper stepper(llm, budget, 20);
    for (const Request& request : requests) stepper.add(request);
    for (int i = 0; i < std::ssize(requests); ++i) {
      while (!stepper.is_done(i)) {
        stepper.step();
        ASSERT_LE(stepper.stats().cache_bytes, budget);
      }
      expect_same(stepper.finish(i), expected[i]);
    }
    pauses += stepper.stats().pauses;
  }
  EXPECT_GT(pauses, 0);
}

TEST_P(RecurrentServing, NorDoTheyForConversationsThatBranchAndGuess) {
  std::mt19937 bits(1);
  const std::size_t budget = peak_cache_bytes(llm.model(), 200 + bits() % 300) + 40'000;
  Stepper stepper(llm, budget, 20 + bits() % 100);
  std::vector<Request> requests;
  std::vector<Tokens> prompts{joined(text_of(125), {&llm.end_tokens().front(), 1})};
  for (int i = 0; i < 6; ++i) {
    Tokens prompt = joined(prompts[bits() % prompts.size()], some_tokens(1 + bits() % 8, bits()));
    prompt.push_back(llm.end_tokens().front());
    prompts.push_back(prompt);
    requests.push_back(sampling(joined(prompt, Tokens{200, 201}), 1 + static_cast<int>(bits() % 12), i));
    requests.back().options.generation.speculate = i % 2 * 9;
    stepper.add(requests.back());
    for (unsigned step = bits() % 8; step > 0; --step) stepper.step();
  }
  for (int i = 0; i < std::ssize(requests); ++i) {
    expect_same(stepper.finish(i), alone(llm, requests[i]));
    EXPECT_LE(stepper.stats().cache_bytes, budget);
  }
}

TEST_P(RecurrentServing, APromptIsScoredAndContinuedInOneReading) {
  Stepper stepper(counted, memory_for(4096), 16);
  Request request = sampling(text_of(40), 3);
  request.score_prompt = true;
  EXPECT_EQ(serve_alone(stepper, request).prompt_scores.size(), 39);
}

INSTANTIATE_TEST_SUITE_P(, RecurrentServing, testing::Values("hybrid", "lfm2", "delta"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace chaku::test
