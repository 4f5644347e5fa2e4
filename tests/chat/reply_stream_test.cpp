#include "chaku/chat/reply/reply_stream.hpp"

#include <gmock/gmock.h>

#include <optional>
#include <string>
#include <vector>

#include "support/small_llm.hpp"

namespace chaku::test {
namespace {

struct ReplyCase {
  std::string reply;  // as `spelled` takes it
  std::string reasoning{};
  std::string answer{};
  std::vector<ToolCall> calls{};  // an empty id stands for any that is made up
  std::string prompt = "assistant\n";
};

const std::vector<std::string> reply_markers{"<think>",     "</think>",     "[THINK]",        "[/THINK]",
                                             "<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]",
                                             "[CALL_ID]",   "[ARGS]",       "<|tool_call|>"};
constexpr const char* one_tool = R"([{"type": "function", "function": {"name": "f"}}])";

/// `text` is what is shown of a reply that a stop string ends.
Message read_reply(const Tokenizer& tokenizer, const std::string& reply,
                   const ReplyStreamOptions& options = {.tools = one_tool}, const std::string& prompt = "",
                   const std::optional<std::string>& text = {}) {
  ReplyStream stream(tokenizer, spelled(tokenizer, prompt), options);
  ReplyPiece all;
  const auto add = [&](const ReplyPiece& piece) {
    all = {all.text + piece.text, all.reasoning + piece.reasoning, all.answer + piece.answer};
  };
  const Tokens tokens = spelled(tokenizer, reply);
  for (const Token token : tokens) add(stream.push(token));
  add(stream.finish());
  EXPECT_EQ(all.text, text.value_or(tokenizer.decode(tokens)));
  EXPECT_EQ(stream.stopped(), text.has_value());
  EXPECT_EQ(all.reasoning, stream.message().reasoning);
  EXPECT_EQ(all.answer, stream.message().content);
  return stream.message();
}

std::string without_tokens(const std::string& reply) {
  std::string text = reply;
  for (const std::string& marker : reply_markers) {
    const std::string as_token = "${" + marker + "}";
    text = detail::replace_all(text, as_token, marker);
  }
  return text;
}

TEST(ReplyStream, PartsReasoningAnswerAndCallsWhetherMarkersAreTokensOrText) {
  const ToolCall f{"f", R"({"b": "é}", "a": [1]})"};
  const ToolCall g{"g"};
  const std::string f_json = R"({"name": "f", "arguments": {"b":"\u00e9}","a":[1]}})";
  const std::vector<ReplyCase> cases{
      {"\n<b> a <\n", "", "\n<b> a <\n"},
      {"\n${<think>}\nr </\n\ns\n${</think>}\n\na", "r </\n\ns", "a"},
      {"${[THINK]}r${[/THINK]}a", "r", "a"},
      {"r\n${</think>}\n\na", "r", "a", {}, "assistant\n${<think>}\n"},
      {"a", "", "a", {}, "${<think>}\n\n${</think>}\n\n"},
      {"${<think>}cut \n", "cut \n", ""},
      {"${<think>}r\n${<tool_call>}" + f_json + "${</tool_call>}\n${<tool_call>}{\"name\": \"g\"}", "r", "", {f, g}},
      {R"(r${[TOOL_CALLS]}g${[ARGS]}{})", "r", "", {g}, "${[THINK]}"},
      {"a\n${<tool_call>}\n" + f_json + "\n${</tool_call>}\n${<tool_call>}{\"name\": \"g\"}${</tool_call>}\n",
       "",
       "a",
       {f, g}},
      {"${<think>}r${</think>}${<tool_call>}" + f_json + "${</tool_call>}b${<tool_call>}{\"name\": \"g\"}",
       "r",
       "b",
       {f, g}},
      {R"({"name": "f", "parameters": {"b": "é}", "a": [1]}}; {"name": "f"})", "", "", {f, {"f"}}},
      {R"(${<|python_tag|>}{"type": "function", "name": "g", "parameters": {}})", "", "", {g}},
      {"${[TOOL_CALLS]} [" + f_json + R"(, {"name": "g", "arguments": "{}", "id": "x"}])",
       "",
       "",
       {f, {"g", "{}", "x"}}},
      {R"(a${[TOOL_CALLS]}g${[ARGS]}{}${[TOOL_CALLS]}g${[CALL_ID]}x${[ARGS]}{})", "", "a", {g, {"g", "{}", "x"}}},
      {"${<|tool_call|>}[" + f_json + R"(, {"name": "g"}])", "", "", {f, g}},
      {R"(${<tool_call>}[{"arguments": {}, "name": "g"}])", "", "", {g}},
      {R"(${<tool_call>}${<|python_tag|>}{"name": "g"})", "", "", {g}},
      {R"({"name": "Lima", "height": 154})", "", R"({"name": "Lima", "height": 154})"},
      {R"(So: {"name": "f"})", "", R"(So: {"name": "f"})"},
      {R"({"name": "f", "arguments": {"a": [18446744073709551615, -123456789012345678901234567890, 1.0]}})",
       "",
       "",
       {{"f", R"({"a": [18446744073709551615, -123456789012345678901234567890, 1.0]})"}}}};
  for (const int kind : {0, 1, 2}) {
    const Tokenizer tokenizer = tokenizer_with(kind == 0 ? std::vector<std::string>() : reply_markers, kind == 2);
    for (const ReplyCase& one : cases) {
      Message message = read_reply(tokenizer, kind == 0 ? without_tokens(one.reply) : one.reply, {.tools = one_tool},
                                   kind == 0 ? without_tokens(one.prompt) : one.prompt);
      for (ToolCall& call : message.tool_calls) {
        if (call.id.size() == 9) call.id.clear();
      }
      EXPECT_EQ(to_json(message), to_json({Role::assistant, one.answer, one.reasoning, one.calls}))
          << kind << one.reply;
    }
  }
}

TEST(ReplyStream, LeavesInTheAnswerWhatIsNoCall) {
  const Tokenizer tokenizer = tokenizer_with(reply_markers, false);
  for (const std::string reply :
       {"a\n${<tool_call>}{\"name\": \"f\", \"argu", "${<tool_call>}{\"name\": 1}${</tool_call>} ${<tool_call>}",
        "${[TOOL_CALLS]}[]", "${[TOOL_CALLS]}f${[ARGS]}[1]", "a ${<think>}b${</think>}",
        "<think>quoted</think><tool_call>{\"name\": \"f\"}</tool_call>"}) {
    EXPECT_EQ(to_json(read_reply(tokenizer, reply)), to_json({Role::assistant, without_tokens(reply)}));
  }
  const std::string call = "${<tool_call>}{\"name\": \"f\"}${</tool_call>}";
  EXPECT_EQ(read_reply(tokenizer, call, {}).content, without_tokens(call));
  const std::vector<ToolCall> calls = read_reply(tokenizer, call + call).tool_calls;
  EXPECT_NE(calls.at(0).id, calls.at(1).id);
  EXPECT_THAT(calls[0].id, testing::MatchesRegex("[a-zA-Z0-9]{9}"));
}

TEST(ReplyStream, LeavesInTheReasoningACallThatIsOnlyThoughtOfOrMalformed) {
  const Tokenizer tokenizer = tokenizer_with(reply_markers, false);
  const std::string call = R"(r ${<tool_call>}{"name": "f"}${</tool_call>} s)";
  EXPECT_EQ(to_json(read_reply(tokenizer, "${<think>}" + call + "${</think>}a")),
            to_json({Role::assistant, "a", without_tokens(call)}));
  EXPECT_EQ(to_json(read_reply(tokenizer, "${<think>}r ${<tool_call>}{\"na")),
            to_json({Role::assistant, "", "r <tool_call>{\"na"}));
}

TEST(ReplyStream, EndsOnlyTheAnswerAtAStopString) {
  struct Case {
    std::string shown, cut;  // the reply is both
    std::string stop, reasoning, answer;
    std::size_t calls = 0;
  };
  const std::string call = "${<tool_call>}\n{\"name\": \"f\", \"arguments\": {\"a\": \"END\"}}\n${</tool_call>}";
  const std::vector<Case> cases{{"${<think>}r END s${</think>}a ", "END b", "END", "r END s", "a "},
                                {"${<think>}r\n${</think>}\n\na", "\nb", "\n", "r", "a"},
                                {"${<think>}E${</think>}ND EN", "", "END", "E", "ND EN"},
                                {"${<think>}r END", "", "END", "r END", ""},
                                {"aE" + call + "\n" + call, "", "END", "", "aE", 2},
                                {"a\n" + call + "\n" + call, "", "\n", "", "a", 2},
                                {call + " b", "END" + call, "END", "", "b", 1},
                                {R"({"name": "f", "parameters": {"a": "END"}})", "", "END", "", "", 1},
                                {R"({"a": ")", R"(END"} b)", "END", "", R"({"a": ")"},
                                {"${<tool_call>}{ ", "END", "END", "", "<tool_call>{ "},
                                {"a", "b${</think>}c", "b</think>", "", "a"},
                                {"${<think>}r", "${<s>}s", "<s>", "r", ""}};
  for (const bool has_tokens : {false, true}) {
    const Tokenizer tokenizer = tokenizer_with(has_tokens ? reply_markers : std::vector<std::string>(), false);
    for (const Case& one : cases) {
      const std::string reply = has_tokens ? one.shown + one.cut : without_tokens(one.shown + one.cut);
      SCOPED_TRACE(reply);
      const Message message = read_reply(tokenizer, reply, {one_tool, {one.stop}}, "",
                                         one.cut.empty() ? std::nullopt : std::optional(without_tokens(one.shown)));
      EXPECT_EQ(message.reasoning, one.reasoning);
      EXPECT_EQ(message.content, one.answer);
      EXPECT_EQ(message.tool_calls.size(), one.calls);
    }
  }
}

TEST(ReplyStream, StopsAsSoonAsAStopStringFollowsACall) {
  const Tokenizer tokenizer = small_tokenizer();
  ReplyStream stream(tokenizer, {}, {one_tool, {"END"}});
  for (const Token token : spelled(tokenizer, R"(<tool_call>{"name": "f"}</tool_call> END)")) stream.push(token);
  EXPECT_TRUE(stream.stopped());
}

TEST(ReplyStream, EndsReasoningAtTheEndOfATurn) {
  EXPECT_EQ(
      to_json(read_reply(small_tokenizer(), "<think>r<|eot_id|>s", {.end_of_turn = "<|eot_id|>"}, "", "<think>r")),
      to_json({Role::assistant, "", "r"}));
}

TEST(ReplyStream, ReadsGranitesReasoningIfTheTemplateAsksForIt) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{# Here is my thought process: #}", "Here is my thought process:\nr\n\nHere is my response:\n\na"},
      {"{# <response></response> #}", "<think>r</think>\n<response>a\n</response>\n"}};
  for (const auto& [source, reply] : cases) {
    EXPECT_EQ(to_json(read_reply(small_tokenizer(source), reply)), to_json({Role::assistant, "a", "r"}));
    EXPECT_THAT(read_reply(small_tokenizer(), reply).content, testing::HasSubstr("response"));
  }
}

TEST(ReplyStream, ReadsCallsAfterAnUnfinishedMessage) {
  const Tokenizer tokenizer = tokenizer_with(reply_markers, false, chatml_template());
  for (const Message& unfinished : {Message{Role::assistant, "a"}, Message{Role::assistant, "", "a"}}) {
    Chat chat(small_llm(tokenizer), {.history = {{Role::user, "u"}, unfinished}, .prompt = {.tools = one_tool}});
    const Message message =
        chat.resume({}, saying(spelled(tokenizer, R"(b${<tool_call>}{"name": "f"}${</tool_call>})"))).message;
    EXPECT_EQ(unfinished.content.empty() ? message.reasoning : message.content, "ab");
    EXPECT_EQ(message.tool_calls.size(), 1);
  }
}

TEST(ReplyStream, HoldsNoMoreThanItMust) {
  const Tokenizer tokenizer = tokenizer_with(reply_markers, false);
  ReplyStream stream(tokenizer, {}, {.tools = one_tool});
  std::vector<std::string> pieces;
  for (const Token token : spelled(tokenizer, "${<think>}r\n${</think>}a b")) {
    const ReplyPiece piece = stream.push(token);
    pieces.push_back(piece.reasoning + piece.answer);
  }
  EXPECT_THAT(pieces, testing::ElementsAre("", "r", "", "", "a", "", " b"));
}

}  // namespace
}  // namespace chaku::test
