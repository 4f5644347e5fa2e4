#include "chaku/generate/generate.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <stdexcept>
#include <vector>

#include "chaku/generate/score.hpp"
#include "support/errors.hpp"
#include "support/reference.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

using testing::FloatNear;
using testing::Pointwise;

/// Minus the log-probability of each token after the first, one decode step at a time, in double precision.
std::vector<float> stepwise_losses(const Model& model, const std::vector<Token>& tokens) {
  Session session(model, {.cache = CacheType::f32});
  std::vector<float> losses;
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    const Logits logits = session.decode(tokens[i]);
    double sum = 0;
    for (const float logit : logits) sum += std::exp(double{logit});
    losses.push_back(static_cast<float>(std::log(sum) - logits[tokens[i + 1]]));
  }
  return losses;
}

/// Makes the model repeat itself seven tokens later, but not at every 23rd position, so that some guesses are wrong.
void favour_a_copy(std::span<const Token> text, std::span<float> logits) {
  if (text.size() % 23 != 0) logits[text[text.size() - 7]] += 9;
}

Generation generate_from(const Model& model, const std::vector<Token>& prompt, const GenerateOptions& options) {
  Session session = session_of(model, prompt);
  Generation result = generate(session, options);
  EXPECT_EQ(tokens_of(session), joined(prompt, result.tokens));
  EXPECT_TRUE(is_like_fresh(session));
  return result;
}

class Generate : public testing::Test {
 protected:
  const Model model = toy_model();
  const std::vector<Token> prompt = some_tokens(12);
};

TEST_F(Generate, GreedyStreamsTheLargestLogitOfEachStep) {
  Session by_hand = session_of(model, prompt);
  std::vector<Token> expected(30);
  for (Token& token : expected) {
    by_hand.logits().maxCoeff(&token);
    by_hand.append(token);
  }
  Session session = session_of(model, prompt);
  std::vector<Token> streamed;
  const Generation result = generate(session, {.max_tokens = 30}, [&](const NewToken& token) {
    streamed.push_back(token.id);
    return true;
  });
  EXPECT_EQ(result.tokens, expected);
  EXPECT_EQ(streamed, expected);
  EXPECT_EQ(result.stop_reason, StopReason::max_tokens);
}

TEST_F(Generate, ASeededTextIsTheSameInOneCallOrTwo) {
  GenerateOptions options{.max_tokens = 20, .sampling = {.temperature = 1, .seed = 7}};
  const std::vector<Token> whole = generate_from(model, prompt, options).tokens;
  Session session = session_of(model, prompt);
  options.max_tokens = 10;
  generate(session, options);
  generate(session, options);
  EXPECT_EQ(tokens_of(session), joined(prompt, whole));
  options.sampling.seed = 8;
  EXPECT_NE(generate_from(model, prompt, options).tokens, std::vector(whole.begin(), whole.begin() + 10));
}

TEST_F(Generate, EndsAtAnyOfTheModelsEndTokensUnlessToldOtherwise) {
  Config config = toy_config();
  config.end_tokens = {90, 15};
  const Model ending = toy_model({.config = config});
  GenerateOptions options{.max_tokens = 6, .edit_logits = [](auto text, auto logits) { logits[text.size()] = 99; }};
  const Generation ended = generate_from(ending, prompt, options);
  EXPECT_EQ(ended.tokens, (std::vector<Token>{12, 13, 14, 15}));
  EXPECT_EQ(ended.stop_reason, StopReason::end_token);
  options.end_tokens = {16};
  EXPECT_EQ(generate_from(ending, prompt, options).tokens.back(), 16);
  options.ignore_end_tokens = true;
  EXPECT_EQ(generate_from(ending, prompt, options).tokens.back(), 17);
}

TEST_F(Generate, SaysWhyItStopped) {
  for (const int speculate : {0, 8}) {
    const GenerateOptions options{.speculate = speculate, .edit_logits = favour_a_copy};
    Session session = session_of(model, prompt, {.context = 60});
    int seen = 0;
    const Generation stopped = generate(session, options, [&](const NewToken&) { return ++seen < 27; });
    EXPECT_EQ(stopped.stop_reason, StopReason::callback);
    EXPECT_EQ(session.size(), 12 + 27);
    EXPECT_EQ(generate(session, options).stop_reason, StopReason::context_full);
    EXPECT_EQ(session.size(), 60);
    EXPECT_EQ(generate(session, options).stop_reason, StopReason::context_full);
    EXPECT_EQ(generate(session, {.max_tokens = 0}).stop_reason, StopReason::max_tokens);
    EXPECT_TRUE(is_like_fresh(session));
  }
}

TEST_F(Generate, ThePenaltyAppliesOnceToEachTokenOfItsWindow) {
  const std::vector<Token> text = joined(some_tokens(30), some_tokens(5));
  for (const int window : {0, 9, 500}) {
    Session session = session_of(model, text);
    Eigen::VectorXf expected = session.logits();
    for (const Token token : std::set(window == 9 ? text.end() - 9 : text.begin(), text.end())) {
      expected[token] *= expected[token] > 0 ? 0.5F : 2;
    }
    std::vector<float> seen;
    generate(session, {.max_tokens = 1,
                       .repetition_penalty = 2,
                       .repetition_window = window,
                       .edit_logits = [&](auto, auto logits) { seen.assign(logits.begin(), logits.end()); }});
    EXPECT_EQ(seen, std::vector(expected.begin(), expected.end()));
  }
}

TEST_F(Generate, CountPenaltiesSeeOnlyNewTokensAndBiasesAdd) {
  Session session = session_of(model, prompt);
  const auto check = [&](std::span<const Token> text, std::span<float> logits) {
    Eigen::VectorXf expected = session_of(model, text).logits();
    const auto chosen = text.subspan(prompt.size());
    for (Token token = 0; token < toy_vocab; ++token) {
      const auto count = static_cast<float>(std::ranges::count(chosen, token));
      const float bias = token == 7 ? 30 : token == 8 ? -2 : 0;
      EXPECT_NEAR(logits[token], expected[token] - 5 * count - (count > 0 ? 3 : 0) + bias, 3e-3);
    }
  };
  const Generation result = generate(session, {.max_tokens = 12,
                                               .edit_logits = check,
                                               .frequency_penalty = 5,
                                               .presence_penalty = 3,
                                               .logit_bias = {{7, 30}, {8, -2}}});
  EXPECT_THAT(std::ranges::count(result.tokens, 7), testing::AllOf(testing::Gt(3), testing::Lt(9)));
  EXPECT_THAT([&] { generate(session, {.logit_bias = {{toy_vocab, 1}}}); }, fails(ErrorCode::bad_argument, "100"));
}

TEST_F(Generate, AMaskHoldsAndLogProbabilitiesStayTheModels) {
  const auto only_tens = [](auto, auto logits) {
    for (std::size_t token = 0; token < logits.size(); ++token) {
      if (token % 10 != 0) logits[token] = -std::numeric_limits<float>::infinity();
    }
  };
  Session session = session_of(model, prompt, {.cache = CacheType::f32});
  const Generation result = generate(
      session, {.max_tokens = 40, .sampling = {.temperature = 3}, .log_probabilities = true, .edit_logits = only_tens});
  const std::vector<float> losses = stepwise_losses(model, tokens_of(session));
  for (int i = 0; i < 40; ++i) {
    EXPECT_EQ(result.tokens.at(i) % 10, 0);
    EXPECT_NEAR(result.log_probabilities.at(i), -losses[11 + i], 1e-4);
  }
}

TEST_F(Generate, RefusesBadOptionsAndLeavesTheSession) {
  Session session(model);
  EXPECT_THAT([&] { generate(session); }, fails(ErrorCode::bad_argument, "prompt is empty"));
  session.append(prompt);
  const std::vector<std::pair<GenerateOptions, const char*>> cases{{{.max_tokens = -1}, "new tokens"},
                                                                   {{.repetition_penalty = 0}, "penalty"},
                                                                   {{.repetition_window = -1}, "window"},
                                                                   {{.end_tokens = {toy_vocab}}, "vocabulary"},
                                                                   {{.speculate = -1}, "guesses"}};
  for (const auto& bad : cases)
    EXPECT_THAT([&] { generate(session, bad.first); }, fails(ErrorCode::bad_argument, bad.second));
  EXPECT_EQ(tokens_of(session), prompt);
}

TEST_F(Generate, ACancelOrAThrowAtAnyMomentLosesNothing) {
  const GenerateOptions plain{.max_tokens = 40, .sampling = {.temperature = 1}, .edit_logits = favour_a_copy};
  const std::vector<Token> whole = joined(prompt, generate_from(model, prompt, plain).tokens);
  for (const bool throws : {false, true}) {
    for (int moment = 0;; ++moment) {
      Session session = session_of(model, prompt, {.chunk = 5});
      int calls = 0;
      const auto is_time = [&] {
        if (throws && calls == moment) throw std::runtime_error("the caller's");
        return calls++ == moment;
      };
      GenerateOptions options = plain;
      options.speculate = 8;
      options.cancel = is_time;
      StopReason reason{};
      if (throws) {
        options.edit_logits = [&](auto text, auto logits) {
          if (!is_time()) favour_a_copy(text, logits);
        };
        try {
          generate(session, options, [&](const NewToken&) { return !is_time(); });
          break;
        } catch (const std::runtime_error& error) {
          ASSERT_STREQ(error.what(), "the caller's");
        }
      } else {
        reason = generate(session, options).stop_reason;
        if (calls <= moment) break;
        ASSERT_EQ(reason, StopReason::cancelled);
      }
      options = plain;
      options.max_tokens = 52 - session.size();
      generate(session, options);
      ASSERT_EQ(tokens_of(session), whole) << "at call " << moment;
      ASSERT_TRUE(is_like_fresh(session));
    }
  }
}

TEST(Speculation, ChangesNoTokenGreedyOrSeeded) {
  for (const std::string_view backend : distinct_backends()) {
    const Model model = toy_model({.backend = backend});
    for (const float temperature : {0.F, 1.F}) {
      GenerateOptions options{.max_tokens = 150,
                              .sampling = {.temperature = temperature, .top_k = 50, .seed = 3},
                              .repetition_penalty = 1.1F,
                              .log_probabilities = true,
                              .edit_logits = favour_a_copy};
      const Generation plain = generate_from(model, some_tokens(12), options);
      for (const int speculate : {1, 4, 1000}) {
        options.speculate = speculate;
        const Generation quick = generate_from(model, some_tokens(12), options);
        EXPECT_EQ(quick.tokens, plain.tokens) << backend;
        EXPECT_THAT(quick.log_probabilities,
                    Pointwise(FloatNear(backend == "eigen" ? 2e-3F : 0), plain.log_probabilities));
        EXPECT_GT(quick.right_guesses, 25);
        EXPECT_GT(quick.guesses, quick.right_guesses);
      }
    }
  }
}

TEST_F(Generate, SpeculationSavesMostPassesOfACopyAndRestsOnNoise) {
  const auto copy = [](auto text, auto logits) { logits[text[text.size() - 200]] += 99; };
  const Generation copied =
      generate_from(model, some_tokens(200), {.max_tokens = 200, .speculate = 7, .edit_logits = copy});
  EXPECT_GT(copied.right_guesses, 160);
  const GenerateOptions noise{.max_tokens = 400, .sampling = {.temperature = 100}, .speculate = 7};
  EXPECT_LT(generate_from(model, some_tokens(200), noise).guesses, 10);
}

TEST_F(Generate, MembersOfABatchJoinAndLeaveAndGetWhatTheyWouldAlone) {
  constexpr int members = 7;
  const auto prompt_of = [](int i) { return some_tokens(1 + 37 * i, i); };
  const auto options_of = [](int i) {
    return GenerateOptions{.max_tokens = 25 - 3 * i,
                           .sampling = {.temperature = 0.5F * static_cast<float>(i), .seed = 9U + i},
                           .speculate = i % 2 * 4};
  };
  std::vector<Session> sessions;
  sessions.reserve(members);
  std::vector<Generator> running;
  for (int round = 0; round < 2 * members || !running.empty(); ++round) {
    if (const int i = round / 2; round % 2 == 0 && i < members) {
      running.emplace_back(sessions.emplace_back(session_of(model, prompt_of(i), {.chunk = 50})), options_of(i));
    }
    step(running);
    std::erase_if(running, [](const Generator& generator) { return generator.done(); });
  }
  for (int i = 0; i < members; ++i) {
    EXPECT_EQ(tokens_of(sessions[i]), joined(prompt_of(i), generate_from(model, prompt_of(i), options_of(i)).tokens));
  }
}

TEST_F(Generate, CancellingOneMemberMidPassLeavesTheOthersRunning) {
  Session kept = session_of(model, prompt, {.chunk = 16});
  Session dropped = session_of(model, some_tokens(300));
  std::vector<Generator> batch;
  batch.emplace_back(kept, GenerateOptions{.max_tokens = 9});
  batch.emplace_back(dropped, GenerateOptions{.cancel = [&] { return dropped.computed() > 40; }});
  while (step(batch)) {
  }
  EXPECT_EQ(batch[0].result().tokens, generate_from(model, prompt, {.max_tokens = 9}).tokens);
  EXPECT_EQ(batch[1].result().stop_reason, StopReason::cancelled);
  EXPECT_LT(dropped.computed(), 100);
  EXPECT_TRUE(is_like_fresh(dropped));
}

TEST_F(Generate, ScoreGivesEachLossOfATokenByTokenRun) {
  const std::vector<Token> tokens = some_tokens(200);
  const std::vector<float> expected = stepwise_losses(model, tokens);
  Session session(model, {.cache = CacheType::f32, .chunk = 90});
  Score all = score(session, std::span(tokens).first(170));
  const Score rest = score(session, std::span(tokens).subspan(170));
  all.losses.insert(all.losses.end(), rest.losses.begin(), rest.losses.end());
  EXPECT_THAT(all.losses, Pointwise(FloatNear(1e-4F), expected));
  EXPECT_EQ(tokens_of(session), tokens);

  const Score two{{std::log(2.F), std::log(8.F)}};
  EXPECT_NEAR(two.mean_loss(), std::log(4.), 1e-6);
  EXPECT_NEAR(two.perplexity(), 4, 1e-6);
}

TEST_F(Generate, ContinuationsAreScoredApartAndLeaveThePrompt) {
  const std::vector<std::vector<Token>> endings{{5}, some_tokens(3, 2), some_tokens(80, 3)};
  Session session = session_of(model, prompt, {.cache = CacheType::f32});
  const std::vector<Score> scores = score_continuations(session, endings);
  ASSERT_EQ(scores.size(), 3);
  for (int i = 0; i < 3; ++i) {
    const std::vector<float> whole = stepwise_losses(model, joined(prompt, endings[i]));
    EXPECT_THAT(scores[i].losses, Pointwise(FloatNear(1e-4F), std::vector(whole.begin() + 11, whole.end())));
  }
  const std::vector<std::vector<Token>> empty{{}};
  const std::vector<std::vector<Token>> outside{{1, toy_vocab}};
  EXPECT_THAT([&] { score_continuations(session, empty); }, fails(ErrorCode::bad_argument, "nothing to score"));
  EXPECT_THAT([&] { score_continuations(session, outside); }, fails(ErrorCode::bad_argument, "vocabulary"));
  EXPECT_EQ(tokens_of(session), prompt);
  EXPECT_TRUE(is_like_fresh(session));
}

}  // namespace
}  // namespace chaku::test
