#include "chaku/text/chat.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/real_model.hpp"
#include "support/toy_model.hpp"
#include "text/small_tokenizer.hpp"

namespace chaku::test {
namespace {

using testing::ElementsAre;

TEST(ChatFormat, EqualsApplyChatTemplate) {
  REQUIRE_PATH(generated("tokenizers"));
  const Json variants = read_json_file(generated("tokenizers/chats.json"));
  ASSERT_EQ(variants.size(), 14);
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

TEST(ChatFormat, NeverGuesses) {
  for (const char* source : {"", "{{ '<start_of_turn>' + message['content'] }}",
                             "{{ '<|im_start|>user<|im_sep|>' + message['content'] + '<|im_end|>' }}",
                             "{{ '<|user|>\n' + message['content'] + '<|end|>\n<|assistant|>\n' }}",
                             "{{ 'Cutting Knowledge Date: 2023<|end_header_id|>\n\n<|eot_id|>' }}",
                             "{% set system_message = 'Today is ' + today %}[INST] [/INST]"}) {
    EXPECT_THAT([&] { ChatFormat{small_tokenizer(source)}; }, fails(ErrorCode::unsupported, "Name a format (chatml"));
  }
  EXPECT_THAT([] { ChatFormat(small_tokenizer(), "alpaca"); }, fails(ErrorCode::bad_argument, "\"alpaca\""));
}

TEST(ChatFormat, ReadsFilesAsWindowsSavesThem) {
  const std::string source = "{{ '<|im_start|>system\nab\nb<|im_end|>\n' }}";
  const TempFolder folder;
  write_file(folder / "tokenizer.json", "\uFEFF" + detail::replace_all(small_tokenizer_json().dump(1), "\n", "\r\n"));
  write_file(folder / "chat_template.jinja", "\uFEFF" + detail::replace_all(source, "\n", "\r\n"));
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  EXPECT_EQ(tokenizer.decode(ChatFormat(tokenizer).encode({})), "system\nab\nb\nassistant\n");
}

constexpr Token config_end = 264;  // an end token that only the model's config names
constexpr Token no_text = 265;     // a logit that the tokenizer has no token for

LanguageModel small_llm(const Tokenizer& tokenizer = small_tokenizer("{{ '<|im_start|>' + role + '<|im_end|>' }}")) {
  Config config = toy_config();
  config.shape.vocab = no_text + 1;
  config.end_tokens = {config_end};
  return {toy_model({.config = config}), tokenizer};
}

/// Options under which a model chooses just these tokens, once.
TextOptions saying(const Tokens& script, const std::vector<std::string>& stop = {}) {
  const auto force = [script, next = std::make_shared<std::size_t>()](std::span<const Token>, std::span<float> logits) {
    std::ranges::fill(logits, -std::numeric_limits<float>::infinity());
    logits[script.at((*next)++)] = 0;
  };
  return {.generation = {.max_tokens = static_cast<int>(script.size()), .edit_logits = force}, .stop = stop};
}

std::string text_of(const LanguageModel& llm, const Chat& chat) {
  return llm.tokenizer().decode(chat.session().tokens(), {.special = true});
}

std::vector<Message> messages_in(const Chat& chat) { return {chat.messages().begin(), chat.messages().end()}; }

/// Sampled letters, so that a reply depends on the whole cache.
TextOptions some_letters() {
  const auto mask = [](std::span<const Token>, std::span<float> logits) {
    std::ranges::fill(logits.first('c'), -std::numeric_limits<float>::infinity());
    std::ranges::fill(logits.subspan('z'), -std::numeric_limits<float>::infinity());
  };
  return {.generation = {.max_tokens = 12, .sampling = {.temperature = 1}, .edit_logits = mask}};
}

TEST(LanguageModel, EndsAtAnyEndToken) {
  const LanguageModel llm = small_llm();
  for (const Token end : Tokens{config_end, small_eos, small_end}) {
    const Completion result = llm.generate("a", {}, saying({small_mark, no_text, small_b, end, small_a}));
    EXPECT_EQ(result.text, " b");
    EXPECT_THAT(result.tokens, ElementsAre(small_mark, no_text, small_b, end));
    EXPECT_EQ(result.stop_reason, StopReason::end_token);
  }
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

TEST(Chat, HoldsWhatItsFormatWritesAndComputesOnlyTheNewTokens) {
  const LanguageModel llm = small_llm();
  for (const char* name : {"chatml", "llama2", "mistral", "llama3", "zephyr"}) {
    Chat chat(llm, {.system = "S", .format = name});
    const bool has_space = name == std::string("llama2") || name == std::string("mistral");
    // Encoding this reply's text would give one token for "ab", and lose the cache from there on.
    const Tokens reply = joined(Tokens(has_space, small_mark), Tokens{small_a, small_b, small_eos});
    for (const char* message : {"U", "</s><|im_end|>", "W"}) {
      const Tokens before = tokens_of(chat.session());
      std::vector<Message> messages = messages_in(chat);
      messages.push_back({Role::user, message});
      std::size_t cached = std::numeric_limits<std::size_t>::max();
      TextOptions options = saying(reply);
      options.generation.cancel = [&] {
        cached = std::min<std::size_t>(cached, chat.session().computed());
        return false;
      };
      EXPECT_EQ(chat.reply(message, {}, options).text, "ab");
      EXPECT_EQ(cached, before.size()) << name;
      EXPECT_TRUE(std::ranges::equal(chat.session().tokens().first(before.size()), before)) << name;

      Tokens expected =
          joined(ChatFormat(llm.tokenizer(), name).encode(messages), std::span(reply).first(reply.size() - 1));
      Tokens held = tokens_of(chat.session());
      for (Tokens* tokens : {&expected, &held}) {
        for (auto at = tokens->begin(); (at = std::find(at, tokens->end(), small_ab)) != tokens->end();) {
          *at = small_b;
          at = tokens->insert(at, small_a);
        }
      }
      EXPECT_EQ(held, expected) << name;
    }
    Session session = chat.session();
    EXPECT_TRUE(is_like_fresh(session));
  }
}

TEST(Chat, KeepsNoStopStringOrHalfCharacterInItsCache) {
  // Token 263 is a letter and half of an "é", as byte-level vocabularies have them.
  Json json = Json::parse(R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
                              "model": {"vocab": {"ab": 259, "aÃ": 263}, "merges": []}})");
  for (int byte = 0; byte < 256; ++byte)
    json["model"]["vocab"][detail::bytes_to_letters(std::string(1, static_cast<char>(byte)))] = byte;
  const LanguageModel llm = small_llm(tokenizer_of({{"tokenizer.json", json.dump()}}));
  const auto lines = [](std::span<const Message> messages) {
    ChatPrompt prompt;
    for (const Message& message : messages) prompt.text(message.content).markup(";");
    return prompt;
  };
  Chat chat(llm, {.formatter = lines});
  chat.reply("1", {}, saying({'x', small_ab, 'c'}, {"bc"}));
  chat.reply("2", {}, saying({'y', 263}));
  chat.reply("3", {}, saying({263, 0xA9, config_end}));
  EXPECT_EQ(text_of(llm, chat), "1;xa;2;ya\uFFFD;3;aé");
}

TEST(Chat, EndsAtAnEndOfTurnThatTheModelMustSpellOut) {
  const std::string spelled = "ok<|eot_id|>no";
  EXPECT_EQ(Chat(small_llm(), {.format = "llama3"}).reply("U", {}, saying({spelled.begin(), spelled.end()})).text,
            "ok");
}

TEST(Chat, FollowsATemplateThatRewritesEarlierReplies) {
  const LanguageModel llm =
      small_llm(small_tokenizer("{{ '<|im_start|>' + content.split('</think>')[-1] + '<|im_end|>' }}"));
  Chat chat(llm);
  const std::string reply = "hm</think>\nA";
  chat.reply("U", {}, saying({reply.begin(), reply.end()}));
  chat.reply("V", {}, saying({'B'}));
  EXPECT_EQ(chat.messages()[1].content, reply);
  EXPECT_THAT(text_of(llm, chat), testing::HasSubstr("assistant\nA<|im_end|>\n<|im_start|>user\nV"));
}

TEST(Chat, ReportsAFullContextAndCutsNothing) {
  Chat chat(small_llm(), {.session = {.context = 30}});
  EXPECT_THAT([&] { chat.reply(std::string(30, 'x')); }, fails(ErrorCode::context_full, "do not fit in 30"));
  EXPECT_TRUE(chat.messages().empty());
  const Completion reply = chat.reply("U", {}, some_letters());
  EXPECT_EQ(reply.stop_reason, StopReason::context_full);
  EXPECT_THAT([&] { chat.reply("V"); }, fails(ErrorCode::context_full, "context is full"));
  EXPECT_THAT(messages_in(chat), ElementsAre(Message{Role::user, "U"}, Message{Role::assistant, reply.text}));
  EXPECT_EQ(chat.session().size(), 30);
}

TEST(Chat, GoesOnAfterACancelAtAnyMoment) {
  const LanguageModel llm = small_llm();
  for (int polls = 0; polls < 30; ++polls) {
    Chat chat(llm, {.session = {.chunk = 8}});
    TextOptions options = some_letters();
    options.generation.cancel = [left = polls]() mutable { return left-- <= 0; };
    std::string shown;
    EXPECT_EQ(chat.reply(
                      "U", [&](std::string_view text) { shown += text; }, options)
                  .stop_reason,
              StopReason::cancelled);
    Chat fresh(llm, {.history = {{Role::user, "U"}, {Role::assistant, shown}}});
    EXPECT_EQ(chat.reply("V", {}, some_letters()).text, fresh.reply("V", {}, some_letters()).text);
    EXPECT_EQ(tokens_of(chat.session()), tokens_of(fresh.session()));
    EXPECT_EQ(messages_in(chat), messages_in(fresh));
  }
}

TEST(Chat, IsAsItWasAfterAnException) {
  Chat chat(small_llm());
  chat.reply("U", {}, some_letters());
  Chat untouched = chat;
  const auto refuse = [](std::string_view) { throw std::logic_error("no"); };
  EXPECT_THROW(chat.reply("V", refuse, some_letters()), std::logic_error);
  EXPECT_THAT([&] { chat.reply("caf\xE9"); }, fails(ErrorCode::bad_argument, "the message is not UTF-8"));
  EXPECT_THAT([&] { chat.reply("V", {}, {.stop = {"\xE9"}}); },
              fails(ErrorCode::bad_argument, "stop string is not UTF-8"));
  EXPECT_EQ(messages_in(chat), messages_in(untouched));
  EXPECT_EQ(chat.reply("W", {}, some_letters()).text, untouched.reply("W", {}, some_letters()).text);
  EXPECT_EQ(tokens_of(chat.session()), tokens_of(untouched.session()));
}

TEST(Chat, GoesOnFromAFileAsIfNeverSaved) {
  const LanguageModel llm = small_llm();
  const TempFolder folder;
  Chat chat(llm, {.system = "S"});
  chat.reply("naïve \"U\"\r\n", {}, saying({small_a, small_b, small_ab}, {"bab"}));
  chat.save(folder / "chat");
  Chat restored = Chat::restore(llm, folder / "chat");
  EXPECT_EQ(messages_in(restored), messages_in(chat));
  EXPECT_EQ(restored.session().computed(), chat.session().computed());
  EXPECT_EQ(restored.reply("V", {}, some_letters()).text, chat.reply("V", {}, some_letters()).text);
  EXPECT_EQ(tokens_of(restored.session()), tokens_of(chat.session()));

  Chat changed = Chat::restore(llm, folder / "chat", {.system = "T", .format = "mistral"});
  changed.reply("V", {}, saying({small_eos}));
  EXPECT_EQ(text_of(llm, changed), "<s> [INST] T\n\nnaïve \"U\"\r\n [/INST] a</s>[INST] V [/INST]");
}

TEST(Chat, RefusesAFileThatHoldsNoSoundConversation) {
  const LanguageModel llm = small_llm();
  const TempFolder folder;
  for (const auto& [note, words] : {std::pair("mine", "no conversation"),
                                    {R"({"chat":1})", "malformed"},
                                    {R"({"chat":1,"messages":[],"prompt":"x","reply_bytes":0})", "not consistent"}}) {
    save_session(Session(llm.model()), folder / "chat", note);
    const auto restore = [&] { Chat::restore(llm, folder / "chat"); };
    EXPECT_THAT(restore, fails(ErrorCode::bad_file, words));
  }
}

TEST(RealModel, ChatsAsTransformersDoes) {
  REQUIRE_PATH(real_model_folder());
  REQUIRE_PATH(shared_data("reference"));
  const Json reference = read_json_file(shared_data("reference/smollm2-135m-instruct.json"))["cases"][3];
  std::vector<Message> history = messages_of(reference["chat"]);
  const std::string question = history.back().content;
  history.pop_back();
  const auto llm = LanguageModel::load(real_model_name);
  Chat chat(llm, {.history = history});
  const Completion reply = chat.reply(question, {}, {.generation = {.max_tokens = 13}});
  EXPECT_EQ(reply.tokens, Tokens(reference["greedy_ids"].begin(), reference["greedy_ids"].begin() + 13));
  EXPECT_EQ(reply.text, "The sky is blue because of a process called Rayleigh scattering.");
  EXPECT_EQ(tokens_of(chat.session()), joined(reference["ids"], reply.tokens));
}

TEST(ChatCallbacks, ACopyOrASaveDuringAReplyHoldsTheConversationBeforeIt) {
  const LanguageModel llm = small_llm();
  const TempFolder folder;
  const TextOptions brief{.generation = {.max_tokens = 4}};
  Chat chat(llm);
  chat.reply("a", {}, brief);
  Chat before = chat;
  std::vector<Chat> copies;
  TextOptions options = brief;
  options.generation.cancel = [&] {
    copies.push_back(chat);
    chat.save(folder / "talk");
    copies.push_back(Chat::restore(llm, folder / "talk"));
    EXPECT_THAT([&] { chat.reply("b"); }, fails(ErrorCode::bad_argument, "cannot change the chat"));
    EXPECT_THAT([&] { chat = before; }, fails(ErrorCode::bad_argument, "cannot change the chat"));
    return false;
  };
  chat.reply("b", {}, options);
  before.reply("ab", {}, brief);
  ASSERT_GT(copies.size(), 6);
  for (Chat& copy : copies) {
    copy.reply("ab", {}, brief);
    ASSERT_EQ(tokens_of(copy.session()), tokens_of(before.session()));
    ASSERT_EQ(copy.messages().size(), 4);
  }
}

TEST(ChatAllocations, AFailedOneAnywhereIsBadAllocAndLosesNothing) {
  const TempFolder folder;
  write_file(folder / "tokenizer.json", small_tokenizer_json().dump());
  write_file(folder / "tokenizer_config.json",
             R"({"chat_template": [{"name": "default", "template": "<|im_start|><|im_end|>"}]})");
  std::optional<Tokenizer> tokenizer;
  for_each_failed_allocation([&] { tokenizer = Tokenizer::load(folder.path()); });

  const LanguageModel llm = small_llm(*tokenizer);
  const TextOptions brief{.generation = {.max_tokens = 4}};
  Chat chat(llm);
  Chat other(llm, {.system = "another conversation"});
  chat.reply("a", {}, brief);
  chat.save(folder / "talk");
  const std::string file = read_file(folder / "talk");
  const Tokens tokens = tokens_of(chat.session());
  const auto is_as_it_was = [&] {
    ASSERT_EQ(tokens_of(chat.session()), tokens);
    ASSERT_EQ(chat.messages().size(), 2);
    ASSERT_EQ(read_file(folder / "talk"), file);
    ASSERT_EQ(names_in(folder.path()).size(), 3);
  };
  for_each_failed_allocation([&] { chat.save(folder / "talk"); }, is_as_it_was);
  for_each_failed_allocation([&] { chat = Chat::restore(llm, folder / "talk"); }, is_as_it_was);
  for_each_failed_allocation([&] { other.reply("b", {}, brief); }, [&] { ASSERT_EQ(other.session().size(), 0); });
  for_each_failed_allocation([&] { chat = other; }, is_as_it_was);
  EXPECT_EQ(chat.messages().size(), 3);
}

}  // namespace
}  // namespace chaku::test
