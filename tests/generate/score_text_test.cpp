#include "chaku/generate/score_text.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <vector>

#include "chaku/io/load.hpp"
#include "chaku/tokenizer/tokenizer.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/real_model.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

/// The probabilities after `context`, from a pass of its own.
Eigen::ArrayXd probabilities_after(const Model& model, const std::vector<Token>& context) {
  const Eigen::ArrayXd weights =
      Session(model, {.cache = CacheType::f32}).prefill(context).cast<double>().array().exp();
  return weights / weights.sum();
}

TEST(ScoreText, ScoresEachTokenOnceWithItsWindowAsContext) {
  const std::vector<Token> text{7, 1, 2, 3, 4, 5, 6, 8};
  using Contexts = std::vector<std::vector<Token>>;
  const Contexts plain{{7}, {7, 1}, {7, 1, 2}, {7, 1, 2, 3}, {3, 4}, {3, 4, 5}, {3, 4, 5, 6}};
  const Contexts with_bos{{7}, {7, 1}, {7, 1, 2}, {7, 1, 2, 3}, {7, 3, 4}, {7, 3, 4, 5}, {7, 5, 6}};
  for (const Token bos : {9, 7}) {
    Config config = toy_config();
    config.bos_token = bos;
    config.context = 4;
    const Model model = toy_model({.config = config});
    const Score score = score_text(Session(model, {.cache = CacheType::f32}), text, {.window = 4, .overlap = 1});
    ASSERT_EQ(score.losses.size(), 7);
    for (int i = 0; i < 7; ++i) {
      EXPECT_NEAR(score.losses[i], -std::log(probabilities_after(model, (bos == 7 ? with_bos : plain)[i])[text[i + 1]]),
                  1e-4);
    }
  }
}

TEST(ScoreText, GivesTheDivergenceOfEachPredictionFromTheReference) {
  const Model model = toy_model();
  const Model other = model.with_layers({model.layer(0)});
  const std::vector<Token> text = some_tokens(300);
  const Session like(other, {.cache = CacheType::f32});
  const Comparison result = compare_text(like, Session(model, like.options()), text);
  ASSERT_EQ(result.divergences.size(), 299);
  for (const int i : {0, 255, 256, 298}) {
    const std::vector<Token> context(text.begin(), text.begin() + i + 1);
    const Eigen::ArrayXd p = probabilities_after(model, context);
    const Eigen::ArrayXd q = probabilities_after(other, context);
    EXPECT_NEAR(result.divergences[i], (p * (p / q).log()).sum(), 1e-5);
    EXPECT_NEAR(result.reference.losses[i], -std::log(p[text[i + 1]]), 1e-4);
    EXPECT_NEAR(result.score.losses[i], -std::log(q[text[i + 1]]), 1e-4);
  }
  EXPECT_EQ(compare_text(like, like, some_tokens(9)).mean_divergence(), 0);
}

TEST(ScoreText, RefusesWhatItCannotScoreAndCanBeCancelled) {
  const Session like(toy_model());
  const std::vector<Token> text = some_tokens(9);
  EXPECT_THAT([&] { score_text(like, some_tokens(1)); }, fails(ErrorCode::bad_argument, "at least two"));
  EXPECT_THAT([&] { score_text(like, text, {.window = 0}); }, fails(ErrorCode::bad_argument, "too short"));
  EXPECT_THAT([&] { score_text(like, text, {.window = 4, .overlap = 4}); }, fails(ErrorCode::bad_argument, "0 to 3"));
  EXPECT_THAT([&] { score_text(like, text, {.progress = [](double) { return false; }}); },
              fails(ErrorCode::cancelled, "cancelled"));
  Config larger = toy_config();
  larger.shape.vocab = 101;
  EXPECT_THAT([&] { compare_text(like, Session(toy_model({.config = larger})), text); },
              fails(ErrorCode::bad_argument, "vocabulary of 101"));
}

TEST(RealModel, QuantisedCachesStayNearOneOfFloats) {
  REQUIRE_PATH(real_model_folder());
  REQUIRE_PATH(shared_data("wikitext-2"));
  const Model model = load(real_model_name);
  std::vector<Token> text = Tokenizer::load(real_model_name).encode(read_file(shared_data("wikitext-2/test.txt")));
  text.resize(513);
  const Session floats(model, {.cache = CacheType::f32});
  EXPECT_LT(compare_text(Session(model, {.cache = CacheType::q8}), floats, text).mean_divergence(), 0.0005);
  EXPECT_LT(compare_text(Session(model, {.cache = CacheType::q4}), floats, text).mean_divergence(), 0.015);
}

}  // namespace
}  // namespace chaku::test
