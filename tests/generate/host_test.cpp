// chaku as a guest in someone's process: forks, kills, limits, many threads and failed allocations.
#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <latch>
#include <memory>
#include <new>
#include <optional>
#include <thread>
#include <vector>

#include "chaku/generate/generate.hpp"
#include "chaku/io/random.hpp"
#include "chaku/session/session_file.hpp"
#include "support/allocations.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

TEST(Host, AForkedChildComputesAndEndsNormally) {
  for (const int threads : {2, 4}) {
    auto session = std::make_unique<Session>(wide_toy_model({}, threads));
    session->prefill(some_tokens(20));
    const Eigen::VectorXf expected = session->fork().prefill(some_tokens(30, 2));
    const auto child = [&] {
      const bool is_right = session->prefill(some_tokens(30, 2)) == expected;
      session.reset();  // the last handle on the runtime, as on a return from main
      return is_right;
    };
    EXPECT_EQ(in_child(child), 0) << threads;
    EXPECT_EQ(in_child([&] { return session.reset(), true; }), 0) << threads;
    EXPECT_TRUE(child());
  }
}

TEST(Host, AChildForkedWhileAnotherThreadIsInAPassComputes) {
  const Model model = wide_toy_model({}, 2);
  const Eigen::VectorXf expected = Session(model).prefill(some_tokens(20));
  std::latch in_pass(1);
  std::latch forked(1);
  std::thread other([&] {
    Session(model).prefill(some_tokens(20), [&, polls = 0]() mutable {
      if (++polls == 2) in_pass.count_down(), forked.wait();
      return false;
    });
  });
  in_pass.wait();
  EXPECT_EQ(in_child([&] { return Session(model).prefill(some_tokens(20)) == expected; }), 0);
  forked.count_down();
  other.join();
}

#ifdef __linux__
TEST(Host, AThreadThatCannotStartIsAnErrorWithItsCause) {
  pthread_attr_t usual;
  pthread_attr_t huge;
  pthread_getattr_default_np(&usual);
  pthread_attr_init(&huge);
  pthread_attr_setstacksize(&huge, std::size_t{1} << 60);  // root has no limit on processes, but has no such memory
  pthread_setattr_default_np(&huge);
  EXPECT_THAT([] { Runtime({.threads = 3}); }, testing::ThrowsMessage<Error>(testing::HasSubstr("thread 2 of 3")));
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&usual);
}

// It counts how often the threads sleep, not time. To wake every waiter at each pass would be 64 times a pass.
TEST(Host, APassThatEndsWakesOneWaiter) {
  constexpr int threads = 128;
  constexpr int passes = 8;
  const Model model = toy_model();
  std::atomic<long> sleeps = 0;
  std::latch started(threads);
  std::vector<std::jthread> waiters;
  Session(model).prefill(some_tokens(1), [&] {  // holds the runtime, so that they all queue up
    while (std::ssize(waiters) < threads) {
      waiters.emplace_back([&] {
        Session session(model);
        rusage before{};
        rusage after{};
        started.count_down();
        getrusage(RUSAGE_THREAD, &before);
        for (int pass = 0; pass < passes; ++pass) session.decode(1);
        getrusage(RUSAGE_THREAD, &after);
        sleeps += after.ru_nvcsw - before.ru_nvcsw;
      });
    }
    started.wait();
    return false;
  });
  waiters.clear();
  EXPECT_LT(sleeps, 8 * threads * passes);
}
#endif

TEST(Host, TheNextSaveRemovesWhatKilledOnesLeft) {
  const TempFolder folder;
  Session session(toy_model());
  session.prefill(some_tokens(70));
  write_file(folder / ".chaku-config", "the user's");
  for (const char* name : {"a", "b", "b"}) {
    const auto killed_save = [&] {
      const rlimit tight{1000, 1000};
      setrlimit(RLIMIT_FSIZE, &tight);
      std::signal(SIGXFSZ, [](int) { raise(SIGKILL); });
      return save_session(session, folder / name), true;
    };
    ASSERT_EQ(in_child(killed_save), -SIGKILL);
  }
  EXPECT_GT(names_in(folder.path()).size(), 1);
  save_session(session, folder / "a");
  EXPECT_THAT(names_in(folder.path()), testing::ElementsAre(".chaku-config", "a"));
}

TEST(Host, SavesInOneFolderAtOnceLeaveEachOtherAlone) {
  const TempFolder folder;
  const Session session = session_of(toy_model(), some_tokens(5));
  std::vector<std::jthread> savers;
  for (const char* name : {"a", "a", "b"}) {
    savers.emplace_back([&, name] {
      for (int round = 0; round < 30; ++round) EXPECT_NO_THROW(save_session(session, folder / name));
    });
  }
  savers.clear();
  EXPECT_THAT(names_in(folder.path()), testing::ElementsAre("a", "b"));
}

TEST(Host, PagesThatDroppedForksFreeServeOtherSessions) {
  Config config = toy_config();
  config.shape.head_dim = 64;
  const Model model = toy_model({.config = config});
  std::vector<Session> forks(32, Session(model));
  for (int page = 0; page < 6; ++page) {
    for (Session& fork : forks) fork.prefill(some_tokens(16));  // so that each slab holds a page of the survivor
  }
  forks.erase(forks.begin() + 1, forks.end());
  Session other = session_of(model, some_tokens(2000), {.chunk = 16});
  const std::size_t before = allocated_bytes();
  other.logits();
  EXPECT_LT(allocated_bytes() - before, other.cache_bytes() / 10);
}

TEST(Host, AFailedAssignmentLeavesItsTargetAsItWas) {
  Config other = toy_config();
  other.shape = {.vocab = 300, .hidden = 32, .layers = 3, .heads = 4, .kv_heads = 4, .head_dim = 16, .ffn = 64};
  Session source(toy_model({.config = other}));
  source.prefill(some_tokens(90));
  Session target(toy_model());
  target.prefill(some_tokens(5));
  for_each_failed_allocation([&] { target = source; },
                             [&] {
                               ASSERT_EQ(tokens_of(target), some_tokens(5));
                               ASSERT_EQ(target.model().config().shape.layers, 2);
                               ASSERT_TRUE(is_like_fresh(target));
                             });
  EXPECT_EQ(target.size(), 90);

  const Runtime& runtime = source.model().runtime();
  KvCache<> large(4, 8);
  KvCache<> small(1, 8);
  large.append(runtime, Matrix::Ones(70, 32), Matrix::Ones(70, 32));
  small.append(runtime, Matrix::Zero(3, 8), Matrix::Zero(3, 8));
  for_each_failed_allocation([&] { small = large; },
                             [&] {
                               ASSERT_EQ(small.size(), 3);
                               ASSERT_TRUE(small.keys().isZero());
                             });
  EXPECT_EQ(small.size(), 70);
}

TEST(Host, ValuesThatMeanNothingAreErrorsThatNameThem) {
  const auto refuses = [](const char* words) { return fails(ErrorCode::bad_argument, words); };
  const Model model = toy_model();
  const auto format = static_cast<Format>(99);
  EXPECT_THAT([&] { Session(model).evaluate(some_tokens(1), {}); }, refuses("visitor is empty"));
  EXPECT_THAT([] { KvCache<>(1 << 29, 1 << 29); }, refuses("kv_heads"));
  EXPECT_THAT([] { KvCache<>(1, 1 << 29); }, refuses("head_dim"));
  EXPECT_THAT([&] { to_string(format); }, refuses("99 is not a value of Format"));
  EXPECT_THAT([&] { Linear<>(Matrix::Ones(1, 32), format); }, refuses("Format"));
  EXPECT_THAT([&] { random_model(toy_config(), {.format = format}); }, refuses("Format"));
  EXPECT_THAT([&] { Session(model, {.cache = static_cast<CacheType>(-1)}); }, refuses("CacheType"));
  EXPECT_THAT([] { KvCache<>(1, 8, static_cast<CacheType>(99)); }, refuses("CacheType"));
  EXPECT_THAT([] { Rope<8>({.pairing = static_cast<RopePairing>(2)}); }, refuses("RopePairing"));
  EXPECT_THAT([] { Rope<8>({.scaling = static_cast<RopeScaling>(4)}); }, refuses("RopeScaling"));
  EXPECT_THAT([] { to_string(static_cast<StopReason>(99)); }, refuses("StopReason"));
}

}  // namespace
}  // namespace chaku::test
