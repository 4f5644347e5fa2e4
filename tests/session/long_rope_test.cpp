// LongRoPE: each sequence takes the table that its whole length picks.
#include <gmock/gmock.h>

#include <array>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "chaku/chaku.hpp"
#include "chaku/sharding.hpp"
#include "sharding/thread_ranks.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

TEST(LongRope, GivesTransformersLogitsAtBothLengths) {
  REQUIRE_PATH(generated("models/phi3_long/short_logits.f32"));
  const TempFolder folder;
  for (const std::string name : {"phi3_long", "phi3_long_old", "gguf_phi3_long"}) {
    const Answer answer(generated("models") / name);
    const std::string bytes = read_file(answer.folder / "short_logits.f32");
    Matrix for_short(128, 101);
    ASSERT_EQ(bytes.size(), for_short.size() * sizeof(float));
    std::memcpy(for_short.data(), bytes.data(), bytes.size());
    const Matrix for_long = answer.expected("logits.f32", 101);
    EXPECT_GT((for_long.topRows(128) - for_short).norm(), 0.3 * for_short.norm());

    save_model(answer.load(), folder / name);
    for (const Model& model : {answer.load(), Model(load(folder / name))}) {
      EXPECT_EQ(model.config().context, 4096);
      // The first 120 come at once, and the rest one at a time, across the boundary.
      const Matrix logits = all_logits(model, std::span(answer.ids).first(140), exact_cache, 20);
      EXPECT_LT((logits.topRows(128) - for_short).norm(), float_error * for_short.norm()) << name;
      EXPECT_LT((logits.bottomRows(12) - for_long.middleRows(128, 12)).norm(),
                float_error * logits.bottomRows(12).norm())
          << name;
      const Matrix in_chunks = all_logits(model, answer.ids, {.cache = CacheType::f32, .chunk = 50});
      EXPECT_LT(answer.relative_error(in_chunks, "logits.f32"), float_error) << name;
    }
  }
}

/// A model with both tables, against the two that have one each.
class TwoTables : public testing::Test {
 protected:
  static constexpr int boundary = 40;

  static Config config_with(bool short_table, bool long_table, double rotated_share = 1) {
    Config config = toy_config();
    config.rope.partial_rotary_factor = rotated_share;
    std::vector<float> for_short{1, 1.5, 2, 2.5};
    std::vector<float> for_long{3, 9, 20, 40};
    for (std::vector<float>* table : {&for_short, &for_long})
      table->resize(static_cast<std::size_t>(4 * rotated_share));
    config.rope.frequency_divisors = short_table ? for_short : for_long;
    if (!short_table || !long_table) return config;
    config.rope.long_frequency_divisors = for_long;
    config.rope.short_context = boundary;
    return config;
  }

  const Model& model_for(std::size_t length) const { return length > boundary ? only_long : only_short; }

  void expect_own_table(Session& session) const {
    Session plain = session_of(model_for(session.size()), session.tokens(), exact_cache);
    EXPECT_LT((session.logits() - plain.logits()).cwiseAbs().maxCoeff(), 1e-4F) << session.size() << " tokens";
  }

  const Model model = toy_model({.config = config_with(true, true)});
  const Model only_short = toy_model({.config = config_with(true, false)});
  const Model only_long = toy_model({.config = config_with(false, true)});
};

TEST_F(TwoTables, HoldInMixedBatchesOfForksThatGrowAndAreRewound) {
  std::mt19937 random(5);
  std::vector sessions(3, session_of(model, some_tokens(30), {.cache = CacheType::f32, .chunk = 17}));
  for (unsigned round = 0; round < 40; ++round) {
    sessions[random() % 3] = sessions[random() % 3].fork();
    for (Session& session : sessions) {
      const int length = 30 + static_cast<int>(random() % 22);
      length > session.size() ? session.append(some_tokens(length - session.size(), round)) : session.rewind(length);
    }
    advance_all(std::array{&sessions[0], &sessions[1], &sessions[2]});
    for (Session& session : sessions) expect_own_table(session);
  }
}

TEST_F(TwoTables, CostOneMorePassOverTheSequenceWhenItCrosses) {
  std::size_t rows = 0;
  Session session(model.with_observer(0, [&](const HiddenStates& states) { rows += states.tokens.size(); }));
  session.prefill(some_tokens(30));
  while (session.size() < 60) session.decode(7);
  EXPECT_EQ(rows, 60 + boundary);
}

TEST_F(TwoTables, ChangeNoTokenOfSpeculationAcrossTheBoundary) {
  const auto run = [&](const GenerateOptions& options) {
    Session session = session_of(model, some_tokens(33), exact_cache);
    return generate(session, options);
  };
  std::vector<Token> whole = some_tokens(33);
  while (whole.size() < 53) {
    whole.push_back(Sampler(SamplerOptions{})(session_of(model_for(whole.size()), whole, exact_cache).logits()));
  }
  const std::vector<Token> expected(whole.begin() + 33, whole.end());
  const Drafter knowing([&](std::span<const Token> text) { return Guess{whole.at(text.size())}; });
  const Generation guessed = run({.max_tokens = 20, .drafter = knowing});
  EXPECT_EQ(guessed.tokens, expected);
  EXPECT_GT(guessed.right_guesses, 0);
  EXPECT_EQ(run({.max_tokens = 20, .drafter = Drafter(model)}).tokens, expected);
  EXPECT_EQ(run({.max_tokens = 20}).tokens, expected);
}

TEST_F(TwoTables, ScoreATextWithTheTableOfItsWholeLength) {
  const std::vector<Token> text = some_tokens(50);
  const auto losses_on = [&](const Model& scorer) {
    Session session = session_of(scorer, std::span(text).first(30), exact_cache);
    session.logits();
    std::vector<float> losses = score(session, std::span(text).subspan(30)).losses;
    EXPECT_EQ(tokens_of(session), text);
    return losses;
  };
  EXPECT_THAT(losses_on(model), testing::Pointwise(testing::FloatNear(1e-4F), losses_on(only_long)));

  Session session = session_of(model, std::span(text).first(30));
  EXPECT_THAT([&] { score(session, text, [] { return true; }); }, fails(ErrorCode::cancelled, "cancelled"));
  EXPECT_THAT(session.tokens(), testing::ElementsAreArray(text.data(), 30));

  Config late = config_with(true, true);
  late.rope.short_context = 270;  // a comparison reads 256 positions at a time
  const Session both(toy_model({.config = late}), exact_cache);
  EXPECT_LT(compare_text(both, Session(only_long, exact_cache), some_tokens(280)).mean_divergence(), 1e-7);
}

TEST_F(TwoTables, AreRestoredFromTheSessionsOfAModelWithEitherOrBoth) {
  const TempFolder folder;
  for (const double share : {1.0, 0.5}) {
    const Model both = toy_model({.config = config_with(true, true, share)});
    for (const auto& [has_short, has_long] : {std::pair(true, true), {true, false}, {false, true}}) {
      const Model saver = toy_model({.config = config_with(has_short, has_long, share)});
      EXPECT_EQ(saver.fingerprint() == both.fingerprint(), has_short && has_long);
      for (const int length : {boundary, boundary + 1}) {
        Session saved(saver);
        saved.prefill(some_tokens(length));
        save_session(saved, folder / "s");
        Session restored = restore_session(both, folder / "s").session;
        EXPECT_EQ(tokens_of(restored), tokens_of(saved));
        EXPECT_EQ(restored.computed(), (length > boundary ? has_long : has_short) ? length : 0);
        EXPECT_TRUE(is_like_fresh(restored));
      }
    }
  }
  EXPECT_THAT([&] { restore_session(model, folder / "s"); }, fails(ErrorCode::bad_file, "another model"));
}

// A release whose models had one table saved these.
TEST_F(TwoTables, OpenTheCommittedSessionsOfEitherWithTheirCaches) {
  const Model both = toy_model({.config = config_with(true, true, 0.5)});
  for (const auto& [name, length] : {std::pair("short", boundary), {"long", boundary + 1}}) {
    const std::string path = detail::concat(CHAKU_SOURCE_DIR "/tests/session/version1-", name, "-table.session");
    Session restored = restore_session(both, path).session;
    EXPECT_EQ(restored.computed(), length);
    EXPECT_LT((restored.logits() - session_of(both, some_tokens(length)).logits()).cwiseAbs().maxCoeff(), 2e-3F);
  }
}

TEST_F(TwoTables, AreChosenAlikeByEveryRank) {
  const auto options = [] { return RandomOptions{.format = Format::f32, .runtime = Runtime({.threads = 1})}; };
  const Model whole = random_model(config_with(true, true), options());
  run_ranks(2, [&](const Rank& rank) {
    const auto sharded = random_sharded(rank, config_with(true, true), options());
    if (!sharded) return;
    Session session(*sharded, {.cache = CacheType::f32, .chunk = 16});
    for (const int length : {30, 50, 35}) {
      session.assign(some_tokens(length));
      Session expected = session_of(whole, session.tokens(), exact_cache);
      EXPECT_LT((session.logits() - expected.logits()).norm(), 1e-5F * expected.logits().norm()) << length;
    }
  });
}

TEST_F(TwoTables, CannotBeMixedInTheCacheOfALayerThatRunsAlone) {
  KvCache<> cache(2, 8);
  const Matrix x = Matrix::Ones(30, 32);
  model.layer(0)(model.runtime(), x, cache);
  EXPECT_THAT([&] { model.layer(0)(model.runtime(), x, cache); }, fails(ErrorCode::bad_argument, "LongRoPE"));
}

}  // namespace
}  // namespace chaku::test
