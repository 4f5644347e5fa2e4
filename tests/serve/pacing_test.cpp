// Prompts beside running streams, whose passes are suspended between layers. The clock is simulated.
#include <algorithm>
#include <memory>
#include <stdexcept>
#include <vector>

#include "serve/model_kinds.hpp"
#include "serve/stepper.hpp"

namespace chaku::test {
namespace {

/// A layer takes the longer of reading its weights and its arithmetic, and then its attention. All the layers'
/// weights take 1.
struct Machine {
  static constexpr int layers = 8;

  double token;     // one token's products
  double position;  // its attention to one position

  double pass(int tokens, int depth) const {
    return std::max(1.0, token * tokens) + position * tokens * (depth + tokens / 2.0);
  }

  /// A model that moves the clock as this machine would.
  LanguageModel running(const LanguageModel& llm) const {
    Model model = llm.model().with_layers(std::vector<AnyLayer>(layers, llm.model().layer(0)));
    for (int layer = 0; layer < layers; ++layer) {
      model = model.with_observer(layer, [*this](const HiddenStates& states) {
        simulated_seconds += pass(static_cast<int>(states.tokens.size()), states.position) / layers;
      });
    }
    return {model, llm.tokenizer()};
  }
};

/// While the clock stands still, a prompt's pass is suspended after every layer.
class Pacing : public Serving {
 protected:
  static constexpr std::size_t plenty = std::size_t{1} << 30;

  /// Returns its index.
  static int start_stream(Stepper& stepper) {
    const int stream = stepper.add(sampling({1}, 4000));
    stepper.step();
    return stream;
  }
};

TEST_F(Pacing, ALongPromptKeepsItsRateAndAStreamGetsATokenAtEveryStep) {
  constexpr int length = 500;
  for (const Machine machine : {Machine{0.05, 1e-5}, Machine{0.3, 1e-4}}) {
    Stepper stepper(machine.running(llm), plenty);
    const int stream = start_stream(stepper);
    const int prompt = stepper.add(sampling(some_tokens(length), 1));
    const double start = simulated_seconds;
    int steps = 0;
    for (; !stepper.is_done(prompt); ++steps) {
      const double before = simulated_seconds;
      stepper.step();
      EXPECT_LT(simulated_seconds - before, (1 + 1.8 * 2.5) * machine.pass(1, steps)) << machine.token;
    }
    EXPECT_EQ(stepper.tokens_of(stream), 1 + steps);
    EXPECT_LT(simulated_seconds - start, 1.5 * machine.pass(length, 0)) << machine.token;
    EXPECT_LT((simulated_seconds - start) / steps, 3.6 * machine.pass(1, steps / 2)) << machine.token;
  }
}

TEST_F(Pacing, AShortPromptTakesTurnsWithALongOnesPass) {
  Stepper stepper(Machine{0.3, 0}.running(llm), plenty);
  start_stream(stepper);
  const int longer = stepper.add(sampling(some_tokens(500), 1));
  while (stepper.progress(longer).computed == 0) stepper.step();
  const int computed = stepper.progress(longer).computed;
  stepper.finish(stepper.add(sampling(some_tokens(2, 2), 1)));
  EXPECT_EQ(stepper.progress(longer).computed, computed);
}

TEST_F(Pacing, ASuspendedPassChangesNothingOnAnyKindOfModel) {
  for (const char* kind : {"windowed", "borrowed", "gpt_oss", "delta", "latent", "mtp", "recurrent_mtp"}) {
    const LanguageModel own = llm_of_kind(kind);
    Request scored = sampling(some_tokens(9, 2), 2);
    scored.score_prompt = true;
    const std::vector<Request> requests{
        sampling(some_tokens(21), 3), scored, {.prompt = some_tokens(7, 3), .embed = EmbedOptions{Pooling::mean}}};
    Stepper idle(own, plenty);
    Stepper busy(own, plenty);
    const int stream = start_stream(busy);
    for (const Request& request : requests) {  // each comes in the middle of another's pass
      busy.add(request);
      busy.step();
    }
    for (int i = 0; i < std::ssize(requests); ++i) {
      const Response expected = idle.finish(idle.add(requests[i]));
      const Response response = busy.finish(stream + 1 + i);
      expect_same(response, expected);
      EXPECT_EQ(response.prompt_scores, expected.prompt_scores) << kind;
      EXPECT_EQ(response.embedding, expected.embedding) << kind;
    }
    busy.cancel(stream);
    const Response streamed = busy.finish(stream);
    EXPECT_EQ(streamed.tokens, alone(own, sampling({1}, static_cast<int>(streamed.tokens.size()))).tokens) << kind;
  }
}

TEST_F(Pacing, ASuspendedPromptCanBeForkedCancelledOrLeftAlone) {
  for (const char* kind : {"windowed", "recurrent_mtp"}) {
    const LanguageModel own = llm_of_kind(kind);
    const Request first = sampling(plain_tokens(90), 3);
    const Request fork = sampling(plain_tokens(90), 3, 1);
    for (const bool cancels_prompt : {false, true}) {
      Stepper stepper(own, plenty);
      const int stream = start_stream(stepper);
      const int prompt = stepper.add(first);
      while (stepper.progress(prompt).computed < 70) stepper.step();
      stepper.step();
      const int computed = stepper.progress(prompt).computed;
      const int forked = stepper.add(fork);
      for (int i = 0; i < 3; ++i) stepper.step();
      stepper.cancel(cancels_prompt ? prompt : stream);
      const Response response = stepper.finish(cancels_prompt ? stepper.add(first) : prompt);
      expect_same(response, alone(own, first));
      EXPECT_EQ(response.usage.cached_tokens >= 70, cancels_prompt) << kind;
      expect_same(stepper.finish(forked), alone(own, fork));
      EXPECT_EQ(stepper.finish(forked).usage.cached_tokens, computed) << kind;
    }
  }
}

/// Has a state so large that all else which the budget counts fits in less than one.
struct LargeState {
  static constexpr int floats = 1 << 16;

  std::unique_ptr<LayerState> make_state(CacheType /*type*/) const { return std::make_unique<RecurrentState>(floats); }
  void forward(Pass& /*pass*/, Rows /*x*/, Batch& batch) const {
    batch.advance([](int, int, std::span<const float>, std::span<float> after) { after.front() = 0; });
  }
};

// A pass that follows a checkpoint needs one more state, and here a step has time for all the prompt's passes.
TEST_F(Pacing, EachPassOfAStepGetsItsRoomFromAFullPrefixCache) {
  const auto slow_streams = [](const HiddenStates& states) { simulated_seconds += states.tokens.size() == 1 ? 1 : 0; };
  const Model model = llm.model().with_layers({llm.model().layer(0), LargeState()}).with_observer(0, slow_streams);
  Stepper stepper({model, llm.tokenizer()}, 25 * LargeState::floats * sizeof(float) / 2);
  start_stream(stepper);
  for (unsigned seed = 2; seed < 14; ++seed) stepper.cached_tokens(plain_tokens(4, seed));
  EXPECT_EQ(stepper.finish(stepper.add(sampling(chat_tokens({70, 70, 70}), 1))).stop_reason, StopReason::max_tokens);
  EXPECT_EQ(stepper.cached_tokens(chat_tokens({70, 70, 20})), 140) << "the checkpoint that is the first to go";
}

/// Fails the whole pass if it holds the token 7.
struct DislikesSeven {
  void forward(Pass& /*pass*/, Rows /*x*/, Batch& batch) const {
    for (const Sequence& sequence : batch.sequences()) {
      if (std::ranges::count(sequence.tokens, 7) > 0) throw std::runtime_error("a seven");
    }
  }
};

TEST_F(Pacing, APassThatFailsAfterItWasSuspendedEndsOnlyThePromptAtFault) {
  const Model& model = llm.model();
  const LanguageModel picky{model.with_layers({model.layer(0), DislikesSeven(), model.layer(1)}), llm.tokenizer()};
  const auto avoiding_seven = [](Tokens prompt, int count) {
    Request request = sampling(std::move(prompt), count);
    request.options.generation.logit_bias = {{7, -100}};
    return request;
  };
  Stepper stepper(picky, plenty);
  const int stream = stepper.add(avoiding_seven({1}, 400));
  stepper.step();
  const int faulty = stepper.add(avoiding_seven({7, 2, 3, 4}, 2));
  expect_same(stepper.finish(stepper.add(avoiding_seven({2, 3, 4}, 2))), alone(picky, avoiding_seven({2, 3, 4}, 2)));
  EXPECT_EQ(stepper.finish(faulty).stop_reason, StopReason::error);
  EXPECT_FALSE(stepper.is_done(stream));
}

TEST(Pacer, OneDelayedPassOfTheStreamsMakesNoLongStep) {
  detail::Pacer pacer(8);
  pacer.time_streams(1, 1);
  pacer.time_streams(1, 50);
  EXPECT_LT(pacer.prompt_seconds(), 1.3 * detail::Pacer::prompts_share);
}

TEST(Pacer, ADeepOrScoredPromptDoesNotGoByAnEasyOnesTime) {
  detail::Pacer pacer(8);
  pacer.time_streams(1, 1);
  const int cautious = pacer.pass_tokens({});
  pacer.time_pass({}, 200, 1);
  EXPECT_GT(pacer.pass_tokens({}), 10 * cautious);
  EXPECT_LT(pacer.pass_tokens({.depth = 30'000}), cautious);
  EXPECT_EQ(pacer.pass_tokens({.scores = true}), cautious);
}

}  // namespace
}  // namespace chaku::test
