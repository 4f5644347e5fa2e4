// The engine's choices, a step at a time, with no thread and a simulated clock.
#include <map>

#include "serve/stepper.hpp"
#include "support/recurrent_model.hpp"
#include "support/windowed_model.hpp"

namespace chaku::test {
namespace {

/// Its model's pages are so large that all else which the budget counts fits in less than one.
class Batching : public Serving {
 protected:
  Batching() : Serving(with_large_pages()) {}

  std::size_t room_for(int positions) const { return memory_for(positions + 16) - 1; }

 private:
  static LanguageModel with_large_pages() {
    const LanguageModel small = small_llm();
    Config config = small.model().config();
    config.shape.kv_heads = 4;
    config.shape.head_dim = 128;
    return {toy_model({.config = config}), small.tokenizer()};
  }
};

TEST_F(Batching, PausedRequestsGoOnUnchanged) {
  for (const int positions : {112, 128, 144}) {
    Stepper stepper(llm, room_for(positions), 20);
    const std::vector<Request> requests = mixed_requests(20, positions);
    for (const Request& request : requests) stepper.add(request);
    for (int i = 0; i < std::ssize(requests); ++i) expect_same(stepper.finish(i), alone(llm, requests[i]));
    EXPECT_GT(stepper.stats().pauses, 0) << positions;
  }
}

TEST_F(Batching, ProgressFollowsEachStepOfAPrompt) {
  Stepper stepper(llm, room_for(256), 20);
  const Tokens longer = some_tokens(100);
  stepper.finish(stepper.add(sampling(Tokens(longer.begin(), longer.begin() + 64), 1)));
  const int request = stepper.add(sampling(longer, 5));
  EXPECT_EQ(stepper.progress(request), (PromptProgress{100, 0, 0}));
  for (const int computed : {84, 100, 100}) {
    stepper.step();
    EXPECT_EQ(stepper.progress(request), (PromptProgress{100, 64, computed}));
  }
}

TEST_F(Batching, ARequestThatDoesNotFitLeavesNoPageToBeCopied) {
  Stepper stepper(llm, room_for(48));
  const Request first = sampling(some_tokens(40), 5);
  const Request second = sampling(some_tokens(43), 5);  // it forks within the first one's last page
  stepper.add(first);
  stepper.add(second);
  expect_same(stepper.finish(0), alone(llm, first));
  expect_same(stepper.finish(1), alone(llm, second));
}

TEST_F(Batching, APauseWhileAPromptIsReadCountsNoPositionTwice) {
  Request scored = sampling(some_tokens(90, 2), 2);
  scored.score_prompt = true;
  const Request embedded{.prompt = some_tokens(90, 3), .embed = EmbedOptions{Pooling::mean}};
  for (const Request& reader : {scored, embedded}) {
    Stepper roomy(llm, memory_for(1024));
    const Response expected = roomy.finish(roomy.add(reader));
    Stepper tight(llm, room_for(128), 1);
    tight.add(sampling({1}, 100));
    const Response response = tight.finish(tight.add(reader));
    EXPECT_EQ(tight.stats().pauses, 1);
    EXPECT_EQ(response.prompt_scores, expected.prompt_scores);
    EXPECT_EQ(response.embedding, expected.embedding);
  }
}

TEST_F(Batching, AsManyRunAtOnceAsTheBudgetHolds) {
  Stepper stepper(llm, room_for(5 * 64));
  for (int i = 0; i < 6; ++i) stepper.add(sampling(joined({i}, some_tokens(40)), 23));
  stepper.step();
  EXPECT_EQ(stepper.stats().running, 5);
  stepper.finish(5);
  EXPECT_EQ(stepper.stats().pauses, 0);
}

TEST_F(Batching, TheLeastRecentlyUsedPrefixGoesFirstAndFromItsEnd) {
  const auto text = [](Token first, int size) { return joined({first}, some_tokens(size - 1, first)); };
  Stepper stepper(llm, room_for(3 * 128));
  for (const Token first : {1, 2, 3}) EXPECT_EQ(stepper.cached_tokens(text(first, 128)), 0);
  EXPECT_EQ(stepper.cached_tokens(text(1, 128)), 128);
  EXPECT_EQ(stepper.cached_tokens(text(4, 48)), 0);
  EXPECT_EQ(stepper.cached_tokens(text(2, 128)), 64);  // and that needs pages of 3's
  EXPECT_EQ(stepper.cached_tokens(text(3, 128)), 64);
}

TEST_F(Batching, ARequestForksFromOneThatIsStillRunning) {
  Stepper stepper(llm, memory_for(1024));
  const int first = stepper.add(sampling(some_tokens(80), 100));
  stepper.step();
  EXPECT_EQ(stepper.cached_tokens(joined(some_tokens(70), Tokens{200, 201})), 64);
  expect_same(stepper.finish(first), alone(llm, sampling(some_tokens(80), 100)));
}

TEST_F(Batching, WithLongRopeAPrefixServesOnlySequencesOfItsOwnTable) {
  Config config = small_llm().model().config();
  config.rope.frequency_divisors = {1, 1.5, 2, 2.5};
  config.rope.long_frequency_divisors = {3, 9, 20, 40};
  config.rope.short_context = 100;
  const LanguageModel phi{toy_model({.config = config}), llm.tokenizer()};
  Stepper stepper(phi, cache_bytes(phi.model(), 4096));
  // Each is a prompt's length, its reply's, and the hit. The last reply crosses from one table to the other.
  for (const auto& [length, reply, hit] :
       {std::tuple(70, 1, 0), {140, 1, 0}, {80, 1, 70}, {150, 1, 140}, {90, 30, 80}}) {
    const Request request = sampling(some_tokens(length), reply);
    const Response response = stepper.finish(stepper.add(request));
    EXPECT_EQ(response.usage.cached_tokens, hit) << length;
    expect_same(response, alone(phi, request));
  }
}

TEST_F(Batching, ADraftModelsCacheCountsInTheBudget) {
  for (const bool drafts : {false, true}) {
    Stepper stepper(llm, room_for(4 * 32 + 3 * 16));
    Request request = sampling({}, 4);
    request.options.generation.speculate = 1;
    if (drafts) request.options.generation.drafter = llm.drafter(llm);
    for (const Token first : {1, 2, 3, 4}) {
      request.prompt = joined({first}, some_tokens(29));
      stepper.add(request);
    }
    stepper.step();
    EXPECT_EQ(stepper.stats().running, drafts ? 1 : 4);  // each draft takes as many pages as its request
  }
}

TEST_F(Batching, ADraftModelsLastCacheCountsUntilARequestNeedsTheRoom) {
  const Drafter drafter = llm.drafter(llm);
  Stepper stepper(llm, room_for(256));
  Request request = sampling(some_tokens(60), 30);
  request.options.generation.drafter = drafter;
  stepper.finish(stepper.add(request));
  EXPECT_GT(stepper.stats().cache_bytes, memory_for(89) + memory_for(60));
  stepper.finish(stepper.add(sampling(some_tokens(250, 2), 2)));
  EXPECT_LE(stepper.stats().cache_bytes, room_for(256));
}

TEST_F(Batching, ALoneRequestsDraftModelRestsIfItsCacheDoesNotFit) {
  for (const int positions : {256, 160}) {
    int drafted = 0;
    Stepper stepper(llm, room_for(positions));
    Request request = sampling(some_tokens(100), 50);
    const Completion expected = alone(llm, request);
    request.options.generation.speculate = 2;
    request.options.generation.drafter = Drafter(counting(llm.model(), drafted));
    expect_same(stepper.finish(stepper.add(request)), expected);
    EXPECT_EQ(drafted > 0, positions == 256);
  }
}

/// A request whose reply repeats its prompt, so that prompt lookup is always right.
Request copying(int length, unsigned seed, int speculate) {
  Request request = sampling(some_tokens(length, seed), length);
  request.options.generation.speculate = speculate;
  request.options.generation.edit_logits = [=](auto text, auto logits) { logits[text[text.size() - length]] += 99; };
  return request;
}

TEST_F(Batching, GuessesMakeNoRequestWaitOrPause) {
  Stepper stepper(llm, room_for(4 * 64) + memory_for(16));
  for (const unsigned seed : {1, 2, 3, 4}) stepper.add(copying(32, seed, 15));
  stepper.step();
  EXPECT_EQ(stepper.stats().running, 4);
  for (int i = 0; i < 4; ++i) expect_same(stepper.finish(i), alone(llm, copying(32, i + 1, 0)));
  EXPECT_EQ(stepper.stats().pauses, 0);
}

TEST_F(Batching, GuessesGetTheirRoomFromAFullPrefixCache) {
  Stepper stepper(llm, room_for(256));
  for (const unsigned seed : {1, 2, 3}) stepper.cached_tokens(some_tokens(128, seed));
  EXPECT_GT(stepper.finish(stepper.add(copying(64, 4, 15))).right_guesses, 30);
}

TEST_F(Serving, AFullBatchChecksNoGuess) {
  Stepper stepper(llm, std::size_t{1} << 30, 1024, 64);
  stepper.add(copying(16, 1, 15), 33);
  for (int i = 0; i < 33; ++i) EXPECT_EQ(stepper.finish(i).guesses, 0);
}

/// `sliding` has a layer with a window, and counts the tokens that it computes. `whole` is a twin that keeps every
/// page.
class WindowedServing : public Batching {
 protected:
  /// Checks the response, and that its cached tokens are those that were not computed. Returns their count.
  int serve_alone(Stepper& stepper, const Request& request) {
    computed = 0;
    const Response response = stepper.finish(stepper.add(request));
    expect_same(response, alone(whole, request));
    const Usage& usage = response.usage;
    EXPECT_EQ(computed, usage.prompt_tokens - usage.cached_tokens + usage.new_tokens - 1);
    return usage.cached_tokens;
  }

  int computed = 0;
  const Model model = windowed_model({8, 0}, llm.model().config());
  const LanguageModel sliding{
      model.with_observer(0, [this](const HiddenStates& x) { computed += std::ssize(x.tokens); }), llm.tokenizer()};
  const LanguageModel whole{keeping_every_page(model), llm.tokenizer()};
};

TEST_F(WindowedServing, APrefixWhoseWindowIsGoneIsNoHitUntilTwoTextsHaveDivergedThere) {
  Stepper stepper(sliding, memory_for(2048));
  const auto asking = [](Token first, int size, int reply) {
    return sampling(joined(joined(some_tokens(64), Tokens{first}), some_tokens(size, 2)), reply);
  };
  EXPECT_EQ(serve_alone(stepper, asking(200, 150, 1)), 0);
  EXPECT_EQ(serve_alone(stepper, asking(201, 100, 40)),
            0);  // its prompt's end still serves the 64, and its reply's not
  EXPECT_EQ(serve_alone(stepper, asking(202, 5, 1)), 64);
  EXPECT_EQ(serve_alone(stepper, asking(200, 150, 1)), 215);
}

TEST_F(WindowedServing, APromptOutlastsALongReply) {
  Stepper stepper(sliding, memory_for(2048));
  EXPECT_EQ(serve_alone(stepper, sampling(some_tokens(20), 140)), 0);
  EXPECT_EQ(serve_alone(stepper, sampling(some_tokens(20), 2, 1)), 20);
}

TEST_F(WindowedServing, ARequestThatWaitsForAPrefixGetsItWithoutWaitingForTheEnd) {
  Stepper stepper(sliding, memory_for(2048));
  const int first = stepper.add(sampling(some_tokens(260), 10));
  const Request second = sampling(joined(some_tokens(70), Tokens{200}), 2);
  const Response response = stepper.finish(stepper.add(second));
  EXPECT_EQ(response.usage.cached_tokens, 64);
  EXPECT_FALSE(stepper.is_done(first));
  expect_same(response, alone(whole, second));
}

TEST_F(WindowedServing, PausesAndEvictionsChangeNothing) {
  Stepper stepper(sliding, peak_cache_bytes(model, 400, {.chunk = 20}) + room_for(0), 20);
  std::vector<Request> requests{sampling(some_tokens(100), 140), sampling(some_tokens(100, 2), 130, 1),
                                sampling(joined(some_tokens(90), some_tokens(90, 2)), 10)};
  requests[0].options.generation.speculate = 4;
  for (const Request& request : requests) stepper.add(request);
  for (int i = 0; i < 3; ++i) expect_same(stepper.finish(i), alone(whole, requests[i]));
  EXPECT_GT(stepper.stats().pauses, 0);
}

TEST_F(WindowedServing, TheBudgetCountsOnlyThePagesThatAWindowKeeps) {
  const LanguageModel all_windowed{windowed_model({8}, llm.model().config()), llm.tokenizer()};
  const std::size_t page = cache_bytes(all_windowed.model(), 1);
  const std::size_t peak = 11 * page;  // 8 + 128 + 16 positions, which may begin anywhere in a page
  Stepper stepper(all_windowed, 2 * peak + 2 * page - 1, 16);
  for (const unsigned seed : {1, 2}) stepper.add(sampling(some_tokens(230, seed), 2));
  stepper.step();
  EXPECT_EQ(stepper.stats().running, 2);
  for (const int i : {0, 1}) EXPECT_EQ(stepper.finish(i).stop_reason, StopReason::max_tokens);
  EXPECT_EQ(stepper.stats().pauses, 0);

  const auto context = [](const LanguageModel& served, std::size_t memory) {
    return Engine(served, {.cache_memory = memory, .chunk = 16}).options().context;
  };
  EXPECT_EQ(context(all_windowed, peak), 4096);
  EXPECT_EQ(context(all_windowed, peak - 1), 160);
  EXPECT_EQ(context(sliding, peak + 100 * page), 1600);
}

}  // namespace
}  // namespace chaku::test
