// Gated DeltaNet writes its matrices once in 8 positions, so each of these holds at every position modulo 8.
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "chaku/chaku.hpp"
#include "support/allocations.hpp"
#include "support/delta_model.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/reference.hpp"

namespace chaku::test {
namespace {

class DeltaSessions : public testing::Test {
 protected:
  void SetUp() override {
    if (model.runtime().backend() == "eigen") GTEST_SKIP() << "needs a tuned back end";
  }

  /// One pass over the first of `draft` and the guesses after it, of which `right` are then accepted. Returns how many
  /// guesses ran.
  int check_draft(Session& session, std::span<const Token> draft, int right) {
    session.append(draft.front());
    detail::StepRequest request{.session = &session, .draft = draft, .outputs = &guess_logits};
    Pass pass(model.runtime());
    detail::run_step(pass, {&request, 1}, {});
    for (int i = 0; i < right; ++i) {
      session.append(draft[1 + i]);
      session.accept_guess(std::span(guess_logits).subspan(i * std::size_t{toy_vocab}, toy_vocab));
    }
    session.drop_guesses();
    return request.guesses;
  }

  std::vector<float> guess_logits;
  const Model model = delta_model();
};

TEST_F(DeltaSessions, TheToyModelsStatesRememberTheFirstToken) {
  const Model alone = model.with_layers({model.layers().front()});
  std::vector<Token> text = some_tokens(200);
  const Eigen::VectorXf logits = session_of(alone, text).logits();
  ++text.front();
  EXPECT_GT((session_of(alone, text).logits() - logits).cwiseAbs().maxCoeff(), 1e-3);
}

TEST_F(DeltaSessions, NoBitDependsOnThreadsChunksOrTheBatch) {
  const std::vector<Token> text = some_tokens(43);
  for (const std::string_view backend : distinct_backends()) {
    if (backend == "eigen") continue;
    const DeltaShape shape{3, 6, 32, 24};
    const Eigen::VectorXf expected = session_of(delta_model(toy_model({.backend = backend}), shape), text).logits();
    const Model threaded = delta_model(toy_model({.backend = backend, .threads = 3}), shape);
    for (const int chunk : {1, 7, 8, 19}) {
      Session session = session_of(threaded, text, {.chunk = chunk});
      Session other = session_of(threaded, some_tokens(chunk + 3, 2));
      advance_all(std::array{&other, &session});
      EXPECT_EQ(session.logits(), expected) << backend << ", chunks of " << chunk;
    }
  }
}

TEST_F(DeltaSessions, AForkOrASaveInMidPassHoldsWhatIsCommittedAndACancelKeepsIt) {
  const TempFolder folder;
  for (int committed = 1; committed <= 17; ++committed) {
    const Session* running = nullptr;
    std::vector<Session> copies;
    const auto keep = [&](const HiddenStates& states) {  // when the first layer has written its matrices
      if (states.position != committed || !copies.empty()) return;
      copies.push_back(running->fork());
      save_session(*running, folder / "saved");
    };
    Session session(model.with_observer(1, keep));
    running = &session;
    session.prefill(some_tokens(committed));
    session.append(some_tokens(10, 2));
    ASSERT_THAT([&] { session.logits([&] { return !copies.empty(); }); }, fails(ErrorCode::cancelled, "cancelled"));
    copies.push_back(restore_session(model, folder / "saved").session);
    copies.push_back(std::move(session));
    for (unsigned seed = 3; Session & copy : copies) {
      copy.rewind(committed);
      copy.append(some_tokens(9, seed++));
      EXPECT_EQ(copy.computed(), committed);
      EXPECT_TRUE(is_like_fresh(copy));
    }
  }
}

TEST_F(DeltaSessions, ARewindGoesToACheckpointAtAnyPosition) {
  Session session = session_of(model, some_tokens(30), {.checkpoints = 17});
  for (int position = 1; position <= 17; ++position) session.checkpoint(position);
  session.logits();
  for (int position = 17; position > 0; --position) {
    session.rewind(position);
    session.append(some_tokens(9, 2));
    EXPECT_EQ(session.computed(), position);
    EXPECT_TRUE(is_like_fresh(session));
  }
}

TEST_F(DeltaSessions, AGuessMayBeRejectedAnywhereInADraftOfAnyLength) {
  const std::vector<Token> text = some_tokens(44);
  std::vector<Session> plain{Session(model)};  // by length
  for (const Token token : text) plain.emplace_back(plain.back().fork()).decode(token);
  for (int length = 1; length <= 9; ++length) {
    for (const int guesses : {3, 17}) {
      for (int right = 0; right <= guesses; ++right) {
        std::vector<Token> draft(text.begin() + length, text.begin() + length + 1 + guesses);
        if (right < guesses) draft[1 + right] ^= 1;
        Session session = plain[length].fork();
        ASSERT_EQ(check_draft(session, draft, right), guesses);
        ASSERT_EQ(session.logits(), plain[session.size()].logits()) << length << " " << right;
        session.prefill(std::span(text).subspan(session.size(), 9));
        ASSERT_EQ(session.logits(), plain[session.size()].logits()) << length << " " << right;
      }
    }
  }
}

TEST_F(DeltaSessions, APoolOfThePeakIsEnoughAndAFullOneLosesNothing) {
  for (int length = 1; length <= 18; ++length) {
    for (const int chunk : {1, 5, 512}) {
      const CachePool pool(peak_cache_bytes(model, length, {.chunk = chunk}));
      Session session = session_of(model, some_tokens(length), {.chunk = chunk, .pool = &pool});
      session.logits();
      EXPECT_EQ(pool.used(), session.cache_bytes());
      EXPECT_LE(pool.used(), cache_bytes(model, length));
      session.append(some_tokens(20));
      ASSERT_THAT([&] { session.logits(); }, fails(ErrorCode::pool_full, "pool is full"));
      EXPECT_GE(session.computed(), length);
      session.rewind(session.computed());
      EXPECT_TRUE(is_like_fresh(session));
    }
  }
}

/// The pool is filled up to what `bytes_to_grow` asks for, beside a fork that holds the old states.
TEST_F(DeltaSessions, BytesToGrowIsEnoughForPromptsAndForGuesses) {
  for (int length = 1; length <= 17; ++length) {
    for (const int guesses : {0, 1, 7, 8, 9, 17}) {
      const CachePool pool(1 << 24);
      Session held = session_of(model, some_tokens(length), {.chunk = 32, .pool = &pool});
      held.logits();
      Session session = held.fork();
      const int count = guesses > 0 ? 1 + guesses : 3 * length;
      const std::size_t wanted = session.states().bytes_to_grow(count, 32, guesses);
      const CachePool::Charge rest = pool.charge(pool.budget() - pool.used() - wanted);
      const std::vector<Token> more = some_tokens(count, 2);
      if (guesses > 0) {
        EXPECT_EQ(check_draft(session, more, 0), guesses) << length;
      } else {
        EXPECT_NO_THROW(session.prefill(more)) << length;
      }
    }
  }
}

TEST_F(DeltaSessions, DecodeAndGuessesAllocateNothingOnceTheyHaveBegun) {
  const Model pageless = model.with_layers({model.layers().front(), model.layers().back()});
  const std::vector<Token> text = some_tokens(11);
  for (const int guesses : {0, 4, 10}) {
    Session session(pageless);
    session.prefill(text);
    std::size_t before = 0;
    for (int step = 0; step < 32; ++step) {
      if (step == 16) before = allocated_bytes();
      check_draft(session, std::span(text).first(1 + guesses), step % (guesses + 1));
    }
    EXPECT_EQ(allocated_bytes(), before) << guesses;
  }
}

TEST(DeltaMemory, IsWhatTheManualGivesForQwen35) {
  struct Sizes {
    int layers, kv_heads, value_heads;
    double kib_a_token, state_mib, mib_at_8192;
  };
  for (const Sizes& sizes : {Sizes{24, 2, 16, 12, 21.3, 139}, {32, 4, 32, 32, 54.2, 364}, {40, 2, 32, 20, 67.8, 296}}) {
    Config config = toy_config();
    config.shape.layers = sizes.layers;
    config.shape.kv_heads = sizes.kv_heads;
    config.shape.head_dim = 256;
    const int floats = DeltaState({16, sizes.value_heads, 128, 128}).floats();
    for (int layer = 0; layer < sizes.layers; ++layer) config.recurrent_floats.push_back(layer % 4 < 3 ? floats : 0);
    const auto mib = [&](int positions) { return static_cast<double>(cache_bytes(config, positions)) / (1 << 20); };
    EXPECT_EQ(mib(2048) - mib(1024), sizes.kib_a_token);
    EXPECT_NEAR((mib(1024) - sizes.kib_a_token) / 2, sizes.state_mib, 0.05);
    EXPECT_NEAR(mib(8192), sizes.mib_at_8192, 0.5);
  }
}

}  // namespace
}  // namespace chaku::test
