// Many threads: barriers, the shares of the work, and a host's own parallel-for.
#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "chaku/io/random.hpp"
#include "chaku/ops/tiling.hpp"
#include "support/errors.hpp"
#include "support/reference.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

/// A host with no threads, which counts its jobs. It runs the last task first, so that most items are stolen.
ParallelFor counting_host(int& jobs) {
  return [&jobs](int tasks, const std::function<void(int)>& task) {
    ++jobs;
    while (tasks > 0) task(--tasks);
  };
}

Model three_layers(int kv_heads, const RuntimeOptions& options) {
  const Shape shape{
      .vocab = toy_vocab, .hidden = 64, .layers = 3, .heads = 8, .kv_heads = kv_heads, .head_dim = 16, .ffn = 96};
  return random_model({.shape = shape, .qk_norm = true}, {.format = Format::q8_0, .runtime = Runtime(options)});
}

TEST(Cores, ALayerHasAtMostSixBarriersAndTheSameBitsForAnyThreadsAndLengths) {
  // A prompt, one token after it, and one long sequence among short ones.
  const auto run = [](const Model& model) {
    std::vector sessions{session_of(model, some_tokens(520), {.chunk = 520}), session_of(model, some_tokens(3, 2)),
                         session_of(model, some_tokens(40, 3))};
    Matrix logits(5, toy_vocab);
    logits.row(0) = sessions[0].logits();
    logits.row(1) = sessions[0].decode(7);
    sessions[0].append(some_tokens(3));
    advance_all(std::array{&sessions[0], &sessions[1], &sessions[2]});
    for (int i = 0; i < 3; ++i) logits.row(2 + i) = sessions[i].logits();
    return logits;
  };
  for (const int kv_heads : {8, 2, 1}) {
    const Matrix expected = run(three_layers(kv_heads, {.threads = 1}));
    for (const int threads : {2, 13, 64}) {
      int jobs = 0;
      int most = 0;
      const Model model = three_layers(kv_heads, {.threads = threads, .parallel_for = counting_host(jobs)})
                              .with_observer(0, [&](const HiddenStates&) { jobs = 0; })
                              .with_observer(1, [&](const HiddenStates&) { most = std::max(most, jobs); });
      EXPECT_TRUE(is_close(run(model), exact(expected), model.runtime().backend() == "eigen" ? 2e-3 : 0));
      EXPECT_EQ(most, 6) << kv_heads << " KV heads, " << threads << " threads";
    }
  }
}

TEST(Cores, ProductsOfLlamasSizeGiveEachOf64ThreadsSeveralItems) {
  const detail::Tuning tuning{.streams = 1, .few_tokens = 16, .widest_region = 4, .unpack_cost = 3};
  for (const auto& [tokens, least] : {std::pair{1, 4}, {8, 2}, {512, 4}}) {
    const detail::Tiling tiling = detail::choose_tiling(tuning, 64, tokens, 4096 / detail::strip_rows, 1);
    EXPECT_GE(4096 / detail::panel_rows / tiling.item_panels * detail::ceil_div(tokens, tiling.tokens), 64 * least);
  }
}

TEST(Cores, AHostLendsItsThreadsAndMayThrow) {
  bool refuses = false;
  const ParallelFor host = [&](int tasks, const std::function<void(int)>& task) {
    if (refuses) throw std::length_error("the host is busy");
    std::vector<std::jthread> threads;
    while (std::ssize(threads) < tasks) threads.emplace_back(task, static_cast<int>(threads.size()));
  };
  const Model model = three_layers(2, {.threads = 3, .parallel_for = host});
  Session session = session_of(model, some_tokens(50));
  refuses = true;
  EXPECT_THROW(session.logits(), std::length_error);
  refuses = false;
  EXPECT_EQ(session.logits(), session_of(three_layers(2, {.threads = 3}), some_tokens(50)).logits());

  Pass pass(model.runtime());
  EXPECT_THAT([&] { pass.for_each(9, 1 << 20, [&](int) { const Pass inner(model.runtime()); }); },
              fails(ErrorCode::bad_argument, "Pass::for_each"));
}

TEST(LazyRows, AProductMayBeAddedToItsOwnInput) {
  const Runtime runtime({.threads = 3});
  const Matrix weight = weight_noise(256, 256, 1);
  const Matrix x = noise(5, 256, 2);
  const Linear<> linear(weight);
  Pass pass(runtime);
  Scratch input(pass, 5, 256);
  input.matrix() = x;
  const Rows view = input;
  const LazyProduct product = linear.lazy(std::move(input));
  view += product;
  EXPECT_TRUE(is_close(view.matrix(), exact(x) + reference::linear(exact(x), weight)));
}

TEST(LazyRows, RefuseWhatCannotBeAppliedToOneHead) {
  const Runtime runtime({.threads = 1});
  Pass pass(runtime);
  const Scratch k(pass, 1, 16);
  KvCache<> cache(2, 8);
  const Sequence sequence{.rows = 1, .cache = &cache};
  Batch batch({&sequence, 1});
  const RmsNorm<> whole(std::vector<float>(16, 1));
  const Rope<8> rope;
  EXPECT_THAT([&] { batch.append(pass, whole.lazy(k), k); },
              fails(ErrorCode::bad_argument, "does not fit a head of 8"));
  EXPECT_THAT([&] { rope.lazy(pass, rope.lazy(pass, LazyRows(k), batch), batch); },
              fails(ErrorCode::bad_argument, "already"));
  EXPECT_EQ(cache.size(), 0);
}

}  // namespace
}  // namespace chaku::test
