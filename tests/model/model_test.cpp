#include <gmock/gmock.h>

#include <span>
#include <vector>

#include "chaku/io/random.hpp"
#include "chaku/model/llama2.hpp"
#include "chaku/session/memory.hpp"
#include "chaku/session/session.hpp"
#include "chaku/session/trace.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/layer_weights.hpp"
#include "support/reference.hpp"

namespace chaku::test {
namespace {

static_assert(Llama2_7B::cache_bytes_per_token == 512 * 1024);
static_assert(Llama2_7B_Gqa::cache_bytes_per_token == 128 * 1024);
static_assert(Llama2_7B_Mqa::WithLayers<2>::cache_bytes_per_token == 1024);

constexpr Shape small{.vocab = 90, .hidden = 64, .layers = 2, .heads = 6, .kv_heads = 2, .head_dim = 16, .ffn = 96};

std::vector<Token> text(int length) {
  std::vector<Token> ids(length);
  for (int i = 0; i < length; ++i) ids[i] = (i * i + 3 * i) % 89;
  return ids;
}

Matrix all_logits(const Model& model, std::span<const Token> ids, int chunk = 512) {
  // On eigen a last bit may differ, which an F16 cache would magnify.
  Session session(model,
                  {.cache = model.runtime().backend() == "eigen" ? CacheType::f32 : CacheType::f16, .chunk = chunk});
  Matrix logits(ids.size(), model.config().shape.vocab);
  session.evaluate(ids, [&](const Outputs& out) { logits.middleRows(out.position, out.logits.rows()) = out.logits; });
  return logits;
}

class Models : public OnEachBackend {
 protected:
  static Model model(Format format = Format::f32, int threads = 2) {
    return random_model({.shape = small, .sliding_windows = {0, 100}},
                        {.format = format, .runtime = with_threads(threads)});
  }
};

TEST_P(Models, ALayerMatchesItsFormulaAcrossCalls) {
  const LayerWeights weights;
  const DecoderLayer<> layer = weights.layer();
  const Matrix x = noise(37, 64, 20);
  const Exact expected = weights.expected(exact(x));
  KvCache<> cache(2, 16, CacheType::f32);
  EXPECT_TRUE(is_close(layer(runtime, x.topRows(30), cache), expected.topRows(30)));
  EXPECT_TRUE(is_close(layer(runtime, x.bottomRows(7), cache), expected.bottomRows(7)));
  KvCache<> narrow(1, 16);
  EXPECT_THAT([&] { layer(runtime, x, narrow); }, fails(ErrorCode::bad_argument, "is 16, but must be 32"));
}

TEST_P(Models, GqaEqualsMhaWithRepeatedKvWeights) {
  const LayerWeights grouped;
  LayerWeights repeated;
  repeated.k = repeated.v = Matrix(96, 64);
  for (int head = 0; head < 6; ++head) {
    repeated.k.middleRows(16 * head, 16) = grouped.k.middleRows(head / 3 * 16, 16);
    repeated.v.middleRows(16 * head, 16) = grouped.v.middleRows(head / 3 * 16, 16);
  }
  const Matrix x = noise(50, 64, 20);
  KvCache<> two(2, 16, CacheType::f32);
  KvCache<> six(6, 16, CacheType::f32);
  EXPECT_TRUE(is_same(grouped.layer()(runtime, x, two), repeated.layer()(runtime, x, six)));
}

TEST_P(Models, ALaterTokenNeverChangesAnEarlierRow) {
  std::vector<Token> ids = text(40);
  const Matrix before = all_logits(model(), ids);
  ids[33] = 89;
  const Matrix after = all_logits(model(), ids);
  EXPECT_TRUE(is_same(after.topRows(33), before.topRows(33)));
  for (int row = 33; row < 40; ++row) EXPECT_FALSE(is_close(after.row(row), exact(before.row(row)), 1e-3));
}

TEST_P(Models, LogitsAreTheSameForAnyThreadsChunkAndTokenByToken) {
  const std::vector<Token> ids = text(135);
  for (const Format format : {Format::f16, Format::bf16, Format::q8_0, Format::q4_0}) {
    SCOPED_TRACE(to_string(format));
    const Matrix expected = all_logits(model(format), ids);
    EXPECT_TRUE(is_same(all_logits(model(format, 1), ids, 1), expected));
    EXPECT_TRUE(is_same(all_logits(model(format, 5), ids, 47), expected));

    Session session(model(format, 3), {.cache = GetParam() == "eigen" ? CacheType::f32 : CacheType::f16, .chunk = 50});
    EXPECT_TRUE(is_same(session.prefill(std::span(ids).first(126)).transpose(), expected.row(125)));
    for (int i = 126; i < 135; ++i) EXPECT_TRUE(is_same(session.decode(ids[i]).transpose(), expected.row(i)));
  }
}

TEST_P(Models, FixedSizesEqualDynamicOnes) {
  const RandomOptions options{.runtime = runtime};
  EXPECT_TRUE(is_same(all_logits(random_model<Decoder<small>>(options), text(20)),
                      all_logits(random_model({.shape = small}, options), text(20))));
}

TEST_P(Models, AttentionWeightsAreCausalAndKeepToTheWindow) {
  const Matrix weights = attention_weights(model(), text(110), 1, 4, {.chunk = 64});
  for (int i = 0; i < 110; ++i) {
    EXPECT_NEAR(weights.row(i).sum(), 1, 1e-5);
    for (int j = 0; j < 110; ++j) ASSERT_EQ(weights(i, j) > 0, j <= i && j > i - 100) << i << ", " << j;
  }
}

ON_EACH_BACKEND(Models);

TEST(Decode, AllocatesNothingButCachePages) {
  for (const std::string_view backend : Runtime::backends()) {
    if (backend == "eigen") continue;
    Session session(
        random_model({.shape = small}, {.runtime = Runtime({.threads = 2, .backend = std::string(backend)})}));
    session.prefill(text(5));
    session.decode(1);
    while (session.size() < 300) {
      const bool turns_a_page = session.size() % detail::page_positions == 0;
      const std::size_t before = allocated_bytes();
      session.decode(2);
      ASSERT_EQ(allocated_bytes() > before, turns_a_page) << session.size();
    }
  }
}

TEST(Allocations, ThoseOfEigenAreCountedAndCanFail) {
  const std::size_t before = allocated_bytes();
  EXPECT_EQ(noise(10, 25, 1).size(), 250);
  EXPECT_GE(allocated_bytes() - before, 1000);
  int failures = 0;
  Matrix made;
  for_each_failed_allocation([&] { made = noise(10, 25, 1); }, [&] { ++failures; });
  EXPECT_EQ(failures, 1);
}

TEST(Cache, HoldsOnlyTheKvHeads) {
  Session session(random_model({.shape = small}));
  session.prefill(text(17));
  const std::size_t two_pages = std::size_t{32} * Decoder<small>::cache_bytes_per_token;
  EXPECT_EQ(two_pages, 32 * 2 * (2 * 2 * 16 * 2));  // positions, layers, then K and V, heads, width, bytes
  EXPECT_EQ(session.cache_bytes(), two_pages);
  EXPECT_EQ(cache_bytes(session.model().config(), 17), two_pages);
}

TEST(Session, BadInputThrowsAndLeavesItUsable) {
  const Model model = random_model({.shape = small}, {.runtime = Runtime({.threads = 1})});
  Session session(model, {.context = 8});
  const Eigen::VectorXf logits = session.prefill(text(4));
  EXPECT_THAT([&] { session.prefill({}); }, fails(ErrorCode::bad_argument, "empty"));
  EXPECT_THAT([&] { session.decode(90); }, fails(ErrorCode::bad_argument, "90 is outside the vocabulary"));
  EXPECT_THAT([&] { session.prefill(text(5)); }, fails(ErrorCode::context_full, "9 tokens"));
  EXPECT_EQ(session.logits(), logits);
  const Cancel computes = [&] { return session.decode(1).size() == 0; };
  EXPECT_THAT([&] { session.prefill(text(2), computes); }, fails(ErrorCode::bad_argument, "cannot change or run"));
  EXPECT_EQ(session.size(), 4);
  EXPECT_TRUE(session.logits().isApprox(logits, 1e-3F));
}

TEST(RandomModel, FollowsItsSeedAndRefusesAnotherShapeByName) {
  const auto print = [](const RandomOptions& options) { return random_model({.shape = small}, options).fingerprint(); };
  EXPECT_EQ(print({.seed = 1}), print({.seed = 1, .runtime = Runtime({.threads = 3, .backend = "eigen"})}));
  EXPECT_NE(print({.seed = 1}), print({.seed = 2}));
  EXPECT_NE(print({}), print({.format = Format::q8_0}));
  EXPECT_NE(print({}), random_model({.shape = small, .rope = {.theta = 500000}}).fingerprint());
  EXPECT_THAT([] { random_model<Decoder<small>>({.layers = 3}); }, fails(ErrorCode::bad_argument, "layers is 3"));
}

}  // namespace
}  // namespace chaku::test
