// How sequences share a step, and stay out of each other's way.
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <vector>

#include "chaku/generate/generate.hpp"
#include "support/errors.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

void mask_everything(std::span<const Token> /*text*/, std::span<float> logits) {
  std::fill(logits.begin(), logits.end(), -std::numeric_limits<float>::infinity());
}

class Batches : public testing::Test {
 protected:
  Batches() { sessions.reserve(8); }

  void join(int prompt, GenerateOptions options = {.max_tokens = 12}, int chunk = 512) {
    prompts.push_back(some_tokens(prompt, prompts.size()));
    batch.emplace_back(sessions.emplace_back(session_of(model, prompts.back(), {.chunk = chunk})), std::move(options));
  }

  int count(int member) const { return static_cast<int>(batch[member].result().tokens.size()); }

  /// Runs to the end, and checks that these members got what they would have alone.
  void finish(const std::vector<int>& members) {
    while (step(batch)) {
    }
    for (const int member : members) {
      Session alone = session_of(model, prompts[member]);
      EXPECT_EQ(batch[member].result().tokens, generate(alone, {.max_tokens = 12}).tokens) << member;
    }
    for (Session& session : sessions) EXPECT_TRUE(is_like_fresh(session));
  }

  const Model model = toy_model();
  std::vector<std::vector<Token>> prompts;
  std::vector<Session> sessions;
  std::vector<Generator> batch;
};

TEST_F(Batches, RunningSequencesGetATokenAtEachPassOfALongPrompt) {
  join(5);
  step(batch);
  join(2000);
  for (int pass = 1; pass <= 3; ++pass) {
    step(batch);
    ASSERT_EQ(count(0), 1 + pass);
    ASSERT_EQ(sessions[1].computed(), 511 * pass);
  }
  step(batch);
  EXPECT_EQ(count(1), 1);
  finish({0, 1});
}

TEST_F(Batches, PromptsShareTheBudgetSoThatAShortOneIsNotHeldUp) {
  for (const int prompt : {900, 800, 31}) join(prompt);
  step(batch);
  EXPECT_EQ(count(2), 1);
  EXPECT_EQ(sessions[0].computed(), 241);
  EXPECT_EQ(sessions[1].computed(), 240);
  finish({0, 1, 2});
}

TEST_F(Batches, AStepOfALoneGeneratorGivesATokenHoweverLongItsPrompt) {
  join(100, {.max_tokens = 12}, 7);
  step(batch);
  EXPECT_EQ(count(0), 1);
}

TEST_F(Batches, TheSmallestChunkIsTheBudget) {
  sessions = {session_of(model, some_tokens(100)), session_of(model, some_tokens(100), {.chunk = 10})};
  std::vector<int> computed;
  advance_all(std::vector{sessions.data(), &sessions[1]}, [&] {
    computed.push_back(sessions[0].computed() + sessions[1].computed());
    return false;
  });
  ASSERT_EQ(computed.size(), 2 * 20);  // a poll before each of two layers
  for (int pass = 0; pass < 20; ++pass) EXPECT_EQ(computed[2 * pass], 10 * pass);
}

TEST_F(Batches, AnErrorEndsOnlyItsOwnGenerator) {
  join(5);
  join(6, {.edit_logits = mask_everything});
  join(7);
  ASSERT_TRUE(step(batch));
  EXPECT_TRUE(batch[1].done());
  EXPECT_EQ(to_string(batch[1].result().stop_reason), "error");
  EXPECT_THAT([&] { std::rethrow_exception(batch[1].result().error); }, fails(ErrorCode::bad_argument, "masked"));
  EXPECT_EQ(count(2), 1);
  finish({0, 2});
}

TEST_F(Batches, AnErrorIsThrownTooIfNoGeneratorIsSpared) {
  join(5, {.edit_logits = mask_everything});
  join(6, {.edit_logits = mask_everything});
  EXPECT_THAT([&] { step(batch); }, fails(ErrorCode::bad_argument, "masked"));
  EXPECT_FALSE(step(batch));
}

TEST_F(Batches, TheCallersOwnExceptionIsThrownOnceTheOthersHaveTheirTokens) {
  int polls = 0;
  join(5, {.cancel = [&] { return ++polls == 3 ? throw std::domain_error("the caller's") : false; }});
  join(7);
  EXPECT_THROW(step(batch), std::domain_error);
  EXPECT_TRUE(batch[0].done());
  EXPECT_EQ(count(1), 1);
  finish({1});
}

TEST_F(Batches, ACancelInMidPassCostsTheOthersNoWork) {
  int polls = 0;
  int others_polls = 0;
  join(40);
  join(30, {.cancel = [&] { return ++polls == 3; }});  // before the step, before layer 0, before layer 1
  join(20, {.max_tokens = 12, .cancel = [&] { return ++others_polls < 0; }});
  step(batch);
  EXPECT_EQ(others_polls, 3) << "the pass ran again";
  EXPECT_EQ(batch[1].result().stop_reason, StopReason::cancelled);
  EXPECT_EQ(sessions[1].computed(), 0);
  EXPECT_EQ(count(0) + count(2), 2);
  finish({0, 2});
}

}  // namespace
}  // namespace chaku::test
