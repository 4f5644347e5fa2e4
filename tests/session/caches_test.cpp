// Quantised caches in sessions, and pools with a budget.
#include <gmock/gmock.h>

#include <array>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "chaku/generate/generate.hpp"
#include "chaku/session/memory.hpp"
#include "chaku/session/session_file.hpp"
#include "chaku/session/trace.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

TEST(QuantisedSession, TakesTheMemoryThatIsEstimated) {
  const Model model = wide_toy_model({}, 1);  // 2 layers of 2 KV heads of 32
  for (const auto& [type, head_bytes] : {std::pair{CacheType::q8, 34 + 34}, {CacheType::q4, 22 + 18}}) {
    Session session(model, {.cache = type});
    session.prefill(some_tokens(40));
    EXPECT_EQ(session.cache_bytes(), 48 * 2 * 2 * head_bytes);
    EXPECT_EQ(cache_bytes(model, 40, type), session.cache_bytes());
    EXPECT_EQ(cache_bytes(model.config(), 40, type), session.cache_bytes());
  }
}

TEST(QuantisedSession, HasNearlyTheAttentionMapOfFloats) {
  const Model model = toy_model();
  const auto map = [&](CacheType type) { return attention_weights(model, some_tokens(20), 1, 3, {.cache = type}); };
  const Matrix expected = map(CacheType::f32);
  const float fine = (map(CacheType::q8) - expected).norm() / expected.norm();
  const float coarse = (map(CacheType::q4) - expected).norm() / expected.norm();
  EXPECT_TRUE(0 < fine && fine < 0.01F && fine < coarse && coarse < 0.1F) << fine << ' ' << coarse;
}

/// The toy model, with a bias on its keys of about `ratio` times their size.
Model with_key_bias(float ratio) {
  Model model = toy_model();
  for (int index = 0; index < 2; ++index) {
    DecoderLayer<> layer = model.layer(index);
    const Matrix weight = layer.k_proj.weight();
    Vector bias = Vector::Zero(16);
    bias[3] = ratio * weight.norm();
    layer.k_proj = Linear<>(weight, bias);
    model = model.with_layer(index, layer);
  }
  return model;
}

TEST(QuantisedSession, IsRefusedWithTheReasonWhereItCannotServe) {
  const auto opening = [](const Model& model, CacheType type) {
    return [=] { Session(model, {.cache = type}).prefill(some_tokens(5)); };
  };
  opening(with_key_bias(2), CacheType::q4)();
  EXPECT_THAT(opening(with_key_bias(10), CacheType::q4), fails(ErrorCode::unsupported, "bias about 10 times"));
  EXPECT_THAT(opening(with_key_bias(10), CacheType::q4), fails(ErrorCode::unsupported, "Use --cache q8"));
  opening(with_key_bias(10), CacheType::q8)();
  EXPECT_THAT(opening(with_key_bias(100), CacheType::q8), fails(ErrorCode::unsupported, "Use --cache f16"));
  opening(with_key_bias(100), CacheType::f16)();

  Config odd = toy_config();
  odd.shape.head_dim = 12;
  EXPECT_THAT(opening(toy_model({.config = odd}), CacheType::q8),
              fails(ErrorCode::unsupported, "multiple of 8, not 12"));
  EXPECT_THAT([&] { cache_bytes(odd, 1, CacheType::q4); }, fails(ErrorCode::unsupported, "multiple of 8, not 12"));
}

/// Heads of 40 take both of the transforms that a file pins.
TEST(QuantisedSession, FilesOfVersion2StillOpen) {
  Config config = toy_config();
  config.shape.head_dim = 40;
  const Model model = toy_model({.config = config});
  Session floats(model, {.cache = CacheType::f32});
  floats.prefill(some_tokens(5));
  for (const auto& [type, bits, head_bytes] : {std::tuple{CacheType::q8, 8, 42 + 42}, {CacheType::q4, 4, 27 + 22}}) {
    const std::string name = detail::concat(CHAKU_SOURCE_DIR "/tests/session/version2-", to_string(type), ".session");
    const std::string bytes = read_file(name);
    EXPECT_EQ(bytes.size(), 48 + 4 * 5 + 2 * 5 * 2 * head_bytes + 8 * (3 + 2));
    EXPECT_EQ(bytes.substr(8, 8), std::string({2, 0, 0, 0, static_cast<char>(bits), 0, 0, 0}));

    const Session old = restore_session(model, name).session;
    EXPECT_EQ(old.options().cache, type);
    const KvCache<> expected = floats.cache(0);
    EXPECT_LT((old.cache(0).keys() - expected.keys()).norm(), (bits == 8 ? 0.01 : 0.06) * expected.keys().norm());
    EXPECT_LT((old.cache(0).values() - expected.values()).norm(), (bits == 8 ? 0.01 : 0.11) * expected.values().norm());
    const TempFolder folder;
    save_session(old, folder / "again");
    EXPECT_EQ(read_file(folder / "again"), bytes);
  }
}

class Pool : public testing::Test {
 protected:
  static auto is_full() { return fails(ErrorCode::pool_full, "the cache pool is full"); }

  const Model model = toy_model();
  const std::size_t page = cache_bytes(model, 16);
  const CachePool pool{4 * page};
  const SessionOptions options{.chunk = 20, .pool = &pool};
};

TEST_F(Pool, CountsASharedPageOnceAndGetsPagesBack) {
  {
    Session session(model, options);
    session.prefill(some_tokens(40));
    Session fork = session.fork();
    EXPECT_EQ(pool.used(), 3 * page);
    fork.decode(1);
    EXPECT_EQ(pool.used(), 4 * page);
    session.rewind(10);
    EXPECT_EQ(pool.used(), 3 * page);
    Session(model).prefill(some_tokens(100));  // one that does not draw on it
  }
  EXPECT_EQ(pool.used(), 0);
  EXPECT_EQ(pool.budget(), 4 * page);
}

TEST_F(Pool, GoingOverLosesNothing) {
  Session other(model, options);
  other.prefill(some_tokens(16, 2));
  Session session(model, options);
  session.prefill(some_tokens(10));
  EXPECT_THAT([&] { session.prefill(some_tokens(50, 3)); }, is_full());
  EXPECT_EQ(tokens_of(session), some_tokens(10));
  EXPECT_EQ(pool.used(), 2 * page);
  EXPECT_TRUE(is_like_fresh(session));
  other.rewind(0);
  session.prefill(some_tokens(50, 3));
  EXPECT_TRUE(is_like_fresh(session));

  const TempFolder folder;
  save_session(session, folder / "file");
  EXPECT_THAT([&] { restore_session(model, folder / "file", options); }, is_full());
  session.rewind(0);
  EXPECT_EQ(restore_session(model, folder / "file", options).session.computed(), 60);
}

TEST_F(Pool, OfTwoSequencesThatWantTheLastPageOneGetsIt) {
  Session first(model, options);
  first.prefill(some_tokens(32));
  Session second(model, options);
  second.prefill(some_tokens(16, 2));
  first.append(1);
  second.append(2);
  EXPECT_THAT([&] { advance_all(std::array{&first, &second}); }, is_full());
  EXPECT_EQ(first.computed(), 33);
  EXPECT_TRUE(is_like_fresh(first));
  EXPECT_EQ(second.size(), 17);
  first.rewind(0);
  EXPECT_TRUE(is_like_fresh(second));
}

TEST_F(Pool, GenerationFillsItWithOrWithoutGuessesAndCanGoOn) {
  const std::vector<Token> prompt = joined(some_tokens(10), some_tokens(10));
  Session unlimited = session_of(model, prompt);
  generate(unlimited, {.max_tokens = 45});
  for (const int guesses : {0, 15}) {
    Session session = session_of(model, prompt, options);
    EXPECT_THAT([&] { generate(session, {.max_tokens = 100, .speculate = guesses}); }, is_full());
    EXPECT_EQ(tokens_of(session), tokens_of(unlimited));
  }
}

TEST_F(Pool, OutlivesItsHandle) {
  Session session(model);
  {
    const CachePool brief(page);
    session = Session(model, {.pool = &brief});
  }
  session.prefill(some_tokens(16));
  EXPECT_EQ(session.options().pool->used(), page);
  EXPECT_THAT([&] { Session(model, session.options()).decode(1); }, is_full());
}

TEST_F(Pool, OutlivesTheSessionThatItsPointerCameFrom) {
  SessionOptions kept;
  EXPECT_TRUE(kept.pool == nullptr);
  {
    const CachePool brief(page);
    kept = Session(model, {.pool = &brief}).options();
    EXPECT_TRUE(kept.pool == &brief);
  }
  Session session(model, kept);
  session.prefill(some_tokens(16));
  EXPECT_EQ(kept.pool->used(), page);
}

}  // namespace
}  // namespace chaku::test
