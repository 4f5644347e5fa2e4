// Generation under a constraint.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <limits>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "chaku/chat/constraint/graph_builder.hpp"
#include "chaku/grammar/compiler.hpp"
#include "chaku/grammar/token_index.hpp"
#include "grammar/masked_walk.hpp"
#include "support/errors.hpp"
#include "support/real_model.hpp"

namespace chaku::test {
namespace {

constexpr const char* pet_schema = R"({"type": "object", "required": ["name", "age"], "properties": {
    "name": {"type": "string", "maxLength": 6}, "age": {"type": "integer", "minimum": 0, "maximum": 30}}})";

Constraint strict_pet() { return Constraint::json_schema(pet_schema, {SchemaMode::strict}); }

TextOptions hot(const Constraint& constraint, std::uint64_t seed = 1) {
  return {.generation = {.max_tokens = 500, .sampling = {.temperature = 5, .seed = seed}}, .constraint = constraint};
}

/// The tokens that a matcher reads one by one, with no index.
Tokens readable_tokens(const LanguageModel& llm, const std::string& source, std::span<const Token> reply) {
  using namespace detail::schema;
  const Document<> document(source, "the schema");
  Budget budget;
  const auto rules = std::make_shared<ReplyRules>();
  GrammarBuilder<> builder{rules->grammar};
  rules->unmarked = compile_schema(document.root(), {document}, builder, budget);
  const ReplyGraph graph = ReplyGraphBuilder<>::build(rules, detail::Markers(detail::dialect_of("")));
  ReplyMatcher<> matcher(graph, ReplyGraphBuilder<>::answer);
  const Tokenizer& tokenizer = llm.tokenizer();
  for (const Token token : reply) EXPECT_TRUE(matcher.read(tokenizer.bytes(token)));
  Tokens tokens;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    const bool is_end = std::ranges::count(llm.end_tokens(), token) > 0;
    const auto has_text = [&] { return !tokenizer.decode(Tokens{token, token}).empty(); };
    if (is_end ? matcher.is_complete() : ReplyMatcher<>(matcher).read(tokenizer.bytes(token)) && has_text())
      tokens.push_back(token);
  }
  return tokens;
}

void expect_plain_masks(const LanguageModel& llm, int steps) {
  std::mt19937 bits(1);
  for (
      const char* schema :
      {R"({"type": "object"})", pet_schema,
       R"({"type": "string", "pattern": "^[^@]+@[a-zé]+$", "minLength": 4, "maxLength": 9})",
       R"({"type": "array", "minItems": 2, "items": false, "prefixItems": [
            {"type": "string", "minLength": 8}, {"type": "string", "pattern": "^[a-c]+\\d+$"}]})",
       R"({"type": "array", "minItems": 3, "items": {"anyOf": [
            {"enum": ["abc the", "a\"b", "中文"]}, {"type": "string", "maxLength": 2}, {"type": "string", "pattern": "^\\d+$"}]}})",
       R"({"type": "object", "properties": {"name": {"const": 1}, "a\u0001": {}}, "additionalProperties": {"type": "null"}})",
       R"({"type": "array", "minItems": 5, "uniqueItems": true, "items": {"type": "string", "pattern": "^(abc?|é|中文?)$"}})",
       R"({"type": "object", "minProperties": 3, "propertyNames": {"pattern": "^(abc?|name)$"}, "additionalProperties": {"const": 1}})"}) {
    for (int left = steps; left > 0;) {
      MaskedWalk walk(llm, Constraint::json_schema(schema));
      do {
        ASSERT_EQ(walk.allowed(), readable_tokens(llm, schema, walk.reply())) << schema << " after " << walk.text();
      } while (--left > 0 && walk.step(bits));
    }
  }
}

TEST(Constraint, MasksWhatAPlainWalkOfEachTokenRefuses) { expect_plain_masks(small_llm(json_tokenizer()), 60); }

TEST(RealModelConstraint, MasksWhatAPlainWalkOfEachTokenRefuses) {
  REQUIRE_PATH(real_model_folder());
  expect_plain_masks(small_llm(Tokenizer::load(real_model_folder())), 14);
}

TEST(RealModelConstraint, HasRoomForLargeSchemas) {
  REQUIRE_PATH(real_model_folder());
  const LanguageModel llm = small_llm(Tokenizer::load(real_model_folder()));
  const Json parameters = Json::parse(R"({"properties": {"age": {"minimum": 0}, "born": {"format": "date-time"}}})");
  Json tools;
  Json schema{{"type", "object"}};
  for (int i = 0; i < 5000; ++i) {
    const std::string name = "item_" + std::to_string(i);
    if (i < 512) tools.push_back({{"name", name}, {"parameters", parameters}});
    schema["properties"][name] = {{"type", {"string", "null"}}, {"description", name}};
    schema["properties"]["choice"]["enum"].push_back(name);
  }
  const auto expect_writes = [&](const Constraint& constraint, const char* text) {
    const Tokens tokens = llm.tokenizer().encode(text);
    TextOptions options = saying(tokens);
    options.generation.end_tokens = {llm.tokenizer().eos().value()};
    options.constraint = constraint;
    EXPECT_EQ(llm.generate("a", {}, options).tokens, tokens);
  };
  expect_writes(Constraint::json_schema(schema.dump()), R"({"choice": "item_4999", "item_7": "a"})");
  expect_writes(Constraint::tool_calls(ChatFormat(llm.tokenizer()), {tools.dump()}),
                R"(<tool_call>{ "name": "item_511", "arguments": {"age": 1}}</tool_call>)");
}

TEST(RealModelConstraint, FillsInASchemaWithSense) {
  REQUIRE_PATH(real_model_folder());
  Chat chat(LanguageModel::load(real_model_folder()));
  const Reply reply =
      chat.reply("My dog Rex is 7 years old. Give his name and age as JSON.", {}, {.constraint = strict_pet()});
  EXPECT_EQ(Json::parse(reply.text), (Json{{"name", "Rex"}, {"age", 7}}));
}

TEST(Constraint, LeadsIntoNoDeadEnd) {
  const LanguageModel llm = small_llm(json_tokenizer());
  const auto after = [&](const char* schema, std::string_view text, SchemaMode mode = SchemaMode::exact) {
    MaskedWalk walk(llm, Constraint::json_schema(schema, {mode}));
    EXPECT_TRUE(walk.write(text)) << text;
    std::string bytes;
    for (const Token token : walk.allowed()) {
      if (token < 256 && !detail::schema::is_blank(static_cast<char>(token))) bytes += static_cast<char>(token);
    }
    return bytes;
  };
  EXPECT_EQ(after(R"({"type": "integer", "minimum": 250, "maximum": 310})", ""), "023");
  EXPECT_EQ(after(R"({"type": "integer", "minimum": 250, "maximum": 310})", "2.5"), "0123456789Ee");
  EXPECT_EQ(after(R"({"type": "integer", "minimum": 250, "maximum": 310})", "2.5e"), "+02");
  EXPECT_EQ(after(R"({"type": "integer", "minimum": 250, "maximum": 310})", "", SchemaMode::strict), "23");
  EXPECT_EQ(after(R"({"pattern": "^(aaa|bb|c{4})$", "minLength": 3, "maxLength": 3})", "\""), "\\a");
  EXPECT_EQ(after(R"({"pattern": "^é$"})", "\"\\u00"), "Ee");
  EXPECT_EQ(after(R"({"pattern": "^😀$"})", "\"\xF0"), "\x9F");
  EXPECT_EQ(after(R"({"properties": {"a": false, "b": {}, "c": {"enum": []}}})", "{\"", SchemaMode::strict), "b");
  EXPECT_EQ(after(R"({"properties": {"a": {}, "b": false}})", "{\"a\":null", SchemaMode::strict), "}");
  EXPECT_EQ(after(R"({"propertyNames": {"pattern": "^[abc]$"}, "properties": {"b": false}})", R"({"c":1,")"), "\\a");
  EXPECT_EQ(after(R"({"properties": {"a": {}, "b": {}}, "required": ["b"], "maxProperties": 1})", "{\""), "\\b");
  EXPECT_EQ(after(R"({"uniqueItems": true, "items": {"enum": ["ab", "ac", "b"]}})", R"(["ab", "a)"), "\\c");
  EXPECT_EQ(after(R"({"uniqueItems": true, "items": {"type": "boolean"}})", "[true, false "), "]");
  EXPECT_EQ(after(R"({"uniqueItems": true, "items": {"enum": [1, 2]}})", "[1.0, "), "02");
  EXPECT_EQ(after(R"({"type": "array", "items": {"$ref": "#"}})", std::string(32, '[')), "]");
}

TEST(Constraint, AllowsAnEndJustWhenTheTextIsComplete) {
  const LanguageModel llm = small_llm(json_tokenizer({"<tool_response>"}));
  MaskedWalk list(llm, Constraint::any_json());
  ASSERT_TRUE(list.write("[\""));
  for (const Token token : {Token{small_bos}, Token{small_end}, config_end, no_text, Token{266}})
    EXPECT_FALSE(list.allows(token)) << token;
  ASSERT_TRUE(list.write("\"]"));
  EXPECT_TRUE(list.may_end() && list.write("\n\n\n\n    "));
  EXPECT_THAT(list.allowed(), testing::UnorderedElementsAreArray(llm.end_tokens()));

  MaskedWalk number(llm, Constraint::any_json());
  ASSERT_TRUE(number.write("1"));
  EXPECT_TRUE(number.may_end() && number.write("."));
  EXPECT_FALSE(number.may_end());
}

TEST(Constraint, GivesTheSameTextAloneInABatchWithGuessesAndOnThreads) {
  const LanguageModel llm = small_llm(json_tokenizer());
  const Constraint pet = strict_pet();
  std::vector<Completion> alone(3);
  {
    std::array<std::jthread, 3> threads;
    for (int i = 0; i < 3; ++i)
      threads[i] = std::jthread([&, i] { alone[i] = llm.generate("ab", {}, hot(pet, 1 + i)); });
  }
  Session session(llm.model());
  session.append(llm.tokenizer().encode("ab"));
  std::vector<Session> sessions(3, session);
  const std::vector<Completion> batch = llm.generate(sessions, {}, hot(pet));
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(batch[i].tokens, alone[i].tokens);
    EXPECT_EQ(batch[i].stop_reason, StopReason::end_token);
    EXPECT_LE(Json::parse(batch[i].text).at("age"), 30);
  }
  TextOptions guessing = hot(pet);
  guessing.generation.drafter = Drafter([&](std::span<const Token> text) -> std::optional<Guess> {
    const std::size_t at = text.size() - session.size();
    return Guess{at % 4 != 3 && at < alone[0].tokens.size() ? alone[0].tokens[at] : '}'};
  });
  const Completion drafted = llm.generate("ab", {}, guessing);
  EXPECT_EQ(drafted.tokens, alone[0].tokens);
  EXPECT_GT(drafted.right_guesses, 0);
  EXPECT_GT(drafted.guesses, drafted.right_guesses);
}

TEST(Constraint, OptionsCatchUpWithAnyTextAfterTheirPrompt) {
  const LanguageModel llm = small_llm(json_tokenizer());
  const GenerateOptions options = llm.for_text({.constraint = Constraint::any_json()}, Tokens{'p'});
  const auto allows = [&](const GenerateOptions& some, const Tokens& text, Token token) {
    std::vector<float> logits(llm.tokenizer().size());
    some.edit_logits(text, logits);
    return logits[token] == 0;
  };
  EXPECT_TRUE(allows(options, {'p', '[', '1'}, ']'));
  EXPECT_TRUE(allows(GenerateOptions(options), {'p', '[', '1', ']'}, config_end));
  EXPECT_FALSE(allows(options, {'p', '{'}, ']'));
  EXPECT_THAT(
      [&] {
        allows(options, {'p', '{', '}', '}'}, 0);
      },
      fails(ErrorCode::bad_argument, "breaks the constraint"));
  EXPECT_TRUE(allows(options, {'p', '{'}, '}'));
}

TEST(Constraint, ComesAfterTheCallersEdit) {
  const LanguageModel llm = small_llm(json_tokenizer());
  TextOptions options = hot(Constraint::json_schema(R"({"const": true})"));
  options.generation.edit_logits = [](std::span<const Token>, std::span<float> logits) {
    logits['x'] = std::numeric_limits<float>::infinity();
  };
  EXPECT_EQ(Json::parse(llm.generate("a", {}, options).text), true);
  options.generation = saying({'x'}).generation;
  EXPECT_THAT([&] { llm.generate("a", {}, options); },
              fails(ErrorCode::bad_argument, "the constraint allows is masked"));
  options.generation = {.ignore_end_tokens = true};
  EXPECT_THAT([&] { llm.generate("a", {}, options); }, fails(ErrorCode::bad_argument, "cannot be ignored"));
}

TEST(Constraint, MeetsItsLimitsBeforeTheFirstToken) {
  const auto union_of = [](int count, const auto& property) {
    Json models;
    for (int i = 0; i < count; ++i) models.push_back({{"type", "object"}, {"properties", {{"id", property(i)}}}});
    return Constraint::json_schema(Json{{"anyOf", models}}.dump());
  };
  const auto pattern = [](int i) { return Json{{"pattern", "^a" + std::to_string(i)}}; };
  const LanguageModel llm = small_llm(json_tokenizer());
  EXPECT_TRUE(MaskedWalk(llm, union_of(32, pattern)).write(R"({"id": "a31"})"));
  EXPECT_TRUE(MaskedWalk(llm, union_of(200,
                                       [](int) {
                                         return Json{{"format", "uuid"}};
                                       }))
                  .write(R"({"id": "3f2b8c1e-)"));
  EXPECT_THAT([&] { union_of(33, pattern); }, fails(ErrorCode::bad_argument, "too many alternatives"));
  EXPECT_THAT([&] { union_of(1025, [](int) { return true; }); },
              fails(ErrorCode::bad_argument, "too many alternatives"));
}

TEST(Constraint, BuildsAPatternsTablesOnceForATokenizer) {
  using namespace detail::schema;
  const Tokenizer tokenizer = json_tokenizer();
  const auto groups = [&](const char* pattern) {
    Budget budget;
    return TokenIndex<>::of(Tokenizer(tokenizer), {})->groups_for(*Patterns<>().matching(pattern, budget));
  };
  const auto first = groups("^[a-z]+$");
  EXPECT_NE(groups("^[a-y]+$"), first);
  EXPECT_EQ(groups("^[a-z]+$"), first);
  EXPECT_EQ(groups("^[a-z]{3}$"), first);
}

TEST(Constraint, LeavesReasoningFree) {
  const LanguageModel llm = small_llm(json_tokenizer({"<think>", "</think>"}));
  const auto after = [&](std::string_view prompt) {
    return MaskedWalk(llm, Constraint::json_object(), spelled(llm.tokenizer(), prompt));
  };
  MaskedWalk open = after("a${<think>}\n");
  EXPECT_TRUE(open.write("hm </think> {}"));
  EXPECT_FALSE(open.may_end());
  EXPECT_FALSE(open.write("${</think>}\n\nx"));
  EXPECT_TRUE(open.write("{}") && open.may_end());

  EXPECT_TRUE(after("a${<|im_start|>}assistant\n").write("${<think>}hm${</think>}{}"));
  EXPECT_TRUE(after("a${<|im_start|>}assistant\n").write("{}"));
  EXPECT_FALSE(after("a${<|im_start|>}assistant\n${<think>}\n${</think>}\n").write("${<think>}"));
  EXPECT_FALSE(after("${<s>}no chat").write("${<think>}"));
}

TEST(Constraint, HoldsInAChatAndWhereAReplyIsResumed) {
  const LanguageModel llm = small_llm(json_tokenizer());
  const Constraint pet = strict_pet();
  Chat chat(llm);
  TextOptions short_reply = hot(pet);
  short_reply.generation.max_tokens = 8;
  EXPECT_EQ(chat.reply("a", {}, short_reply).stop_reason, StopReason::max_tokens);
  EXPECT_LE(Json::parse(chat.resume({}, hot(pet)).message.content).at("age"), 30);

  chat.assign({{Role::user, "a"}, {Role::assistant, R"({"name": "Rex", "a)"}});
  EXPECT_EQ(Json::parse(chat.resume({}, hot(pet)).message.content).at("name"), "Rex");
  chat.assign({{Role::user, "a"}, {Role::assistant, "Sure"}});
  EXPECT_THAT([&] { chat.resume({}, hot(pet)); }, fails(ErrorCode::bad_argument, "cannot be resumed"));
}

TEST(Constraint, ResumesWithinReasoning) {
  const LanguageModel llm = small_llm(json_tokenizer({"<think>", "</think>"}));
  Chat chat(llm,
            {.history = {{Role::user, "a"}, {.role = Role::assistant, .reasoning = "Let me think for a long time"}}});
  TextOptions options = saying(spelled(llm.tokenizer(), ".${</think>}{}${</s>}"));
  options.constraint = Constraint::json_object();
  EXPECT_EQ(chat.resume({}, options).message.content, "{}");
}

}  // namespace
}  // namespace chaku::test
