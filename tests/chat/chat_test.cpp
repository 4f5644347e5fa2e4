#include "chaku/chat/chat.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/real_model.hpp"
#include "support/small_llm.hpp"

namespace chaku::test {
namespace {

using testing::ElementsAre;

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
  const std::string words = "ok<|eot_id|>no";
  EXPECT_EQ(Chat(small_llm(), {.format = "llama3"}).reply("U", {}, saying({words.begin(), words.end()})).text, "ok");
}

TEST(Chat, FollowsATemplateThatRewritesEarlierReplies) {
  const LanguageModel llm = small_llm(small_tokenizer(chatml_template("m.content.split('</think>')[-1].lstrip()")));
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

TEST(Chat, RefusesMegabytesByTheirSizeUnlessTheyAreAnOldTurnThatMayGo) {
  const LanguageModel llm = small_llm();
  const std::string huge(2 << 20, 'x');
  const auto by_size = fails(ErrorCode::context_full, "32 bytes for each token");
  EXPECT_THAT([&] { llm.generate(huge); }, by_size);
  for (const bool drop_oldest : {false, true}) {
    Chat chat(llm, {.drop_oldest = drop_oldest});
    EXPECT_THAT([&] { chat.reply(huge); }, by_size);
    EXPECT_TRUE(chat.messages().empty());
  }
  const std::vector<Message> history{{Role::user, huge.substr(0, (1 << 20) + 1)}, {Role::assistant, "A"}};
  EXPECT_THAT([&] { Chat(llm, {.history = history}).reply("U"); }, by_size);
  EXPECT_EQ(Chat(llm, {.history = history, .drop_oldest = true}).reply("U", {}, saying({'B'})).dropped_messages, 2);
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

TEST(Chat, AFileWithTheFirstVersionOfTheNoteStillOpens) {
  const auto path = std::filesystem::path(CHAKU_SOURCE_DIR) / "tests/chat/version1-chat.session";
  Chat old = Chat::restore(small_llm(small_tokenizer()), path, {.format = "chatml"});
  EXPECT_THAT(messages_in(old), ElementsAre(Message{Role::system, "S"}, Message{Role::user, "naïve \"U\""},
                                            Message{Role::assistant, "ab"}));
  const int held = old.session().size();  // its "ab" is two tokens, as the model chose them
  EXPECT_EQ(old.reply("V", {}, saying({small_end})).usage.cached_tokens, held);
}

TEST(Chat, AFileWithTheSecondVersionOfTheNoteStillOpens) {
  const Tokenizer tokenizer = tokenizer_with(
      {"<think>", "</think>", "<tool_call>", "</tool_call>"}, false,
      "{{ tools|tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
      "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
      "{% for call in m.tool_calls %}<tool_call>{{ call.function|tojson }}</tool_call>{% endfor %}<|im_end|>"
      "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}");
  const auto path = std::filesystem::path(CHAKU_SOURCE_DIR) / "tests/chat/version2-chat.session";
  Chat old = Chat::restore(small_llm(tokenizer), path, {.prompt = {.tools = R"([{"name": "f"}])"}});
  const std::vector<Message> saved{
      {.content = "naïve", .source = R"({"role": "user", "content": "naïve", "z": 1})"},
      {.role = Role::assistant, .reasoning = "r", .tool_calls = {{"f", R"({"z": 1})", "fkRFGsgzD"}}},
      {.role = Role::tool, .content = "3", .tool_call_id = "fkRFGsgzD", .name = "f"},
      {Role::assistant, "ab"}};
  EXPECT_EQ(messages_in(old), saved);
  EXPECT_EQ(old.reply("V", {}, saying({small_end})).usage.cached_tokens, 103);  // with "ab" as the model's two tokens

  // A call that has no id gets the one that it got then.
  old.assign({saved.front()});
  const Reply call = old.respond({}, saying(spelled(tokenizer, R"(${<tool_call>}{"name": "f"})")));
  EXPECT_EQ(call.message.tool_calls.at(0).id, "fkRFGsgzD");
}

TEST(Chat, RefusesAFileThatHoldsNoSoundConversation) {
  const LanguageModel llm = small_llm();
  const TempFolder folder;
  for (const auto& [note, words] : {std::pair("mine", "no conversation"),
                                    {R"({"chat":3,"messages":[]})", "no conversation"},
                                    {R"({"chat":1,"prompt":""})", "malformed"},
                                    {R"({"chat":2,"messages":[],"sampled":[0]})", "not consistent"}}) {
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
  // The time is quadratic in the allocations, and one byte's piece is read as any other's.
  Json few_pieces = small_tokenizer_json();
  for (int byte = 1; byte < 256; ++byte) few_pieces["model"]["vocab"].erase(detail::byte_piece(byte));
  write_file(folder / "tokenizer.json", few_pieces.dump());
  write_file(folder / "tokenizer_config.json",
             R"({"chat_template": [{"name": "default", "template": "{{ messages|map(attribute='content')|join }}"}]})");
  for_each_failed_allocation([&] { Tokenizer::load(folder.path()); });

  write_file(folder / "tokenizer.json", small_tokenizer_json().dump());
  const LanguageModel llm = small_llm(Tokenizer::load(folder.path()));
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
