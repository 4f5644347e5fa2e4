// On models whose state cannot be cut back, a chat computes only what is new, and gives the same bits as a fresh one.
#include <gtest/gtest.h>

#include <cstdint>
#include <new>
#include <string>
#include <vector>

#include "chaku/engine.hpp"
#include "support/small_llm.hpp"
#include "support/windowed_model.hpp"

namespace chaku::test {
namespace {

/// As reasoning models' templates do, it opens a reply with words that it later leaves out.
constexpr const char* rewriting_template =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n>";

LanguageModel checkpointed_llm(bool is_recurrent, bool rewrites) {
  if (!is_recurrent) {
    const Tokenizer tokenizer = small_tokenizer(rewrites ? rewriting_template : chatml_template());
    Config config = toy_config();
    config.shape.vocab = tokenizer.size();
    config.context = 2048;
    return {windowed_model({8, 0}, config), tokenizer};
  }
  const std::filesystem::path folder = committed("lfm2_chat");
  const std::string source = rewrites ? rewriting_template : read_file(folder / "chat_template.jinja");
  return {load(folder), tokenizer_of({{"tokenizer.json", read_file(folder / "tokenizer.json")},
                                      {"tokenizer_config.json", read_file(folder / "tokenizer_config.json")},
                                      {"chat_template.jinja", source}})};
}

/// A letter is a token, and each message and reply is longer than a sliding window can go back.
class ChatCheckpoints : public testing::TestWithParam<bool> {
 protected:
  static constexpr int length = 150;
  static constexpr int markup = 24;  ///< the most tokens around one message and the opening of its reply

  void SetUp() override {
    if (llm.model().runtime().backend() == "eigen") GTEST_SKIP() << "needs a tuned back end";
  }

  static std::string words(char letter) { return std::string(length, letter); }

  /// Sampled letters, with their log-probabilities, which show any change to a bit of the logits.
  TextOptions letters(std::uint64_t seed = 0, int count = length) const {
    GenerateOptions options{
        .max_tokens = count, .sampling = {.temperature = 1, .seed = seed}, .log_probabilities = true};
    for (char letter = 'c'; letter < 'z'; ++letter) {
      options.logit_bias[llm.tokenizer().encode({&letter, 1}).back()] = 100;
    }
    return {options};
  }

  /// Checks the last reply of `messages` against a fresh chat's, and returns how much of its prompt was computed.
  int computed_for(const Reply& reply, std::span<const Message> messages, std::uint64_t seed = 0) const {
    Chat fresh(llm, {.history = {messages.begin(), messages.end() - 1}});
    const Reply expected = fresh.respond({}, letters(seed));
    EXPECT_EQ(reply.text, expected.text);
    EXPECT_EQ(reply.log_probabilities, expected.log_probabilities);
    return reply.usage.prompt_tokens - reply.usage.cached_tokens;
  }

  int computed_by_turn(Chat& chat, const std::string& message) const {
    const Reply reply = chat.reply(message, {}, letters());
    return computed_for(reply, chat.messages());
  }

  int computed_by_request(Engine& engine, std::vector<Message>& messages) const {
    const Response response = engine.submit({Conversation{messages}, letters()}).get();
    messages.push_back(response.message);
    return computed_for(response, messages);
  }

  LanguageModel llm = checkpointed_llm(GetParam(), false);
};

TEST_P(ChatCheckpoints, ServeTheNextTurnAnotherTryAndEdits) {
  Chat chat(llm, {.system = words('s')});
  chat.reply(words('u'), {}, letters());
  EXPECT_LE(computed_by_turn(chat, words('v')), length + markup);
  const Reply again = chat.regenerate({}, letters(1));
  EXPECT_EQ(computed_for(again, chat.messages(), 1), 0);
  chat.undo();
  EXPECT_LE(computed_by_turn(chat, "w"), markup);
  while (chat.undo()) {
  }
  EXPECT_LE(computed_by_turn(chat, "x"), markup);
}

TEST_P(ChatCheckpoints, KeepTheSystemMessageThroughManyTurns) {
  Chat chat(llm, {.system = words('s')});
  for (int turn = 0; turn < 10; ++turn) chat.reply("u", {}, letters(0, 12));
  while (chat.undo()) {
  }
  EXPECT_LE(computed_by_turn(chat, "x"), markup);
}

TEST_P(ChatCheckpoints, ServeATemplateThatRewritesTheLastReply) {
  llm = checkpointed_llm(GetParam(), true);
  Chat chat(llm, {.system = words('s')});
  chat.reply(words('u'), {}, letters());
  EXPECT_LE(computed_by_turn(chat, "v"), length + 2 * markup);
}

TEST_P(ChatCheckpoints, GiveWayInAFullPoolAndOutlastAFailedTurn) {
  llm = checkpointed_llm(GetParam(), true);
  const SessionOptions roomy{.chunk = 16};
  for (const int pools : {1, 10}) {
    const CachePool pool(pools * peak_cache_bytes(llm.model(), 320, roomy));
    Chat chat(llm, {.system = words('s'), .session = {.chunk = 16, .pool = &pool}});
    for (int turn = 0; turn < 4; ++turn) chat.reply("u", {}, letters(0, 12));
    const Tokens before = tokens_of(chat.session());
    EXPECT_THROW(chat.reply(
                     "v", [](std::string_view) { throw std::bad_alloc(); }, letters()),
                 std::bad_alloc);
    EXPECT_EQ(tokens_of(chat.session()), before);
    if (pools > 1) {
      EXPECT_LE(computed_by_turn(chat, "w"), 12 + 2 * markup);
    }
  }
}

TEST_P(ChatCheckpoints, ASavedChatGoesOn) {
  const TempFolder folder;
  Chat chat(llm, {.system = words('s')});
  chat.reply(words('u'), {}, letters());
  chat.save(folder / "talk");
  Chat restored = Chat::restore(llm, folder / "talk");
  Chat edited = restored;
  EXPECT_LE(computed_by_turn(restored, "v"), markup);
  edited.undo();
  // A file holds the checkpoints of recurrent layers, but not the pages that a window has left behind.
  EXPECT_LE(computed_by_turn(edited, "w"), GetParam() ? markup : length + 2 * markup);
}

TEST_P(ChatCheckpoints, ServeConversationsThroughTheEngine) {
  llm = checkpointed_llm(GetParam(), true);
  Engine engine(llm);
  std::vector<Message> talk{{Role::system, words('s')}, {Role::user, words('u')}};
  EXPECT_GT(computed_by_request(engine, talk), 2 * length);
  talk.pop_back();
  EXPECT_EQ(computed_by_request(engine, talk), 0);
  talk.push_back({Role::user, words('v')});
  EXPECT_LE(computed_by_request(engine, talk), 2 * length + 2 * markup);  // with the rewritten reply
  talk.pop_back();
  talk.back().content = "w";
  EXPECT_LE(computed_by_request(engine, talk), markup);
  std::vector<Message> other{talk.front(), {Role::user, "x"}};
  EXPECT_LE(computed_by_request(engine, other), markup);
}

INSTANTIATE_TEST_SUITE_P(Models, ChatCheckpoints, testing::Bool(),
                         [](const auto& info) { return info.param ? "recurrent" : "windowed"; });

}  // namespace
}  // namespace chaku::test
