// The tokens, chat template and generation settings that a LoRA adapter brings.
#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "chaku/chat/language_model.hpp"
#include "chaku/io/save_model.hpp"
#include "support/errors.hpp"
#include "support/small_tokenizer.hpp"

namespace chaku::test {
namespace {

/// A copy of the generated adapter, and the ids that transformers gives a chat with its tokenizer.
class AdapterTokenizer : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_PATH(folder);
    std::filesystem::copy(folder / "adapter", adapter.path());
    answer = read_json_file(folder / "answer.json");
  }

  Tokens prompt_of(const Tokenizer& tokenizer) const {
    return ChatFormat(tokenizer).encode(std::vector<Message>{{Role::user, answer["text"]}});
  }

  /// With the adapter, which must give what the folder that `save_model` writes does.
  Tokens prompt() const {
    const LanguageModel llm = LanguageModel::load(folder / "base", {.lora = adapter.path()});
    const TempFolder saved;
    save_model(llm.model(), saved.path());
    const LanguageModel again = LanguageModel::load(saved.path());
    EXPECT_EQ(prompt_of(again.tokenizer()), prompt_of(llm.tokenizer()));
    EXPECT_THAT(again.end_tokens(), testing::UnorderedElementsAreArray(llm.end_tokens()));
    return prompt_of(llm.tokenizer());
  }

  const std::filesystem::path folder = generated("adapter_tokenizer");
  const TempFolder adapter;
  Json answer;
};

TEST_F(AdapterTokenizer, TakesThePlaceOfTheBaseModels) {
  EXPECT_EQ(prompt(), answer["ids"].get<Tokens>());
  const LanguageModel llm = LanguageModel::load(folder / "base", {.lora = adapter.path()});
  EXPECT_EQ(llm.model().config().shape.vocab, llm.tokenizer().size());
  EXPECT_EQ(llm.end_tokens(), answer["end_tokens"].get<Tokens>());
  EXPECT_EQ(llm.suggested_options().sampling.top_k, 7);
}

TEST_F(AdapterTokenizer, MayOnlyListItsAddedTokens) {
  Json config = read_json_file(adapter / "tokenizer_config.json");
  const Json tokenizer = read_json_file(adapter / "tokenizer.json");
  std::filesystem::remove(adapter / "tokenizer.json");
  EXPECT_THAT([&] { prompt(); }, fails(ErrorCode::bad_file, "no file gives an id to its special token \"[DONE]\""));
  for (const Json& token : tokenizer["added_tokens"]) config["added_tokens_decoder"][token["id"].dump()] = token;
  write_file(adapter / "tokenizer_config.json", config.dump());
  EXPECT_EQ(prompt(), answer["ids"].get<Tokens>());
}

TEST_F(AdapterTokenizer, LeavesToTheBaseWhatItDoesNotSay) {
  const Tokenizer tuned = Tokenizer::load(folder / "base", adapter.path());
  std::filesystem::remove(adapter / "chat_template.jinja");
  EXPECT_EQ(prompt(), tuned.encode("<s>" + answer["text"].get<std::string>() + "</s>", {.special = true}));

  std::filesystem::remove(adapter / "tokenizer.json");
  std::filesystem::remove(adapter / "tokenizer_config.json");
  const Tokenizer base = Tokenizer::load(folder / "base");
  EXPECT_EQ(prompt(), prompt_of(base));
  write_file(adapter / "chat_template.jinja", "Q: {{ messages[0].content }}");
  EXPECT_EQ(prompt(), base.encode("Q: " + answer["text"].get<std::string>()));
}

}  // namespace
}  // namespace chaku::test
