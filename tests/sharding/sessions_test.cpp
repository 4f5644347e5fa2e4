// Rank 0's model is used as any other is, and the other ranks keep up with whatever its sessions do.
#include <gmock/gmock.h>

#include <array>
#include <functional>
#include <random>
#include <vector>

#include "chaku/chaku.hpp"
#include "chaku/sharding.hpp"
#include "sharding/thread_ranks.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tiny_files.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

Config deep_config(int layers = 4) {
  Config config = toy_config();
  config.shape.layers = layers;
  return config;
}

RandomOptions small_runtime() { return {.format = Format::f32, .runtime = Runtime({.threads = 1})}; }

/// Calls `body` on rank 0 of 3.
void lead(const Config& config, const std::function<void(const Model&, const ThreadRank&)>& body) {
  run_ranks(3, [&](const Rank& rank) {
    if (const std::optional<Model> model = random_sharded(rank, config, small_runtime())) body(*model, *rank);
  });
}

TEST(ShardedSessions, TakeTwoAllReducesALayerAndNoOtherMessage) {
  std::vector<int> other_calls;
  for (const int layers : {2, 6}) {
    lead(deep_config(layers), [&](const Model& model, const ThreadRank& rank) {
      Session session(model);
      session.prefill(some_tokens(5));
      const ThreadRank before = rank;  // NOLINT(performance-unnecessary-copy-initialization): `rank` goes on counting
      session.decode(1);
      EXPECT_EQ(rank.all_reduces - before.all_reduces, 2 * layers + 1);  // and one for the embedding
      other_calls.push_back(rank.other_calls - before.other_calls);
    });
  }
  EXPECT_EQ(other_calls[0], other_calls[1]);
}

TEST(ShardedSessions, ForkRewindAndShareStepsWithoutChangingABit) {
  Config config = deep_config(3);
  config.sliding_windows = {0, 20, 20};
  config.shape.head_dim = 32;
  lead(config, [&](const Model& model, const ThreadRank&) {
    std::mt19937 random(1);
    std::vector<Session> sessions;
    for (const CacheType cache : {CacheType::f16, CacheType::q8}) {
      sessions.push_back(session_of(model, some_tokens(170), {.cache = cache, .chunk = 50}));
    }
    for (int round = 0; round < 30; ++round) {
      if (sessions.size() > 4) sessions.erase(sessions.begin() + random() % sessions.size());
      sessions.push_back(sessions[random() % sessions.size()].fork());
      std::vector<Session*> batch;
      for (Session& session : sessions) {
        if (random() % 3 == 0) session.rewind(std::max<int>(1, session.size() - random() % (round % 8 ? 20 : 160)));
        if (random() % 2 == 0) session.append(some_tokens(1 + random() % 30, round));
        if (random() % 2 == 0) batch.push_back(&session);
      }
      advance_all(batch);
      if (round % 3 == 0) {
        ASSERT_TRUE(is_like_fresh(sessions[random() % sessions.size()])) << round;
      }
    }
  });
}

TEST(ShardedSessions, GoOnWithASuspendedPassAfterOtherPasses) {
  Config config = deep_config();
  config.sliding_windows = {0, 20, 0, 20};
  lead(config, [&](const Model& model, const ThreadRank&) {
    Session session = session_of(model, some_tokens(21));
    session.logits();
    session.append(some_tokens(30, 2));
    detail::SuspendedPass suspended;
    int steps = 0;
    do {
      detail::StepRequest request{.session = &session, .suspended = &suspended};
      {
        Pass pass(model.runtime());
        detail::run_step(pass, {&request, 1}, {}, 30, [] { return true; });
      }
      if (++steps == 2) continue;  // once, no other pass comes between
      Session fork = session.fork();
      fork.assign(joined(some_tokens(21), some_tokens(2, 3)));
      EXPECT_TRUE(is_like_fresh(fork));
    } while (suspended.layer > 0);
    EXPECT_EQ(steps, 4);
    EXPECT_TRUE(is_like_fresh(session));
  });
}

TEST(ShardedSessions, ResumeFromACheckpointOnEveryRank) {
  Config config = deep_config(3);
  config.sliding_windows = {0, 20, 0};
  lead(config, [&](const Model& model, const ThreadRank&) {
    Session session = session_of(model, some_tokens(350), {.chunk = 100});
    session.checkpoint(30);
    session.logits();
    session.assign(joined(some_tokens(40), some_tokens(5, 2)));
    EXPECT_EQ(session.computed(), 30);
    EXPECT_TRUE(is_like_fresh(session));
  });
}

// After the last pass, the other rank holds what rank 0 does: one cache, and of that only its window.
TEST(ShardedSessions, LetGoOfPagesOnEveryRank) {
  Config config = deep_config(2);
  config.sliding_windows = {0, 20};
  std::array<std::size_t, 2> bytes{};
  run_ranks(2, [&](const Rank& rank) {
    if (rank->rank() == 1) {
      const auto open = [&] { return detail::random_plan(config); };
      const detail::ModelShare share = detail::load_share(*rank, {}, open);
      share.key_bias_ratio(*rank);
      detail::Follower follower(*rank, share);
      follower.run();
      bytes[1] = follower.cache_bytes();
      return;
    }
    Session session = session_of(*random_sharded(rank, config, small_runtime()), some_tokens(300));
    session.logits();
    for (int i = 0; i < 3; ++i) session.fork().prefill(some_tokens(40));
    session.decode(1);
    bytes[0] = session.cache_bytes();
  });
  EXPECT_EQ(bytes[1], bytes[0]);
  EXPECT_LT(bytes[1], cache_bytes(deep_config(2), 301) / 2);
}

TEST(ShardedSessions, SpeculateAndSampleAsOneProcessDoes) {
  const Model whole = random_model(deep_config(), small_runtime());
  GenerateOptions options{.max_tokens = 40, .sampling = {.temperature = 0.8F, .seed = 3}};
  const auto text_of = [&](const Model& model) {
    Session session = session_of(model, some_tokens(9), {.cache = CacheType::f32});
    return generate(session, options);
  };
  const std::vector<Token> expected = text_of(whole).tokens;
  lead(deep_config(), [&](const Model& model, const ThreadRank&) {
    EXPECT_EQ(text_of(model).tokens, expected);
    options.drafter.emplace([&](std::span<const Token> text) {
      return Guess{text.size() % 4 == 0 ? 0 : expected[text.size() - 9], 1};
    });
    const Generation guessed = text_of(model);
    EXPECT_EQ(guessed.tokens, expected);
    EXPECT_GT(guessed.right_guesses, 0);
    EXPECT_GT(guessed.guesses, guessed.right_guesses);
  });
}

TEST(ShardedSessions, GoOnAfterACancelAtAnyLayer) {
  lead(deep_config(), [&](const Model& model, const ThreadRank&) {
    for (int polls = 0; polls < 4; ++polls) {
      Session session = session_of(model, some_tokens(20));
      int left = polls;
      EXPECT_THAT([&] { session.logits([&] { return left-- == 0; }); }, fails(ErrorCode::cancelled, "cancelled"));
      EXPECT_TRUE(is_like_fresh(session));

      Session other = session_of(model, some_tokens(7, 2));
      session.append(some_tokens(3));
      left = polls + 1;
      std::vector<Generator> batch;
      batch.emplace_back(session, GenerateOptions{.cancel = [&] { return left-- == 0; }});
      batch.emplace_back(other, GenerateOptions{.max_tokens = 1});
      step(batch);
      EXPECT_EQ(batch[0].result().stop_reason, StopReason::cancelled);
      EXPECT_TRUE(is_like_fresh(other));
      EXPECT_TRUE(is_like_fresh(session));
    }
    Session last = session_of(model, some_tokens(5));  // the model ends with the others in mid-pass
    int left = 2;
    EXPECT_THROW(last.logits([&] { return left-- == 0; }), Error);
  });
}

TEST(ShardedSessions, FollowAHookThatChangesTheHiddenState) {
  const auto logits_of = [](const Model& model) -> Vector {
    const Model steered = model.with_hook(0, [](HiddenStates& states) { states.values.col(3).array() += 2; });
    return Session(steered, {.cache = CacheType::f32}).prefill(some_tokens(12));
  };
  const Vector expected = logits_of(random_model(deep_config(), small_runtime()));
  lead(deep_config(),
       [&](const Model& model, const ThreadRank&) { EXPECT_TRUE(logits_of(model).isApprox(expected, 1e-5F)); });
}

// The second KV head's keys overflow an F16 cache, and only rank 1 holds it.
TEST(ShardedSessions, ThrowAnotherRanksFailureOnRankZeroAndGoOn) {
  const Model plain = random_model(deep_config(), small_runtime());
  for (const int index : {1, 3}) {
    DecoderLayer<> layer = plain.layer(index);
    Matrix keys = layer.k_proj.weight();
    keys.bottomRows(8) *= 1e7F;
    layer.k_proj = Linear<>(keys);
    const TempFolder folder;
    save_model(plain.with_layer(index, layer), folder / "model");
    run_ranks(2, [&](const Rank& rank) {
      const std::optional<Model> model = load_sharded(rank, folder / "model");
      if (!model) return;
      EXPECT_THAT([&] { Session(*model).prefill(some_tokens(6)); },
                  fails(ErrorCode::unsupported, "rank 1: a key or a value is too large for the f16 cache"));
      Session wide = session_of(*model, some_tokens(6), {.cache = CacheType::f32});
      EXPECT_TRUE(wide.logits().allFinite());
    });
    run_ranks(2, [&](const Rank& rank) {
      const auto whole_job = [&] {
        if (const auto model = load_sharded(rank, folder / "model")) Session(*model).prefill(some_tokens(6));
      };
      EXPECT_THAT([&] { on_all_ranks(*rank, whole_job); }, fails(ErrorCode::unsupported, "rank 1: a key or a value"));
    });
  }
}

// The bias is on the second KV head alone.
TEST(ShardedSessions, RefuseACacheThatTheWholeModelIsUnfitFor) {
  Config config = deep_config(1);
  config.shape.head_dim = 32;
  const Model plain = random_model(config, small_runtime());
  DecoderLayer<> layer = plain.layer(0);
  Vector bias = Vector::Zero(64);
  bias.tail(32).setConstant(20);
  layer.k_proj = Linear<>(layer.k_proj.weight(), bias);
  const TempFolder folder;
  save_model(plain.with_layer(0, layer), folder / "model");
  run_ranks(2, [&](const Rank& rank) {
    if (const std::optional<Model> model = load_sharded(rank, folder / "model")) {
      EXPECT_THAT([&] { Session(*model, {.cache = CacheType::q4}); }, fails(ErrorCode::unsupported, "have a bias"));
    }
  });
}

TEST(ShardedSessions, RefuseWhatNeedsTheWholeModel) {
  const TempFolder folder;
  lead(deep_config(), [&](const Model& model, const ThreadRank&) {
    const auto refused = fails(ErrorCode::unsupported, "is not for a sharded model");
    const Session session = session_of(model, some_tokens(3));
    EXPECT_THAT([&] { save_session(session, folder / "session"); }, refused);
    EXPECT_THAT([&] { save_model(model, folder / "model"); }, refused);
    EXPECT_THAT([&] { return model.with_layer(0, model.layers()[1]); }, refused);
    EXPECT_THAT([&] { return model.with_embedding(model.embedding()); }, refused);
    EXPECT_THAT([&] { return model.with_output(model.output()); }, refused);
    EXPECT_THAT([&] { attention_weights(model, session.tokens(), 0, 0); }, refused);
    const Decoder<> rebuilt(model.embedding(), model.layers(), model.norm(), model.output());
    EXPECT_THAT([&] { Session(rebuilt).decode(1); }, fails(ErrorCode::bad_argument, "runs only in that model"));
  });
}

}  // namespace
}  // namespace chaku::test
