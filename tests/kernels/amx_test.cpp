// The kernels on AMX's tiles, at the sizes where their loops end. They run as a twin in plain C++, and for real where
// the CPU has tiles.
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "chaku/layers/grouped_attention.hpp"
#include "chaku/layers/linear.hpp"
#include "chaku/session/session_file.hpp"
#include "support/amx_twin.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/stored_matrix.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

TEST(PlainTiles, FaultOnShapesThatTheCpuRefuses) {
  using namespace plain_tiles;
  const auto faults = [](const char* why) { return testing::ThrowsMessage<std::logic_error>(testing::HasSubstr(why)); };
  EXPECT_THAT(tile_zero<0>, faults("not configured"));
  EXPECT_THAT([] { tile_configure({.row_bytes = {64}, .rows = {17}}); }, faults("too large"));
  EXPECT_THAT([] { tile_configure({.row_bytes = {64}}); }, faults("only rows or only bytes"));
  tile_configure({.row_bytes = {64, 32, 64, 64}, .rows = {3, 3, 8, 16}});
  EXPECT_NO_THROW((tile_multiply<TileValues::bf16, 0, 1, 2>()));
  EXPECT_THAT((tile_multiply<TileValues::bf16, 0, 1, 3>), faults("shapes disagree"));
  EXPECT_THAT((tile_multiply<TileValues::bf16, 3, 3, 3>), faults("three tiles"));
  EXPECT_THAT(tile_zero<4>, faults("not in use"));
  tile_release();
}

TEST(PlainTiles, SumAPairsTwoValuesApartAndFlushSubnormals) {
  using namespace plain_tiles;
  const auto dot = [](float sum, std::array<float, 4> left, std::array<float, 4> right) {
    std::uint16_t halves[2][4];
    std::ranges::transform(left, halves[0], detail::float_to_bf16);
    std::ranges::transform(right, halves[1], detail::float_to_bf16);
    tile_configure({.row_bytes = {4, 8, 4}, .rows = {1, 1, 2}});
    tile_load<0>(&sum, 4);
    tile_load<1>(halves[0], 8);
    tile_load<2>(halves[1], 4);
    tile_multiply<TileValues::bf16, 0, 1, 2>();
    tile_store<0>(&sum, 4);
    tile_release();
    return sum;
  };
  EXPECT_EQ(dot(1, {2, 3, 5, 7}, {1, -1, 10, 100}), 750);
  EXPECT_EQ(dot(0, {0x1p24F, 1, 0, 1}, {1, 1, 1, 1}), 0x1p24F + 2);  // in one sum, each 1 would be lost
  EXPECT_EQ(dot(0, {0x1p24F, 0, 3, 0}, {1, 1, 1, 1}), 0x1p24F + 4);  // a tie goes to the even value
  EXPECT_EQ(dot(0, {0x1p-127F}, {0x1p100F}), 0);
  EXPECT_EQ(dot(0, {0x1p-100F}, {0x1p-27F}), 0);
  EXPECT_EQ(dot(0x1p-127F, {0x1p-100F}, {0x1p-26F}), 0x1p-126F);
}

/// The parameter is "amx", or "twin".
class Amx : public testing::TestWithParam<std::string_view> {
 protected:
  static bool is_twin() { return GetParam() == "twin"; }

  /// No option names the twin, so it takes the place of a runtime's kernels.
  static void adapt(const Runtime& runtime, bool has_tiles) {
    namespace twin = detail::amx_twin;
    auto& kernels = const_cast<detail::Kernels&>(Pass(runtime).kernels());
    if (is_twin()) kernels = twin::without_tiles(kernels);
    if (is_twin() && has_tiles) kernels = twin::with_tiles<twin::PanelProducts>(kernels);
  }
  static std::string backend(bool has_tiles) { return is_twin() ? "" : has_tiles ? "amx" : "avx512_intel"; }
  static Runtime make_runtime(bool has_tiles, int threads = 1) {
    Runtime runtime({.threads = threads, .backend = backend(has_tiles)});
    adapt(runtime, has_tiles);
    return runtime;
  }

  static testing::AssertionResult is_same(const Matrix& a, const Matrix& b) { return is_close(a, exact(b), 0); }

  void TearDown() override { EXPECT_EQ(plain_tiles::state.config.palette, 0) << "the tiles were not released"; }

  const Runtime tiles = make_runtime(true);
  const Runtime vectors = make_runtime(false);
  const Runtime threaded = make_runtime(true, 3);
};

TEST_P(Amx, GivesEachBlockFormatTheBitsOfVnni) {
  for_each_format([&](Format format, const detail::FormatInfo& spec) {
    if (spec.is_float() || format == Format::fp8) return;
    const Linear<> layer(Stored(format, 64, spec.block).affine());
    const Matrix x = noise(17, spec.block, 1);
    EXPECT_TRUE(is_same(layer(tiles, x), layer(vectors, x)));
  });
}

TEST_P(Amx, MultipliesBlocksOverSeveralSlicesAndTiles) {
  struct Case {
    Format format;
    int rows, cols, tokens;
  };
  for (const auto& [format, rows, cols, tokens] : {Case{Format::q4_0, 70, 352, 46},
                                                   {Format::q8_0, 5, 288, 32},
                                                   {Format::q5_1, 64, 320, 19},
                                                   {Format::q2_k, 64, 512, 18},
                                                   {Format::nvfp4, 64, 320, 34}}) {
    SCOPED_TRACE(to_string(format));
    const Stored stored(format, rows, cols);
    const Matrix bias = noise(1, rows, 2);
    detail::Affine affine = stored.affine();
    affine.bias = detail::WeightVector(std::span(bias.data(), rows));
    const Linear<> layer(affine);
    const Matrix x = ternary(tokens, cols);
    const Matrix y = layer(tiles, x);
    EXPECT_TRUE(is_close(y, reference::linear(exact(x), stored.values) + exact(bias).replicate(tokens, 1)));
    EXPECT_TRUE(is_same(y, layer(vectors, x)));
  }
}

TEST_P(Amx, RoundsActivationsToBf16AndGivesATokenTheSameBitsInAnyBatch) {
  for (const auto& [rows, cols, tokens] : {std::array{70, 5, 67}, {64, 64, 48}, {20, 555, 34}}) {
    SCOPED_TRACE(cols);
    const Stored stored(Format::bf16, rows, cols);
    const Linear<> layer(stored.affine());
    const Matrix x = noise(tokens, cols, 3);
    const Matrix y = layer(tiles, x);
    EXPECT_TRUE(is_close(y, reference::linear(exact(x.cast<Eigen::bfloat16>().cast<float>()), stored.values), 1e-6));
    for (const int count : {1, 3, 16, 17})
      EXPECT_TRUE(is_same(layer(threaded, x.bottomRows(count)), y.bottomRows(count)));
  }
}

/// One token's calls take 1 panel, 2 or many, as the threads share them.
TEST_P(Amx, TakesAnyCountOfBf16PanelsForOneToken) {
  const Stored stored(Format::bf16, 1100, 40);
  const Linear<> layer(stored.affine());
  const Matrix x = ternary(1, 40);
  EXPECT_TRUE(is_close(layer(tiles, x), reference::linear(exact(x), stored.values)));
  EXPECT_TRUE(is_same(layer(threaded, x), layer(tiles, x)));
}

TEST_P(Amx, KeepsANanToItsOwnTokenAndRow) {
  Matrix x = noise(18, 64, 4);
  x(2, 7) = std::bit_cast<float>(0x7fffffffU);  // which rounding would carry into the sign
  for (const Format format : {Format::q4_1, Format::bf16}) {
    const Matrix y = Linear<>(Stored(format, 16, 64).affine())(tiles, x);
    EXPECT_EQ(y.array().isNaN().count(), 16);
    EXPECT_TRUE(y.row(2).array().isNaN().all());
  }
  Stored stored(Format::bf16, 32, 8);  // a tile is wider than these panels
  detail::write_as(&stored.bytes[2 * 16 * 8], std::uint16_t{0x7fc0});
  for (const int tokens : {1, 18})
    EXPECT_EQ(Linear<>(stored.affine())(tiles, noise(tokens, 8, 5)).array().isNaN().count(), tokens);
}

/// Queries for the last positions of a cache with one KV head.
struct OneHead {
  int heads, head_dim, positions, tokens, window = 0, latent = 0;

  KvCache<> cache(const Runtime& runtime, CacheType type) const {
    KvCache<> cache(CacheShape{.kv_heads = 1, .head_dim = head_dim, .latent_dim = latent}, type);
    cache.append(runtime, noise(positions, head_dim, 2, 2), noise(positions, head_dim, 3));
    return cache;
  }
  Matrix queries() const { return noise(tokens, heads * head_dim, 1, 4); }

  Matrix attend(const Runtime& runtime, Matrix q, const KvCache<>& cache) const {
    const auto rows = static_cast<int>(q.rows());
    const detail::Queries last{&cache.pages(), 0, cache.size() - rows, rows};
    Matrix out(rows, heads * (latent > 0 ? latent : head_dim));
    Pass pass(runtime);
    detail::paged_attention(pass, {&last, 1}, {.window = window, .scale = Scoring().scale_for(head_dim), .soft_cap = 0},
                            LazyRows(detail::rows_of<Dynamic>(q)), detail::rows_of<Dynamic>(out));
    return out;
  }

  Exact expected(const KvCache<>& cache) const {
    const Exact keys = exact(cache.keys());
    Exact whole =
        reference::attention(exact(queries()), keys, latent > 0 ? keys : exact(cache.values()), head_dim, window);
    if (latent == 0) return whole;
    Exact out(tokens, heads * latent);
    for (int head = 0; head < heads; ++head)
      out.middleCols(head * latent, latent) = whole.middleCols(head * head_dim, latent);
    return out;
  }
};

constexpr std::array one_head_cases{OneHead{1, 8, 1, 1},         OneHead{1, 64, 41, 41},
                                    OneHead{3, 40, 135, 17},     OneHead{16, 168, 20, 1},
                                    OneHead{2, 16, 300, 45, 20}, OneHead{17, 8, 257, 2, 129},
                                    OneHead{1, 8, 70, 70, 1},    OneHead{9, 48, 150, 2, 100, 40}};

TEST_P(Amx, AttendsToAnF16CacheByItsFormulaWithTheSameBitsInAnyBatch) {
  const auto check = [&](const OneHead& head) {
    SCOPED_TRACE(detail::concat(head.heads, " heads of ", head.head_dim, " at ", head.positions));
    const KvCache<> cache = head.cache(tiles, CacheType::f16);
    const Matrix q = head.queries();
    const Matrix out = head.attend(tiles, q, cache);
    EXPECT_TRUE(is_close(out, head.expected(cache)));
    const int half = (head.tokens + 1) / 2;
    EXPECT_TRUE(is_same(head.attend(threaded, q.bottomRows(half), cache), out.bottomRows(half)));
    EXPECT_TRUE(is_same(head.attend(threaded, q.bottomRows(1), cache), out.bottomRows(1)));
  };
  std::ranges::for_each(one_head_cases, check);
  check({5, 10, 33, 3});
}

TEST_P(Amx, AttendsToAQuantisedCacheWithTheBitsOfVnni) {
  for (const OneHead& head : one_head_cases) {
    for (const CacheType type : {CacheType::q8, CacheType::q4}) {
      SCOPED_TRACE(detail::concat(to_string(type), ", ", head.heads, " heads of ", head.head_dim));
      const KvCache<> cache = head.cache(tiles, type);
      const Matrix out = head.attend(tiles, head.queries(), cache);
      EXPECT_TRUE(is_close(out, head.expected(cache), 0.05));
      EXPECT_TRUE(is_same(out, head.attend(vectors, head.queries(), cache)));
    }
  }
}

/// A refused append leaves infinities in the last page, which also stands in for the pages that a window has freed.
TEST_P(Amx, IgnoresWhatAPageHoldsPastTheCachesEnd) {
  const OneHead head{1, 16, 59, 1, 3};
  KvCache<> cache = OneHead{1, 16, 187, 1}.cache(tiles, CacheType::f16);
  cache.pages().set_window(3);
  cache.pages().slide(187);
  ASSERT_EQ(cache.first_kept(), 48);
  cache.rewind(59);
  const Matrix huge = Matrix::Constant(4, 16, 1e30F);
  EXPECT_THAT([&] { cache.append(tiles, noise(4, 16, 4), huge); }, fails(ErrorCode::unsupported, "too large"));
  EXPECT_TRUE(is_close(head.attend(tiles, head.queries(), cache), head.expected(head.cache(tiles, CacheType::f16))));
}

TEST_P(Amx, GoesOnWithASessionThatWasSavedWithoutTiles) {
  const Model saver = toy_model({.backend = backend(false)});
  const Model opener = toy_model({.backend = backend(true)});
  adapt(saver.runtime(), false);
  adapt(opener.runtime(), true);
  const TempFolder folder;
  for (const CacheType type : {CacheType::f16, CacheType::q8}) {
    Session session = session_of(saver, some_tokens(10), {.cache = type});
    session.logits();
    save_session(session, folder / "saved");
    Session restored = restore_session(opener, folder / "saved").session;
    EXPECT_EQ(restored.computed(), 10);
    session.append(some_tokens(9, 2));
    restored.append(some_tokens(9, 2));
    EXPECT_LE((restored.logits() - session.logits()).cwiseAbs().maxCoeff(), type == CacheType::f16 ? 2e-3F : 0);
  }
}

/// A CPU may have tiles that Linux refuses.
std::vector<std::string_view> kinds_of_amx() {
  const bool is_offered = std::ranges::count(Runtime::backends(), "amx") > 0;
  if (!is_offered || Runtime({.threads = 1, .backend = "amx"}).backend() != "amx") return {"twin"};
  return {"twin", "amx"};
}

INSTANTIATE_TEST_SUITE_P(Tiles, Amx, testing::ValuesIn(kinds_of_amx()),
                         [](const auto& tested) { return std::string(tested.param); });

}  // namespace
}  // namespace chaku::test
