// Ministral 3's settings, and what follows from its family's file. tests/io compares its logits with transformers'.
#include <gmock/gmock.h>

#include <array>
#include <filesystem>
#include <string>

#include "chaku/chaku.hpp"
#include "chaku/regroup.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

class Ministral3Files : public testing::Test {
 protected:
  /// The committed model, with a JSON merge patch applied to its config.
  std::filesystem::path patched(const char* patch) const {
    return patched_copy(answer.folder, patch, folder / "patched");
  }

  const Answer answer{committed("models/tiny_ministral3")};
  const Answer gguf{committed("models/tiny_gguf_ministral3")};
  const Model model = answer.load();
  const TempFolder folder;
};

TEST_F(Ministral3Files, TheScaleBeginsAfterTheOriginalContext) {
  const Model unscaled = load(patched(R"({"rope_parameters": {"llama_4_scaling_beta": 0}})"));
  const Matrix expected = answer.expected("logits.f32", 32);
  const Matrix difference = all_logits(unscaled, answer.ids, exact_cache) - expected;
  EXPECT_LT(difference.topRows(12).norm(), float_error * expected.topRows(12).norm());
  EXPECT_GT(difference.row(12).norm(), 100 * float_error * expected.row(12).norm());
  EXPECT_NE(unscaled.layers().front().get_if<DecoderLayer<>>(), nullptr);
}

TEST_F(Ministral3Files, TheDefaultsAreThePublishedSettings) {
  const Model published = load(patched(R"({"max_position_embeddings": 262144, "rope_parameters": {
      "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384, "beta_fast": 32, "beta_slow": 1,
      "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1, "type": "yarn",
      "max_position_embeddings": 262144}})"));
  EXPECT_EQ(load(patched(R"({"max_position_embeddings": null, "rope_parameters": null})")).fingerprint(),
            published.fingerprint());
  const QueryScale scale = published.layer<families::Ministral3::Layer>(0).mixer.query_scale;
  EXPECT_EQ(scale.at(16383), 1);
  EXPECT_FLOAT_EQ(scale.at(16384), 1.0693147F);
  EXPECT_FLOAT_EQ(scale.at(262143), 1.2772589F);
}

TEST_F(Ministral3Files, GgufTellsItFromMistralSmall) {
  EXPECT_EQ(inspect(gguf.path()).config.family, "ministral3");
  EXPECT_EQ(inspect(Answer(committed("models/tiny_gguf_mistral3")).path()).config.family, "mistral");
}

TEST_F(Ministral3Files, WhatCannotRunIsNamed) {
  EXPECT_THAT([&] { inspect(patched(R"({"rope_parameters": {"llama_4_scaling_beta": -1}})")); },
              fails(ErrorCode::bad_file, "beta"));
  const char* const no_context =
      R"({"rope_parameters": {"rope_type": "default", "original_max_position_embeddings": 0}})";
  EXPECT_THAT([&] { inspect(patched(no_context)); }, fails(ErrorCode::bad_file, "original context"));
  EXPECT_THAT([&] { regroup(model, answer.ids, {.kv_heads = 1}); }, fails(ErrorCode::unsupported, "regrouped"));
}

TEST_F(Ministral3Files, SavesFromEitherFormat) {
  for (const Answer* const original : {&answer, &gguf}) {
    const std::filesystem::path saved = folder / original->folder.filename().string();
    save_model(original->load(), saved);
    EXPECT_EQ(load(saved).config().family, "ministral3");
    EXPECT_LT(original->logit_error(load(saved)), float_error);
  }
}

TEST_F(Ministral3Files, EachSequenceOfABatchHasItsOwnScales) {
  if (model.runtime().backend() == "eigen") GTEST_SKIP() << "needs a tuned back end";
  const std::span<const Token> ids = answer.ids;
  for (const CacheType cache : {CacheType::f16, CacheType::q8, CacheType::q4}) {
    Session late(model, {.cache = cache, .chunk = 19});
    late.prefill(ids.first(22));
    Session early = late.fork();
    early.rewind(9);
    late.append(ids.subspan(22, 5));
    early.append(ids.subspan(9, 6));
    advance_all(std::array{&late, &early});
    for (Session* const session : {&late, &early}) {
      Session alone(model, {.cache = cache});
      alone.append(ids.first(session->size()));
      EXPECT_TRUE(session->logits() == alone.logits());
    }
  }
}

}  // namespace
}  // namespace chaku::test
