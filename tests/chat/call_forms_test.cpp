// Each dialect's replies, as its models write them, and the events that they become.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <random>
#include <string>
#include <vector>

#include "chaku/chat/reply/call_parser.hpp"
#include "support/small_llm.hpp"

namespace chaku::test {
namespace {

using EventKind = ReplyEvent::Kind;

constexpr const char* typed_tools = R"([{"name": "g"}, {"name": "ns:f/x"}, {"name": "f", "parameters": {
    "$defs": {"a/b": {"type": "string"}, "loop": {"$ref": "#/$defs/loop"}},
    "properties": {"s": {"type": "string"}, "n": {"type": "integer"}, "list": {"type": "array"},
      "ref": {"allOf": [{"$ref": "#/$defs/a~1b"}]}, "loop": {"$ref": "#/$defs/loop"},
      "optional": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "id": {"type": ["string", "integer"]},
      "choice": {"enum": ["1", 2]}},
    "anyOf": [{"properties": {"branch": {"const": "3"}}}, {"properties": {"other": {}}}]}}])";

/// A reply with the reasoning "r", the answer "a", and the calls f(s=VALUE, n=7) and g().
struct DialectSample {
  const char* in_template;  // words by which the dialect is known
  std::string reply;        // as `spelled` takes it
  const char* value;        // `sample_value`, as the dialect writes it
  std::size_t calls = 2;
};

constexpr const char* sample_value = " 007\n\"é\" \\ <b>\n";
constexpr const char* sample_json = R"( 007\n\"é\" \\ <b>\n)";

std::vector<DialectSample> dialect_samples() {
  const std::string think = "${<think>}\nr\n${</think>}\n\na";
  const std::string json = R"({"s": "VALUE", "n": 7})";
  const std::string harmony =
      "${<|channel|>}analysis${<|message|>}r${<|end|>}${<|start|>}assistant${<|channel|>}commentary${<|message|>}a"
      "${<|end|>}${<|start|>}assistant";
  return {
      {"", think + "\n${<tool_call>}\n{\"name\": \"f\", \"arguments\": " + json + "}\n${</tool_call>}", sample_json, 1},
      {"", think + R"(${[TOOL_CALLS]}[{"name": "f", "arguments": )" + json + R"(}, {"name": "g"}])", sample_json},
      {"", think + "${[TOOL_CALLS]}f${[ARGS]}" + json + "${[TOOL_CALLS]}g${[ARGS]}{}", sample_json},
      {"<tool_call><parameter=",
       think + "\n\n${<tool_call>}\n<function=f>\n<parameter=s>\nVALUE\n</parameter>\n<parameter=n>\n7\n</parameter>\n"
               "</function>\n${</tool_call>}\n${<tool_call>}\n<function=g>\n</function>\n${</tool_call>}",
       sample_value},
      {"<|turn>",
       "${<|channel>}thought\nr\n${<channel|>}a${<|tool_call>}call:f{s:${<|\"|>}VALUE${<|\"|>},n:7}${<tool_call|>}"
       "${<|tool_call>}call:g{}${<tool_call|>}",
       sample_value},
      {"<|channel|><|message|>",
       harmony + "${<|channel|>}commentary to=functions.f ${<|constrain|>}json${<|message|>}" + json, sample_json, 1},
      {"<|channel|><|message|>", harmony + " to=functions.f${<|channel|>}commentary json${<|message|>}" + json,
       sample_json, 1},
      {"<arg_key></arg_key><arg_value>",
       think +
           "${<tool_call>}f${<arg_key>}s${</arg_key>}${<arg_value>}VALUE${</arg_value>}\n${<arg_key>}n${</arg_key>}\n"
           "${<arg_value>}7${</arg_value>}${</tool_call>}${<tool_call>}g${</tool_call>}",
       sample_value},
      {"<｜tool▁calls▁begin｜>",
       think + "${<｜tool▁calls▁begin｜>}${<｜tool▁call▁begin｜>}f${<｜tool▁sep｜>}" + json +
           "${<｜tool▁call▁end｜>}${<｜tool▁call▁begin｜>}g${<｜tool▁sep｜>}{}${<｜tool▁call▁end｜>}${<"
           "｜tool▁calls▁end｜>}",
       sample_json},
      {"<｜tool▁calls▁begin｜>",
       think + "${<｜tool▁calls▁begin｜>}${<｜tool▁call▁begin｜>}function${<｜tool▁sep｜>}f\n```json\n" + json +
           "\n```${<｜tool▁call▁end｜>}${<｜tool▁calls▁end｜>}",
       sample_json, 1},
      {"List of tools: ", "${<think>}r${</think>}${<|tool_call_start|>}[f(s='VALUE', n=7), g()]${<|tool_call_end|>}a",
       sample_json},
      {"<|tool_call_argument_begin|>",
       think + "${<|tool_calls_section_begin|>}${<|tool_call_begin|>}functions.f:0${<|tool_call_argument_begin|>}" +
           json + "${<|tool_call_end|>}${<|tool_calls_section_end|>}",
       sample_json, 1},
      {"<seed:tool_call>",
       "${<seed:think>}r${</seed:think>}a${<seed:tool_call>}\n<function=f>\n<parameter=s>VALUE</parameter>\n"
       "<parameter=n>7</parameter>\n</function>\n${</seed:tool_call>}",
       sample_value, 1},
      {"<minimax:tool_call>",
       think +
           "\n${<minimax:tool_call>}\n<invoke name=\"f\">\n<parameter name=\"s\">VALUE</parameter>\n"
           "<parameter name=\"n\">7</parameter>\n</invoke>\n<invoke name=\"g\">\n</invoke>\n${</minimax:tool_call>}",
       sample_value}};
}

/// Reads replies in one dialect, whose markers are plain text, added tokens or control tokens.
struct DialectReader {
  enum MarkerKind { text, added, control };

  explicit DialectReader(const std::string& in_template, MarkerKind kind = text)
      : markers(dialect_markers(in_template)),
        are_tokens(kind != text),
        tokenizer(tokenizer_with(are_tokens ? markers : std::vector<std::string>(), kind == control, in_template)) {}

  std::string plain(std::string reply) const {
    for (const std::string& marker : markers)
      reply = detail::replace_all(reply, detail::concat("${", marker, "}"), marker);
    return reply;
  }

  Tokens tokens(const std::string& reply) const { return spelled(tokenizer, are_tokens ? reply : plain(reply)); }

  Message read(const std::string& reply, const ReplyStreamOptions& options = {.tools = typed_tools}) const {
    ReplyStream stream(tokenizer, {}, options);
    for (const Token token : tokens(reply)) stream.push(token);
    stream.finish();
    Message message = stream.message();
    for (ToolCall& call : message.tool_calls) call.id.clear();
    return message;
  }

  /// Those of the only call, or else the answer.
  std::string arguments(const std::string& reply) const {
    const Message message = read(reply);
    return message.tool_calls.size() == 1 ? message.tool_calls[0].arguments : "text: " + message.content;
  }

  std::vector<std::string> markers;
  bool are_tokens;
  Tokenizer tokenizer;
};

TEST(CallForms, AreReadWhetherMarkersAreTokensOrText) {
  for (const DialectSample& sample : dialect_samples()) {
    Message expected{
        Role::assistant, "a", "r", {{"f", detail::concat(R"({"s": ")", sample_json, R"(", "n": 7})")}, {"g"}}};
    expected.tool_calls.resize(sample.calls);
    for (const auto kind : {DialectReader::text, DialectReader::added, DialectReader::control}) {
      const std::string reply = detail::replace_all(sample.reply, "VALUE", sample.value);
      EXPECT_EQ(to_json(DialectReader(sample.in_template, kind).read(reply)), to_json(expected)) << kind << reply;
    }
  }
}

TEST(CallForms, StreamTheirArgumentsAndNeverCloseThoseOfACallThatIsCutShort) {
  for (const DialectSample& sample : dialect_samples()) {
    SCOPED_TRACE(sample.reply);
    const DialectReader reader(sample.in_template, DialectReader::added);
    const std::string reply = detail::replace_all(sample.reply, "VALUE", "some text");
    const std::vector<ToolCall> whole = reader.read(reply).tool_calls;
    ReplyStream stream(reader.tokenizer, {}, {.tools = typed_tools});
    for (const Token token : reader.tokens(reply)) {
      stream.push(token);
      const Message& streamed = stream.message();
      if (stream.text().ends_with("some te")) {
        EXPECT_EQ(streamed.tool_calls.at(0).arguments, R"({"s": "some te)");
      }
      ReplyStream cut = stream;
      const ReplyPiece rest = cut.finish();
      const std::vector<ToolCall>& kept = cut.message().tool_calls;
      for (std::size_t i = 0; i < kept.size(); ++i) EXPECT_EQ(kept[i].arguments, whole.at(i).arguments);
      if (kept.size() >= streamed.tool_calls.size()) continue;
      EXPECT_THAT(streamed.tool_calls.back().arguments, testing::StartsWith("{"));
      EXPECT_FALSE(Json::accept(streamed.tool_calls.back().arguments));
      EXPECT_TRUE(
          detail::any_of(rest.events, [](const ReplyEvent& one) { return one.kind == EventKind::call_dropped; }));
      EXPECT_TRUE(cut.text().ends_with(rest.answer) && !rest.answer.empty()) << rest.answer;
    }
  }
}

TEST(CallForms, AreTheSameHoweverTheTextIsCut) {
  std::mt19937 random(1);
  const detail::ToolSchemas tools(typed_tools);
  for (const DialectSample& sample : dialect_samples()) {
    const DialectReader reader(sample.in_template);
    const detail::Markers markers(reader.tokenizer);
    const std::string reply = reader.plain(detail::replace_all(sample.reply, "VALUE", sample.value));
    std::size_t start = reply.size();
    for (const detail::CallForm* const form : markers.dialect().calls) start = std::min(start, reply.find(form->open));
    for (const std::size_t longest : {2, 3, 5, 8, 13, 1000}) {
      detail::CallParser parser(markers, tools, markers.dialect().calls);
      std::string held;
      std::vector<ReplyEvent> events;
      for (std::size_t at = start, size = 0; at < reply.size(); at += size) {
        held += reply.substr(at, size = 1 + random() % longest);
        if (parser.read(held, at + size >= reply.size(), events) != detail::Progress::needs_more) break;
      }
      Message message;
      for (const ReplyEvent& event : events) event.add_to(message);
      EXPECT_EQ(Json::parse(message.tool_calls.at(0).arguments), (Json{{"s", sample_value}, {"n", 7}})) << reply;
    }
  }
}

TEST(CallForms, GiveRawValuesTheTypesOfTheSchema) {
  const DialectReader qwen("<tool_call><parameter=");
  const std::vector<std::array<std::string, 3>> cases{
      {"s", "7", R"("7")"},
      {"s", "", R"("")"},
      {"s", "[1]", R"("[1]")"},
      {"s", "a\n</parameter>\n</tool", R"("a\n</parameter>\n</tool")"},
      {"n", " 7 ", "7"},
      {"n", "None", "null"},
      {"n", "seven", R"("seven")"},
      {"list", R"(['a\'\x01', True, None, (1e2,), {"k": "</parameter></function>"}])",
       R"(["a'\u0001", true, null, [100.0], {"k": "</parameter></function>"}])"},
      {"ref", "true", R"("true")"},
      {"loop", "true", "true"},
      {"optional", "None", "null"},
      {"optional", "7", R"("7")"},
      {"id", "7", "7"},
      {"id", "007", R"("007")"},
      {"id", "1.5", R"("1.5")"},
      {"choice", "1", R"("1")"},
      {"choice", "2", "2"},
      {"branch", "3", R"("3")"},
      {"unknown", R"({"a":False})", R"({"a": false})"},
      {"unknown", R"("q")", R"("\"q\"")"},
      {"unknown", "[1] [2]", R"("[1] [2]")"}};
  for (const auto& [key, raw, json] : cases) {
    EXPECT_EQ(qwen.arguments(detail::concat("<tool_call>\n<function=f>\n<parameter=", key, ">\n", raw,
                                            "\n</parameter>\n</function>")),
              detail::concat("{\"", key, "\": ", json, "}"));
  }
  EXPECT_EQ(DialectReader("<arg_key>")
                .arguments("<tool_call>f<arg_key>optional</arg_key><arg_value>None</arg_value></tool_call>"),
            R"({"optional": "None"})");
  EXPECT_EQ(qwen.read("<tool_call><function=ns:f/x></function>").tool_calls.at(0).name, "ns:f/x");
}

TEST(CallForms, ReadLiteralsInEachSyntax) {
  const DialectReader lfm("List of tools: ");
  const auto python = [&](const std::string& text) {
    return lfm.arguments("<|tool_call_start|>[f(" + text + ")]<|tool_call_end|>");
  };
  EXPECT_EQ(python(R"(a="\d\u00e9\U0001F999", b=[-1.5, {'k': None}], c=False,)"),
            R"({"a": "\\dé🦙", "b": [-1.5, {"k": null}], "c": false})");
  EXPECT_EQ(python("a=\"say(\"x\", \"y\")\n\", b='it's'"), R"({"a": "say(\"x\", \"y\")\n", "b": "it's"})");
  EXPECT_EQ(python(R"("x", a=1)"), R"(text: <|tool_call_start|>[f("x", a=1)]<|tool_call_end|>)");
  EXPECT_EQ(
      DialectReader("<|turn>").arguments(R"(<|tool_call>call:f{a b:{k:[<|"|>\n}<|"|>,None,true]},"c":{}}<tool_call|>)"),
      R"({"a b": {"k": ["\\n}", null, true]}, "c": {}})");
  const DialectReader hermes("");
  const auto json = [&](const std::string& text) {
    return hermes.arguments(R"(<tool_call>{"name": "f", "arguments": {"a": )" + text + "}}");
  };
  EXPECT_EQ(json(R"("\ud83e\udd99\ud83e\/\u000a")"), "{\"a\": \"🦙\uFFFD/\\n\"}");
  for (const std::string& bad : {std::string("'x'"),
                                 {"True"},
                                 {"[1,]"},
                                 {"01"},
                                 {"\"\n\""},
                                 {R"("\d")"},
                                 {"{1: 2}"},
                                 {"{b: 2}"},
                                 std::string(64, '[') + std::string(64, ']')}) {
    EXPECT_THAT(json(bad), testing::StartsWith("text: <tool_call>{")) << bad;
  }
}

TEST(CallForms, ACallThatACutValueQuotesIsNotMade) {
  const std::string reply =
      "<tool_call>\n<function=f>\n<parameter=s>\nCall it so: <tool_call>\n<function=g>\n</function>\n</tool_call>";
  EXPECT_EQ(to_json(DialectReader("<tool_call><parameter=").read(reply)), to_json({Role::assistant, reply}));
}

TEST(CallForms, ReadAWholeFileAByteAtATime) {
  const DialectReader qwen("<tool_call><parameter=");
  std::string file;
  while (file.size() < 100'000)
    file += "for (int i = 0; i < size; ++i) total += values[i] * weights[i];  // a dot product\n";
  const Message message =
      qwen.read("<tool_call>\n<function=f>\n<parameter=optional>\n" + file + "\n</parameter>\n</function>",
                {.tools = typed_tools, .stop = {"END"}});
  EXPECT_TRUE(Json::parse(message.tool_calls.at(0).arguments)["optional"] == file);
}

TEST(CallForms, HarmonysMessagesAreReadByTheirHeaders) {
  const DialectReader harmony("<|channel|><|message|>");
  const auto expect = [&](const std::string& reply, const Message& message, const char* tools = typed_tools) {
    EXPECT_EQ(to_json(harmony.read(reply, {.tools = tools})), to_json(message));
  };
  const std::string thought = "<|channel|>analysis<|message|>r<|end|><|start|>assistant";
  expect(thought + thought + "<|channel|>final <|constrain|>json<|message|>[1] to=functions.f",
         {Role::assistant, "[1] to=functions.f", "r\nr"});
  expect("<|channel|>analysis to=functions.g<|message|>{}", {Role::assistant, "", "", {{"g"}}});
  expect(thought + "<|channel|>fin", {Role::assistant, "", "r"});
  expect("<think>r<|end|>", {Role::assistant, "", "r<|end|>"});
  expect("No header", {Role::assistant, "No header"});
  const std::string browse = "<|channel|>analysis to=browser.open code<|message|>{}";
  expect(thought + browse, {Role::assistant, browse, "r"});
  const std::string call = "<|channel|>commentary to=functions.g<|message|>{}";
  expect(call, {Role::assistant, call}, "");
}

}  // namespace
}  // namespace chaku::test
