// Embedding models against sentence-transformers: tests/generators/random_models/sentence_models.py.
#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "chaku/chat/language_model.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/io/save_model.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace chaku::test {
namespace {

void expect_vectors(const Matrix& actual, const detail::Json& expected) {
  ASSERT_EQ(actual.rows(), expected.size());
  for (int row = 0; row < actual.rows(); ++row) {
    const auto values = expected[row].get<std::vector<float>>();
    ASSERT_EQ(actual.cols(), values.size());
    const MatrixView wanted(values.data(), 1, std::ssize(values));
    // The cache rounds keys and values to F16, which has 11 bits.
    EXPECT_LT((actual.row(row) - wanted).norm(), 2e-3 * wanted.norm()) << "text " << row;
  }
}

class SentenceModel : public testing::TestWithParam<std::string> {};

TEST_P(SentenceModel, GivesTheVectorsOfSentenceTransformersEvenOnceSaved) {
  const std::filesystem::path path = generated("embedders") / GetParam();
  REQUIRE_PATH(path);
  const auto answer = detail::Json::parse(read_file(path / "answer.json"));
  const auto texts = answer["texts"].get<std::vector<std::string>>();
  const LanguageModel loaded = LanguageModel::load(path);
  const TempFolder folder;
  save_model(loaded.model(), folder / "saved");
  for (const LanguageModel& llm : {loaded, LanguageModel::load(folder / "saved")}) {
    EXPECT_EQ(embedding_size(llm.model().config()), answer["calls"][0]["vectors"][0].size());
    for (const detail::Json& call : answer["calls"]) {
      EmbedOptions options;
      if (call.contains("prompt_name")) options.prompt_name = call["prompt_name"].get<std::string>();
      if (call.contains("prompt")) options.prompt = call["prompt"].get<std::string>();
      if (call.contains("truncate_dim")) options.dimensions = call["truncate_dim"].get<int>();
      if (call.contains("normalize_embeddings")) options.normalize = true;
      SCOPED_TRACE(call.dump().substr(0, 60));
      expect_vectors(llm.embed(texts, options), call["vectors"]);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, SentenceModel,
                         testing::Values("prompt", "unpooled_prompt", "cut", "cut_left", "messages", "message_parts",
                                         "dense"),
                         [](const auto& tested) { return tested.param; });

TEST(SentenceModels, KeepAGgufsPoolingAndProjectionsEvenOnceSaved) {
  REQUIRE_PATH(generated("embedders/gguf_dense"));
  const auto answer = detail::Json::parse(read_file(generated("embedders/gguf_dense/answer.json")));
  const Model loaded = load(generated("embedders/gguf_dense"));
  const TempFolder folder;
  save_model(loaded, folder / "saved");
  for (const Model& model : {loaded, Model(load(folder / "saved"))}) {
    expect_vectors(embed(model, answer["ids"].get<std::vector<std::vector<Token>>>()), answer["vectors"]);
  }
}

TEST(SentenceModels, LetOnlyTheirOwnPromptSpellAControlToken) {
  REQUIRE_PATH(generated("embedders/prompt"));
  const LanguageModel llm = LanguageModel::load(generated("embedders/prompt"));
  const auto ends_in = [&](const EmbedOptions& options) {
    return std::ranges::count(llm.embed_input("<|im_end|>", options).tokens, *llm.tokenizer().find("<|im_end|>"));
  };
  EXPECT_EQ(ends_in({.prompt_name = "marked"}), 1);
  EXPECT_EQ(ends_in({.prompt = "<|im_end|>"}), 0);
}

TEST(SentenceModels, RefuseByNameAnOptionThatCannotTakeEffect) {
  REQUIRE_PATH(generated("embedders/cut"));
  const LanguageModel llm = LanguageModel::load(generated("embedders/cut"));
  const auto is_bad = [](const char* words) { return fails(ErrorCode::bad_argument, words); };
  EXPECT_THAT([&] { llm.embed_input("a", {.prompt_name = "passage"}); }, is_bad("query"));
  EXPECT_THAT([&] { llm.embed_input("a", {.prompt_name = "query", .prompt = "b"}); }, is_bad("not both"));
  EXPECT_THAT([&] { llm.embed_input("a", {.max_length = 2}); }, is_bad("no room"));
  EXPECT_EQ(llm.embed_input(std::string(50, 'a'), {.prompt = "", .max_length = 0}).tokens.size(), 52);
  const std::vector<std::vector<Token>> ids{{1, 2}};
  EXPECT_THAT([&] { embed(llm.model(), ids, {.prompt_name = "query"}); }, is_bad("are for text"));
  EXPECT_THAT([&] { embed(llm.model(), ids, {.dimensions = 33}); }, is_bad("dimensions"));
  EXPECT_THAT([&] { embed(llm.model(), ids, {.skip_tokens = 2}); }, is_bad("empty after its prompt"));
  const LanguageModel chat = LanguageModel::load(generated("embedders/messages"));
  EXPECT_THAT([&] { chat.embed_input("a", {.max_length = 5}); }, fails(ErrorCode::context_full, "max_seq_length"));
}

TEST(SentenceModels, RefuseByNameASettingThatIsNotImplemented) {
  REQUIRE_PATH(generated("embedders/dense"));
  const auto expect_refused = [](const char* file, const char* patch, const char* words) {
    const TempFolder folder;
    std::filesystem::copy(generated("embedders/dense"), folder / "m", std::filesystem::copy_options::recursive);
    auto json = detail::Json::parse(read_file(folder / "m" / file));
    json.merge_patch(detail::Json::parse(patch));
    write_file(folder / "m" / file, json.dump());
    const Model model = load(folder / "m");
    EXPECT_THAT([&] { embed(model, std::vector<std::vector<Token>>{{1}}); }, fails(ErrorCode::unsupported, words));
    EXPECT_THAT([&] { save_model(model, folder / "saved"); }, fails(ErrorCode::unsupported, words));
  };
  expect_refused("2_Dense/config.json", R"({"activation_function": "torch.nn.GELU"})", "GELU");
  expect_refused("2_Dense/config.json", R"({"use_residual": true})", "use_residual");
  expect_refused("2_Dense/config.json", R"({"module_input_name": "token_embeddings"})", "module_input_name");
  expect_refused("sentence_bert_config.json", R"({"do_lower_case": true})", "do_lower_case");
  expect_refused("sentence_bert_config.json", R"({"config_args": {"is_causal": false}})", "config_args");
  expect_refused("sentence_bert_config.json", R"({"processing_kwargs": {"text": {"add_special_tokens": false}}})",
                 "add_special_tokens");
  expect_refused("config_sentence_transformers.json", R"({"default_prompt_name": "absent"})", "default_prompt_name");
  expect_refused("modules.json", R"([{"type": "custom_st.Transformer", "path": ""}])", "custom_st");
}

}  // namespace
}  // namespace chaku::test
