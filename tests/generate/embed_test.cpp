#include "chaku/generate/embed.hpp"

#include <gmock/gmock.h>

#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "chaku/formats/json.hpp"
#include "chaku/generate/generate.hpp"
#include "chaku/generate/score.hpp"
#include "chaku/io/load.hpp"
#include "chaku/io/save_model.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tiny_files.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

using Texts = std::vector<std::vector<Token>>;

TEST(Embed, MatchesTransformersAndFollowsTheCheckpointsPooling) {
  REQUIRE_PATH(generated("embedders"));
  for (const std::string own : {"last", "mean"}) {
    const auto answer = detail::Json::parse(read_file(generated("embedders") / own / "answer.json"));
    const auto texts = answer["ids"].get<Texts>();
    const auto expect_pooled = [&](const Matrix& actual, const std::string& pooling, bool is_normalized) {
      ASSERT_EQ(actual.rows(), texts.size());
      for (int row = 0; row < actual.rows(); ++row) {
        const auto values = answer[pooling][row].get<std::vector<float>>();
        Matrix expected = MatrixView(values.data(), 1, std::ssize(values));
        if (is_normalized) expected.normalize();
        // The cache rounds keys and values to F16, which has 11 bits.
        EXPECT_LT((actual.row(row) - expected).norm(), 2e-3 * expected.norm()) << own << " " << pooling << " " << row;
      }
    };
    const Model model = load(generated("embedders") / own);
    expect_pooled(embed(model, texts), own, own == "last");
    expect_pooled(embed(model, texts, {.pooling = Pooling::mean, .normalize = true}), "mean", true);
    expect_pooled(embed(model, texts, {.pooling = Pooling::last_token, .normalize = false}), "last", false);
  }
}

TEST(Embed, AModelWithoutAnOutputMatrixGivesNoLogitsEvenOnceSaved) {
  REQUIRE_PATH(generated("embedders"));
  const Model model = load(generated("embedders/mean"));
  const TempFolder folder;
  save_model(model, folder / "saved");
  const Model saved = load(folder / "saved");
  const Texts texts{{1, 2, 3}};
  EXPECT_EQ(embed(saved, texts), embed(model, texts));
  for (const Model& embedder : {model, saved}) {
    Session session(embedder);
    const auto has_none = fails(ErrorCode::unsupported, "it has no logits");
    EXPECT_THAT([&] { session.prefill(texts[0]); }, has_none);
    EXPECT_THAT([&] { score(session, texts[0]); }, has_none);
    session.append(1);
    EXPECT_THAT([&] { generate(session); }, has_none);
  }
  EXPECT_EQ(Session(model.with_output(model.output())).prefill(texts[0]).size(), 101);
}

TEST(Embed, ARowIsWhatItsTextGetsAloneAndNeedsNoLogits) {
  const Model toy = toy_model();
  const Model model = toy.with_output(Linear<>(Matrix::Constant(toy_vocab, 32, 3e38F)));  // its logits overflow
  Texts texts;
  for (unsigned i = 0; i < 70; ++i) texts.push_back(some_tokens(i == 3 ? 530 : 1 + i % 5, i));
  for (const Pooling pooling : {Pooling::mean, Pooling::last_token}) {
    const Matrix all = embed(model, texts, {pooling});
    for (int row = 0; row < all.rows(); ++row) {
      const float gap = (all.row(row) - embed(toy, {&texts[row], 1}, {pooling})).cwiseAbs().maxCoeff();
      EXPECT_LE(gap, toy.runtime().backend() == "eigen" ? 1e-3F : 0) << row;
    }
  }
}

TEST(Embed, NamesABadTextBeforeComputingAny) {
  const Model model = toy_model().with_observer(0, [](const HiddenStates&) { FAIL(); });
  EXPECT_EQ(embed(model, {}).rows(), 0);
  EXPECT_THAT([&] { embed(model, Texts{{1}, {}}); }, fails(ErrorCode::bad_argument, "text 1 is empty"));
  EXPECT_THAT([&] { embed(model, Texts{{1}, some_tokens(4097)}); }, fails(ErrorCode::context_full, "text 1 has 4097"));
  EXPECT_THAT([&] { embed(model, Texts{{1}}, {}, [] { return true; }); }, fails(ErrorCode::cancelled, "cancelled"));
}

TEST(Embed, APoolingThatIsNotImplementedIsRefusedByNameAndTheModelStillLoads) {
  const TempFolder folder;
  write_file(folder / "config.json", tiny_config().dump());
  write_file(folder / "model.safetensors", SafetensorsBuilder(tiny_tensors()).bytes());
  const auto expect_refused = [&](const std::string& modules, const std::string& pooling, const std::string& words) {
    write_file(folder / "modules.json", "\uFEFF[" + modules + "]");
    write_file(folder / "1_Pooling/config.json", pooling);
    const Model model = load(folder.path());
    EXPECT_THAT([&] { embed(model, Texts{{1}}); }, fails(ErrorCode::unsupported, words));
    EXPECT_EQ(embed(model, Texts{{1}}, {Pooling::mean}).rows(), 1);
  };
  const std::string pooling = R"({"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"})";
  expect_refused(pooling, R"({"pooling_mode_weightedmean_tokens": true})", "weightedmean_tokens");
  expect_refused(pooling, R"({"pooling_mode": ["mean", "max"]})", "several modes");
  expect_refused(pooling, "{", "1_Pooling/config.json is not valid JSON");
  expect_refused(pooling + R"(, {"type": "sentence_transformers.models.LayerNorm"})", "{}", "models.LayerNorm");
  expect_refused(R"({"type": "sentence_transformers.models.Pooling", "path": "../x"})", "{}",
                 "not the name of a folder");
}

}  // namespace
}  // namespace chaku::test
