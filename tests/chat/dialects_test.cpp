// Which end tokens and which form of calls a chat template gets.
#include <gmock/gmock.h>

#include <fstream>
#include <map>
#include <string>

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

TEST(Dialects, EachPublishedTemplateHasItsFormOrIsRefused) {
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  namespace dialects = detail::dialects;
  std::map<const detail::CallForm*, int> counts;
  std::map<std::string, std::string> refusals;
  std::ifstream lines(shared_data("chat-templates.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const Json entry = Json::parse(line);
    try {
      ++counts[&ChatFormat(tokenizer_with({}, false, entry["template"])).call_form()];
    } catch (const Error& error) {
      ++counts[nullptr];
      refusals[entry["name"]] = error.what();
    }
  }
  EXPECT_EQ(counts[&dialects::hermes_calls], 148);
  EXPECT_EQ(counts[&dialects::llama3_calls], 1);
  EXPECT_EQ(counts[&dialects::mistral_list], 10);
  EXPECT_EQ(counts[&dialects::mistral_named], 5);
  EXPECT_EQ(counts[&dialects::granite_calls], 6);
  EXPECT_EQ(counts[nullptr], 26);
  for (const auto& [name, words] : {std::pair("ollama qwen3-coder:30b", "<function=probe>"),
                                    {"google-gemma-4-31B-it", "call:probe"},
                                    {"gpt-oss", "to=functions.probe"},
                                    {"GLM-4.6", "<arg_key>"},
                                    {"Deepseek-V3.1", "<｜tool▁calls▁begin｜>"},
                                    {"Kimi-K2-Instruct", "<|tool_calls_section_begin|>"},
                                    {"LiquidAI/LFM2.5-VL-450M", "[probe(key="}}) {
    EXPECT_TRUE(detail::contains(refusals[name], words)) << name << ": " << refusals[name];
  }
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
