// Layers with a sliding window free old pages, and nothing but memory and `computed()` shows it.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "chaku/chaku.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/windowed_model.hpp"

namespace chaku::test {
namespace {

/// Bits are the same only on a tuned back end.
class Windows : public testing::Test {
 protected:
  void SetUp() override {
    if (model.runtime().backend() == "eigen") GTEST_SKIP() << "needs a tuned back end";
  }

  static constexpr std::size_t page_bytes = std::size_t{16} * 2 * 2 * 8 * 2;  // of one layer, in F16

  /// At 200 positions, its first layer holds those from 200 - 8 - 128 = 64 on.
  Session prefilled(const SessionOptions& options = {}) const {
    Session session(model, options);
    session.prefill(text);
    return session;
  }

  testing::AssertionResult is_as_if_whole(Session& session) const {
    Session fresh = session_of(whole, session.tokens(), {.cache = session.options().cache});
    if (session.logits() == fresh.logits()) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the logits differ after " << session.size() << " tokens";
  }

  std::string saved(const Session& session) const {
    save_session(session, folder / "saved");
    return read_file(folder / "saved");
  }
  Session restored(const std::string& bytes) const {
    return restore_session(model, std::as_bytes(std::span(bytes))).session;
  }

  const Model model = windowed_model({8, 0});
  const Model whole = keeping_every_page(model);
  const std::vector<Token> text = some_tokens(200);
  const TempFolder folder;
};

TEST(WindowedMemory, IsWhatGemma3sLayoutNeeds) {
  Config config{.shape = {262'208, 2560, 34, 8, 4, 256, 10'240}, .context = 131'072};
  for (int layer = 0; layer < 34; ++layer) config.sliding_windows.push_back(layer % 6 == 5 ? 0 : 1024);
  constexpr std::size_t position = std::size_t{2} * 4 * 256 * 2;
  EXPECT_EQ(cache_bytes(config, 131'072), position * (5 * 131'072 + 29 * (1024 + 128)));
  const std::size_t peak = position * (5 * 131'072 + 29 * (1024 + 128 + 512 + 16));
  EXPECT_EQ(peak_cache_bytes(config, 131'072), peak);
  EXPECT_EQ(peak_cache_bytes(config, 1000), position * 34 * 1008);

  config.sliding_windows.assign(34, std::numeric_limits<int>::max());
  EXPECT_EQ(cache_bytes(config, 131'072), position * 34 * 131'072);
  EXPECT_EQ(peak_cache_bytes(config, 131'072, {.chunk = std::numeric_limits<int>::max()}), position * 34 * 131'072);
  EXPECT_THAT([&] { peak_cache_bytes(config, 1, {.chunk = 0}); }, fails(ErrorCode::bad_argument, "the chunk"));
}

TEST_F(Windows, APoolOfThePeakIsEnoughAndAPageLessIsNot) {
  const std::size_t peak = peak_cache_bytes(model, 240, {.chunk = 15});
  EXPECT_EQ(peak, (11 + 15) * page_bytes);
  const CachePool pool(peak);
  Session session(model, {.chunk = 15, .pool = &pool});
  while (session.size() < 240) {
    session.prefill(some_tokens(15, session.size()));
    ASSERT_EQ(pool.used(), cache_bytes(model, session.size()));
    ASSERT_EQ(pool.used(), cache_bytes(model.config(), session.size()));
    ASSERT_EQ(pool.used(), session.cache_bytes());
  }
  const CachePool small(peak - page_bytes);
  Session refused = session_of(model, session.tokens(), {.chunk = 15, .pool = &small});
  EXPECT_THAT([&] { refused.logits(); }, fails(ErrorCode::pool_full, "pool is full"));
  EXPECT_EQ(refused.computed(), 210);  // the next chunk spans 11 pages of the first layer, from position 64 to 224
  EXPECT_TRUE(is_as_if_whole(session));
}

TEST_F(Windows, ARewindWithinTheMarginIsFreeAndALongerOneComputesAgain) {
  const Session session = prefilled();
  for (const auto& [length, computed] : {std::pair(199, 199), {72, 72}, {71, 0}, {3, 0}}) {
    Session fork = session.fork();
    fork.rewind(length);
    EXPECT_EQ(fork.size(), length);
    EXPECT_EQ(fork.computed(), computed);
    EXPECT_TRUE(is_as_if_whole(fork));
  }
  // A new token sees one position fewer of the old ones than the last of them does.
  for (const auto& [shared, computed] : {std::pair(71, 71), {70, 0}}) {
    Session fork = session.fork();
    EXPECT_EQ(fork.assign(joined(some_tokens(shared), std::array{(text[shared] + 1) % toy_vocab})), shared);
    EXPECT_EQ(fork.computed(), computed);
    EXPECT_TRUE(is_as_if_whole(fork));
  }
}

TEST_F(Windows, ALayersCacheShowsWhatItKeeps) {
  Session all(whole);
  all.prefill(text);
  const Session session = prefilled();
  KvCache<> cache = session.cache(0);
  EXPECT_EQ(cache.shape().window, 8);
  EXPECT_EQ(cache.first_kept(), 64);
  EXPECT_EQ(session.cache(1).first_kept(), 0);
  EXPECT_EQ(all.cache(0).first_kept(), 0);
  ASSERT_EQ(cache.keys().rows(), 200);
  EXPECT_TRUE(cache.keys().topRows(64).isZero(0));
  EXPECT_EQ(cache.keys().bottomRows(136), all.cache(0).keys().bottomRows(136));
  EXPECT_EQ(cache.values().bottomRows(136), all.cache(0).values().bottomRows(136));
  EXPECT_THAT([&] { cache.rewind(63); }, fails(ErrorCode::bad_argument, "freed those before 64"));
  cache.rewind(0);
  EXPECT_EQ(cache.first_kept(), 0);
}

TEST_F(Windows, AttentionBeyondTheCachesWindowIsAnError) {
  Session session(model.with_layer(1, WithCacheWindow{model.layer(1), 8}));
  session.prefill(text);
  EXPECT_THAT([&] { session.decode(1); }, fails(ErrorCode::bad_argument, "gives a window of 8"));
  const auto negative = [&] { return model.with_layer(0, WithCacheWindow{model.layer(0), -1}); };
  EXPECT_THAT(negative, fails(ErrorCode::bad_argument, "cannot be negative"));
}

/// Each operation is done to a session, and to a twin that keeps every page.
TEST_F(Windows, ForksBatchesRewindsAndFilesChangeNoBit) {
  const std::array<std::vector<int>, 4> layouts{{{8, 0}, {1, 40}, {0, 21}, {33, 33}}};
  for (unsigned seed = 0; seed < 4; ++seed) {
    const Model own = windowed_model(layouts[seed]);
    const SessionOptions options{.cache = static_cast<CacheType>(seed), .chunk = 50};
    std::array<std::vector<Session>, 2> twins;
    for (int side = 0; side < 2; ++side) {
      Session session(side == 0 ? own : keeping_every_page(own), options);
      session.prefill(some_tokens(260));
      twins[side].assign(3, session);
    }
    std::mt19937 bits(seed);
    for (int round = 0; round < 10; ++round) {
      const std::size_t i = bits() % 3;
      const auto back = static_cast<int>(round == 8 ? 200 : bits() % 30);
      const std::vector<Token> more = some_tokens(1 + bits() % 30, bits());
      for (std::vector<Session>& sessions : twins) {
        if (round % 3 == 0) sessions[i] = sessions[(i + 1) % 3].fork();
        if (round % 2 == 0) sessions[i].rewind(std::max(0, sessions[i].size() - back));
        if (round % 5 == 4) {
          save_session(sessions[i], folder / "mix");
          sessions[i] = restore_session(sessions[i].model(), folder / "mix", options).session;
        }
        sessions[i].append(more);
        for (Session& session : sessions) session.append(more[0]);
        advance_all(std::array{&sessions[0], &sessions[1], &sessions[2]});
      }
      for (int j = 0; j < 3; ++j) ASSERT_EQ(twins[0][j].logits(), twins[1][j].logits()) << seed << ' ' << round;
    }
    const auto has_let_go = [](const Session& one) {
      return one.cache(0).first_kept() + one.cache(1).first_kept() > 0;
    };
    EXPECT_TRUE(std::ranges::any_of(twins[0], has_let_go));
    EXPECT_TRUE(std::ranges::none_of(twins[1], has_let_go));
  }
}

TEST_F(Windows, GuessesThatAreRolledBackCostNoPosition) {
  GenerateOptions options{.max_tokens = 60, .sampling = {.temperature = 1}, .log_probabilities = true};
  Session plain = session_of(whole, text);
  const Generation expected = generate(plain, options);
  const auto mostly_right = [&](std::span<const Token> so_far) -> std::optional<Guess> {
    const Token next = plain.tokens()[so_far.size()];
    return Guess{so_far.size() % 7 == 0 ? (next + 1) % toy_vocab : next, 1};
  };
  int passes_from_the_start = 0;
  const auto count = [&](const HiddenStates& states) { passes_from_the_start += states.position == 0 ? 1 : 0; };
  const Model watched = model.with_observer(0, count);
  int wrong_guesses = 0;
  for (const Drafter& drafter : {Drafter(mostly_right), Drafter(windowed_model({5}).with_observer(0, count))}) {
    options.drafter = drafter;
    Session session = session_of(watched, text);
    const Generation result = generate(session, options);
    EXPECT_EQ(result.tokens, expected.tokens);
    EXPECT_EQ(result.log_probabilities, expected.log_probabilities);
    EXPECT_EQ(session.cache_bytes(), cache_bytes(model, session.computed()));
    wrong_guesses += result.guesses - result.right_guesses;
  }
  EXPECT_GT(wrong_guesses, 0);
  EXPECT_EQ(passes_from_the_start, 3);  // the two sessions' and the draft model's
}

TEST_F(Windows, AHookForksAndSavesWhatIsCommitted) {
  const Session* running = nullptr;
  std::optional<Session> fork;
  std::string file;
  const auto keep = [&](const HiddenStates& states) {
    if (states.position != 180 || fork) return;
    fork = running->fork();
    file = saved(*running);
  };
  Session session(model.with_observer(0, keep), {.chunk = 60});
  running = &session;
  session.prefill(text);
  for (Session copy : {fork.value(), restored(file)}) {
    EXPECT_EQ(copy.computed(), 180);
    EXPECT_EQ(copy.cache(0).first_kept(), 32);
    EXPECT_EQ(copy.logits(), session.logits());
  }
  EXPECT_TRUE(is_as_if_whole(session));
}

TEST_F(Windows, ACancelledPassLetsNothingGo) {
  Session session = prefilled({.chunk = 150});
  const std::vector<Token> more = some_tokens(160, 2);
  const auto cancelled_at = [&](int polls) {
    return [&, polls] { session.prefill(more, [left = polls]() mutable { return left-- == 0; }); };
  };
  EXPECT_THAT(cancelled_at(1), fails(ErrorCode::cancelled, "cancelled"));
  EXPECT_EQ(session.computed(), 200);
  EXPECT_EQ(session.cache(0).first_kept(), 64);
  // After a finished chunk, taking the tokens back is a long rewind.
  EXPECT_THAT(cancelled_at(3), fails(ErrorCode::cancelled, "cancelled"));
  EXPECT_EQ(tokens_of(session), text);
  EXPECT_EQ(session.computed(), 0);
  EXPECT_TRUE(is_as_if_whole(session));
}

TEST_F(Windows, ScoresAndAttentionWeightsAreTheSameInAnyChunks) {
  Session session(model, {.chunk = 45});
  Session all(whole);
  EXPECT_EQ(score(session, text).losses, score(all, text).losses);
  EXPECT_EQ(attention_weights(model, text, 0, 1, {.chunk = 45}), attention_weights(model, text, 0, 1));
  EXPECT_EQ(trace(model, text, {.chunk = 45})[4].shapes[0], (std::vector{2, 200, 8}));
}

TEST_F(Windows, DecodeAllocatesOnlyWhenItTakesAPage) {
  Session session = prefilled();
  while (session.size() < 209) session.decode(1);
  const std::size_t before = allocated_bytes();
  while (session.size() < 224) session.decode(1);
  EXPECT_EQ(allocated_bytes(), before);
  EXPECT_EQ(session.cache(0).first_kept(), 80);
}

TEST_F(Windows, OnlyASessionThatHasLetPagesGoIsSavedAsVersion3) {
  const auto words_of = [](const std::string& bytes, std::size_t at) {
    std::array<std::uint32_t, 2> words{};
    std::memcpy(words.data(), &bytes[at], sizeof words);
    return words;
  };
  Session session = prefilled();
  const std::string bytes = saved(session);
  EXPECT_THAT(words_of(bytes, 8), testing::ElementsAre(3, 16));
  EXPECT_THAT(words_of(bytes, 56), testing::ElementsAre(64, 0));
  EXPECT_EQ(bytes.size(), 48 + 8 + 4 * 200 + (136 + 200) * 64 + 8 * (4 + 3 + 4));
  Session copy = restored(bytes);
  EXPECT_EQ(saved(copy), bytes);
  EXPECT_EQ(copy.logits(), session.logits());

  session.rewind(20);
  session.logits();
  EXPECT_THAT(words_of(saved(session), 8), testing::ElementsAre(1, 2));
}

TEST_F(Windows, OlderFilesThatHoldEveryPositionOpenWhole) {
  for (const char* version : {"1", "2"}) {
    const std::string bytes =
        read_file(detail::concat(CHAKU_SOURCE_DIR "/tests/session/version", version, "-window.session"));
    Session session = restored(bytes);
    EXPECT_EQ(tokens_of(session), some_tokens(170));
    EXPECT_EQ(session.computed(), 170);
    EXPECT_EQ(saved(session), bytes);
    Session early = session.fork();
    early.rewind(5);
    EXPECT_EQ(early.computed(), 5);
    session.decode(1);
    EXPECT_EQ(session.cache(0).first_kept(), 32);
  }
}

TEST_F(Windows, AFileIsRefusedIfALayerLacksWhatItsNextTokenSees) {
  const std::string bytes = saved(prefilled());
  const auto beginning_at = [&](std::array<std::uint32_t, 2> firsts) {
    std::string changed = bytes;
    std::uint64_t checksum = 0;
    std::memcpy(&checksum, &changed[48], sizeof checksum);
    checksum = detail::hash(std::as_bytes(std::span(firsts)), checksum);
    std::memcpy(&changed[56], firsts.data(), sizeof firsts);
    std::memcpy(&changed[64], &checksum, sizeof checksum);
    return [this, changed] { restored(changed); };
  };
  EXPECT_NO_THROW(beginning_at({64, 0})());
  for (const std::array<std::uint32_t, 2> firsts : {std::array{65U, 0U}, {208, 0}, {48, 16}, {0xfffffff0, 0}}) {
    EXPECT_THAT(beginning_at(firsts), fails(ErrorCode::bad_file, "cannot begin at position"));
  }
  EXPECT_THAT(beginning_at({48, 0}), fails(ErrorCode::bad_file, "cut off"));
  EXPECT_THAT(beginning_at({80, 0}), fails(ErrorCode::bad_file, "damaged"));
  for (const std::size_t size : {56, 60, 70, 5000}) {
    EXPECT_THAT([&] { restored(bytes.substr(0, size)); }, fails(ErrorCode::bad_file, "cut off"));
  }
}

}  // namespace
}  // namespace chaku::test
