// Constraints on calls that are no JSON object with a name. A template's own output is the oracle for what they allow.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "chaku/chat/constraint/start_mask.hpp"
#include "chaku/chat/constraint/tool_rules.hpp"
#include "grammar/masked_walk.hpp"
#include "support/errors.hpp"

namespace chaku::test {
namespace {

constexpr const char* edit_parameters = R"({"type": "object", "required": ["path"], "additionalProperties": false,
    "properties": {"path": {"type": "string", "pattern": "^[a-c\"<]+$", "maxLength": 6}, "text": {"type": "string"},
      "mode": {"enum": ["a", "it's\n", "<é\\", 2]}, "line": {"type": "integer", "minimum": 1, "maximum": 99},
      "all": {"type": "boolean"}, "note": {"type": ["string", "null"], "minLength": 2, "maxLength": 5},
      "tags": {"type": "array", "maxItems": 3, "uniqueItems": true, "items": {"type": ["string", "boolean"]}},
      "env": {"type": "object", "additionalProperties": {"type": ["number", "null"]}}}})";

std::string edit_tools(bool is_strict = false) {
  return detail::concat(R"([{"name": "edit", "strict": )", is_strict ? "true" : "false", R"(, "parameters": )",
                        edit_parameters,
                        R"(}, {"name": "edit_any", "parameters": {"type": "object"}}, {"name": "e"}])");
}

/// A template that writes each call `f` so, between `open` and `close`. A dialect is known by the words in `comment`.
std::string calls_template(const std::string& call, const std::string& comment = "", const std::string& open = "",
                           const std::string& close = "") {
  return "{# " + comment + " #}{{ tools }}{% for m in messages %}<|im_start|>{{ m.content }}{% if m.tool_calls %}" +
         open + "{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}" + close +
         "{% endif %}{% endfor %}";
}

std::string each_pair(const std::string& pair) { return "{% for k, v in f.arguments|items %}" + pair + "{% endfor %}"; }

constexpr const char* raw_value = "{{ v if v is string else v|tojson }}";

std::string qwen_coder_template() {
  return calls_template("<tool_call>\n<function={{ f.name }}>\n" +
                        each_pair("<parameter={{ k }}>\n{{ v }}\n</parameter>\n") + "</function>\n</tool_call>");
}

std::string glm_template() {
  return calls_template("<tool_call>{{ f.name }}" +
                        each_pair(detail::concat("<arg_key>{{ k }}</arg_key><arg_value>", raw_value, "</arg_value>")) +
                        "</tool_call>");
}

std::string gemma4_template() {
  return R"({% macro show(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}{{ '{' }}{% for k, x in v|items %})"
         "{{ k }}:{{ show(x) }}{{ '' if loop.last else ',' }}{% endfor %}}{% elif v is sequence %}[{% for x in v %}"
         "{{ show(x) }}{{ '' if loop.last else ',' }}{% endfor %}]{% else %}{{ v|tojson }}{% endif %}{% endmacro %}" +
         calls_template("<|tool_call>call:{{ f.name }}{{ show(f.arguments) }}<tool_call|>", "<|turn>");
}

std::string lfm2_template() {
  return calls_template("{{ f.name }}(" + each_pair("{{ k }}={{ ([v]|string)[1:-1] }}{{ '' if loop.last else ', ' }}") +
                            "){{ '' if loop.last else ', ' }}",
                        "", "<|tool_call_start|>[", "]<|tool_call_end|>");
}

std::string harmony_template() {
  return calls_template(
             "<|start|>assistant to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments|tojson "
             "}}") +
         "{% if add_generation_prompt %}<|start|>assistant{% endif %}";
}

std::vector<std::string> dialect_templates() {
  return {qwen_coder_template(),
          glm_template(),
          gemma4_template(),
          lfm2_template(),
          harmony_template(),
          calls_template("<｜tool▁call▁begin｜>{{ f.name }}<｜tool▁sep｜>{{ f.arguments|tojson }}<｜tool▁call▁end｜>",
                         "", "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"),
          calls_template("<|tool_call_begin|>functions.{{ f.name }}:{{ 9 + loop.index0 }}<|tool_call_argument_begin|>"
                         "{{ f.arguments|tojson }}<|tool_call_end|>",
                         "", "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>")};
}

/// What the template writes for some calls, from their opener to the last of their closing words.
std::string written_calls(const ChatFormat& format, std::vector<ToolCall> calls) {
  for (ToolCall& call : calls) call.id = "abcdefghi";
  const std::vector<Message> messages{{Role::user, "Question"}, {Role::assistant, "", "", std::move(calls)}};
  std::string text = format.write(messages, {.tools = edit_tools()}, PromptEnd::closed).str();
  const detail::CallForm& form = format.call_form();
  text.erase(0, text.find(form.open, text.rfind("Question")));
  const std::string_view last = form.close.empty() ? "}" : form.close;
  return text.substr(0, text.rfind(last) + last.size());
}

void expect_just_valid_calls(const ChatFormat& format, bool is_strict) {
  const Constraint calls = Constraint::tool_calls(format, {edit_tools(is_strict), ToolChoice::required});
  for (
      const char* arguments :
      {R"({"path": "a"})", R"({"path": "a", "text": "\n</parameter>"})",
       R"({"line": 12, "all": true, "path": "<b\"c", "mode": 2, "note": null})",
       R"({"text": "\n <div>é \"x\" it's\t\\d</div>\n</parameter>\nx</p\n\n", "path": "abc", "note": "007"})",
       R"({"path": "a", "mode": "it's\n", "text": "", "tags": ["a\"'b", false, ""], "env": {"a b": -1.5, "c": null}})"}) {
    const std::string text = written_calls(format, {{"edit", arguments}});
    EXPECT_TRUE(calls.accepts(text)) << text;
  }
  for (const char* arguments : {"{}", R"({"path": "d"})", R"({"path": "abcabca"})", R"({"path": "a", "other": 1})",
                                R"({"path": "a", "line": 100})", R"({"path": "a", "line": "x"})",
                                R"({"path": "a", "mode": "it"})", R"({"path": "a", "note": "x"})",
                                R"({"path": "a", "tags": ["x", "x"]})", R"({"path": "a", "env": {"a": "1"}})"}) {
    const std::string text = written_calls(format, {{"edit", arguments}});
    EXPECT_FALSE(calls.accepts(text)) << text;
  }
  EXPECT_FALSE(calls.accepts(written_calls(format, {{"edi"}})) || calls.accepts("Text"));
  const std::string twice = written_calls(format, {{"edit_any", R"({"a1": 1, "a2": 2})"}});
  EXPECT_TRUE(calls.accepts(twice) && !calls.accepts(detail::replace_all(twice, "a2", "a1"))) << twice;
  if (format.call_form().is_single) return;
  const std::string several = written_calls(format, {{"e"}, {"edit_any", R"({"-n": [{"k": "v"}], "b": "x"})"}, {"e"}});
  EXPECT_TRUE(calls.accepts(several)) << several;
}

TEST(DialectConstraint, AcceptsWhatTemplatesWriteForValidCallsAlone) {
  for (const std::string& source : dialect_templates()) {
    const ChatFormat format(json_tokenizer({}, false, source));
    for (const bool is_strict : {false, true}) expect_just_valid_calls(format, is_strict);
  }
}

TEST(DialectConstraint, AcceptsWhatRealTemplatesWriteForValidCallsAlone) {
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  std::set<std::string> names{"ollama qwen3-coder:30b",
                              "Qwen/Qwen3.5-4B",
                              "StepFun3.5-Flash",
                              "seed-oss",
                              "GLM-4.6",
                              "GLM-4.7-Flash",
                              "Ling-3.0-flash",
                              "google-gemma-4-31B-it",
                              "gpt-oss",
                              "deepseek-ai-DeepSeek-V3.1",
                              "deepseek-r1-0528",
                              "LiquidAI/LFM2.5-VL-450M"};
  std::ifstream lines(shared_data("chat-templates.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const Json entry = Json::parse(line);
    if (names.erase(entry["name"]) == 0) continue;
    SCOPED_TRACE(entry["name"].dump());
    expect_just_valid_calls(ChatFormat(json_tokenizer({}, false, entry["template"])), false);
  }
  EXPECT_THAT(names, testing::IsEmpty());
}

TEST(DialectConstraint, KeepsToTheChoiceOfTools) {
  const Constraint list = Constraint::json_schema(R"({"type": "array"})");
  for (const std::string& source : dialect_templates()) {
    const ChatFormat format(json_tokenizer({}, false, source));
    const std::string call = written_calls(format, {{"e"}});
    SCOPED_TRACE(call);
    const Constraint free = Constraint::tool_calls(format, {.tools = edit_tools(), .parallel = false});
    EXPECT_TRUE(free.accepts("Text") && free.accepts("Text\n" + call));
    EXPECT_FALSE(free.accepts("Text\n" + written_calls(format, {{"edit"}})));
    EXPECT_FALSE(free.accepts(format.call_form().is_single ? call + call : written_calls(format, {{"e"}, {"e"}})));
    const Constraint named = Constraint::tool_calls(format, {.tools = edit_tools(), .name = "edit_any"});
    EXPECT_TRUE(named.accepts(written_calls(format, {{"edit_any"}})) && !named.accepts(call));
    const Constraint either = Constraint::tool_calls(format, {.tools = edit_tools(), .answer = list});
    EXPECT_TRUE(either.accepts(call) && either.accepts("[1]") && !either.accepts("Text"));
    if (format.call_form().is_header) continue;  // within a message, it is text
    const Constraint none = Constraint::tool_calls(format, {edit_tools(), ToolChoice::none});
    EXPECT_FALSE(MaskedWalk(small_llm(json_tokenizer({}, false, source)), none).write(call));
  }
}

/// A model of a template's dialect, with a token for each marker or for none, and tokens that cross its phrases.
struct DialectModel {
  DialectModel(const std::string& source, bool has_tokens)
      : markers(has_tokens ? dialect_markers(source) : std::vector<std::string>()),
        llm(small_llm(json_tokenizer(
            markers, true, source,
            {">\n", "\n</", "er>\n<", "=a", "=\"", "\")", "\")]", "',▁", "▁line", "▁▁a", "a▁", ":[", "e,"}))),
        format(llm.tokenizer()) {}

  /// As `spelled` takes it.
  std::string marked(std::string_view text) const {
    std::string result(text);
    for (const std::string& marker : markers)
      result = detail::replace_all(result, marker, detail::concat("${", marker, "}"));
    return result;
  }

  MaskedWalk walk(const Constraint& constraint, const std::string& prompt = "p${<|im_start|>}") const {
    return {llm, constraint, spelled(llm.tokenizer(), marked(prompt))};
  }

  /// Goes on with one of the form's phrases as far as it may, or else with any token. Returns false at the end.
  bool step(MaskedWalk& walk, std::mt19937& bits) const {
    const detail::CallForm& form = format.call_form();
    const detail::PairSyntax& pairs = form.pairs;
    const std::string end = detail::concat(form.after_arguments, form.before_close, form.close);
    const std::string value_end = detail::concat(pairs.after_value, pairs.quote,
                                                 !form.is_group    ? ""
                                                 : bits() % 2 == 0 ? "\""
                                                                   : "'");
    const std::string phrases[] = {
        std::string(pairs.before_key),
        std::string(pairs.before_value),
        value_end,
        value_end + end,
        value_end + std::string(pairs.between) + std::string(pairs.before_key),
        end,
        detail::concat(value_end, pairs.between, pairs.before_key, "path", pairs.before_value),
        "path",
        "\\",
        "True"};
    if (bits() % 4 != 0) return walk.step(bits);
    walk.write(marked(phrases[bits() % std::size(phrases)]));
    return true;
  }

  std::vector<std::string> markers;
  LanguageModel llm;
  ChatFormat format;
};

/// For a longer search, run these two with `--gtest_repeat` and `--gtest_shuffle`.
std::mt19937 walk_bits() {
  return std::mt19937(testing::GTEST_FLAG(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 1);
}

TEST(DialectConstraint, RandomRepliesAreReadAsValidCalls) {
  std::mt19937 bits = walk_bits();
  const Constraint parameters = Constraint::json_schema(edit_parameters);
  for (const std::string& source : dialect_templates()) {
    for (const bool has_tokens : {false, true}) {
      const DialectModel model(source, has_tokens);
      for (const char* name : {"edit", "edit_any"}) {
        MaskedWalk walk = model.walk(
            Constraint::tool_calls(model.format, {.tools = edit_tools(has_tokens), .name = name, .parallel = false}),
            source == harmony_template() ? "p<|start|>assistant" : "p");
        if (source == harmony_template()) walk.write(" to");  // and not reasoning
        for (int steps = 0; model.step(walk, bits); ++steps) ASSERT_LT(steps, 20000) << walk.text();
        ReplyStream stream(model.llm.tokenizer(), {}, {.tools = edit_tools()});
        for (const Token token : walk.reply()) stream.push(token);
        stream.finish();
        ASSERT_EQ(stream.message().tool_calls.size(), 1U) << walk.text();
        const ToolCall& call = stream.message().tool_calls.front();
        EXPECT_EQ(call.name + std::string(detail::trim(stream.message().content)), name) << walk.text();
        EXPECT_TRUE(call.name == "edit" ? parameters.accepts(call.arguments) : Json::parse(call.arguments).is_object())
            << walk.text() << "\n"
            << call.arguments;
      }
    }
  }
}

TEST(DialectConstraint, MasksWhatAPlainWalkOfEachTokenRefuses) {
  using namespace detail::schema;
  std::mt19937 bits = walk_bits();
  for (const std::string& source : {qwen_coder_template(), glm_template(), gemma4_template(), lfm2_template()}) {
    const DialectModel model(source, source != lfm2_template() && bits() % 2 == 0);
    for (const char* name : {"edit", "edit_any"}) {
      MaskedWalk walk = model.walk(Constraint::tool_calls(model.format, {.tools = edit_tools(), .name = name}), "p");
      const auto rules = std::make_shared<ReplyRules>(
          ReplyRules{.form = &model.format.call_form(), .allows_calls = true, .allows_more_calls = true});
      ToolCompiler<>(*rules, edit_tools()).compile(name);
      const ReplyGraph graph = ReplyGraphBuilder<>::build(rules, detail::Markers(model.llm.tokenizer()));
      const std::vector<std::string>& texts = TokenIndex<>::of(model.llm.tokenizer(), {})->texts;
      ReplyMatcher<> matcher(graph, ReplyGraphBuilder<>::answer);
      for (std::size_t read = 0, steps = 0; steps < 70 && model.step(walk, bits); ++steps) {
        while (read < walk.reply().size()) ASSERT_TRUE(matcher.read(texts[walk.reply()[read++]]));
        Tokens readable;
        for (Token token = 0; token < std::ssize(texts); ++token) {
          const bool is_end = detail::includes(model.llm.end_tokens(), token);
          if (is_end ? matcher.is_complete() : !texts[token].empty() && ReplyMatcher<>(matcher).read(texts[token]))
            readable.push_back(token);
        }
        ASSERT_EQ(walk.allowed(), readable) << walk.text();
      }
    }
  }
}

TEST(DialectConstraint, SteersToAParameterThatIsMissing) {
  const auto walk_after = [](const std::string& source, const std::string& text) {
    const DialectModel model(source, false);
    MaskedWalk walk = model.walk(Constraint::tool_calls(model.format, {edit_tools()}));
    EXPECT_TRUE(walk.write(text)) << text;
    return walk;
  };
  EXPECT_EQ(
      walk_after(qwen_coder_template(), "<tool_call>\n<function=edit>\n<parameter=text>\na\n</parameter>\n<").allowed(),
      Tokens{'p'});
  EXPECT_FALSE(walk_after(lfm2_template(), "<|tool_call_start|>[edit(text=\"a\"").allows(')'));
  // Where nothing is missing, a string may hold what would else end it.
  walk_after(lfm2_template(), R"(<|tool_call_start|>[edit(path='a', text="f("a", "b") \d")]<|tool_call_end|>)");
  walk_after(qwen_coder_template(),
             "<tool_call><function=edit>\n<parameter=text>\n <parameter a>1</parameter>\n</parameters>");
}

TEST(DialectConstraint, AMaskThatIsKeptIsTheOneThatWouldBeMade) {
  const DialectModel qwen(qwen_coder_template(), false);
  const Constraint calls = Constraint::tool_calls(qwen.format, {edit_tools()});
  const Tokens reply = spelled(qwen.llm.tokenizer(),
                               "<tool_call><function=edit>\n<parameter=text>\na\n<b></b>\n\n</parameter>a\n</"
                               "parameter>\n<parameter=path>\na<\n");
  const GenerateOptions kept = qwen.llm.for_text({.constraint = calls}, {});
  for (std::size_t size = 40; size <= reply.size(); ++size) {
    std::vector<float> logits(qwen.llm.tokenizer().size());
    std::vector<float> expected = logits;
    kept.edit_logits(std::span(reply).first(size), logits);
    qwen.llm.for_text({.constraint = calls}, {}).edit_logits(std::span(reply).first(size), expected);
    ASSERT_EQ(logits, expected) << size;
  }
}

TEST(DialectConstraint, OffersNoKeyThatCannotBeWritten) {
  const std::string tool = R"([{"name": "f", "parameters": {"additionalProperties": false,
      "properties": {"a>:b": {"const": 1}, "c": {"const": 2}})";
  const DialectModel qwen(qwen_coder_template(), false);
  MaskedWalk walk = qwen.walk(Constraint::tool_calls(qwen.format, {tool + "}}]"}));
  ASSERT_TRUE(walk.write("<tool_call>\n<function=f>\n<parameter="));
  EXPECT_EQ(walk.allowed(), Tokens{'c'});
  const std::string required = tool + R"(, "required": ["a>:b"]}, "strict": true}])";
  EXPECT_THAT([&] { Constraint::tool_calls(qwen.format, {required}); }, fails(ErrorCode::bad_argument, "a>:b"));
  EXPECT_TRUE(Constraint::tool_calls(DialectModel(gemma4_template(), false).format, {required})
                  .accepts(R"(<|tool_call>call:f{<|"|>a>:b<|"|>:1}<tool_call|>)"));
}

TEST(DialectConstraint, ATaggedCallInReasoningIsValidOrOnlyMentioned) {
  const DialectModel qwen(qwen_coder_template(), true);
  const auto thinking = [&] { return qwen.walk(Constraint::tool_calls(qwen.format, {edit_tools()}), "p<think>\n"); };
  MaskedWalk walk = thinking();
  EXPECT_TRUE(walk.write(qwen.marked("I use <tool_call> tags: <tool_call>\n<function")) && !walk.may_end());
  EXPECT_FALSE(walk.allows(qwen.llm.tokenizer().find("=a").value()));
  EXPECT_TRUE(walk.write(qwen.marked("=e>\n</function>\n</tool_call>")) && walk.may_end());
  EXPECT_FALSE(thinking().write(qwen.marked("<tool_call>{")));
}

TEST(DialectConstraint, GemmasAnswerFollowsItsChannel) {
  const DialectModel gemma(gemma4_template(), true);
  MaskedWalk walk = gemma.walk(Constraint::json_object());
  EXPECT_TRUE(walk.write(gemma.marked("<|channel>thought\nSo.")) && !walk.may_end());
  EXPECT_TRUE(walk.write(gemma.marked("<channel|>")) && !walk.allows('S') && walk.write("{}") && walk.may_end());
}

TEST(DialectConstraint, HarmonysMessagesHaveHeaders) {
  const std::string thought = "<|channel|>analysis<|message|>to=functions.x<|end|><|start|>assistant";
  const std::string answer = "<|channel|>final<|message|>";
  const std::string preamble = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant";
  const std::string call = "<|channel|>commentary to=functions.e <|constrain|>json<|message|>{}";
  for (const bool has_tokens : {false, true}) {
    const DialectModel harmony(harmony_template(), has_tokens);
    const auto allows = [&](const Constraint& constraint, const std::string& reply) {
      MaskedWalk walk = harmony.walk(constraint, "p<|start|>assistant");
      return walk.write(harmony.marked(reply)) && walk.may_end();
    };
    const Constraint json = Constraint::json_object();
    EXPECT_TRUE(allows(json, detail::concat(thought, answer, "{}")) && allows(json, answer + "{}"));
    EXPECT_FALSE(allows(json, "{}") || allows(json, thought) || allows(json, answer + "Hi") || allows(json, call));
    const Constraint free = Constraint::tool_calls(harmony.format, {edit_tools()});
    EXPECT_TRUE(allows(free, detail::concat(thought, preamble, call)) &&
                allows(free, detail::concat(thought, answer, "Hi to=functions.x")));
    EXPECT_TRUE(allows(free, thought + " to=functions.e<|channel|>commentary json<|message|>{}"));
    EXPECT_FALSE(allows(free, detail::replace_all(call, ".e ", ".x ")) || allows(free, answer + call));
    const Constraint required = Constraint::tool_calls(harmony.format, {edit_tools(), ToolChoice::required});
    EXPECT_TRUE(allows(required, thought + call) && !allows(required, answer));
    const Constraint none = Constraint::tool_calls(harmony.format, {edit_tools(), ToolChoice::none});
    EXPECT_TRUE(allows(none, detail::concat(thought, answer, "Hi")) && !allows(none, thought + call));
  }
}

}  // namespace
}  // namespace chaku::test
