// Which end tokens and which form of calls a chat template gets.
#include <gmock/gmock.h>

#include <fstream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "chaku/chat/dialects/list.hpp"
#include "chaku/engine.hpp"
#include "support/errors.hpp"
#include "support/small_llm.hpp"

namespace chaku::test {
namespace {

constexpr const char* tool_f = R"([{"type": "function", "function": {"name": "f"}}])";

TEST(Dialects, EndEndsOnlyTheTurnsOfTemplatesThatEndWithIt) {
  const auto text_after = [](const std::string& opening) {
    const Tokenizer tokenizer =
        tokenizer_with({"<|end|>"}, true, "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}" + opening);
    return Chat(small_llm(tokenizer)).reply("U", {}, saying(spelled(tokenizer, "a${<|end|>}b${</s>}"))).text;
  };
  EXPECT_EQ(text_after("<|assistant|>"), "a");
  EXPECT_EQ(text_after("<|start|>assistant"), "ab");
}

TEST(Dialects, ToolsAreRefusedWhereTheTemplatesCallsCannotBeRead) {
  const LanguageModel llm = small_llm(small_tokenizer(
      "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<tool_call><function="
      "{{ c.function.name }}>{{ c.function.arguments }}</function></tool_call>{% endfor %}{% endfor %}"));
  const auto is_refused = fails(ErrorCode::unsupported, "<tool_call><function=probe>");
  Chat chat(llm, {.prompt = {.tools = tool_f}});
  EXPECT_THAT([&] { chat.reply("U", {}, some_letters()); }, is_refused);
  EXPECT_THAT([&] { Constraint::tool_calls(chat.format(), {tool_f}); }, is_refused);
  const Conversation conversation{{{Role::user, "U"}}, {.tools = tool_f}};
  EXPECT_THAT([&] { Engine(llm).submit({conversation, some_letters()}).get(); }, is_refused);

  EXPECT_TRUE(chat.format().write(conversation.messages, conversation.options).str().ends_with("U"));
  chat.set_prompt_options({.tools = "[]"});
  EXPECT_EQ(chat.reply("U", {}, saying({'a', small_eos})).text, "a");
}

TEST(Dialects, HaveTheirOwnEndTokens) {
  for (const auto& [in_template, end] : {std::pair<std::string, std::string>("<|turn>", "<turn|>"),
                                         {"<|turn>", "<|tool_response>"},
                                         {"<|channel|><|message|>", "<|return|>"},
                                         {"<|channel|><|message|>", "<|call|>"},
                                         {"[gMASK]", "<|user|>"},
                                         {"[gMASK]", "<|observation|>"}}) {
    const auto ends = [&, end = end](const std::string& source) {
      const LanguageModel llm = small_llm(tokenizer_with({end}, true, source));
      return detail::includes(llm.end_tokens(), llm.tokenizer().find(end).value());
    };
    EXPECT_TRUE(ends(in_template)) << end;
    EXPECT_FALSE(ends(chatml_template())) << end;
  }
}

TEST(Dialects, HarmonysEndEndsNoReplyEvenIfTheModelListsIt) {
  const LanguageModel llm = small_llm(tokenizer_with({"<|end|>"}, true, "<|channel|><|message|>"));
  Config config = llm.model().config();
  config.end_tokens = {llm.tokenizer().find("<|end|>").value()};
  EXPECT_THAT(LanguageModel(toy_model({.config = config}), llm.tokenizer()).end_tokens(),
              testing::ElementsAre(small_eos, small_end));
}

TEST(Dialects, GiveATemplateAnEffortThatItKnows) {
  const ChatFormat harmony(
      small_tokenizer("{# <|channel|><|message|> #}{{ reasoning_effort }}{{ messages[0].content }}"));
  const std::vector<Message> messages{{Role::user, "."}};
  for (const auto& [asked, given] :
       {std::pair("none", "low."), {"minimal", "low."}, {"medium", "medium."}, {"xhigh", "high."}}) {
    EXPECT_EQ(harmony.write(messages, {.variables = Json{{"reasoning_effort", asked}}.dump()}).str(), given);
  }
  EXPECT_EQ(harmony.write(messages, {.think = false}).str(), "low.");
  EXPECT_EQ(harmony.write(messages, {.think = true}).str(), ".");
  const ChatFormat seed(small_tokenizer("{# <seed:tool_call> #}{{ thinking_budget }}{{ messages[0].content }}"));
  EXPECT_EQ(seed.write(messages, {.think = false}).str(), "0.");
  EXPECT_EQ(seed.write(messages, {.think = false, .variables = R"({"thinking_budget": 9})"}).str(), "9.");
}

TEST(Dialects, WriteTheirOwnCallsForATemplateThatLeavesThemToTheContent) {
  const std::vector<Message> messages{{Role::user, "U"},
                                      {Role::assistant, "", "", {{"f", R"({"a": "\"", "b": [true]})"}, {"f"}}}};
  const auto prompt = [&](const std::string& opening) {
    return ChatFormat(small_tokenizer(opening + "{{ tools }}" + chatml_template()))
        .write(messages, {.tools = tool_f})
        .str();
  };
  EXPECT_THAT(prompt("List of tools: "),
              testing::HasSubstr(R"(<|tool_call_start|>[f(a="\"", b=[True]), f()]<|tool_call_end|>)"));
  EXPECT_THAT(prompt("{# <|tool_call_argument_begin|> #}"),
              testing::HasSubstr("<|tool_call_end|><|tool_call_begin|>functions.f:1<|tool_call_argument_begin|>{}"
                                 "<|tool_call_end|><|tool_calls_section_end|>"));
}

/// The published templates' names and sources.
std::vector<std::pair<std::string, std::string>> published_templates() {
  std::vector<std::pair<std::string, std::string>> all;
  std::ifstream lines(shared_data("chat-templates.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const Json entry = Json::parse(line);
    all.emplace_back(entry["name"], entry["template"]);
  }
  return all;
}

constexpr const char* round_trip_tools = R"([
    {"type": "function", "function": {"name": "write_file", "description": "d", "parameters": {"type": "object",
      "required": ["text"], "properties": {"text": {"type": "string", "description": "d"},
        "digits": {"type": "string", "description": "d"}, "word": {"type": "string", "description": "d"},
        "path": {"type": "string", "description": "d"}, "count": {"type": "number", "description": "d"},
        "flag": {"type": "boolean", "description": "d"}, "nested": {"type": "object", "description": "d"}}}}},
    {"type": "function", "function": {"name": "now", "description": "d",
      "parameters": {"type": "object", "properties": {}, "required": []}}}])";

/// The names and arguments of the calls that are read from a prompt's tokens, from the last `open` before the first
/// call.
Json calls_read_back(const Tokenizer& tokenizer, const Tokens& prompt, std::string_view open) {
  std::string text;
  for (const Token token : prompt) text += tokenizer.bytes(token);
  const std::size_t start = text.rfind(open, text.find("write_file", text.rfind("@1")));
  ReplyStream stream(tokenizer, {}, {.tools = round_trip_tools});
  for (std::size_t at = 0; const Token token : prompt) {
    if (at >= start) stream.push(token);
    at += tokenizer.bytes(token).size();
  }
  stream.finish();
  Json read = Json::array();
  for (const ToolCall& call : stream.message().tool_calls) read.push_back({call.name, Json::parse(call.arguments)});
  return read;
}

/// Whether calls with these arguments read back, both a byte at a time and with the markers as control tokens.
bool reads_back(const std::string& source, const detail::CallForm& form, const char* tools, const Json& arguments) {
  std::vector<ToolCall> calls{{"write_file", arguments.dump(), "call00001"}};
  Json expected = Json::array({{"write_file", arguments}});
  if (!form.is_single) {
    calls.push_back({"now", "{}", "call00002"});
    expected.push_back({"now", Json::object()});
  }
  std::vector<Message> messages{{Role::user, "@1"}, {Role::assistant, "", "", calls}};
  for (const ToolCall& call : calls) messages.push_back({Role::tool, "@2", "", {}, call.id, call.name});
  const Tokenizer plain = tokenizer_with({}, false, source);
  const Tokenizer marked = tokenizer_with(dialect_markers(source), true, source);
  const ChatFormat format(marked);
  const std::string_view open = form.may_be_bare ? "{" : form.open;
  return calls_read_back(plain, spelled(plain, format.write(messages, {tools}).str()), open) == expected &&
         calls_read_back(marked, format.encode(messages, {tools}), open) == expected;
}

TEST(Dialects, EachPublishedTemplatesCallsReadBackOrAreRefused) {
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  namespace dialects = detail::dialects;
  const Json arguments =
      Json::parse(R"({"count": -1.5, "digits": "007", "flag": true, "word": "true", "path": "C:\\dir\\",
      "text": "\n  say(\"é🦙\", 'b') {c}\n\t<b>&amp;</b></parameter></function </arg_value>, </tool_call> [1]\n",
      "nested": {"list": [1, "2", null, false, {"k": "a\\n\"\n'"}], "none": {}}})");
  std::map<const detail::CallForm*, int> counts;
  std::vector<std::string> refused, lossy;
  int round_trips = 0;
  for (const auto& [name, source] : published_templates()) {
    const detail::CallForm* form = nullptr;
    try {
      ++counts[form = &ChatFormat(tokenizer_with({}, false, source)).call_form()];
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::unsupported) << name;
      refused.push_back(name);
      continue;
    }
    const char* tools = round_trip_tools;
    if (form == &detail::fallback_calls && !detail::contains(source, "<tool_call>")) {
      // It has no place for tools, so with them it is asked for Hermes' calls. Without, DeepSeek's write their own.
      if (!detail::contains(source, "```json") || !detail::contains(source, dialects::deepseek_calls.open)) continue;
      form = &dialects::deepseek_fenced_calls;
      tools = "";
    }
    Json own = arguments;
    // LFM2.5-VL's template does not escape a backslash, so one before a quote reads as Python's escape.
    if (detail::contains(name, "LFM2.5-VL")) own["path"] = "C:\\dir";
    if (!reads_back(source, *form, tools, own)) lossy.push_back(name);
    ++round_trips;
  }
  EXPECT_EQ(round_trips, 71);
  const std::map<const detail::CallForm*, int> expected_counts{
      {&dialects::hermes_calls, 143},     {&dialects::llama3_calls, 1},   {&dialects::mistral_list, 10},
      {&dialects::mistral_named, 5},      {&dialects::granite_calls, 6},  {&dialects::qwen_coder_calls, 3},
      {&dialects::gemma4_calls, 2},       {&dialects::harmony_calls, 1},  {&dialects::glm_calls, 1},
      {&dialects::glm_calls_in_lines, 2}, {&dialects::deepseek_calls, 5}, {&dialects::deepseek_fenced_calls, 1},
      {&dialects::lfm2_calls, 3},         {&dialects::kimi_calls, 4},     {&dialects::seed_calls, 2},
      {&dialects::minimax_calls, 1}};
  for (const auto& [form, count] : expected_counts) EXPECT_EQ(counts[form], count) << form->open << form->before_name;
  // The second copy of GLM's lacks its closing tags.
  EXPECT_THAT(refused, testing::ElementsAre("CohereForAI-c4ai-command-r7b-12-2024-tool_use", "GigaChat3.1-10B-A1.8B",
                                            "deepseek-ai-DeepSeek-V3.2", "meetkai-functionary-medium-v3.1",
                                            "GLM-4.7-Flash", "deepseek-v3"));
  // By a mistake of their own, these write "&#34;" for the quotes around the arguments. Their models write quotes.
  EXPECT_THAT(lossy, testing::ElementsAre("mistral-common-v2_spm", "mistral-common-v3", "mistral-common-v3_spm",
                                          "mistral-common-v7", "mistral-common-v7_spm"));
}

TEST(Dialects, AnAgentsNextPromptExtendsWhatTheModelWrote) {
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  const std::string harmony = "${<|channel|>}analysis${<|message|>}r${<|end|>}${<|start|>}assistant";
  const std::string gemma =
      "${<|tool_call>}call:write_file{text:${<|\"|>}7${<|\"|>}}${<tool_call|>}${<|tool_response>}";
  struct Step {
    std::string reply;
    std::string then;       // the next prompt's end
    std::string written{};  // how that has the reply, if the template cannot keep it
  };
  std::multimap<std::string, Step> steps{
      {"Qwen/Qwen3.5-4B",
       {"r\n${</think>}\n\na\n\n${<tool_call>}\n<function=write_file>\n<parameter=text>\n7\n</parameter>\n</function>\n"
        "${</tool_call>}${<|im_end|>}",
        "\n<|im_start|>user\n<tool_response>\nok\n</tool_response><|im_end|>\n<|im_start|>assistant\n<think>\n"}},
      {"google-gemma-4-31B-it",
       {"${<|channel>}thought\nr\n${<channel|>}" + gemma, "response:write_file{value:<|\"|>ok<|\"|>}<tool_response|>"}},
      {"google-gemma-4-31B-it",
       {"${<|channel>}thought\nr\n${<channel|>}a" + gemma, "response:write_file{value:<|\"|>ok<|\"|>}<tool_response|>",
        "${<|channel>}thought\nr\n\na\n${<channel|>}" + gemma}},
      {"gpt-oss",
       {harmony + "${<|channel|>}commentary${<|message|>}a${<|end|>}${<|start|>}assistant${<|channel|>}commentary "
                  "to=functions.write_file${<|message|>}{\"text\":\"7\"}${<|call|>}",
        "<|start|>functions.write_file to=assistant<|channel|>commentary<|message|>\"ok\"<|end|><|start|>assistant",
        "<|channel|>analysis<|message|>r\n\na<|end|><|start|>assistant to=functions.write_file<|channel|>commentary "
        "json"
        "<|message|>{\"text\": \"7\"}<|call|>"}},
      {"GLM-4.7-Flash",
       {"r${</think>}a${<tool_call>}write_file${<arg_key>}text${</arg_key>}${<arg_value>}7${</arg_value>}${</"
        "tool_call>}"
        "${<|observation|>}",
        "<tool_response>ok</tool_response><|assistant|><think>"}},
      {"ollama deepseek-v3.1:latest",
       {"a${<｜tool▁calls▁begin｜>}${<｜tool▁call▁begin｜>}write_file${<｜tool▁sep｜>}{\"text\": "
        "\"7\"}${<｜tool▁call▁end｜>}"
        "${<｜tool▁calls▁end｜>}${<｜end▁of▁sentence｜>}",
        "<｜tool output begin｜>ok<｜tool output end｜>"}} /* this vocabulary decodes ▁ as a space */,
      {"LFM2.5-Instruct",
       {"${<|tool_call_start|>}[write_file(text=\"7\")]${<|tool_call_end|>}${<|im_end|>}",
        "\n<|im_start|>tool\nok<|im_end|>\n<|im_start|>assistant\n"}}};
  for (const auto& [name, source] : published_templates()) {
    for (auto step = steps.extract(name); !step.empty(); step = steps.extract(name)) {
      const auto& [reply, then, written] = step.mapped();
      const Tokenizer tokenizer = tokenizer_with(dialect_markers(source), true, source);
      const auto text = [&](const Tokens& tokens) { return tokenizer.decode(tokens, {.special = true}); };
      const ChatFormat format(tokenizer);
      const PromptOptions options{.tools = round_trip_tools, .think = !detail::contains(name, "deepseek"), .now = 0};
      std::vector<Message> messages{{Role::user, "U"}};
      const Tokens prompt = format.encode(messages, options);
      ReplyStream stream(tokenizer, prompt, format.reply_options(messages, options));
      for (const Token token : spelled(tokenizer, reply)) stream.push(token);
      stream.finish();
      messages.push_back(stream.message());
      messages.push_back({.role = Role::tool, .content = "ok", .tool_call_id = stream.message().tool_calls.at(0).id});
      std::string expected = text(prompt);
      expected.append(text(spelled(tokenizer, written.empty() ? reply : written))).append(then);
      const std::string next = text(format.encode(messages, options));
      EXPECT_EQ(next, expected) << name;
    }
  }
  EXPECT_TRUE(steps.empty());
}

TEST(Dialects, PublishedTemplatesTurnReasoningOnAndOff) {
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  // What the prompt has for the efforts "high" and "none", and for the second alone.
  std::map<std::string, std::pair<std::string, std::string>> words{
      {"Qwen/Qwen3.5-4B", {"<think>\n", "<think>\n\n</think>"}},
      {"google-gemma-4-31B-it", {"<|think|>", "<|channel>thought\n<channel|>"}},
      {"gpt-oss", {"Reasoning: high", "Reasoning: low"}},
      {"GLM-4.6", {"<|assistant|>", "/nothink"}},
      {"ollama deepseek-v3.1:latest", {"<think>", "</think>"}},
      {"seed-oss", {"assistant\n", "thinking budget is 0"}}};
  for (const auto& [name, source] : published_templates()) {
    const auto entry = words.extract(name);
    if (entry.empty()) continue;
    const ChatFormat format(tokenizer_with({}, false, source));
    const auto prompt = [&](const std::string& effort) {
      const Json variables{{"reasoning_effort", effort},
                           {"enable_thinking", effort != "none"}};  // as the server sets them
      return format.write(std::vector<Message>{{Role::user, "U"}}, {.variables = variables.dump()}).str();
    };
    const auto& [on, off] = entry.mapped();
    EXPECT_TRUE(detail::contains(prompt("high"), on) && !detail::contains(prompt("high"), off)) << name;
    EXPECT_THAT(prompt("none"), testing::HasSubstr(off));
  }
  EXPECT_TRUE(words.empty());
}

TEST(Dialects, LfmsPublishedTemplatesChat) {
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  int seen = 0;
  std::ifstream lines(shared_data("chat-templates.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const Json entry = Json::parse(line);
    if (!detail::contains(entry["name"].get<std::string>(), "LFM2")) continue;
    const LanguageModel llm = small_llm(tokenizer_with({}, false, entry["template"]));
    Chat chat(llm, {.system = "S"});
    EXPECT_EQ(chat.reply("U", {}, saying({'A', small_end, 'x'})).text, "A");
    chat.reply("V", {}, saying({'B', small_end}));
    EXPECT_EQ(text_of(llm, chat),
              "<s><|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n"
              "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\nB");
    ++seen;
  }
  EXPECT_EQ(seen, 3);
}

}  // namespace
}  // namespace chaku::test
