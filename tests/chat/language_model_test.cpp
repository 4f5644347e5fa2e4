#include <gmock/gmock.h>

#include <string>
#include <utility>
#include <vector>

#include "support/errors.hpp"
#include "support/small_llm.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {
namespace {

using testing::ElementsAre;

TEST(LanguageModel, EndsAtAnyEndToken) {
  const LanguageModel llm = small_llm();
  for (const Token end : Tokens{config_end, small_eos, small_end}) {
    const Completion result = llm.generate("a", {}, saying({small_mark, no_text, small_b, end, small_a}));
    EXPECT_EQ(result.text, " b");
    EXPECT_THAT(result.tokens, ElementsAre(small_mark, no_text, small_b, end));
    EXPECT_EQ(result.stop_reason, StopReason::end_token);
  }
}

TEST(LanguageModel, EndsAtTheEndOfATurnThatNoFileLists) {
  const LanguageModel llm =
      small_llm(tokenizer_with({"<|user|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|end|>"}, false));
  EXPECT_THAT(llm.end_tokens(), ElementsAre(config_end, small_eos, small_end, 267, 268, 269, 270));
}

TEST(LanguageModel, NeverShowsAnyOfAStopStringThatSpansTokens) {
  const LanguageModel llm = small_llm();
  std::vector<std::string> parts;
  const auto keep = [&](std::string_view text) { parts.emplace_back(text); };
  const Completion stopped = llm.generate("a", keep, saying({small_ab, 'x', small_ab, 0xC3, 0xA9, 'y'}, {"bé"}));
  EXPECT_THAT(parts, ElementsAre("a", "bx", "a"));
  EXPECT_EQ(stopped.text, "abxa");
  EXPECT_EQ(stopped.tokens.size(), 5);
  EXPECT_EQ(stopped.stop_reason, StopReason::stop_string);

  const Completion capped = llm.generate("a", {}, saying({small_ab, 0xC3}, {"bé"}));
  EXPECT_EQ(capped.text, "ab\uFFFD");
  EXPECT_EQ(capped.stop_reason, StopReason::max_tokens);
}

TEST(LanguageModel, GivesEachOfSeveralSessionsWhatItGetsAlone) {
  const LanguageModel llm = small_llm();
  const Session start = session_of(llm.model(), llm.tokenizer().encode("ab"));
  std::vector<Session> sessions(3, start);
  std::vector<std::string> shown(3);
  TextOptions options = some_letters();
  options.stop = {"e", "k"};
  const auto results = llm.generate(
      sessions, [&](std::size_t i, std::string_view text) { shown[i] += text; }, options);
  for (std::size_t i = 0; i < 3; ++i) {
    Session alone = start;
    options.generation.sampling.seed = i;
    const Completion expected = llm.generate(alone, {}, options);
    EXPECT_EQ(results[i].tokens, expected.tokens);
    EXPECT_EQ(results[i].stop_reason, expected.stop_reason);
    EXPECT_EQ(shown[i], expected.text);
  }
  EXPECT_NE(results[0].tokens, results[1].tokens);
  EXPECT_THAT([&] { small_llm().generate(sessions); }, fails(ErrorCode::bad_argument, "another model"));
}

TEST(LanguageModel, StopsWhenTheTextCallbackReturnsFalse) {
  const LanguageModel llm = small_llm();
  std::string shown;
  const auto two = [&](std::string_view text) { return (shown += text).size() < 2; };
  const auto expect_two = [&](const Completion& result) {
    EXPECT_EQ(std::exchange(shown, ""), result.text);
    EXPECT_EQ(result.tokens.size(), 2);
    EXPECT_EQ(result.stop_reason, StopReason::callback);
  };
  expect_two(llm.generate("a", two, some_letters()));
  expect_two(Chat(llm).reply("a", two, some_letters()));
  expect_two(Chat(llm, {.history = {{Role::user, "a"}}}).respond({.answer = two}, some_letters()));
  std::vector<Session> sessions(2, session_of(llm.model(), Tokens{small_a}));
  const auto results = llm.generate(
      sessions, [](std::size_t i, std::string_view) { return i == 1; }, some_letters());
  EXPECT_EQ(results[0].tokens.size(), 1);
  EXPECT_EQ(results[1].tokens.size(), 12);
  EXPECT_FALSE(OnText(std::function<void(std::string_view)>()));
}

TEST(LanguageModel, NeverSamplesAnIdThatIsNoToken) {
  Config config = toy_config();
  config.shape.vocab = 600;
  config.end_tokens = {599};
  const LanguageModel llm(toy_model({.config = config}), small_tokenizer(chatml_template()));
  TextOptions options{.generation = {.max_tokens = 200, .sampling = {.temperature = 100}, .ignore_end_tokens = true}};
  const auto are_tokens = testing::AllOf(testing::SizeIs(200), testing::Each(testing::Lt(llm.tokenizer().size())));
  EXPECT_THAT(llm.generate("a", {}, options).tokens, are_tokens);
  EXPECT_THAT(Chat(llm).reply("a", {}, options).tokens, are_tokens);
  std::vector<float> logits(600);
  llm.for_text({}).edit_logits({}, logits);
  EXPECT_EQ(std::ranges::count(logits, 0.F), llm.tokenizer().size() + 1);  // the model's end token may be chosen
}

TEST(LanguageModel, GivesTheSamplingThatTheModelSuggests) {
  Config config = toy_config();
  config.sampling = {.temperature = 0.6F, .top_p = 0.9F, .repetition_penalty = 1.1F};
  const GenerateOptions options = LanguageModel(toy_model({.config = config}), small_tokenizer()).suggested_options();
  EXPECT_EQ(options.sampling.temperature, 0.6F);
  EXPECT_EQ(options.sampling.top_k, 0);
  EXPECT_EQ(options.sampling.top_p, 0.9F);
  EXPECT_EQ(options.repetition_penalty, 1.1F);
}

TEST(LanguageModel, FollowsOrRefusesByNameEachOtherSettingOfGenerationConfig) {
  const auto suggested = [](const std::string& generation) {
    const std::string config = tiny_config().dump();
    const std::string weights = SafetensorsBuilder().bytes();
    const MemoryFiles files{{"config.json", bytes_of(config)},
                            {"model.safetensors", bytes_of(weights)},
                            {"generation_config.json", bytes_of(generation)}};
    Config toy = toy_config();
    toy.shape.vocab = no_text;
    toy.sampling = inspect(files).config.sampling;
    return LanguageModel(toy_model({.config = toy}), small_tokenizer()).suggested_options();
  };
  const GenerateOptions options = suggested(R"({"suppress_tokens": [3, 99], "bad_words_ids": [[5]], "max_new_tokens": 7,
      "presence_penalty": 1.5, "stop_strings": ["<|im_start|>"], "num_beams": 1, "typical_p": 0.5, "min_length": 0})");
  EXPECT_THAT(options.logit_bias, ElementsAre(testing::Pair(3, -1e9F), testing::Pair(5, -1e9F)));
  EXPECT_EQ(options.max_tokens, 7);
  EXPECT_EQ(options.presence_penalty, 1.5F);
  EXPECT_THAT(options.end_tokens, ElementsAre(small_eos, small_end, small_start));
  for (const std::string setting : {R"("num_beams": 4)", R"("no_repeat_ngram_size": 3)", R"("typical_p": 0.5)",
                                    R"("bad_words_ids": [[1, 2]])", R"("stop_strings": ["a b"])"}) {
    const std::string name = setting.substr(1, setting.find(':') - 2);
    EXPECT_THAT([&] { suggested(R"({"do_sample": true, )" + setting + "}"); }, fails(ErrorCode::unsupported, name));
  }
}

TEST(LanguageModel, TakesADraftModelThatLacksAFewOfItsAddedTokensAndWritesTheSameText) {
  const LanguageModel llm = small_llm(tokenizer_with({"<think>", "</think>"}, false));
  TextOptions options = some_letters();
  const std::string plain = llm.generate("<think>ab", {}, options).text;
  for (const LanguageModel& draft : {small_llm(), small_llm(tokenizer_with({"<|reserved_0|>"}, true))}) {
    options.generation.drafter = llm.drafter(draft);
    EXPECT_EQ(llm.generate("<think>ab", {}, options).text, plain);
  }
  std::vector<std::string> many(30);
  for (std::size_t i = 0; i < many.size(); ++i) many[i] = "word" + std::to_string(i);
  EXPECT_THAT([&] { llm.drafter(small_llm(tokenizer_with(many, false))); },
              fails(ErrorCode::bad_argument, "token 266"));
}

}  // namespace
}  // namespace chaku::test
