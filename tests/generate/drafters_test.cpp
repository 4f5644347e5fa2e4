// Drafters, and how far speculation guesses. Its times come from a clock that the tests move.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <vector>

#include "chaku/generate/generate.hpp"
#include "chaku/generate/prompt_lookup.hpp"
#include "chaku/session/memory.hpp"
#include "support/errors.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

/// Knows the whole text, and guesses it right wherever `is_right(position)`.
GuessNext oracle(const std::vector<Token>& whole, const std::function<bool(std::size_t)>& is_right) {
  return [=](std::span<const Token> text) {
    return Guess{(whole.at(text.size()) + (is_right(text.size()) ? 0 : 1)) % toy_vocab};
  };
}

/// A draft model's session, once it has computed `text`.
Session& having_read(detail::SequenceDrafter& drafter, std::span<const Token> text) {
  EXPECT_NE(drafter.prepare(text, 1000, {}), nullptr);
  drafter.session()->logits();
  return *drafter.session();
}

class Drafters : public testing::Test {
 protected:
  Generation run(const GenerateOptions& options, int seed = 1) const {
    Session session = session_of(model, some_tokens(30, seed));
    Generation result = generate(session, options);
    EXPECT_TRUE(is_like_fresh(session));
    return result;
  }

  /// Counts the rows that it computes.
  Model counted(const Model& draft) {
    return draft.with_observer(0, [this](const HiddenStates& states) { draft_rows += states.tokens.size(); });
  }

  const Model model = toy_model();
  const Model similar = toy_model({.fine_tuned = true});
  std::size_t draft_rows = 0;
};

TEST_F(Drafters, NoneChangesATokenAloneOrInABatch) {
  const Model shallow = model.with_layers({model.layer(0)});
  for (const float temperature : {0.F, 0.7F}) {
    GenerateOptions options{
        .max_tokens = 60, .sampling = {.temperature = temperature, .top_p = 0.9F}, .repetition_penalty = 1.2F};
    const std::vector<Token> whole = joined(some_tokens(30, 3), run(options, 3).tokens);
    const Drafter shared(similar);
    const std::vector<std::optional<Drafter>> drafters{
        shared,    shared,      Drafter(shallow), Drafter(oracle(whole, [](std::size_t at) { return at % 5 != 0; })),
        Drafter(), std::nullopt};
    std::vector<Session> sessions;
    sessions.reserve(drafters.size());
    std::vector<Generator> batch;
    std::vector<std::vector<Token>> expected;
    for (int i = 0; i < std::ssize(drafters); ++i) {
      options.drafter = std::nullopt;
      expected.push_back(run(options, i).tokens);
      options.drafter = drafters[i];
      EXPECT_EQ(run(options, i).tokens, expected.back()) << i;
      batch.emplace_back(sessions.emplace_back(session_of(model, some_tokens(30, i))), options);
    }
    while (step(batch)) {
    }
    for (std::size_t i = 0; i < batch.size(); ++i) EXPECT_EQ(batch[i].result().tokens, expected[i]) << i;
    EXPECT_GT(batch[3].result().right_guesses, 0);
    EXPECT_EQ(batch[5].result().guesses, 0);
  }
}

// If the draft drew with other random numbers, it would be right about once in 30 times.
TEST_F(Drafters, AModelDrawsWithTheTargetsRandomNumberAndPenalty) {
  const GenerateOptions options{
      .max_tokens = 100, .sampling = {.temperature = 1, .top_k = 3, .seed = 5}, .repetition_penalty = 3};
  const std::vector<Token> whole = joined(some_tokens(30), run(options).tokens);
  const Session target(model);
  const auto drafter = Drafter(similar).start({target, options.sampling, {3, 0}});
  int right = 0;
  for (std::size_t at = 30; at < whole.size(); ++at) {
    ASSERT_NE(drafter->prepare(std::span(whole).first(at), 100, {}), nullptr);
    right += drafter->guess(std::span(whole).first(at))->token == whole[at] ? 1 : 0;
  }
  EXPECT_GT(right, 85);
}

TEST_F(Drafters, AModelReadsAPromptOnceForAllForksAndLaterTurns) {
  const Drafter drafter(counted(similar));
  const Session target(model);
  const std::vector<Token> text = some_tokens(200);
  {
    const auto first = drafter.start({target, {}, {1, 0}});
    const auto second = drafter.start({target, {}, {1, 0}});
    for (const auto& one : {first, second}) having_read(*one, std::span(text).first(150));
    EXPECT_EQ(draft_rows, 150);
  }
  having_read(*drafter.start({target, {}, {1, 0}}), text);
  EXPECT_EQ(draft_rows, 200);
  EXPECT_EQ(drafter.start({target, {}, {1, 0}})->prepare(some_tokens(200, 9), 4, {}), nullptr) << "for so few tokens";
  EXPECT_EQ(draft_rows, 200);
}

TEST_F(Drafters, AModelReusesOnlyAClientsOwnCacheAndOnlyInStepsOf64Tokens) {
  const Drafter drafter(counted(similar));
  const Session target(model);
  const auto rows_for = [&](const char* client, int length) {
    draft_rows = 0;
    having_read(*drafter.for_client(client).start({target, {}, {1, 0}}), some_tokens(length));
    return draft_rows;
  };
  EXPECT_EQ(rows_for("a", 150), 150);
  EXPECT_EQ(rows_for("a", 160), 160 - 128);
  EXPECT_EQ(rows_for("b", 160), 160);
}

TEST_F(Drafters, AModelGivesUpItsCacheInAPause) {
  const Session target(model);
  const auto drafter = Drafter(similar).start({target, {}, {1, 0}});
  Session& own = having_read(*drafter, some_tokens(100));
  EXPECT_EQ(drafter->bytes(100), cache_bytes(similar, own.computed()));
  drafter->pause();
  EXPECT_EQ(own.cache_bytes() + drafter->bytes(100), 0);
  EXPECT_TRUE(is_like_fresh(having_read(*drafter, some_tokens(100))));
  EXPECT_GT(drafter->bytes(100), 0);
}

TEST_F(Drafters, AModelGoesOnGuessingPastATokenThatItLacks) {
  const Session target(model);
  const auto drafter = Drafter(similar, 90).start({target, {}, {1.5F, 0}});
  const std::vector<Token> text{1, 95, 2};
  EXPECT_THAT(having_read(*drafter, text).tokens(), testing::ElementsAre(1, 2));
  EXPECT_TRUE(drafter->guess(text).has_value());
}

TEST_F(Drafters, AModelRestsBeyondItsOwnContext) {
  Config brief = toy_config();
  brief.context = 33;
  EXPECT_EQ(run({.max_tokens = 40, .drafter = Drafter(toy_model({.config = brief}))}).tokens,
            run({.max_tokens = 40}).tokens);
}

TEST_F(Drafters, AnotherVocabularyIsRefusedUnlessTheRestIsPadding) {
  for (const int vocab : {toy_vocab - 4, toy_vocab + 28}) {
    Config config = toy_config();
    config.shape.vocab = vocab;
    const Model other = toy_model({.config = config});
    EXPECT_THAT(
        [&] { run({.drafter = Drafter(other)}); },
        fails(ErrorCode::bad_argument, detail::concat("vocabulary: ", vocab, " tokens, where the model has 100")));
    EXPECT_THAT([&] { run({.drafter = Drafter(other, toy_vocab + 1)}); }, fails(ErrorCode::bad_argument, "vocabulary"));
    EXPECT_EQ(run({.max_tokens = 40, .drafter = Drafter(other, 96)}).tokens, run({.max_tokens = 40}).tokens);
  }
}

TEST_F(Drafters, AFaultInOneEndsOnlyItsOwnGenerator) {
  const auto fault_of = [&](const Drafter& drafter) {
    std::vector sessions(2, session_of(model, some_tokens(10)));
    std::vector<Generator> batch;
    batch.emplace_back(sessions[0], GenerateOptions{.max_tokens = 9, .drafter = drafter});
    batch.emplace_back(sessions[1], GenerateOptions{.max_tokens = 9, .drafter = Drafter(similar)});
    while (step(batch)) {
    }
    EXPECT_EQ(batch[1].result().tokens.size(), 9);
    EXPECT_TRUE(is_like_fresh(sessions[0]));
    if (batch[0].result().error) std::rethrow_exception(batch[0].result().error);
  };
  const auto always = [](Guess guess) { return Drafter([guess](std::span<const Token>) { return guess; }); };
  const Model damaged = similar.with_hook(0, [](HiddenStates& states) { states.values.setConstant(NAN); });
  EXPECT_THAT([&] { fault_of(always({toy_vocab})); }, fails(ErrorCode::bad_argument, "guessed the token 100"));
  EXPECT_THAT([&] { fault_of(always({1, NAN})); }, fails(ErrorCode::bad_argument, "confidence"));
  EXPECT_THAT([&] { fault_of(Drafter(damaged)); }, fails(ErrorCode::bad_argument, "NaN"));
  EXPECT_THAT([] { Drafter(GuessNext{}); }, fails(ErrorCode::bad_argument, "empty"));

  Session session = session_of(model, some_tokens(10));
  const Drafter meddler([&](std::span<const Token>) { return session.rewind(1), Guess{}; });
  EXPECT_THAT([&] { generate(session, {.drafter = meddler}); }, fails(ErrorCode::bad_argument, "cannot change"));
}

/// Speculation on a machine that is made up: a pass takes 1, and `row` for each guess, and the drafter `guess` for
/// each.
struct Economy {
  double row;
  double guess;
  std::function<bool(std::size_t)> is_right;

  static inline double now = 0;

  /// Tokens in a unit of time, of which plain decode gives 1.
  double speed(const Model& model, int tokens = 600) const {
    const std::vector<Token> whole = some_tokens(tokens + 70);
    const auto slow = [&, know = oracle(whole, is_right)](std::span<const Token> text) {
      return now += guess, know(text);
    };
    Session session = session_of(model, std::span(whole).first(1));
    detail::Speculation speculation(Drafter(slow).start({session, {}, {1, 0}}), 15);
    std::vector<detail::SequenceDrafter*> scratch;
    now = 0;
    while (session.size() < tokens) {
      speculation.end();
      speculation.begin(session, 1000, {});
      detail::Speculation::draft_all(std::array{&speculation}, 1, scratch, [] { return now; });
      const std::span<const Token> draft = speculation.draft();
      const int rows = std::max(1, static_cast<int>(draft.size()));
      now += 1 + row * (rows - 1);
      speculation.time_pass(rows, 1 + row * (rows - 1));
      for (int i = 1; i <= rows; ++i) {
        const Token next = whole[session.size()];
        speculation.learn(session.tokens(), next);
        session.append(next);
        if (i < rows && draft[i] != next) break;
      }
    }
    return session.size() / now;
  }
};

/// Right with this chance, at each position on its own.
std::function<bool(std::size_t)> right_in(int percent) {
  return [percent, dice = some_tokens(3000, 7)](std::size_t at) { return dice[at] < percent; };
}

TEST_F(Drafters, SpeculationComesCloseToTheBestFixedNumberOfGuesses) {
  for (const auto& [row, guess, percent] :
       {std::tuple{0.05, 0.1, 75}, {0.3, 0.02, 80}, {0.02, 0.02, 95}, {0.1, 0.3, 90}}) {
    double best = 1;
    for (int guesses = 1; guesses <= 15; ++guesses) {
      const double tokens = (1 - std::pow(percent / 100.0, guesses + 1)) / (1 - percent / 100.0);
      best = std::max(best, tokens / (1 + guesses * (row + guess)));
    }
    EXPECT_GT((Economy{row, guess, right_in(percent)}.speed(model, 2000)), 0.88 * best) << percent;
  }
}

TEST_F(Drafters, SpeculationRestsWhileItDoesNotPayAndWakesWhenItDoes) {
  EXPECT_GT((Economy{0.1, 0.1, right_in(0)}.speed(model)), 0.95) << "always wrong";
  EXPECT_GT((Economy{0.1, 0.3, right_in(30)}.speed(model)), 0.95) << "too often wrong";
  EXPECT_GT((Economy{0.1, 1.5, right_in(100)}.speed(model)), 0.95) << "too slow";
  EXPECT_GT((Economy{0.9, 0, right_in(55)}.speed(model)), 0.95) << "a slow CPU";
  EXPECT_GT((Economy{0.1, 0.1, [](std::size_t at) { return at > 200; }}.speed(model)), 1.6);
}

TEST(PromptLookup, GoesOnWithACopyAfterAnEdit) {
  std::vector<Token> source(30);
  std::iota(source.begin(), source.end(), 0);
  source = joined(source, std::vector<Token>{17, 90});  // a later 17, which would mislead
  // What follows the copy's first 15 tokens, and the guess after that: for a token replaced, two removed and two added.
  for (const auto& [edit, expected] : {std::pair(std::vector<Token>{50}, 16), {{17}, 18}, {{50, 51, 15, 16, 17}, 18}}) {
    detail::PromptLookup lookup;
    std::vector<Token> text = source;
    for (const Token next : joined({source.begin(), source.begin() + 15}, edit)) {
      lookup.learn(text, next);
      text.push_back(next);
    }
    const Guess guess = lookup.guess(text).value();
    EXPECT_EQ(guess.token, expected);
    EXPECT_GE(guess.confidence, 0.5);
  }
}

TEST(Prediction, IsTheTokenThatCoversMostOfTheRandomNumbersSurroundings) {
  const Eigen::Vector3f logits = Eigen::Vector3f(0.6F, 0.02F, 0.38F).array().log();
  const Guess greedy = Sampler().predict(logits, 0);
  EXPECT_EQ(greedy.token, 0);
  EXPECT_NEAR(greedy.confidence, 0.6, 1e-5);
  Sampler sampler({.temperature = 1});
  for (std::uint64_t draw = 0; draw < 500; ++draw) {
    const Guess guess = sampler.predict(logits, draw);
    const Token drawn = sampler(logits, draw);
    EXPECT_NE(guess.token, 1);
    EXPECT_TRUE(drawn == 1 ? guess.confidence < 0.51 : guess.token == drawn) << draw;
  }
}

}  // namespace
}  // namespace chaku::test
