// A chat as a list of messages: editing, sharing, resuming, dropping, and tools.
#include <gmock/gmock.h>

#include <random>
#include <string>
#include <vector>

#include "support/errors.hpp"
#include "support/small_llm.hpp"
#include "support/windowed_model.hpp"

namespace chaku::test {
namespace {

using testing::ElementsAre;

TEST(Chat, SharesAPrefilledSystemMessage) {
  const LanguageModel llm = small_llm();
  for (const char* name : {"chatml", "llama2", "mistral", "llama3", "zephyr"}) {
    const ChatOptions options{.system = std::string(40, 's'), .format = name};
    Chat shared(llm, options);
    const Usage prefix = shared.prefill();
    EXPECT_GT(prefix.prompt_tokens, 40) << name;
    EXPECT_EQ(shared.prefill().cached_tokens, prefix.prompt_tokens);
    const Reply reply = Chat(shared).reply("U", {}, some_letters());
    EXPECT_EQ(reply.usage.cached_tokens, prefix.prompt_tokens) << name;
    EXPECT_EQ(reply.text, Chat(llm, options).reply("U", {}, some_letters()).text);

    shared.add({Role::user, "U"});
    EXPECT_EQ(shared.prefill().prompt_tokens, reply.usage.prompt_tokens);
    EXPECT_EQ(shared.respond({}, some_letters()).usage.cached_tokens, reply.usage.prompt_tokens);
  }
}

TEST(Chat, AfterAnyEditsRepliesAsANewChatWouldAndKeepsTheSharedPrefix) {
  const LanguageModel llm = small_llm();
  std::mt19937 bits(1);
  Chat chat(llm);
  for (int round = 0; round < 60; ++round) {
    std::vector<Message> messages = messages_in(chat);
    const std::string words(bits() % 4, static_cast<char>('c' + bits() % 3));
    const unsigned edit = messages.empty() ? 0 : bits() % 6;
    if (edit == 1) messages[bits() % messages.size()].content += words;
    if (edit == 2) messages.erase(messages.begin() + bits() % messages.size());
    chat.assign(messages);
    if (edit == 3) chat.undo();
    if (edit != 4) chat.add({Role::user, words});
    const Tokens before = tokens_of(chat.session());
    const int computed = chat.session().computed();
    TextOptions options = some_letters();
    options.generation.sampling.seed = round;
    options.generation.max_tokens = 3;
    const Reply reply = chat.regenerate({}, options);

    Chat fresh(llm, {.history = {chat.messages().begin(), chat.messages().end() - 1}});
    ASSERT_EQ(fresh.respond({}, options).text, reply.text);
    const Tokens prompt = chat.format().encode(chat.messages().first(chat.messages().size() - 1));
    const int shared = static_cast<int>(std::ranges::mismatch(prompt, before).in1 - prompt.begin());
    ASSERT_EQ(reply.usage.prompt_tokens, prompt.size());
    // The last token is computed again, unless a checkpoint has kept its hidden state.
    ASSERT_GE(reply.usage.cached_tokens, std::min({shared, computed, reply.usage.prompt_tokens - 1}));
    ASSERT_LE(reply.usage.cached_tokens, std::min(shared, computed));
    ASSERT_EQ(reply.usage.new_tokens, 3);
  }
}

TEST(Chat, KeepsTheModelsOwnTokensThroughEditsAndFilesButNoOthers) {
  const LanguageModel llm = small_llm();
  const TempFolder folder;
  Chat chat(llm);
  chat.reply("U", {}, saying({small_a, small_b, small_end}));  // the tokenizer makes one token of "ab"
  const int first_turn = chat.session().size();
  chat.reply("V", {}, some_letters());
  chat.save(folder / "talk");
  Chat restored = Chat::restore(llm, folder / "talk");
  ASSERT_TRUE(restored.undo());
  EXPECT_GT(restored.reply("W", {}, some_letters()).usage.cached_tokens, first_turn);

  Chat prefilled(llm, {.history = {{Role::user, "U"}, {Role::assistant, "a"}}});
  prefilled.resume({}, saying({small_end}));
  prefilled.assign({{Role::user, "U"}, {Role::assistant, "ab"}});
  prefilled.resume({}, saying({small_end}));
  EXPECT_EQ(prefilled.session().tokens().back(), small_ab);
}

TEST(Chat, TakesBackATurnThatWasCancelledBeforeItsFirstToken) {
  Chat chat(small_llm(), {.system = "S"});
  EXPECT_EQ(chat.reply("U", {}, {.generation = {.cancel = [] { return true; }}}).stop_reason, StopReason::cancelled);
  EXPECT_TRUE(chat.undo());
  EXPECT_THAT(messages_in(chat), ElementsAre(Message{Role::system, "S"}));
  EXPECT_FALSE(chat.undo());
  EXPECT_THAT([&] { chat.prefill([] { return true; }); }, fails(ErrorCode::cancelled, ""));
}

TEST(Chat, ResumesAReplyAsIfItHadNeverStopped) {
  const LanguageModel llm = small_llm();
  const std::string whole = Chat(llm).reply("U", {}, some_letters()).text;
  for (const int first : {0, 1, 7}) {
    Chat chat(llm);
    TextOptions options = some_letters();
    options.generation.max_tokens = first;
    chat.reply("U", {}, options);
    options.generation.max_tokens = 12 - first;
    const Reply rest = chat.resume({}, options);
    EXPECT_EQ(rest.text, whole.substr(first));
    EXPECT_EQ(rest.usage.cached_tokens, first == 0 ? 0 : rest.usage.prompt_tokens - 1);
    EXPECT_THAT(messages_in(chat), ElementsAre(Message{Role::user, "U"}, Message{Role::assistant, whole}));
  }
  Chat trimming(small_llm(small_tokenizer(chatml_template("m.content|trim"))), {.history = {{Role::assistant, "So "}}});
  EXPECT_EQ(trimming.resume({}, saying({' ', 'x', 0xC3})).message.content, "So x\uFFFD");
  EXPECT_EQ(trimming.resume({}, saying({0xC3, 0xA9})).message.content, "So xé");
}

TEST(Chat, DropsTheOldestTurnsToFitIfAsked) {
  Chat chat(small_llm(), {.system = "S", .session = {.context = 200}, .drop_oldest = true});
  int drops = 0;
  for (int turn = 0; turn < 20; ++turn) {
    const std::size_t before = chat.messages().size();
    const Reply reply = chat.reply(std::to_string(turn), {}, some_letters());
    ASSERT_EQ(reply.stop_reason, StopReason::max_tokens);
    ASSERT_EQ(chat.messages().size(), before + 2 - reply.dropped_messages);
    ASSERT_EQ(chat.messages()[0].content, "S");
    ASSERT_EQ(chat.messages()[1].content, std::to_string(turn + 1 - chat.messages().size() / 2));
    if (reply.dropped_messages == 0) continue;
    ++drops;
    EXPECT_THAT(reply.usage.prompt_tokens, testing::AllOf(testing::Le(100), testing::Gt(100 - 36)));  // a turn is 36
    EXPECT_GT(reply.usage.cached_tokens, 10);
  }
  EXPECT_THAT(drops, testing::AllOf(testing::Ge(4), testing::Le(6)));
  const std::vector<Message> before = messages_in(chat);
  EXPECT_THAT([&] { chat.reply(std::string(200, 'x')); }, fails(ErrorCode::context_full, "do not fit"));
  EXPECT_EQ(messages_in(chat), before);
}

TEST(Chat, CallsAToolWithReasoningAndComputesNoneOfThatAgain) {
  const std::string source =
      "{{ tools|tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
      "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}"
      "{% for call in m.tool_calls %}<tool_call>{{ call.function|tojson }}</tool_call>{% endfor %}<|im_end|>{% endfor "
      "%}"
      "{% if add_generation_prompt %}<|im_start|>assistant\n{{ '<think>\n' if enable_thinking }}{% endif %}";
  const Tokenizer tokenizer = tokenizer_with({"<think>", "</think>", "<tool_call>", "</tool_call>"}, false, source);
  const LanguageModel llm = small_llm(tokenizer);
  const ChatOptions options{.prompt = {.tools = R"([{"name": "f"}])", .think = true}};
  Chat chat(llm, options);
  chat.reply("U", {}, saying(spelled(tokenizer, "I ab")));
  std::string reasoning;
  const Reply call = chat.resume(
      {.reasoning = [&](std::string_view text) { reasoning += text; }},
      saying(spelled(tokenizer,
                     "le\n${</think>}\n\n${<tool_call>}{\"name\": \"f\", \"arguments\": {\"z\": 1, \"a\": 2}}"
                     "${</tool_call>}${<|im_end|>}")));
  EXPECT_EQ(reasoning, "le");
  EXPECT_EQ(call.usage.cached_tokens, call.usage.prompt_tokens - 1);
  EXPECT_EQ(call.message.reasoning, "I able");
  EXPECT_EQ(call.message.content, "");
  ASSERT_EQ(call.message.tool_calls.size(), 1);
  EXPECT_EQ(call.message.tool_calls[0].arguments, R"({"z": 1, "a": 2})");

  chat.add({.role = Role::tool, .content = "3", .tool_call_id = call.message.tool_calls[0].id});
  const TempFolder folder;
  chat.save(folder / "talk");
  Chat restored = Chat::restore(llm, folder / "talk", options);
  EXPECT_EQ(messages_in(restored), messages_in(chat));
  restored.set_prompt_options({.tools = options.prompt.tools, .think = false});
  const Reply answer = restored.respond({}, saying({'3', small_end}));
  EXPECT_EQ(answer.usage.cached_tokens, chat.session().size());
  EXPECT_EQ(answer.message, (Message{Role::assistant, "3"}));
}

TEST(WindowedChat, KeepsItsCacheFromTurnToTurnAndResumesFromACheckpointAfterALongUndo) {
  const LanguageModel llm = small_llm();
  if (llm.model().runtime().backend() == "eigen") GTEST_SKIP() << "needs a tuned back end";
  const Model model = windowed_model({8, 0}, llm.model().config());
  Chat chat({model, llm.tokenizer()});
  Chat whole({keeping_every_page(model), llm.tokenizer()});
  TextOptions options = some_letters();
  options.generation.log_probabilities = true;
  const auto cached_by_each = [&](const std::string& message) {
    const Reply reply = chat.reply(message, {}, options);
    const Reply expected = whole.reply(message, {}, options);
    EXPECT_EQ(reply.log_probabilities, expected.log_probabilities);
    return std::pair(reply.usage.cached_tokens, expected.usage.cached_tokens);
  };
  cached_by_each("x");
  cached_by_each(std::string(140, 'y'));
  EXPECT_GT(chat.session().cache(0).first_kept(), 0);
  const int held = chat.session().computed();
  EXPECT_THAT(cached_by_each("z"), testing::Pair(held, held));
  for (Chat* each : {&chat, &chat, &whole, &whole}) each->undo();
  EXPECT_THAT(cached_by_each("w"), testing::Pair(33, 40));  // the first reply's end, and the next message's start
}

}  // namespace
}  // namespace chaku::test
