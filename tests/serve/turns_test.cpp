// No prompt is read twice by a hybrid model, with templates that rewrite replies, and old turns do not pile up.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "chaku/engine.hpp"
#include "support/delta_model.hpp"
#include "support/recurrent_model.hpp"
#include "support/small_llm.hpp"

namespace chaku::test {
namespace {

/// Like Qwen3.5's, it opens a reply's reasoning, or writes an empty one, keeps reasoning only since the user's last
/// message, and refuses a conversation that has none.
constexpr const char* reasoning_template =
    "{% set found = namespace(query=-1) %}"
    "{% for m in messages %}{% if m.role == 'user' %}{% set found.query = loop.index0 %}{% endif %}{% endfor %}"
    "{% if found.query < 0 %}{{ raise_exception('the user has said nothing') }}{% endif %}"
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}"
    "{% if m.role == 'assistant' and loop.index0 > found.query %}"
    "{{ '<think>\\n' + m.reasoning_content|default('') + '\\n</think>\\n\\n' }}{% endif %}"
    "{{ m.content|trim + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}"
    "{% if enable_thinking is false %}{{ '\\n</think>\\n\\n' }}{% endif %}{% endif %}";

/// `text` is a conversation that the client has written out.
enum class Door { chat, engine, text };

/// A client of a `Chat` or an `Engine`, on a model for which a letter is a token. It checks each reply against a
/// session that takes no checkpoint, and counts the tokens that the model computes.
class Talker {
 public:
  using Messages = std::vector<Message>;

  /// With a budget of `states`, the model has a state so large that the KV pages do not count, and replies are short.
  Talker(Door door, const std::string& source, bool thinks, int system_length = 150, int states = 0)
      : system{Role::system, std::string(system_length, 's')},
        door_(door),
        plain_(hybrid(tokenizer_with({"<think>", "</think>"}, false, source), states > 0)),
        counted_(counting(plain_.model(), computed_), plain_.tokenizer()),
        prompt_{.think = thinks},
        chat_(counted_, {.prompt = prompt_}),
        engine_(counted_, {.cache_memory = states > 0 ? states * state_bytes + state_bytes / 2 : 0}),
        reply_length_(states > 0 ? 12 : 70) {}

  static Message user(char letter, int length = 70) { return {Role::user, std::string(length, letter)}; }

  /// Adds the reply to `messages`. Returns how many of the prompt's tokens were computed that had been computed before.
  int ask(Messages& messages, std::uint64_t seed = 0, int max_tokens = 200) {
    const Tokens prompt = chat_.format().encode(messages, prompt_);
    const TextOptions options = reply_options(prompt, seed, max_tokens);
    int known = 0;
    for (const Tokens& text : seen_) known = std::max(known, detail::common_prefix(text, prompt));
    computed_ = 0;
    chat_.assign(messages);
    const Reply reply = door_ == Door::chat     ? chat_.respond({}, options)
                        : door_ == Door::engine ? engine_.submit({Conversation{messages, prompt_}, options}).get()
                                                : engine_.submit({prompt, options}).get();
    const Usage& usage = reply.usage;
    EXPECT_EQ(computed_, usage.prompt_tokens - usage.cached_tokens + usage.new_tokens - 1);
    if (checks_replies) {
      Session fresh = fresh_session(prompt);
      EXPECT_EQ(reply.log_probabilities, plain_.generate(fresh, {}, options).log_probabilities);
    }
    if (door_ == Door::chat) seen_.clear();
    seen_.push_back(joined(prompt, reply.tokens));
    messages.push_back(reply.message);
    std::string& content = messages.back().content;
    if (door_ == Door::text) content.erase(0, content.rfind('\n') + 1);
    if (drops_reasoning) messages.back().reasoning.clear();
    return known - usage.cached_tokens;
  }
  int ask_once(Messages messages, std::uint64_t seed = 0) { return ask(messages, seed); }
  int turn(Messages& messages, const Message& next) {
    messages.push_back(next);
    return ask(messages);
  }

  void save_and_restore() {
    const TempFolder folder;
    chat_.save(folder / "talk");
    chat_ = Chat::restore(counted_, folder / "talk", {.prompt = prompt_});
  }

  /// The memory that is held, in states of all layers, rounded down.
  std::size_t states_held() const {
    return (door_ == Door::chat ? chat_.session().cache_bytes() : engine_.stats().cache_bytes) / state_bytes;
  }

  const Message system;
  bool checks_replies = Runtime({.threads = 1}).backend() != "eigen";
  bool drops_reasoning = false;

 private:
  static constexpr std::size_t state_bytes = 4 << 20;

  struct Heavy : MovingAverage {
    std::unique_ptr<LayerState> make_state(CacheType /*type*/) const {
      return std::make_unique<RecurrentState>(state_bytes / sizeof(float));
    }
  };

  static LanguageModel hybrid(const Tokenizer& tokenizer, bool is_heavy) {
    Config config = toy_config();
    config.shape.vocab = tokenizer.size();
    config.context = 1 << 15;
    const Model model = toy_model({.config = config});
    if (is_heavy) return {model.with_layers({Heavy{{config.shape.hidden}}}), tokenizer};
    return {delta_model(model, {1, 2, 8, 8}), tokenizer};
  }

  /// It forks a session that has read the system message, which takes too long to read for each reply.
  Session fresh_session(const Tokens& prompt) {
    const Tokens start(prompt.begin(), prompt.begin() + std::min(system.content.size(), prompt.size() - 1));
    if (!start_ || tokens_of(*start_) != start) start_.emplace(plain_.model()).prefill(start);
    Session session = start_->fork();
    session.append(std::span(prompt).subspan(start.size()));
    return session;
  }

  /// Sampled letters, with an end to the reasoning if the prompt leaves that open, and an end token.
  TextOptions reply_options(const Tokens& prompt, std::uint64_t seed, int max_tokens) const {
    const Token open = plain_.tokenizer().find("<think>").value();
    Tokens script(reply_length_, 0);
    if (prompt.end()[-2] == open) std::ranges::copy(Tokens{'\n', open + 1, '\n', '\n'}, script.begin() + 3);
    script.back() = small_end;
    const auto mask = [script, start = prompt.size()](std::span<const Token> text, std::span<float> logits) {
      const Token forced = script.at(text.size() - start);
      std::ranges::fill(logits.first(forced != 0 ? forced : 'c'), -std::numeric_limits<float>::infinity());
      std::ranges::fill(logits.subspan(forced != 0 ? forced + 1 : 'z'), -std::numeric_limits<float>::infinity());
    };
    return {{.max_tokens = max_tokens,
             .sampling = {.temperature = 1, .seed = seed},
             .log_probabilities = true,
             .edit_logits = mask}};
  }

  Door door_;
  int computed_ = 0;
  LanguageModel plain_;
  LanguageModel counted_;
  PromptOptions prompt_;
  Chat chat_;
  Engine engine_;
  int reply_length_;
  std::vector<Tokens> seen_;
  std::optional<Session> start_;
};

constexpr int spare_tokens = 64;

void hold_a_conversation(Talker& talker) {
  Talker::Messages talk{talker.system};
  talker.turn(talk, Talker::user('A'));
  const Talker::Messages first(talk.begin(), talk.end() - 1);
  EXPECT_LE(talker.turn(talk, Talker::user('B')), spare_tokens) << "the next turn";
  talk.pop_back();
  EXPECT_EQ(talker.ask(talk, 1, 9), 0) << "another try, which is cut short";
  talker.drops_reasoning = true;
  EXPECT_LE(talker.turn(talk, Talker::user('C')), spare_tokens) << "the turn after that";
  talk.resize(talk.size() - 2);
  EXPECT_LE(talker.turn(talk, Talker::user('D')), spare_tokens) << "an edited message";
  for (int time = 0; time < 2; ++time) EXPECT_LE(talker.ask_once(first), spare_tokens) << "the first request again";
  EXPECT_LE(talker.ask_once({talker.system, Talker::user('E')}), spare_tokens) << "a new conversation";
}

TEST(Turns, ReadNoPromptTwice) {
  for (const Door door : {Door::chat, Door::engine, Door::text}) {
    for (const bool thinks : {true, false}) {
      SCOPED_TRACE(testing::Message() << "door " << static_cast<int>(door) << ", thinking " << thinks);
      Talker talker(door, reasoning_template, thinks);
      hold_a_conversation(talker);
    }
  }
}

TEST(Turns, ReadNoPromptTwiceWithThePublishedTemplates) {
  REQUIRE_PATH(shared_data("chat-templates.jsonl"));
  std::ifstream lines(shared_data("chat-templates.jsonl"));
  int found = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string name = line.substr(0, line.find("\"template\""));
    if (name.find("Qwen3.") == std::string::npos && name.find("qwen3-next") == std::string::npos) continue;
    SCOPED_TRACE(name);
    const std::string source = Json::parse(line)["template"];
    for (const Door door : {Door::chat, Door::engine}) {
      Talker talker(door, source, /*thinks=*/door == Door::engine);
      hold_a_conversation(talker);
    }
    ++found;
  }
  EXPECT_GE(found, 2);
}

TEST(Turns, AnotherQuestionAfterTheSameDocumentReadsOnlyItsEnd) {
  for (const Door door : {Door::chat, Door::engine, Door::text}) {
    Talker talker(door, door == Door::text ? "{{ messages[0].content }}" : reasoning_template, true, 1, 100);
    for (const int length : {301, 330, 360}) {
      const std::string document(length, static_cast<char>('A' + length % 26));
      for (const char letter : {'x', 'y'}) {
        EXPECT_LT(talker.ask_once({{Role::user, document + std::string(length % 60, letter) + '?'}}), spare_tokens);
      }
    }
  }
}

TEST(Turns, AChatGoesOnFromItsFile) {
  Talker talker(Door::chat, reasoning_template, false);
  Talker::Messages talk{talker.system};
  for (const char letter : {'A', 'B'}) {
    talker.turn(talk, Talker::user(letter));
    talker.save_and_restore();
  }
  talk.pop_back();
  EXPECT_EQ(talker.ask(talk, 1), 0);
  EXPECT_LE(talker.turn(talk, Talker::user('C')), spare_tokens);
  EXPECT_LE(talker.ask_once({talker.system, Talker::user('D')}), spare_tokens);
}

/// The template rewrites every reply of the run once the user writes again.
TEST(Turns, TheUsersLastMessageOutlastsARunOfToolCalls) {
  for (const Door door : {Door::chat, Door::engine}) {
    Talker talker(door, reasoning_template, true, 150, 100);
    talker.checks_replies = false;
    talker.drops_reasoning = true;
    Talker::Messages talk{talker.system};
    for (const char letter : {'A', 'B', 'C'}) {
      EXPECT_LE(talker.turn(talk, Talker::user(letter)), spare_tokens);
      for (int call = 0; call < (letter == 'A' ? 2 : letter == 'B' ? 20 : 0); ++call) {
        EXPECT_LE(talker.turn(talk, {Role::tool, std::string(70, 'r')}), spare_tokens);
      }
    }
    EXPECT_LE(talker.states_held(), 17);
  }
}

TEST(Turns, ManyOfThemHoldABoundedNumberOfStatesAndKeepTheirStart) {
  const std::string keeping = chatml_template("m.content|upper");  // whose next turn diverges within the reply
  for (const auto& [door, source, most] : {std::tuple<Door, std::string, int>(Door::chat, reasoning_template, 8 + 2),
                                           {Door::engine, reasoning_template, 16 + 1},
                                           {Door::engine, keeping, 16 + 1 + 4}}) {
    Talker talker(door, source, true, 150, 100);
    talker.checks_replies = false;
    const Message start = door == Door::chat ? talker.system : Talker::user('L', 150);
    Talker::Messages talk{start};
    if (start.role == Role::user) talker.ask(talk);
    for (int turn = 0; turn < 30; ++turn) {
      ASSERT_LE(talker.turn(talk, Talker::user('A', 4)), spare_tokens) << turn;
      ASSERT_LE(talker.states_held(), most) << turn;
    }
    EXPECT_LE(talker.ask_once({start, Talker::user('B')}), spare_tokens);
  }
}

TEST(Turns, AnEngineServesEachOfTheLastTwelveRequestsAgain) {
  Talker talker(Door::engine, reasoning_template, true, 150, 100);
  talker.checks_replies = false;
  Talker::Messages talk{talker.system};
  for (int turn = 0; turn < 12; ++turn) talker.turn(talk, Talker::user('A'));
  for (int size = 2; size <= 24; size += 2) {
    EXPECT_LE(talker.ask_once({talk.begin(), talk.begin() + size}), spare_tokens) << size;
  }
}

TEST(Turns, ConversationsGiveUpTheirSpareStatesBeforeAnyLosesItsPrompt) {
  for (const int states : {9, 12}) {
    Talker talker(Door::engine, reasoning_template, true, 150, states);
    std::vector<Talker::Messages> talks(4, {talker.system});
    for (int turn = 0; turn < 16; ++turn) {
      EXPECT_LE(talker.turn(talks[turn % 4], Talker::user(static_cast<char>('A' + turn))), spare_tokens) << turn;
      EXPECT_LE(talker.states_held(), states);
    }
  }
}

TEST(Turns, ABudgetWithNoRoomForCheckpointsOnlyCostsTime) {
  for (const int states : {2, 3, 4}) {
    Talker talker(Door::engine, reasoning_template, true, 150, states);
    Talker::Messages talk{talker.system};
    for (const char letter : {'A', 'B', 'C'}) {
      const int again = talker.turn(talk, Talker::user(letter));
      EXPECT_EQ(again > spare_tokens, states == 2 && letter != 'A') << states << letter;
    }
  }
}

}  // namespace
}  // namespace chaku::test
