// The tests that ThreadSanitizer runs. They need only model/ and generate/, so this file builds alone.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "chaku/generate/generate.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

/// Writes to pages that other forks share, both after and before the point of the fork.
std::vector<Token> wander(Session session, int seed) {
  const GenerateOptions options{
      .max_tokens = 8, .sampling = {.temperature = 1, .seed = static_cast<std::uint64_t>(seed)}, .speculate = 3};
  generate(session, options);
  Session fork = session.fork();
  fork.rewind(20 + seed);
  generate(fork, options);
  return joined(generate(session, options).tokens, fork.tokens());
}

TEST(Threads, ForksOfOneSessionRunOnSeparateThreadsAsTheyWouldAlone) {
  for (const std::string_view backend : Runtime::backends()) {
    Session parent(wide_toy_model(backend));
    parent.prefill(some_tokens(70));
    std::vector<std::vector<Token>> expected(4);
    for (int i = 0; i < 4; ++i) expected[i] = wander(parent.fork(), i);

    std::vector<std::vector<Token>> results(4);
    std::vector<std::thread> threads(4);
    for (int i = 0; i < 4; ++i) {
      threads[i] = std::thread([&, i, fork = parent.fork()]() mutable { results[i] = wander(std::move(fork), i); });
    }
    parent.rewind(0);  // so that one of the threads becomes a page's only owner
    for (std::thread& thread : threads) thread.join();
    EXPECT_EQ(results, expected) << backend;
  }
}

TEST(Threads, ShareOneDraftModel) {
  const Model model = wide_toy_model();
  const GenerateOptions options{.max_tokens = 60, .drafter = Drafter(model.with_layers({model.layer(0)}))};
  Session parent = session_of(model, some_tokens(300));  // so long that attention is split
  parent.logits();
  std::vector sessions(3, parent);
  {
    std::vector<std::jthread> threads;
    threads.reserve(sessions.size());
    for (Session& session : sessions) threads.emplace_back([&] { generate(session, options); });
  }
  generate(parent, {.max_tokens = 60});
  for (const Session& session : sessions) EXPECT_EQ(tokens_of(session), tokens_of(parent));
}

TEST(Threads, AForkTakenInMidPassRunsOnAnotherThread) {
  Session session(wide_toy_model());
  session.prefill(some_tokens(21));  // so that they share a page that both write to
  std::vector<std::thread> threads;
  session.prefill(some_tokens(20, 2), [&] {
    threads.emplace_back([fork = session.fork()]() mutable { EXPECT_TRUE(is_like_fresh(fork)); });
    return false;
  });
  for (std::thread& thread : threads) thread.join();
  EXPECT_TRUE(is_like_fresh(session));
}

TEST(Threads, TheFingerprintDoesNotDependOnTheirNumber) {
  const Model model = wide_toy_model();
  EXPECT_EQ(model.fingerprint(), toy_model({.threads = 1, .config = model.config()}).fingerprint());
}

TEST(Threads, AnotherThreadCancelsALongPrefill) {
  Session session = session_of(wide_toy_model(), some_tokens(150), {.chunk = 32});
  std::atomic<bool> under_way = false;
  std::atomic<bool> stop = false;
  std::thread canceller([&] {
    under_way.wait(false);
    stop = true;
    stop.notify_one();
  });
  const auto cancel = [&] {
    if (session.computed() >= 64) {  // waits for the other thread, so that the test does not depend on timing
      under_way = true;
      under_way.notify_one();
      stop.wait(false);
    }
    return stop.load();
  };
  const Generation result = generate(session, {.cancel = cancel});
  canceller.join();
  EXPECT_EQ(result.stop_reason, StopReason::cancelled);
  EXPECT_TRUE(result.tokens.empty());
  EXPECT_EQ(session.computed(), 64);
  EXPECT_TRUE(is_like_fresh(session));
}

}  // namespace
}  // namespace chaku::test
