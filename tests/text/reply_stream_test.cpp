#include "chaku/text/chat/reply_stream.hpp"

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "text/small_llm.hpp"

namespace chaku::test {
namespace {

struct ReplyCase {
  std::string reply;  // as `spelled` takes it
  std::string reasoning{};
  std::string answer{};
  std::vector<ToolCall> calls{};  // an empty id stands for any that is made up
  std::string prompt = "assistant\n";
};

const std::vector<std::string> reply_markers{detail::Markers::spellings.begin(), detail::Markers::spellings.end()};
constexpr const char* one_tool = R"([{"type": "function", "function": {"name": "f"}}])";

Message read_reply(const Tokenizer& tokenizer, const std::string& reply,
                   const ReplyStreamOptions& options = {.tools = one_tool}, const std::string& prompt = "") {
  ReplyStream stream(tokenizer, spelled(tokenizer, prompt), options);
  ReplyPiece all;
  const auto add = [&](const ReplyPiece& piece) {
    all = {all.text + piece.text, all.reasoning + piece.reasoning, all.answer + piece.answer};
  };
  const Tokens tokens = spelled(tokenizer, reply);
  for (const Token token : tokens) add(stream.push(token));
  add(stream.finish());
  EXPECT_EQ(all.text, tokenizer.decode(tokens, {.stop = options.stop}));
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
      {R"({"name": "Lima", "height": 154})", "", R"({"name": "Lima", "height": 154})"},
      {R"(So: {"name": "f"})", "", R"(So: {"name": "f"})"}};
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

TEST(ReplyStream, ShowsNoneOfAStopStringAndHoldsNoMoreThanItMust) {
  const Tokenizer tokenizer = tokenizer_with(reply_markers, false);
  const std::string reply = "${<think>}r${</think>}ab";
  EXPECT_EQ(to_json(read_reply(tokenizer, reply, {.stop = {"r</think>a"}})), to_json({Role::assistant}));
  EXPECT_EQ(to_json(read_reply(tokenizer, reply, {.stop = {"r</think>ax", "b"}})),
            to_json({Role::assistant, "a", "r"}));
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
