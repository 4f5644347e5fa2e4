// A model's own guesses, on a toy model whose MTP layer is often right.
#include <gmock/gmock.h>

#include <array>
#include <cstdint>
#include <random>
#include <vector>

#include "chaku/generate/mtp_drafter.hpp"
#include "chaku/session/session_file.hpp"
#include "serve/stepper.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/mtp_model.hpp"

namespace chaku::test {
namespace {

class Mtp : public Serving {
 protected:
  Mtp() : Serving({mtp_model(small_llm().model()), small_llm().tokenizer()}) {}

  /// Whether the layer gives the bits that it gives in a new session of the same tokens.
  static bool guesses_like_fresh(const Session& session) {
    const Session fresh = session_of(session.model(), session.tokens(), {.cache = session.options().cache});
    return mtp_logits(session, Tokens{7, 8}) == mtp_logits(fresh, Tokens{7, 8});
  }

  const Model model = llm.model();
  const Model plain = model.with_mtp(std::nullopt);
};

TEST_F(Mtp, ItsLogitsAreThoseOfItsBlocksRunAlone) {
  const Tokens text = some_tokens(42);
  const Runtime& runtime = model.runtime();
  const MtpLayer mtp = *model.mtp();
  KvCache<> cache(2, 8, CacheType::f32);
  const auto run = [&](const Matrix& hidden, std::span<const Token> next) -> Matrix {
    Matrix both(hidden.rows(), 64);
    both << mtp.embedding_norm(runtime, model.embedding()(runtime, next)), mtp.hidden_norm(runtime, hidden);
    return mtp.norm(runtime, model.layer(0)(runtime, mtp.fc(runtime, both), cache)).bottomRows(1);
  };
  Matrix hidden;
  Session(plain, {.cache = CacheType::f32}).evaluate(std::span(text).first(40), [&](const Outputs& outputs) {
    hidden = outputs.hidden;
  });
  const Matrix first = run(hidden, std::span(text).subspan(1, 40));
  const Matrix second = run(first, std::span(text).last(1));
  const Matrix logits = mtp_logits(session_of(model, std::span(text).first(40), {.cache = CacheType::f32, .chunk = 7}),
                                   std::span(text).last(2));
  EXPECT_TRUE(logits.row(0) == model.output()(runtime, first));
  EXPECT_TRUE(logits.row(1) == model.output()(runtime, second));
}

// A generation's first step guesses before anything has been timed, so short ones guess on any machine.
TEST_F(Mtp, ChangesNoTokenAloneOrInABatch) {
  for (const float temperature : {0.F, 1.F}) {
    GenerateOptions options{.max_tokens = 4,
                            .sampling = {.temperature = temperature, .top_k = 3},
                            .repetition_penalty = 1.1F,
                            .ignore_end_tokens = true,
                            .log_probabilities = true};
    std::vector<Session> without{session_of(plain, some_tokens(1)), session_of(plain, some_tokens(15, 2))};
    std::vector<Session> together{session_of(model, some_tokens(1)), session_of(model, some_tokens(15, 2))};
    Session alone = together[0];
    int guesses = 0;
    int right = 0;
    for (int turn = 0; turn < 12; ++turn) {
      options.speculate = 3;
      std::vector<Generator> batch{Generator(together[0], options), Generator(together[1], options)};
      while (step(batch)) {
      }
      const std::array results{batch[0].result(), batch[1].result(), generate(alone, options)};
      options.speculate = 0;
      const std::array expected{generate(without[0], options), generate(without[1], options)};
      for (int i = 0; i < 3; ++i) {
        EXPECT_EQ(results[i].tokens, expected[i % 2].tokens);
        EXPECT_EQ(results[i].log_probabilities, expected[i % 2].log_probabilities);
        guesses += results[i].guesses;
        right += results[i].right_guesses;
      }
    }
    EXPECT_TRUE(guesses_like_fresh(alone) && guesses_like_fresh(together[1]));
    EXPECT_GT(right, 10);
    EXPECT_GT(guesses - right, 10);
  }
}

TEST_F(Mtp, PromptLookupTakesOverWhereTheTextIsACopy) {
  const auto copy = [](auto text, auto logits) { logits[text[text.size() - 60]] += 999; };
  GenerateOptions options{.max_tokens = 60, .ignore_end_tokens = true, .speculate = 7, .edit_logits = copy};
  const auto right_guesses = [&] {
    Session session = session_of(model, some_tokens(60));
    const Generation result = generate(session, options);
    EXPECT_EQ(result.tokens, some_tokens(60));
    EXPECT_TRUE(guesses_like_fresh(session));
    return result.right_guesses;
  };
  EXPECT_GT(right_guesses(), 25);
  options.drafter = Drafter::mtp();
  EXPECT_LT(right_guesses(), 10);
}

TEST_F(Mtp, DraftersGuessWhatTheLayerPredictsTogetherOrAlone) {
  std::vector<Session> sessions{session_of(model, some_tokens(16, 1)), session_of(model, some_tokens(33, 2))};
  std::vector<std::shared_ptr<detail::SequenceDrafter>> drafters;
  std::vector<Session> before;
  std::vector<Tokens> texts;
  for (Session& session : sessions) {
    session.logits();
    before.push_back(session);
    session.append(9);
    texts.push_back(tokens_of(session));
    drafters.push_back(Drafter::mtp().start({session, {}, {1, 0}}));
  }
  for (std::size_t round = 1; round <= 3; ++round) {
    for (int i = 0; i < 2; ++i) EXPECT_NE(drafters[i]->prepare(texts[i], 9, {}), nullptr);
    if (round != 2) drafters[0]->run(std::array{drafters[0].get(), drafters[1].get()});
    for (int i = 0; i < 2; ++i) {
      const int vocab = detail::draft_vocabulary(texts[i], 266);
      ASSERT_EQ(vocab, 128);
      Token best = 0;
      mtp_logits(before[i], std::span(texts[i]).last(round)).row(round - 1).head(vocab).maxCoeff(&best);
      texts[i].push_back(drafters[i]->guess(texts[i]).value().token);
      EXPECT_EQ(texts[i].back(), best);
    }
  }
}

TEST_F(Mtp, AGuessReadsOnlyTheRowsThatTheTextHasUseFor) {
  Tokens text(200, 500);
  EXPECT_EQ(detail::draft_vocabulary(text, 248'320), 31'104);
  text.back() = 248'000;  // a control token
  EXPECT_EQ(detail::draft_vocabulary(text, 248'320), 31'104);
  std::fill_n(text.end() - 30, 10, 40'000);
  EXPECT_EQ(detail::draft_vocabulary(text, 248'320), 46'656);
  std::fill_n(text.end() - 100, 50, 240'000);
  EXPECT_EQ(detail::draft_vocabulary(text, 248'320), 248'320);
  EXPECT_EQ(detail::draft_vocabulary(Tokens{1}, 100), 100);
}

TEST_F(Mtp, ItsCacheFollowsForksRewindsCancelsAndFiles) {
  const TempFolder folder;
  std::mt19937 bits(3);
  Session session = session_of(model, some_tokens(5), {.chunk = 11});
  for (int turn = 0; turn < 30; ++turn) {
    session.append(some_tokens(1 + bits() % 12, bits()));
    int polls = static_cast<int>(bits() % 3);
    if (turn % 5 == 0) session.checkpoint();
    if (turn % 5 == 1) generate(session, {.max_tokens = 4, .cancel = [&] { return polls-- == 0; }});
    if (turn % 5 == 2) generate(session, {.max_tokens = 5, .speculate = 3});
    session.logits();
    if (turn % 4 == 3) session.rewind(1 + static_cast<int>(bits() % session.size()));
    if (turn % 7 == 6) {
      save_session(session, folder / "saved");
      session = restore_session(model, folder / "saved", session.options()).session;
    }
    ASSERT_TRUE(guesses_like_fresh(session)) << turn;
  }
}

TEST_F(Mtp, SessionFilesOpenWithItOrWithoutAndComputeNothingAgain) {
  const TempFolder folder;
  for (const bool is_recurrent : {true, false}) {
    const Model with = mtp_model(toy_model(), is_recurrent);
    MtpLayer other = *with.mtp();
    other.fc = other.fc.scaled(2);
    const std::vector<Model> models{with, with.with_mtp(std::nullopt), with.with_mtp(other)};
    for (const Model& saver : models) {
      Session saved = session_of(saver, some_tokens(20));
      saved.logits();
      save_session(saved, folder / "saved");
      const GenerateOptions options{.max_tokens = 6, .speculate = 2};
      const Tokens expected = generate(saved, options).tokens;
      for (const Model& opener : models) {
        Session session = restore_session(opener, folder / "saved").session;
        EXPECT_EQ(session.computed(), 20);
        EXPECT_EQ(session.cache_bytes() > restore_session(models[1], folder / "saved").session.cache_bytes(),
                  opener == saver && opener.mtp());
        EXPECT_EQ(generate(session, options).tokens, expected);
        save_session(session, folder / "again");  // its cache may now begin in mid-text
        EXPECT_TRUE(!opener.mtp() || mtp_logits(restore_session(opener, folder / "again").session, Tokens{1}) ==
                                         mtp_logits(session, Tokens{1}));
        session.rewind(10);
        EXPECT_TRUE(is_like_fresh(session));
      }
    }
  }
}

TEST_F(Mtp, ItsMemoryCountsAndAFullPoolOnlyEndsTheGuesses) {
  EXPECT_EQ(model.fingerprint(), plain.fingerprint());
  EXPECT_EQ(model.weight_bytes() - plain.weight_bytes(), model.mtp()->fc.weight_bytes() + 256);  // and two norms
  EXPECT_EQ(cache_bytes(model, 33) - cache_bytes(plain, 33), 32 * 2 * 16 * 2U);
  const Model attending = mtp_model(toy_model(), false);
  EXPECT_EQ(cache_bytes(attending.config(), 50), cache_bytes(attending, 50));

  const CachePool pool(cache_bytes(attending, 33) - 1);
  Session session = session_of(attending, some_tokens(20), {.pool = &pool});
  Session unlimited = session_of(attending, some_tokens(20));
  EXPECT_EQ(generate(session, {.max_tokens = 13, .speculate = 8}).tokens,
            generate(unlimited, {.max_tokens = 13}).tokens);
  EXPECT_EQ(pool.used(), session.cache_bytes());
  EXPECT_EQ(pool.used(), cache_bytes(attending, 32));
}

TEST_F(Mtp, TheEngineGuessesAfterHitsAndPausesAndComputesNoMoreForIt) {
  const auto guessing = [](Request request) {
    request.options.generation.sampling.top_k = 1;
    request.options.generation.speculate = 3;
    return request;
  };
  const LanguageModel without(plain, llm.tokenizer());
  Stepper roomy(llm, memory_for(4096));
  const Tokens prompt = some_tokens(30);
  roomy.finish(roomy.add(sampling(prompt, 3)));
  const Request again = guessing(sampling(prompt, 30));
  const Response hit = roomy.finish(roomy.add(again));
  EXPECT_EQ(hit.usage.cached_tokens, 30);
  EXPECT_GT(hit.right_guesses, 0);
  expect_same(hit, alone(without, again));

  std::vector<Request> requests = mixed_requests(8, 1);
  std::int64_t pauses = 0;
  for (const std::size_t spare : {15'000, 20'000, 30'000}) {
    const std::size_t budget = peak_cache_bytes(model, 112) + spare;
    Stepper tight(llm, budget, 20);
    for (Request& request : requests) tight.add(request = guessing(request));
    for (int i = 0; i < std::ssize(requests); ++i) {
      expect_same(tight.finish(i), alone(without, requests[i]));
      EXPECT_LE(tight.stats().cache_bytes, budget);
    }
    pauses += tight.stats().pauses;
  }
  EXPECT_GT(pauses, 0);
}

TEST_F(Mtp, AChatsTurnsKeepItsCacheAndComputeNoMoreForIt) {
  std::array<int, 2> computed{};
  Chat with({counting(model, computed[0]), llm.tokenizer()});
  Chat without({counting(plain, computed[1]), llm.tokenizer()});
  for (const char* message : {"one", "and two", "three"}) {
    EXPECT_EQ(with.reply(message, {}, some_letters()).text, without.reply(message, {}, some_letters()).text);
  }
  EXPECT_EQ(computed[0], computed[1]);
  EXPECT_TRUE(guesses_like_fresh(with.session()));
}

TEST_F(Mtp, GuessesAllocateNothingWithinAPage) {
  Session session = session_of(model, some_tokens(18));
  session.logits();
  const auto drafter = Drafter::mtp().start({session, {.temperature = 1}, {1.1F, 0}});
  const Tokens text = some_tokens(32);
  std::size_t before = 0;
  for (int step = 0; step < 10; ++step) {
    if (step == 2) before = allocated_bytes();
    session.append(text[session.size()]);
    for (int guess = 0; guess < 3; ++guess) {
      drafter->prepare(std::span(text).first(session.size() + guess), 9, {});
      ASSERT_TRUE(drafter->guess(std::span(text).first(session.size() + guess)));
    }
    session.logits();
  }
  EXPECT_EQ(allocated_bytes(), before);
}

TEST_F(Mtp, WhatCannotGuessIsRefused) {
  Session session = session_of(plain, some_tokens(3));
  EXPECT_THAT([&] { generate(session, {.drafter = Drafter::mtp()}); }, fails(ErrorCode::bad_argument, "no MTP layer"));
  MtpLayer mtp = *model.mtp();
  mtp.layer = MovingAverage{32};
  EXPECT_THAT([&] { return model.with_mtp(mtp); }, fails(ErrorCode::bad_argument, "can go back"));
  mtp.fc = model.output();
  EXPECT_THAT([&] { return model.with_mtp(mtp); }, fails(ErrorCode::bad_argument, "MTP layer's fc"));
}

}  // namespace
}  // namespace chaku::test
