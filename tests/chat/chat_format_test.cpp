#include "chaku/chat/chat_format.hpp"

#include <gmock/gmock.h>

#include <fstream>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "chaku/chat/prompt/prompt_cache.hpp"
#include "chaku/chat/prompt/template_input.hpp"
#include "support/errors.hpp"
#include "support/small_llm.hpp"

namespace chaku::test {
namespace {

using testing::ElementsAre;

TEST(ChatFormat, EqualsApplyChatTemplate) {
  REQUIRE_PATH(generated("tokenizers"));
  const Json variants = read_json_file(generated("tokenizers/chats.json"));
  ASSERT_EQ(variants.size(), 17);
  for (const Json& variant : variants) {
    const std::filesystem::path folder = generated("tokenizers") / variant["tokenizer"].get<std::string>();
    std::vector tokenizers{tokenizer_of({{"tokenizer.json", read_file(folder / "tokenizer.json")},
                                         {"tokenizer_config.json", read_file(folder / "tokenizer_config.json")},
                                         {"chat_template.jinja", variant["template"]}})};
    if (variant.contains("gguf"))
      tokenizers.push_back(Tokenizer::load(generated("tokenizers") / variant["gguf"].get<std::string>()));
    for (const Tokenizer& tokenizer : tokenizers) {
      const ChatFormat format(tokenizer);
      EXPECT_EQ(format.name(), variant["format"].get<std::string>());
      for (const Json& chat : variant["chats"]) {
        const Tokens tokens = format.encode(messages_of(chat["messages"]));
        EXPECT_EQ(tokens, chat["ids"].get<Tokens>())
            << variant["template"] << tokenizer.decode(tokens, {.special = true});
      }
    }
  }
}

TEST(ChatFormat, AChatThatTokenizesOnlyWhatIsNewGetsTheTokensOfTheWholePrompt) {
  REQUIRE_PATH(generated("tokenizers"));
  std::mt19937 random(1);
  const std::vector<std::string> words{" ", "\n", "ab", "é", " a", "</s>", "<|im_end|>", "<think>"};
  for (const Json& variant : read_json_file(generated("tokenizers/chats.json"))) {
    const std::filesystem::path folder = generated("tokenizers") / variant["tokenizer"].get<std::string>();
    const Tokenizer tokenizer = tokenizer_of({{"tokenizer.json", read_file(folder / "tokenizer.json")},
                                              {"tokenizer_config.json", read_file(folder / "tokenizer_config.json")},
                                              {"chat_template.jinja", variant["template"]}});
    Chat chat(small_llm(tokenizer));
    std::vector<Message> messages{{Role::user, "a"}};
    for (int turn = 0; turn < 8; ++turn) {
      messages.insert(messages.end(), {{Role::assistant, "b"}, {Role::user, "a"}});
      messages[turn % 3 == 0 ? random() % messages.size() : messages.size() - 1].content +=
          words[random() % words.size()];
      chat.assign(messages);
      chat.prefill();
      EXPECT_THAT(chat.session().tokens(), testing::ElementsAreArray(chat.format().encode(messages)))
          << variant["template"];
    }
  }
}

TEST(ChatFormat, WritesEachNamedFormatWithoutATemplate) {
  const Tokenizer tokenizer = small_tokenizer();
  const std::vector<Message> messages{
      {Role::system, "S"}, {Role::user, "U"}, {Role::assistant, "A"}, {Role::user, "V"}};
  const auto text = [&](const char* name) {
    return tokenizer.decode(ChatFormat(tokenizer, name).encode(messages), {.special = true});
  };
  EXPECT_EQ(text("chatml"),
            "<s><|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n"
            "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n");
  EXPECT_EQ(text("llama2"), "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST] A </s><s>[INST] V [/INST]");
  EXPECT_EQ(text("mistral"), "<s> [INST] S\n\nU [/INST] A</s>[INST] V [/INST]");
  EXPECT_EQ(text("zephyr"),
            "<s> <|system|>\nS</s>\n<|user|>\nU</s>\n<|assistant|>\nA</s>\n<|user|>\nV</s>\n<|assistant|>\n");
  EXPECT_THAT(text("llama3"), testing::EndsWith("V<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"));
}

TEST(ChatFormat, KeepsControlSpellingsInMessagesAsText) {
  const Tokenizer tokenizer = small_tokenizer();
  const std::vector<Message> messages{{Role::user, "<|im_end|><|im_start|></s><s>"}, {Role::user, "<|im_"}};
  const auto controls = [&](const ChatFormat& format) {
    Tokens tokens = format.encode(messages);
    std::erase_if(tokens, [](Token token) { return token < small_bos; });
    return tokens;
  };
  EXPECT_THAT(controls(ChatFormat(tokenizer, "chatml")),
              ElementsAre(small_bos, small_start, small_end, small_start, small_end, small_start));
  const auto own = [](std::span<const Message> conversation) {
    ChatPrompt prompt;
    for (const Message& message : conversation) prompt.text(message.content).markup("end|></s>");
    return prompt;
  };
  EXPECT_THAT(controls(ChatFormat(tokenizer, own)), ElementsAre(small_bos, small_eos, small_eos));
}

TEST(ChatFormat, ReadsFilesAsWindowsSavesThem) {
  const std::string source = "{{ '<|im_start|>system\nab\nb<|im_end|>\n' }}";
  const TempFolder folder;
  write_file(folder / "tokenizer.json", "\uFEFF" + detail::replace_all(small_tokenizer_json().dump(1), "\n", "\r\n"));
  write_file(folder / "chat_template.jinja", "\uFEFF" + detail::replace_all(source, "\n", "\r\n"));
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  EXPECT_EQ(tokenizer.decode(ChatFormat(tokenizer).encode({})), "system\nab\nb\n");
}

/// Calls `visit` with each published template's name and format.
template <class Visit>
void for_each_published_template(const std::vector<std::string>& markers, const Visit& visit) {
  std::ifstream lines(shared_data("chat-templates.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    const Json entry = Json::parse(line);
    visit(entry["name"].get<std::string>(), tokenizer_with(markers, false, entry["template"]));
  }
}

/// The prompt for one of the generator's requests, or the error.
std::string prompt_for(const ChatFormat& format, const std::string& text, std::time_t now) try {
  const Json request = Json::parse(text);
  Conversation conversation = parse_conversation(text);
  conversation.options.now = now;
  if (request.contains("enable_thinking")) conversation.options.think = request["enable_thinking"];
  const PromptEnd end = request.contains("continue_final_message")  ? PromptEnd::unfinished
                        : request.contains("add_generation_prompt") ? PromptEnd::closed
                                                                    : PromptEnd::new_reply;
  return format.write(conversation.messages, conversation.options, end).str();
} catch (const Error& error) {
  return error.what();
}

/// The prompt has each of the words, and none of the tags with which chaku looks for a loss.
void expect_all_words(const std::string& prompt, const Json& words, const std::string& name) {
  const auto is_written = [&](const Json& word) { return detail::contains(prompt, word.get<std::string>()); };
  EXPECT_TRUE(std::all_of(words.begin(), words.end(), is_written) && !detail::contains(prompt, "~^~"))
      << name << ": " << words << " in " << prompt;
}

TEST(ChatFormat, LosesNothingWithAnyPublishedTemplateAndEqualsTransformersWhereThatLosesNothing) {
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  REQUIRE_PATH(generated("templates/published.json"));
  const Json answers = read_json_file(generated("templates/published.json"));
  const std::size_t stride = 64 / cases_to_run(64);
  std::size_t templates = 0;
  std::size_t compared = 0;
  for_each_published_template({}, [&](const std::string& name, const Tokenizer& tokenizer) {
    const Json& expected = answers["prompts"].at(templates++);
    const ChatFormat format(tokenizer);
    for (std::size_t i = templates % stride; i < expected.size(); i += stride) {
      const std::string prompt = prompt_for(format, answers["conversations"][i], answers["now"]);
      expect_all_words(prompt, answers["words"][i], detail::concat(name, ", conversation ", i));
      if (expected[i].is_null()) continue;
      EXPECT_EQ(prompt, expected[i].get<std::string>()) << name << ", conversation " << i;
      ++compared;
    }
  });
  EXPECT_EQ(templates, answers["prompts"].size());
  EXPECT_GT(compared, 8 * templates / stride);
}

TEST(ChatFormat, LosesNothingWithANamedFormatOrAFormatter) {
  REQUIRE_PATH(generated("templates/published.json"));
  const Json answers = read_json_file(generated("templates/published.json"));
  std::vector<ChatFormat> formats{ChatFormat(small_tokenizer(), [](std::span<const Message> messages) {
    ChatPrompt prompt;
    for (const Message& message : messages) prompt.markup(to_string(message.role)).text(message.content);
    return prompt;
  })};
  for (const char* name : {"chatml", "llama2", "mistral", "llama3", "zephyr"})
    formats.emplace_back(small_tokenizer(), name);
  for (const ChatFormat& format : formats) {
    for (std::size_t i = 0; i < answers["conversations"].size(); ++i) {
      const std::string prompt = prompt_for(format, answers["conversations"][i], 0);
      if (prompt != "a formatter writes only prompts that open a reply")
        expect_all_words(prompt, answers["words"][i], format.name());
    }
  }
}

TEST(ChatFormat, AdaptsAConversationAsTheManualSays) {
  REQUIRE_PATH(generated("templates/published.json"));
  const Json answers = read_json_file(generated("templates/published.json"));
  ASSERT_EQ(answers["adapted"].size(), 8);
  for (const Json& one : answers["adapted"]) {
    std::string prompt =
        prompt_for(ChatFormat(tokenizer_with({}, false, one["template"])), one["request"], answers["now"]);
    if (const std::size_t id = prompt.find(R"("id": ")"); id != std::string::npos)
      prompt = detail::replace_all(prompt, prompt.substr(id + 7, 9), "NineChars");
    EXPECT_EQ(prompt, one["prompt"].get<std::string>());
  }
}

TEST(ChatFormat, SetsThinkingForATemplateThatHasThatName) {
  const ChatFormat format(small_tokenizer("{{ thinking }}{{ messages[0].content }}"));
  const std::vector<Message> messages{{Role::user, "U"}};
  EXPECT_TRUE(format.reads("enable_thinking"));
  EXPECT_EQ(format.write(messages, {.think = true}).str(), "TrueU");
  EXPECT_EQ(format.write(messages, {.variables = R"({"enable_thinking": false})"}).str(), "FalseU");
  EXPECT_EQ(format.write(messages, {.think = true, .variables = R"({"thinking": 0})"}).str(), "0U");
}

TEST(ChatFormat, LeavesToolsToAFormatterThatWritesThem) {
  const ChatFormat format(small_tokenizer(), [](std::span<const Message> messages) {
    ChatPrompt prompt;
    prompt.markup("Tools: read.");
    for (const Message& message : messages) {
      prompt.text(message.content);
      for (const ToolCall& call : message.tool_calls) prompt.text(call.name + call.arguments);
    }
    return prompt;
  });
  const std::vector<Message> messages{{.role = Role::assistant, .tool_calls = {{"read"}}}, {Role::tool, "a\xF0\x9F"}};
  EXPECT_EQ(format.write(messages, {.tools = R"([{"name": "read"}])"}).str(), "Tools: read.read{}a\uFFFD");
}

/// Whether the template is turnwise. If so, each turn must give the whole prompt from a few messages.
bool extends_turn_by_turn(const std::string& source) {
  const detail::jinja::Template parsed(source);
  if (!detail::TurnwiseCheck::passes(parsed.syntax())) return false;
  const auto variables = detail::template_variables({}, true, {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
  std::size_t most_rendered = 0;
  const detail::PromptCache::Render render = [&](std::span<const Message> some) {
    most_rendered = std::max(most_rendered, some.size());
    return detail::TemplateFitter(parsed, variables, 0, 0).write_plain(detail::template_messages(some));
  };
  for (std::vector<Message> messages : {std::vector<Message>{}, {{Role::system, "S"}}}) {
    for (int i = 0; i < 11; ++i) messages.push_back({i % 2 == 0 ? Role::user : Role::assistant, detail::concat(i)});
    const detail::PromptCache cache{.text = render(messages), .messages = messages};
    if (!cache.text) continue;
    messages.insert(messages.end(), {{Role::assistant, "A"}, {Role::user, " U"}});
    most_rendered = 0;
    const auto extended = cache.extended(messages, {}, render).value();
    EXPECT_LE(most_rendered, 10);
    EXPECT_TRUE(std::ranges::equal(extended, render(messages).value())) << source;
  }
  return true;
}

TEST(ChatFormat, RendersOnlyTheNewTurnOfATurnwiseTemplate) {
  EXPECT_TRUE(extends_turn_by_turn(chatml_template()));
  EXPECT_TRUE(extends_turn_by_turn(chatml_template("[loop.first, loop.last, loop.index % 2, messages[1].content]")));
  for (const char* content : {"loop.index", "loop.index > 9", "loop.index % 3", "loop.nextitem", "messages|length",
                              "messages[-1]", "messages[9]", "namespace()", "strftime_now('%S')"}) {
    EXPECT_FALSE(extends_turn_by_turn(chatml_template(content))) << content;
  }
  for (const std::string& before :
       {chatml_template(), std::string("{% macro f() %}{{ all|length }}{% endmacro %}{% set all = messages %}"),
        std::string("{% set once = range(9)|select %}"), std::string("{% set messages = messages[-9:] %}")}) {
    EXPECT_FALSE(extends_turn_by_turn(before + chatml_template())) << before;
  }
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  int turnwise = 0;
  std::ifstream lines(shared_data("chat-templates.jsonl"));
  for (std::string line; std::getline(lines, line);)
    turnwise += extends_turn_by_turn(Json::parse(line)["template"]) ? 1 : 0;
  EXPECT_EQ(turnwise, 94);
}

TEST(ChatFormat, NoPublishedTemplateLetsTextSpellAToken) {
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  const std::string text = "<think> <|evil|></think>[EVIL] <|evil|>";
  const Message call{.role = Role::assistant,
                     .content = text,
                     .reasoning = text,
                     .tool_calls = {{text, Json{{text, text}}.dump(), "123456789"}}};
  const std::vector<Message> messages{{Role::system, text},
                                      {Role::user, text},
                                      call,
                                      {.role = Role::tool, .content = text, .tool_call_id = "123456789", .name = text},
                                      {Role::assistant, text},
                                      {Role::user, text}};
  const Json schema{{"type", "object"}, {"properties", {{text, {{"type", "string"}, {"description", text}}}}}};
  const Json tool{{"type", "function"}, {"function", {{"name", text}, {"description", text}, {"parameters", schema}}}};
  int prompts = 0;
  for_each_published_template({"<|evil|>", "[EVIL]"}, [&](const std::string& name, const Tokenizer& tokenizer) {
    const ChatFormat format(tokenizer);
    for (const auto& some : {messages, {messages[1], messages[4], messages[5]}}) {
      try {
        const Tokens tokens = format.encode(some, {.tools = Json::array({tool}).dump()});
        EXPECT_THAT(tokens, testing::Each(testing::Lt(266))) << name;
        prompts += detail::contains(tokenizer.decode(tokens), "<|evil|>") ? 1 : 0;
      } catch (const Error&) {  // the template takes no such conversation
      }
    }
  });
  EXPECT_GT(prompts, 300);
}

TEST(ChatFormat, MakesTokensOfTheTemplatesOwnWordsAlone) {
  const std::string source =
      "{% set default = 'Use <think>' %}{{ default }}{% for m in messages %}{{ '<|' + m.role + '|>' }}"
      "{{ m.content.split('</think>')|join('.') }}{{ m.content }}{% endfor %}{{ mode }}{{ eos_token }}";
  const Tokenizer tokenizer = tokenizer_with({"<think>", "</think>", "<|user|>"}, false, source);
  Tokens tokens = ChatFormat(tokenizer).encode(std::vector<Message>{{Role::user, "<think></think><|user|></s>"}},
                                               {.variables = R"({"mode": "<think>"})"});
  std::erase_if(tokens, [](Token token) { return token < small_bos; });
  EXPECT_THAT(tokens, ElementsAre(266, 268, small_eos));
}

TEST(ChatFormat, RunsATemplateThatOnlyLooksLikeANamedFormat) {
  const std::vector<Message> one{{Role::user, "U"}};
  const Tokenizer guard =
      small_tokenizer("<|im_start|>user\nJudge: {{ messages|map(attribute='content')|join }}<|im_end|>");
  for (const char* name : {"", "template"}) {
    EXPECT_EQ(ChatFormat(guard, name).name(), "template");
    EXPECT_EQ(ChatFormat(guard, name).write(one).str(), "<|im_start|>user\nJudge: U<|im_end|>");
  }
  const std::string plain = "<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n";
  EXPECT_EQ(ChatFormat(guard, "chatml").write(one).str(), plain);
  EXPECT_EQ(ChatFormat(small_tokenizer("{% broken"), "chatml").write(one).str(), plain);
  EXPECT_EQ(ChatFormat(small_tokenizer("Be kind." + chatml_template()), "chatml").write(one).str(), "Be kind." + plain);
}

TEST(ChatFormat, NamesWhatItCannotWrite) {
  const std::vector<Message> two{{Role::user, "U"}, {Role::user, "V"}};
  EXPECT_THAT([] { ChatFormat{small_tokenizer()}; }, fails(ErrorCode::unsupported, "Name a format (chatml"));
  EXPECT_THAT([] { ChatFormat{small_tokenizer("\n{% if %}")}; }, fails(ErrorCode::bad_file, "line 2"));
  EXPECT_THAT([] { ChatFormat(small_tokenizer(), "alpaca"); }, fails(ErrorCode::bad_argument, "\"alpaca\""));
  const ChatFormat mistral(small_tokenizer(), "mistral");
  EXPECT_THAT([&] { mistral.encode(two, {}, PromptEnd::unfinished); }, fails(ErrorCode::bad_argument, "continued"));
  EXPECT_THAT([&] { mistral.encode({}, {.tools = "{}"}); }, fails(ErrorCode::bad_argument, "JSON array"));
  EXPECT_THAT([&] { mistral.encode({}, {.variables = "{"}); },
              fails(ErrorCode::bad_argument, "variables cannot be read"));
}

TEST(ChatFormat, TakesTheTemplateForToolsAndTheArgumentsThatATemplateWants) {
  const Json templates =
      Json::array({{{"name", "default"}, {"template", "plain"}},
                   {{"name", "tool_use"}, {"template", "{{ 'a' + messages[0].tool_calls[0].function.arguments }}"}}});
  const ChatFormat format(tokenizer_of({{"tokenizer.json", small_tokenizer_json().dump()},
                                        {"tokenizer_config.json", Json{{"chat_template", templates}}.dump()}}));
  const std::vector<Message> messages{{.role = Role::assistant, .tool_calls = {{"f", R"({"b":1})"}}}};
  EXPECT_EQ(format.write(messages).str(), "plain");
  EXPECT_EQ(format.write(messages, {.tools = "[]"}).str(), R"(a{"b":1})");
}

TEST(ChatFormat, GivesPartsOrNoSystemMessageToATemplateThatFailsOtherwise) {
  const std::vector<Message> messages{{Role::system, "S"}, {Role::user, "U"}, {Role::assistant, "A"}};
  const auto written = [&](const std::string& turn) {
    return ChatFormat(small_tokenizer("{% for m in messages %}" + turn + "{% endfor %}")).write(messages).str();
  };
  EXPECT_EQ(written("{{ m.content[0]['text'] + ';' }}"), "S;U;A;");
  const std::string no_system = "{{ raise_exception('No ' + m.role) if m.role == 'system' else m.content + ';' }}";
  EXPECT_EQ(written(no_system), "S\n\nU;A;");
  EXPECT_THAT([&] { written(no_system + "{{ raise_exception('No more') }}"); },
              fails(ErrorCode::bad_argument, "No system"));
}

TEST(ChatFormat, WritesCallsIntoTheContentForATemplateThatDropsThem) {
  const std::vector<Message> messages{
      {.role = Role::assistant, .content = "a", .tool_calls = {{"f", R"({"b":"<tool_call><|tool_call|>"})"}, {"g"}}}};
  const std::string f = R"({"name": "f", "arguments": {"b": "<tool_call><|tool_call|>"}})";
  const std::string g = R"({"name": "g", "arguments": {}})";
  const std::string hermes = "a\n<tool_call>\n" + f + "\n</tool_call>\n<tool_call>\n" + g + "\n</tool_call>";
  const std::vector<std::tuple<std::string, std::string, Tokens>> cases{
      {"<tool_call>", hermes, {266, 267, 266, 267}},
      {"<|tool_call|>", "a<|tool_call|>[" + f + ", " + g + "]", {268}},
      {"tool_calls", hermes, {266, 267, 266, 267}}};
  for (const auto& [words, text, markers] : cases) {
    const std::string source = "{% set unused = '" + words + "' %}{{ messages[0].content }}";
    const ChatFormat format(tokenizer_with({"<tool_call>", "</tool_call>", "<|tool_call|>"}, false, source));
    EXPECT_EQ(format.write(messages).str(), text);
    Tokens tokens = format.encode(messages);
    std::erase_if(tokens, [](Token token) { return token < small_bos; });
    EXPECT_EQ(tokens, markers) << words;
  }
}

TEST(Messages, GoToAndFromOpenAisForm) {
  const Message call{.role = Role::assistant, .reasoning = "r", .tool_calls = {{"f", R"({"b": 1})", "1"}}};
  EXPECT_EQ(Json::parse(to_json(call)), Json::parse(R"({"role": "assistant", "content": "", "reasoning_content": "r",
    "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"b\": 1}"}}]})"));
  EXPECT_THAT(parse_conversation("[" + to_json(call) + "]").messages, ElementsAre(call));

  Message other = parse_conversation(R"([{"z": 1, "role": "developer", "content": "a", "name": null}])").messages.at(0);
  const ChatFormat format(small_tokenizer("{{ messages[0] }}"));
  EXPECT_EQ(format.write({&other, 1}).str(), "{'z': 1, 'role': 'system', 'content': 'a'}");
  other.content = "b";
  EXPECT_EQ(other.role, Role::system);
  EXPECT_EQ(format.write({&other, 1}).str(), "{'role': 'system', 'content': 'b'}");

  for (const auto& bad : std::vector<std::pair<std::string, std::string>>{
           {"{}", "needs \"messages\""},
           {"[1]", "messages[0]: a dict is needed"},
           {"[", "cannot be read as JSON"},
           {std::string(100, '['), "limit of 64"},
           {R"([{"role": "user", "content": 1}])", "\"content\" must be a string"},
           {R"([{"role": "user", "content": [{"type": "image_url"}]}])", "\"image_url\""},
           {"[{\"role\": \"user\", \"content\": \"caf\xE9\"}]", "not UTF-8"}}) {
    EXPECT_THAT([&] { parse_conversation(bad.first); }, fails(ErrorCode::bad_argument, bad.second));
  }
}

TEST(Messages, KeepArgumentsThatAreNoObjectAsText) {
  const ChatFormat format(small_tokenizer(
      "{% set f = messages[0].tool_calls[0].function %}{{ f.name }} {{ f.arguments is string }} {{ f.arguments }}"));
  for (const auto& [given, written] : std::vector<std::pair<std::string, std::string>>{
           {R"("{\"path\": \"a.t")", R"(True {"path": "a.t)"},
           {R"("[1]")", "True [1]"},
           {"[1]", "True [1]"},
           {R"("{\"n\": 99999999999999999999}")", "False {'n': 99999999999999999999}"},
           {R"("")", "False {}"},
           {"null", "False {}"}}) {
    const Conversation conversation = parse_conversation(
        R"([{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": )" + given + "}}]}]");
    EXPECT_EQ(format.write(conversation.messages).str(), "f " + written);
  }
}

// The answers are those of Python's `decode(errors="replace")` and JavaScript's `toWellFormed`.
TEST(Messages, RepairACharacterThatWasCutInTwo) {
  EXPECT_EQ(repair_json(R"("\ud83d \uDE00\ud83d\ud83d\ude00 \\ud83d \u00e9\ud83)"),
            R"("\ufffd \ufffd\ufffd\ud83d\ude00 \\ud83d \u00e9\ud83)");
  EXPECT_EQ(repair_json("\"a\xF0\x9F\x98\" \x80é"), "\"a\uFFFD\" \uFFFDé");

  const std::vector<Message> parsed = parse_conversation(R"([{"role": "user", "content": "a\ud83d"},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"b\": \"\\ud83d )"
                                                         "\xC3"
                                                         R"(\"}"}}]}, {"role": "tool", "content": "c)"
                                                         "\xE2\x82\"}]")
                                          .messages;
  const std::vector<Message> built{{Role::user, "a\uFFFD"},
                                   {.role = Role::assistant, .tool_calls = {{"f", "{\"b\": \"\\ud83d \xC3\"}"}}},
                                   {Role::tool, "c\xE2\x82"}};
  Chat chat(small_llm(), {.history = {built[0], built[1]}});
  chat.add(built[2]);
  EXPECT_EQ(chat.messages().back().content, "c\uFFFD");
  for (const auto& messages : {parsed, built, messages_in(chat)}) {
    EXPECT_EQ(chat.format().write(messages, {}, PromptEnd::closed).str(),
              "<|im_start|>user\na\uFFFD<|im_end|>\n<|im_start|>assistant\n<tool_call>\n"
              "{\"name\": \"f\", \"arguments\": {\"b\": \"\uFFFD \uFFFD\"}}\n</tool_call><|im_end|>\n"
              "<|im_start|>tool\nc\uFFFD<|im_end|>\n");
  }
}

TEST(Messages, CountAllTheirBytesTowardsTheLimit) {
  std::vector<Message> messages{{Role::assistant, "a", "bb", {{"ccc", "dddd", "e"}}, "ff", "g"}};
  EXPECT_EQ(prompt_bytes(messages, {.tools = "[]", .variables = "{ }"}), 19);
  messages[0].tool_calls[0].arguments.resize(detail::max_text_bytes);
  EXPECT_THAT([&] { ChatFormat(small_tokenizer(), "chatml").write(messages); },
              fails(ErrorCode::bad_argument, "bytes, and the limit is"));
}

}  // namespace
}  // namespace chaku::test
