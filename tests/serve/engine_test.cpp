// The engine as its users see it. ThreadSanitizer runs these too.
#include <atomic>
#include <chrono>
#include <optional>
#include <stdexcept>
#include <thread>

#include "chaku/generate/score.hpp"
#include "serve/requests.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/recurrent_model.hpp"

namespace chaku::test {
namespace {

using Engines = Serving;

/// What a few requests hold beside their pages, of which this model's are tiny.
constexpr std::size_t beside_pages = 24 << 10;

/// A request that holds the engine's thread at its first token, so that a test can queue what it likes behind it.
class Gate {
 public:
  explicit Gate(Engine& engine, int tokens = 1) : stream_(engine.submit(request(tokens))) {
    entered_.get_future().wait();
  }

  const ResponseStream& stream() const { return stream_; }

  Response open() {
    opened_.set_value();
    return stream_.get();
  }

 private:
  Request request(int tokens) {
    Request request = sampling({99}, tokens);
    request.options.generation.edit_logits = [this](std::span<const Token> text, std::span<float>) {
      if (text.size() == 1) entered_.set_value();
      is_open_.wait();
    };
    return request;
  }

  std::promise<void> entered_;
  std::promise<void> opened_;
  std::future<void> is_open_ = opened_.get_future();
  ResponseStream stream_;
};

std::string read_all(ResponseStream& stream) {
  std::string text;
  while (const auto update = stream.next()) text += update->text;
  return text;
}

TEST_F(Engines, ThreadsGetWhatTheyWouldAloneUnderATightBudgetWhileOthersCancel) {
  Engine engine(llm, {.cache_memory = memory_for(160) + beside_pages, .chunk = 24});
  const auto client = [&](unsigned seed) {
    for (const Request& request : mixed_requests(6, seed)) {
      ResponseStream stream = engine.submit(request);
      ResponseStream left = engine.submit(sampling(some_tokens(20, seed), 100));
      left.next();
      left.cancel();
      const std::string streamed = read_all(stream);
      EXPECT_LE(engine.stats().cache_bytes, engine.options().cache_memory);
      const Completion expected = alone(llm, request);
      expect_same(stream.get(), expected);
      EXPECT_EQ(streamed, expected.text);
      left.get();
    }
  };
  std::vector<std::thread> clients(4);
  for (unsigned seed = 0; seed < 4; ++seed) clients[seed] = std::thread(client, seed);
  for (std::thread& thread : clients) thread.join();
  const EngineStats stats = engine.stats();
  EXPECT_EQ(stats.finished, 48);
  EXPECT_EQ(stats.running + stats.waiting + stats.failed, 0);
}

TEST_F(Engines, ATextAndAConversationGetWhatGenerateAndChatGive) {
  Engine engine(llm);
  const TextOptions options = some_letters();
  expect_same(engine.submit({"ab ab", options}).get(), llm.generate("ab ab", {}, options));

  Chat chat(llm);
  const Reply expected = chat.reply("hello", {}, options);
  const Response first = engine.submit({Conversation{{{Role::user, "hello"}}}, options}).get();
  expect_same(first, expected);
  EXPECT_EQ(first.message, expected.message);
  EXPECT_EQ(first.usage.prompt_tokens, expected.usage.prompt_tokens);
  EXPECT_EQ(first.usage.cached_tokens, 0);
  EXPECT_EQ(first.usage.new_tokens, 12);

  const Conversation next{{{Role::user, "hello"}, first.message, {Role::user, "more"}}};
  const Response second = engine.submit({next, options}).get();
  expect_same(second, chat.reply("more", {}, options));
  EXPECT_EQ(second.usage.cached_tokens, first.usage.prompt_tokens + 11);  // the last token was never computed
}

TEST_F(Engines, AReplyStopsAtAnEndOfTurnThatTheModelSpellsOut) {
  Engine engine(llm, {.chat_format = "llama3"});
  const TextOptions script = saying(spelled(llm.tokenizer(), "hi<|eot_id|>more"));
  EXPECT_EQ(engine.submit({Conversation{{{Role::user, "a"}}}, script}).get().text, "hi");
}

TEST_F(Engines, ConstrainedRepliesShareAStepAndEachKeepsItsOwnPlace) {
  Engine engine(llm, {.cache_memory = memory_for(96) + beside_pages});
  Request request = sampling(some_tokens(20), 70);
  request.options.generation.ignore_end_tokens = false;
  request.options.constraint =
      Constraint::json_schema(R"({"type": "array", "maxItems": 3, "items": {"enum": [1, 22]}})");
  for (const ResponseStream& stream : engine.submit(request, 4)) {
    expect_same(stream.get(), alone(llm, request));
    EXPECT_TRUE(Json::parse(stream.get().text).is_array());
    ++request.options.generation.sampling.seed;
  }
}

TEST_F(Engines, AReplyIsStreamedInItsParts) {
  const Tokenizer tokenizer = tokenizer_with({"<think>", "</think>"}, false, chatml_template());
  Engine engine(small_llm(tokenizer));
  const Tokens script =
      spelled(tokenizer, R"(${<think>}hm${</think>}so<tool_call>{"name": "f", "arguments": {}}</tool_call>)");
  ResponseStream stream =
      engine.submit({Conversation{{{Role::user, "a"}}, {.tools = R"([{"name": "f"}])"}}, saying(script)});
  Update all;
  while (const auto update = stream.next()) {
    all.reasoning += update->reasoning;
    all.answer += update->answer;
  }
  EXPECT_EQ(all.reasoning, "hm");
  EXPECT_EQ(all.answer, "so");
  ASSERT_EQ(stream.get().message.tool_calls.size(), 1);
  EXPECT_EQ(stream.get().message.tool_calls[0].name, "f");
}

TEST_F(Engines, CopiesCountTheirSeedsUpAndComputeThePromptOnce) {
  Engine engine(llm, {.chunk = 32});
  const std::vector<ResponseStream> streams = engine.submit(sampling(some_tokens(100), 5, 7), 3);
  for (int i = 0; i < 3; ++i) expect_same(streams[i].get(), alone(llm, sampling(some_tokens(100), 5, 7 + i)));
  EXPECT_EQ(engine.stats().prompt_tokens, 300);
  EXPECT_GT(engine.stats().cached_tokens, 2 * (100 - 32));
}

TEST_F(Engines, AFullQueueRefusesAtOnceAndLosesNothing) {
  Engine engine(llm, {.max_running = 1, .max_requests = 3});
  Gate gate(engine);
  const Request request = sampling(some_tokens(5), 4);
  EXPECT_THAT([&] { return engine.submit(request, 3); }, fails(ErrorCode::queue_full, "1 of at most 3"));
  const std::vector<ResponseStream> streams = engine.submit(request, 2);
  EXPECT_THAT([&] { return engine.submit(request); }, fails(ErrorCode::queue_full, "3 of at most 3"));
  EXPECT_FALSE(streams[0].wait_for(std::chrono::milliseconds(1)));
  gate.open();
  expect_same(streams[0].get(), alone(llm, request));
  expect_same(engine.submit(request).get(), alone(llm, request));
}

TEST_F(Engines, AFullQueueStillTakesAClientThatHasNothingInIt) {
  Engine engine(llm, {.max_requests = 2});
  Gate gate(engine);
  const auto from = [&](const char* client) { return engine.submit({.prompt = "a", .client = client}); };
  const ResponseStream first = from("a");
  EXPECT_THAT([&] { return from("a"); }, fails(ErrorCode::queue_full, "2 of at most 2"));
  const ResponseStream others[] = {from("b"), from("c")};
  EXPECT_THAT([&] { return from("d"); }, fails(ErrorCode::queue_full, "4 of at most 2"));
  gate.open();
}

TEST_F(Engines, AnUnfinishedAnswerIsContinuedAsAChatResumesIt) {
  const std::vector<Message> turns{{Role::user, "hello"}, {Role::assistant, "[tr"}};
  const TextOptions options{.generation = {.max_tokens = 8},
                            .constraint = Constraint::json_schema(R"({"const": [true]})")};
  Chat chat(llm, {.history = turns});
  const Reply expected = chat.resume({}, options);
  const Response response =
      Engine(llm).submit({.prompt = Conversation{turns}, .options = options, .end = PromptEnd::unfinished}).get();
  expect_same(response, expected);
  EXPECT_EQ(response.message, expected.message);
  EXPECT_THAT(response.message.content, testing::StartsWith("[true"));
}

TEST_F(Engines, BadRequestsAndOptionsAreRefusedBeforeTheyQueue) {
  using enum ErrorCode;
  Engine engine(small_llm(small_tokenizer()), {.cache_memory = memory_for(32) + 1});
  const auto submitting = [&](const Request& request) { return [&, request] { return engine.submit(request); }; };
  EXPECT_EQ(engine.options().context, 32);
  EXPECT_THAT(submitting(sampling(some_tokens(32), 1)), fails(context_full, "32 tokens, and the context holds 32"));
  EXPECT_THAT(submitting(sampling(some_tokens(32), 1)), fails(context_full, "for up to 4096, raise --cache-memory"));
  EXPECT_THAT(submitting({std::string(2000, 'a')}), fails(context_full, "32 bytes for each token"));
  EXPECT_THAT(submitting({Conversation{std::vector<Message>(40)}}), fails(context_full, "32 bytes for each token"));
  EXPECT_THAT(submitting(sampling({}, 1)), fails(bad_argument, "empty"));
  EXPECT_THAT(submitting(sampling({9999}, 1)), fails(bad_argument, "9999"));
  EXPECT_THAT(submitting(sampling({1}, -1)), fails(bad_argument, "-1"));
  EXPECT_THAT(submitting({"\xFF"}), fails(bad_argument, "UTF-8"));
  EXPECT_THAT(submitting({.prompt = "a", .top_tokens = 101}), fails(bad_argument, "top_tokens"));
  EXPECT_THAT(submitting({Conversation{{{Role::user, "a"}}}}), fails(unsupported, "no chat template"));
  EXPECT_EQ(engine.stats().waiting + engine.stats().finished, 0);
  EXPECT_THAT([&] { Engine(llm, {.cache_memory = 100}); }, fails(bad_argument, "too small"));
  EXPECT_THAT([&] { Engine(llm, {.max_running = 0}); }, fails(bad_argument, "max_running"));
  EXPECT_THAT([&] { Engine(llm, {.chat_format = "nonesuch"}); }, fails(bad_argument, "nonesuch"));
}

TEST_F(Engines, ASequenceEndsWhereTheWholeBudgetDoesWhateverElseRuns) {
  Engine engine(llm, {.cache_memory = memory_for(48)});
  Request request = sampling(some_tokens(21), 1000);
  request.options.generation.speculate = 8;
  for (const ResponseStream& stream : engine.submit(request, 3)) {
    expect_same(stream.get(), alone(llm, request, {.context = 48}));
    EXPECT_EQ(stream.get().stop_reason, StopReason::context_full);
    ++request.options.generation.sampling.seed;
  }
}

/// A layer that fails the whole pass if it holds the token 77.
struct Fussy {
  void forward(Pass& /*pass*/, Rows /*x*/, Batch& batch) const {
    for (const Sequence& sequence : batch.sequences()) {
      if (sequence.position == 0 && sequence.tokens.front() == 77) throw std::logic_error("not 77");
    }
  }
};

TEST_F(Engines, AFailureOrAnUnreadStreamTouchesNoOtherRequest) {
  const LanguageModel fussy(llm.model().with_layers({Fussy(), llm.model().layer(0)}), llm.tokenizer());
  Engine engine(fussy);
  Gate gate(engine);
  const Request good = sampling(some_tokens(10), 30);
  Request bad_edit = good;
  bad_edit.options.generation.edit_logits = [](std::span<const Token> text, std::span<float>) {
    if (text.size() == 13) throw std::runtime_error("no more");
  };
  Request bad_cancel = good;
  bad_cancel.options.generation.cancel = []() -> bool { throw std::range_error("no flag"); };
  const ResponseStream unread = engine.submit(good);
  ResponseStream edited = engine.submit(bad_edit);
  const ResponseStream polled = engine.submit(bad_cancel);
  const ResponseStream refused = engine.submit(sampling({77, 1}, 5));
  const ResponseStream other = engine.submit(good);
  gate.open();

  expect_same(other.get(), alone(fussy, good));
  expect_same(unread.get(), alone(fussy, good));
  EXPECT_THROW(edited.get(), std::runtime_error);
  EXPECT_EQ(edited.next()->scores.size(), 3);
  EXPECT_THROW(edited.next(), std::runtime_error);
  EXPECT_THROW(polled.get(), std::range_error);
  EXPECT_THROW(refused.get(), std::logic_error);
  EXPECT_EQ(engine.stats().failed, 3);
}

TEST_F(Engines, CancellingOrDroppingAStreamEndsItsRequestAtTheNextStep) {
  Engine engine(llm);
  Gate gate(engine, 4000);
  const ResponseStream queued = engine.submit(sampling(some_tokens(5), 4000));
  static_cast<void>(engine.submit(sampling(some_tokens(5), 4000)));
  gate.stream().cancel();
  queued.cancel();
  const Response cut = gate.open();
  EXPECT_EQ(cut.stop_reason, StopReason::cancelled);
  EXPECT_EQ(cut.tokens, alone(llm, sampling({99}, 1)).tokens);
  EXPECT_EQ(queued.get().stop_reason, StopReason::cancelled);
  EXPECT_THAT(queued.get().tokens, testing::IsEmpty());
  engine.submit(sampling({1}, 0)).get();  // which is served after the dropped one
  EXPECT_EQ(engine.stats().cancelled, 3);
  EXPECT_EQ(engine.stats().steps, 1);  // that which the gate held
}

TEST_F(Engines, AStreamOutlivesItsEngine) {
  std::optional<Engine> engine(std::in_place, llm, EngineOptions{.max_running = 1});
  Request slow = sampling(some_tokens(5), 4000);
  slow.options.generation.edit_logits = [](auto, auto) { std::this_thread::sleep_for(std::chrono::milliseconds(10)); };
  std::vector<ResponseStream> streams = engine->submit(slow, 8);
  streams.front().next();
  engine.reset();
  EXPECT_THAT(streams.front().get().tokens, testing::Not(testing::IsEmpty()));
  EXPECT_EQ(streams.back().get().stop_reason, StopReason::cancelled);
}

TEST_F(Engines, ScoresAreThoseOfOnePassEvenWhenThePromptIsCached) {
  Engine engine(llm, {.chunk = 16});
  Request request = sampling(some_tokens(70), 3);
  engine.submit(request).get();
  request.score_prompt = true;
  request.top_tokens = 4;
  ResponseStream stream = engine.submit(request);
  const Response response = stream.get();
  expect_same(response, alone(llm, request));
  EXPECT_EQ(response.usage.cached_tokens, 0);
  EXPECT_EQ(stream.next()->prompt_scores, response.prompt_scores);

  std::vector<ScoredToken> scores = response.prompt_scores;
  scores.insert(scores.end(), response.scores.begin(), response.scores.end());
  const Tokens text = joined(some_tokens(70), response.tokens);
  ASSERT_EQ(scores.size(), text.size() - 1);
  Session session(llm.model());
  for (std::size_t i = 0; i < scores.size(); ++i) {
    const Eigen::VectorXd logits = session.decode(text[i]).cast<double>();
    Eigen::VectorXd expected = logits.array() - std::log(logits.array().exp().sum());
    EXPECT_EQ(scores[i].id, text[i + 1]);
    EXPECT_NEAR(scores[i].log_probability, expected[text[i + 1]], 1e-5);
    ASSERT_EQ(scores[i].top.size(), 4);
    for (const TokenScore& top : scores[i].top) {
      Token best = 0;
      EXPECT_NEAR(top.log_probability, expected.maxCoeff(&best), 1e-5);
      EXPECT_EQ(top.id, best);
      expected[best] = -1e9;
    }
  }
}

TEST_F(Engines, EmbeddingsShareStepsWithStreamsAndAreThoseOfEmbed) {
  Engine engine(llm, {.cache_memory = memory_for(96) + beside_pages, .chunk = 16});
  const Request chatty = sampling(some_tokens(30), 40);
  const ResponseStream stream = engine.submit(chatty);
  for (const Pooling pooling : {Pooling::mean, Pooling::last_token}) {
    const std::vector<Tokens> texts{some_tokens(60)};
    const Response response = engine.submit({.prompt = texts[0], .embed = EmbedOptions{pooling}}).get();
    const Matrix expected = embed(llm.model(), texts, {pooling});
    EXPECT_THAT(response.embedding, testing::ElementsAreArray(expected.data(), expected.size()));
    EXPECT_EQ(response.usage.prompt_tokens, 60);
  }
  expect_same(stream.get(), alone(llm, chatty));
  const Matrix of_text = llm.embed(std::vector<std::string>{"ab ab"});
  EXPECT_THAT(engine.submit({.prompt = "ab ab", .embed = EmbedOptions()}).get().embedding,
              testing::ElementsAreArray(of_text.data(), of_text.size()));
}

// disk_cache_test.cpp has the rest.
TEST_F(Engines, ReadAndWriteTheDiskWhileTheyServe) {
  const LanguageModel hybrid{recurrent_model(llm.model()), llm.tokenizer()};
  const TempFolder folder;
  const std::vector<Request> requests{sampling(some_tokens(140), 9), sampling(some_tokens(70, 2), 40)};
  for (const bool is_restart : {false, true}) {
    Engine engine(hybrid, {.chunk = 30, .cache_dir = folder.path()});
    const std::vector<ResponseStream> streams = engine.submit_all(requests);
    for (const int i : {0, 1}) expect_same(streams[i].get(), alone(hybrid, requests[i]));
    EXPECT_EQ(engine.stats().disk_read_tokens, is_restart ? 140 + 70 : 0);
  }
}

}  // namespace
}  // namespace chaku::test
