#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "grammar/masked_walk.hpp"
#include "support/errors.hpp"

namespace chaku::test {
namespace {

constexpr const char* two_tools = R"([
    {"type": "function", "function": {"name": "add", "strict": true, "parameters": {
        "properties": {"n": {"$ref": "#/$defs/digit"}}, "required": ["n"],
        "$defs": {"digit": {"type": "integer", "minimum": 0, "maximum": 9}}}}},
    {"name": "add_all"}])";

struct WrittenStyle {
  const char* in_template;  // how it writes the call `f`
  const char* one_call;
  const char* two_calls;  // null if the style has only one
};

constexpr WrittenStyle written_styles[] = {
    {"", "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"n\": 1}}\n</tool_call>",
     R"(<tool_call>{"name": "add", "arguments": {"n": 1}}</tool_call> <tool_call>{"name": "add", "arguments": {"n": 2}}</tool_call>)"},
    {R"({"name": "{{ f.name }}", "parameters": {{ f.arguments|tojson }}})",
     R"({"name": "add", "parameters": {"n": 1}})", nullptr},
    {"[TOOL_CALLS][{{ f|tojson }}]", R"([TOOL_CALLS] [{"name": "add", "arguments": {"n": 1}}])",
     R"([TOOL_CALLS][{"name": "add", "arguments": {"n": 1}}, {"name": "add_all", "arguments": {}}])"},
    {"[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments|tojson }}", R"([TOOL_CALLS]add[ARGS]{"n": 1})",
     R"([TOOL_CALLS]add[ARGS]{"n": 1}[TOOL_CALLS]add_all[ARGS]{})"},
    {"<|tool_call|>[{{ f|tojson }}]", R"(<|tool_call|>[{"name": "add", "arguments": {"n": 1}}])",
     R"(<tool_call>[{"name": "add", "arguments": {"n": 1}}, {"name": "add_all", "arguments": {}}])"}};

const std::vector<std::string> call_markers{"<tool_call>",  "</tool_call>", "<|python_tag|>",
                                            "[TOOL_CALLS]", "[ARGS]",       "<|tool_call|>"};

Tokenizer tokenizer_writing(const WrittenStyle& style, const std::vector<std::string>& added = {},
                            bool special = false) {
  return json_tokenizer(
      added, special,
      detail::concat(
          "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}{% set f = c.function %}",
          style.in_template, "{% endfor %}{% endfor %}"));
}

Constraint hermes_calls(const ToolOptions& options) {
  return Constraint::tool_calls(ChatFormat(json_tokenizer()), options);
}

TEST(ToolConstraint, TakesTheStyleOfTheTemplate) {
  for (const WrittenStyle& style : written_styles) {
    const ChatFormat format(tokenizer_writing(style));
    const Constraint several = Constraint::tool_calls(format, {two_tools, ToolChoice::required});
    const Constraint one = Constraint::tool_calls(format, {.tools = two_tools, .name = "add", .parallel = false});
    for (const WrittenStyle& other : written_styles) {
      EXPECT_EQ(several.accepts(other.one_call), &other == &style) << other.one_call;
    }
    EXPECT_TRUE(one.accepts(style.one_call));
    EXPECT_FALSE(several.accepts("") || several.accepts("No"));
    if (style.two_calls != nullptr) {
      EXPECT_TRUE(several.accepts(style.two_calls) && !one.accepts(style.two_calls));
    }
  }
}

TEST(ToolConstraint, FindsTheStyleOfRealTemplates) {
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  std::map<std::string, int> styles{{"ollama qwen3:0.6b", 0},
                                    {"ollama llama3.2:3b", 1},
                                    {"mistralai/Mistral-Nemo-Instruct-2407", 2},
                                    {"mistral-common-v7", 2},
                                    {"mistral-common-v11", 3},
                                    {"mistral-common-v13", 3},
                                    {"HuggingFaceTB/SmolLM3-3B", 0},
                                    {"Mistral-Small-3.2-24B-Instruct-2506", 3},
                                    {"ollama granite3-dense:2b", 4},
                                    {"ollama granite3.1-moe:1b", 4},
                                    {"ollama granite3.3:2b", 4},
                                    {"ollama granite4:latest", 0}};
  std::ifstream lines(shared_data("chat-templates.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const Json entry = Json::parse(line);
    const auto style = styles.extract(entry["name"]);
    if (style.empty()) continue;
    const ChatFormat format(json_tokenizer({}, false, entry["template"]));
    EXPECT_TRUE(Constraint::tool_calls(format, {two_tools, ToolChoice::required})
                    .accepts(written_styles[style.mapped()].one_call))
        << style.key();
  }
  EXPECT_TRUE(styles.empty());
}

TEST(ToolConstraint, RandomCallsAreReadAsValidCalls) {
  std::mt19937 bits(1);
  for (const WrittenStyle& style : written_styles) {
    for (const Tokenizer& tokenizer : {tokenizer_writing(style), tokenizer_writing(style, call_markers),
                                       tokenizer_writing(style, call_markers, true)}) {
      const LanguageModel llm = small_llm(tokenizer);
      const Constraint constraint = Constraint::tool_calls(ChatFormat(tokenizer), {two_tools, ToolChoice::required});
      for (int round = 0; round < 3; ++round) {
        MaskedWalk walk(llm, constraint);
        ASSERT_TRUE(walk.finish(bits));
        ReplyStream stream(tokenizer, {}, {.tools = two_tools});
        for (const Token token : walk.reply()) stream.push(token);
        stream.finish();
        EXPECT_EQ(detail::trim(stream.message().content), "") << walk.text();
        EXPECT_FALSE(stream.message().tool_calls.empty()) << walk.text();
        for (const ToolCall& call : stream.message().tool_calls) {
          EXPECT_THAT(call.name + call.arguments, testing::MatchesRegex(R"(add\{"n": [0-9]\}|add_all\{\})"));
        }
      }
    }
  }
}

TEST(ToolConstraint, LeavesTextFreeUntilACallOpens) {
  const Constraint free = hermes_calls({two_tools});
  for (const std::string& text :
       {std::string(), std::string("Just <tool text"), std::string(R"({"name": "Ada"} is JSON)"),
        std::string(R"({"name": "add", "arguments": {"n": 1}})"), "So: <" + std::string(written_styles[0].one_call)}) {
    EXPECT_TRUE(free.accepts(text)) << text;
  }
  for (const char* text :
       {"<tool_call>", "a <<tool_call>{}</tool_call>", R"(<tool_call>{"name": "sub", "arguments": {}}</tool_call>)",
        R"({"name": "add", "arguments": {"n": 10}})", written_styles[3].one_call}) {
    EXPECT_FALSE(free.accepts(text)) << text;
  }
}

TEST(ToolConstraint, MasksTokensThatReachIntoACall) {
  const LanguageModel llm = small_llm(json_tokenizer());
  const auto token = [&](const char* piece) { return llm.tokenizer().find(piece).value(); };
  MaskedWalk free(llm, hermes_calls({two_tools}));
  ASSERT_TRUE(free.write("a<tool"));
  EXPECT_TRUE(free.allows(token("_call>{")) && free.allows(token("think>x")) && free.may_end());
  MaskedWalk none(llm, hermes_calls({two_tools, ToolChoice::none}));
  ASSERT_TRUE(none.write("a<tool"));
  EXPECT_FALSE(none.allows(token("_call>")) || none.allows(token("_call>{")));
}

TEST(ToolConstraint, NoneAllowsNoCall) {
  const Tokenizer tokenizer = json_tokenizer(call_markers);
  const Constraint none = Constraint::tool_calls(ChatFormat(tokenizer), {two_tools, ToolChoice::none});
  MaskedWalk walk(small_llm(tokenizer), none);
  EXPECT_TRUE(walk.write("Where it has a token, <tool_call> is only text") && walk.may_end());
  for (const char* opener : {"${<tool_call>}", "${<|python_tag|>}", "${[TOOL_CALLS]}", "${<|tool_call|>}"})
    EXPECT_FALSE(walk.write(opener));
  EXPECT_FALSE(none.accepts(R"({"name": "add_all", "arguments": {}})"));
}

TEST(ToolConstraint, AReplyIsACallOrTheAnswer) {
  const Constraint answer = Constraint::json_schema(R"({"properties": {"name": {"type": "null"}}, "items": false})");
  for (const WrittenStyle& style : written_styles) {
    const ChatFormat format(tokenizer_writing(style));
    const Constraint either = Constraint::tool_calls(format, {.tools = two_tools, .answer = answer});
    EXPECT_TRUE(either.accepts(style.one_call) && either.accepts(R"({"name": null})") && either.accepts("[]"));
    EXPECT_FALSE(either.accepts("Text"));
    const Constraint none =
        Constraint::tool_calls(format, {.tools = two_tools, .choice = ToolChoice::none, .answer = answer});
    EXPECT_TRUE(none.accepts("[]") && !none.accepts(style.one_call));
  }
}

TEST(ToolConstraint, OnlyAStrictToolsSchemaIsRefused) {
  const std::string tool = R"([{"name": "f", "parameters": {"required": ["b"], "properties": {
      "a": {"contains": {}}, "b": {"type": "integer"}, "c": {"type": "str"}}})";
  const Constraint lenient = hermes_calls({tool + "}]", ToolChoice::required});
  const auto accepts = [&](const char* arguments) {
    return lenient.accepts(detail::concat(R"(<tool_call>{"name": "f", "arguments": )", arguments, "}</tool_call>"));
  };
  EXPECT_TRUE(accepts(R"({"a": [], "b": 1, "c": "x"})"));
  EXPECT_FALSE(accepts("1") || accepts("{}") || accepts(R"({"b": "1"})"));
  EXPECT_THAT([&] { hermes_calls({tool + R"(, "strict": true}])"}); },
              testing::AllOf(fails(ErrorCode::bad_argument, R"(tool "f")"),
                             fails(ErrorCode::bad_argument, "#/0/parameters/properties/c")));
}

TEST(ToolConstraint, TakesKeysInTheOrderThatTheModelWrites) {
  const std::string tools = R"([{"name": "read", "parameters": {"required": ["path"], "properties": {
      "path": {"type": "string"}, "offset": {"type": "integer"}, "limit": {"type": "integer"}}}}])";
  const LanguageModel llm = small_llm(json_tokenizer());
  const std::string arguments = R"({"limit": 10, "path": "a", "offset": 1000000000000000000000000000001})";
  for (const std::string& call : {R"({"name": "read", "arguments": )" + arguments + "}",
                                  R"({"arguments": )" + arguments + R"(, "name": "read"})"}) {
    for (const std::string& text : {call, "<tool_call>" + call + "</tool_call>"}) {
      TextOptions options = saying(spelled(llm.tokenizer(), text + "${</s>}"));
      options.constraint = hermes_calls({tools});
      EXPECT_EQ(Chat(llm, {.prompt = {.tools = tools}}).reply("a", {}, options).message.tool_calls.at(0).arguments,
                arguments);
    }
  }
}

TEST(ToolConstraint, UnmarkedJsonIsAValidCallOrNamesNoTool) {
  for (const WrittenStyle& style : {written_styles[0], written_styles[1]}) {
    const Constraint free = Constraint::tool_calls(ChatFormat(tokenizer_writing(style)), {two_tools});
    EXPECT_TRUE(free.accepts(R"({"city": "Lima", "of": {"name": "add"}})") && free.accepts("{a}"));
    for (const char* text :
         {R"({"arguments": {"n": 10}, "name": "add"})", R"({"parameters": {}, "name": "\u0061dd"})"}) {
      EXPECT_FALSE(free.accepts(text)) << text;
    }
  }
  EXPECT_TRUE(Constraint::tool_calls(ChatFormat(tokenizer_writing(written_styles[1])), {two_tools})
                  .accepts(R"({"type": "function", "name": "add", "parameters": {"n": 1}})"));
}

TEST(ToolConstraint, TheNameComesFirstWhereTheToolsTogetherAreTooMuchWork) {
  Json tools;
  for (int i = 0; i < 33; ++i) {
    const std::string name = "f" + std::to_string(i);
    tools.push_back({{"name", name}, {"parameters", {{"properties", {{"id", {{"pattern", "^" + name}}}}}}}});
  }
  const Constraint calls = hermes_calls({tools.dump(), ToolChoice::required});
  EXPECT_TRUE(calls.accepts(R"(<tool_call>{"name": "f7", "arguments": {"id": "f7"}}</tool_call>)"));
  EXPECT_FALSE(calls.accepts(R"(<tool_call>{"name": "f7", "arguments": {"id": "f8"}}</tool_call>)"));
  EXPECT_FALSE(calls.accepts(R"(<tool_call>{"arguments": {}, "name": "f7"}</tool_call>)"));
}

TEST(ToolConstraint, ACallInReasoningIsValidAndMayEndTheReply) {
  const LanguageModel llm = small_llm(json_tokenizer({"<think>", "</think>"}));
  const auto thinking = [&](bool parallel) {
    return MaskedWalk(llm, hermes_calls({.tools = two_tools, .choice = ToolChoice::required, .parallel = parallel}),
                      spelled(llm.tokenizer(), "a${<think>}\n"));
  };
  const std::string call = written_styles[0].one_call;
  MaskedWalk walk = thinking(true);
  EXPECT_TRUE(walk.write("I must use <tool_call> tags: ") && !walk.may_end());
  EXPECT_TRUE(walk.write(call) && walk.may_end());
  EXPECT_TRUE(walk.write(call + " Or not.${</think>}") && !walk.may_end());
  EXPECT_TRUE(walk.write(call) && walk.may_end());
  EXPECT_FALSE(thinking(true).write(R"(<tool_call> {"name": "sub")"));
  EXPECT_FALSE(thinking(false).write(call + call));
}

TEST(ToolConstraint, ContinuesAnUnfinishedAnswer) {
  const LanguageModel llm = small_llm(json_tokenizer());
  const auto resumed = [&](const ToolOptions& calls, const char* so_far, const std::string& rest) {
    Chat chat(llm, {.history = {{Role::user, "a"}, {Role::assistant, so_far}}, .prompt = {.tools = two_tools}});
    TextOptions options = saying(spelled(llm.tokenizer(), rest + "${</s>}"));
    options.constraint = hermes_calls(calls);
    return chat.resume({}, options).message;
  };
  EXPECT_EQ(resumed({two_tools}, "It is", " 2.").content, "It is 2.");
  for (const ToolChoice choice : {ToolChoice::automatic, ToolChoice::required}) {
    EXPECT_EQ(resumed({two_tools, choice}, "Adding.", written_styles[0].one_call).tool_calls.at(0).name, "add");
    EXPECT_THAT(
        [&] {
          resumed({two_tools, choice}, "Adding.", "<tool_call>{}");
        },
        fails(ErrorCode::bad_argument, "masked"));
  }
  EXPECT_THAT(
      [&] {
        resumed({two_tools, ToolChoice::required}, "Adding.", "");
      },
      fails(ErrorCode::bad_argument, "masked"));
  EXPECT_EQ(resumed({.tools = two_tools, .answer = Constraint::any_json()}, "[1,", "2]").content, "[1,2]");
}

TEST(ToolConstraint, RefusesOptionsThatMakeNoSense) {
  const std::pair<ToolOptions, const char*> cases[] = {
      {{.tools = two_tools, .name = "sub"}, R"(no tool "sub")"},
      {{two_tools, ToolChoice::none, "add"}, "the choice is none"},
      {{"", ToolChoice::required}, "no tools"},
      {{"{}"}, "JSON array"},
      {{R"([{"name": "f"}, {"name": "f"}])"}, "of its own"},
      {{.tools = two_tools, .answer = hermes_calls({two_tools})}, "one of JSON"}};
  for (const auto& one : cases)
    EXPECT_THAT([&] { hermes_calls(one.first); }, fails(ErrorCode::bad_argument, one.second));
}

}  // namespace
}  // namespace chaku::test
