#include <gmock/gmock.h>

#include <array>
#include <limits>
#include <vector>

#include "chaku/layers/embedding.hpp"
#include "chaku/layers/grouped_attention.hpp"
#include "chaku/layers/linear.hpp"
#include "chaku/layers/rms_norm.hpp"
#include "chaku/layers/rope.hpp"
#include "chaku/layers/swiglu.hpp"
#include "support/errors.hpp"
#include "support/reference.hpp"

namespace chaku::test {
namespace {

using Layers = OnEachBackend;

TEST_P(Layers, EmbeddingPicksRows) {
  const Matrix table = noise(70, 13, 1);
  const std::vector<Token> ids{69, 0, 17, 17};
  const Embedding<70, 13> embedding(table);
  EXPECT_TRUE(is_close(embedding(runtime, ids), exact(table(ids, Eigen::seqN(0, 13))), 0));
  EXPECT_THAT([&] { embedding(runtime, std::array{70}); }, fails(ErrorCode::bad_argument, "70 is outside"));
}

TEST_P(Layers, LinearAddsItsBias) {
  for (const auto& [in, out] : {std::pair{1, 1}, {7, 65}, {130, 3}}) {
    const Matrix weight = weight_noise(out, in, 1);
    const Matrix bias = noise(1, out, 2);
    for (const int tokens : {1, 9}) {
      const Matrix x = noise(tokens, in, 3);
      const Exact expected = reference::linear(exact(x), weight) + exact(bias).replicate(tokens, 1);
      EXPECT_TRUE(is_close(Linear<>(weight, bias)(runtime, x), expected)) << in;
    }
  }
}

TEST_P(Layers, RmsNormMatchesItsFormulaForTinyAndHugeRows) {
  for (const int width : {1, 7, 64, 1001}) {
    const Matrix gain = noise(1, width, 1);
    for (const float reach : {1e-3F, 1.0F, 1e6F}) {
      const Matrix x = noise(19, width, 2, reach);
      EXPECT_TRUE(is_close(RmsNorm<>(gain)(runtime, x), reference::rms_norm(exact(x), gain))) << width;
    }
  }
}

TEST_P(Layers, RopeTurnsEitherPairingFarIntoTheText) {
  for (const RopePairing pairing : {RopePairing::halves, RopePairing::neighbours}) {
    for (const int head_dim : {2, 8, 22, 80, 128}) {
      const Matrix x = noise(5, 3 * head_dim, 1);
      for (const int position : {0, 130000}) {
        EXPECT_TRUE(is_close(Rope<>({.pairing = pairing}, head_dim)(runtime, x, position),
                             reference::rope(exact(x), head_dim, position, pairing)))
            << head_dim;
      }
    }
  }
}

TEST_P(Layers, SwiGluMatchesItsFormulaAlsoWhereTheSigmoidSaturates) {
  const Matrix gate = weight_noise(77, 21, 1);
  const Matrix up = weight_noise(77, 21, 2);
  const Matrix down = weight_noise(21, 77, 3);
  const SwiGlu<21, 77> ffn(gate, up, down);
  for (const int tokens : {1, 11}) {
    for (const float reach : {2.0F, 200.0F}) {
      const Matrix x = noise(tokens, 21, 4, reach);
      EXPECT_TRUE(is_close(ffn(runtime, x), reference::swiglu(exact(x), gate, up, down)));
    }
  }
}

struct AttentionCase {
  int heads, kv_heads, head_dim, positions, tokens, window = 0;
};

constexpr std::array<AttentionCase, 17> attention_cases{{
    {1, 1, 8, 1, 1},
    {3, 3, 128, 15, 15},
    {6, 2, 24, 16, 16},
    {8, 2, 64, 17, 17},
    {14, 2, 80, 33, 5},
    {32, 1, 128, 129, 1},
    {9, 3, 64, 128, 2},
    {4, 1, 256, 130, 2},
    {5, 1, 10, 257, 3},
    {7, 1, 16, 140, 40},
    {2, 2, 8, 270, 270},
    {4, 1, 8, 4300, 1},
    {128, 1, 8, 131, 4},
    {4, 2, 16, 300, 90, 50},
    {2, 1, 96, 400, 1, 129},
    {2, 2, 8, 20, 20, 1},
    {24, 24, 32, 260, 1},
}};

TEST_P(Layers, AttentionMatchesItsFormulaForAnyGroupWidthAndLength) {
  for (const auto& [heads, kv_heads, head_dim, positions, tokens, window] : attention_cases) {
    for (const CacheType type : {CacheType::f16, CacheType::f32}) {
      SCOPED_TRACE(detail::concat(heads, " heads of ", head_dim, " at ", positions));
      const Matrix q = noise(tokens, heads * head_dim, 1, 4);
      Matrix k = noise(positions, kv_heads * head_dim, 2, 2);
      Matrix v = noise(positions, kv_heads * head_dim, 3);
      KvCache<> cache(kv_heads, head_dim, type);
      cache.append(runtime, k, v);
      if (type == CacheType::f16) {
        k = k.cast<Eigen::half>().cast<float>();
        v = v.cast<Eigen::half>().cast<float>();
      }
      EXPECT_TRUE(is_close(cache.keys(), exact(k), 0));
      EXPECT_TRUE(is_close(cache.values(), exact(v), 0));
      const GroupedAttention<> attention(heads, kv_heads, head_dim, window);
      const Matrix out = attention(runtime, q, cache);
      EXPECT_TRUE(is_close(out, reference::attention(exact(q), exact(k), exact(v), head_dim, window)));
      for (const int threads : {1, 7}) {
        EXPECT_TRUE(is_same(attention(with_threads(threads), q, cache), out));
        EXPECT_TRUE(is_same(attention(with_threads(threads), q.bottomRows(1), cache), out.bottomRows(1)));
      }
    }
  }
}

TEST_P(Layers, AttentionSurvivesHugeScores) {
  Matrix k = noise(200, 8, 1);
  k.row(150).setConstant(65504);
  const Matrix v = noise(200, 8, 2);
  KvCache<1, 8> cache;
  cache.append(runtime, k, v);
  EXPECT_EQ(cache.keys()(150, 0), 65504);
  EXPECT_TRUE(
      is_close(GroupedAttention<1, 1, 8>()(runtime, Matrix::Ones(1, 8), cache), exact(cache.values().row(150))));
}

TEST_P(Layers, AnF16CacheRefusesWhatItCannotHoldAndStaysAsItWas) {
  for (const int column : {0, 17, 20}) {  // in whole vectors, and in the tail
    const Matrix small = noise(3, 21, 1);
    Matrix large = small;
    large(2, column) = -65600;
    KvCache<1, 21> cache;
    cache.append(runtime, small, small);
    EXPECT_THAT([&] { cache.append(runtime, large, small); }, fails(ErrorCode::unsupported, "--cache f32"));
    EXPECT_THAT([&] { cache.append(runtime, small, large); }, fails(ErrorCode::unsupported, "--cache f32"));
    KvCache<1, 21>(CacheType::f32).append(runtime, large, large);
    large(2, column) = std::numeric_limits<float>::quiet_NaN();
    EXPECT_THAT([&] { cache.append(runtime, large, small); }, fails(ErrorCode::bad_argument, "NaN"));
    EXPECT_EQ(cache.size(), 3);
  }
}

TEST_P(Layers, ACacheCopySharesPagesUntilItWrites) {
  const Matrix rows = noise(40, 16, 1);
  KvCache<2, 8> parent(CacheType::f32);
  parent.append(runtime, rows, rows);
  const std::size_t three_pages = parent.bytes();
  KvCache<2, 8> fork = parent;
  EXPECT_EQ(parent.bytes() + fork.bytes(), three_pages);
  fork.rewind(20);
  fork.append(runtime, -rows.topRows(1), -rows.topRows(1));
  EXPECT_EQ(parent.bytes() + fork.bytes(), three_pages / 3 * 4);
  EXPECT_TRUE(is_close(parent.keys(), exact(rows), 0));
  EXPECT_TRUE(is_close(fork.values().topRows(20), exact(rows.topRows(20)), 0));
  EXPECT_TRUE(is_close(fork.keys().row(20), exact(-rows.row(0)), 0));
}

ON_EACH_BACKEND(Layers);

TEST(Sizes, AWrongOneThatTheCompilerCannotSeeThrows) {
  const Runtime runtime({.threads = 1});
  const Matrix wide = noise(4, 6, 1);
  const auto refuses = [](const char* words) { return fails(ErrorCode::bad_argument, words); };
  EXPECT_THAT([&] { (Linear<5, 4>(wide)); }, refuses("is 6, but must be 5"));
  EXPECT_THAT([&] { Linear<>(wide, noise(1, 6, 1)); }, refuses("bias is 6, but must be 4"));
  EXPECT_THAT([&] { Linear<>(wide, Format::q4_0); }, refuses("multiple of 32"));
  EXPECT_THAT([&] { Linear<>{wide}(runtime, wide.transpose()); }, refuses("width is 4, but must be 6"));
  EXPECT_THAT([&] { Linear<>{wide}(runtime, Matrix(0, 6)); }, refuses("rows must be positive"));
  EXPECT_THAT([&] { SwiGlu<>(wide, wide, wide); }, refuses("down"));
  EXPECT_THAT([&] { RmsNorm<>{wide}; }, refuses("one row or one column"));
  EXPECT_THAT([&] { Rope<>(); }, refuses("must be given"));
  EXPECT_THAT([&] { Rope<>({}, 7); }, refuses("even"));
  EXPECT_THAT([&] { Rope<4>()(runtime, wide); }, refuses("whole number of heads"));
  EXPECT_THAT([&] { GroupedAttention<>(6, 4, 8); }, refuses("multiple of kv_heads"));
  EXPECT_THAT([&] { GroupedAttention<>(3, 1, 2)(runtime, wide, KvCache<>(3, 2)); }, refuses("kv_heads is 3"));
  EXPECT_THAT([&] { GroupedAttention<>(3, 1, 2)(runtime, wide, KvCache<>(1, 2)); }, refuses("append"));
  EXPECT_THAT([&] { KvCache<>(3, 2).append(runtime, wide, wide.topRows(3)); }, refuses("count of values"));
}

}  // namespace
}  // namespace chaku::test
