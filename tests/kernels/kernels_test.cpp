// Matrix products in every format, and the choice of a back end. tests/io/answers_test.cpp checks `dequantize` against
// the gguf package.
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include "chaku/layers/linear.hpp"
#include "support/errors.hpp"
#include "support/reference.hpp"
#include "support/stored_matrix.hpp"

namespace chaku::test {
namespace {

using Products = OnEachBackend;

TEST_P(Products, AreExactWhereActivationsNeedNoRounding) {
  for_each_format([&](Format format, const detail::FormatInfo& spec) {
    const int cols = spec.is_float() ? 277 : spec.block == 32 ? 352 : spec.block == 64 ? 320 : 3 * spec.block;
    const Stored stored(format, 83, cols);
    const Linear<> layer(stored.affine());
    for (const int tokens : {1, 2, 3, 8, 13, 17, 22}) {
      const Matrix x = ternary(tokens, cols);
      EXPECT_TRUE(is_close(layer(runtime, x), reference::linear(exact(x), stored.values))) << tokens;
    }
  });
}

TEST_P(Products, DoNotOverflowAtTheExtremes) {
  Matrix x(3, 256);
  x << Matrix::Ones(1, 256), -Matrix::Ones(1, 256), ternary(1, 256);
  for_each_format([&](Format format, const detail::FormatInfo& /*spec*/) {
    for (const int fill : {0x01, 0x77, 0x7f, 0x80, 0xff}) {
      const Stored stored(format, 16, 256, fill);
      if (stored.values.isZero(0)) continue;
      const Linear<> layer(stored.affine());
      for (const Matrix& tokens : {x, Matrix(x.replicate(6, 1))}) {  // few, and many
        EXPECT_TRUE(is_close(layer(runtime, tokens), reference::linear(exact(tokens), stored.values))) << fill;
      }
    }
  });
}

// On AVX2 two neighbours' products share 16 bits. Here each pair has one sign, and sums to 128 steps of 1/64.
TEST_P(Products, DoNotSaturateWhereLargeNeighboursMeetLargeCodes) {
  Matrix x(20, 32);
  for (int i = 0; i < x.size(); i += 2) {
    const int level = i % 32 == 0 ? 127 : 1 + i * 7 % 127;
    const float step = (i / 32 + i / 2) % 3 == 0 ? -1.0F / 64 : 1.0F / 64;
    x.data()[i] = static_cast<float>(level) * step;
    x.data()[i + 1] = static_cast<float>(128 - level) * step;
  }
  for (const int fill : {0x7f, 0x80}) {
    const Stored stored(Format::q8_0, 16, 32, fill);
    for (const int tokens : {1, 5, 20}) {
      const Matrix own = x.topRows(tokens);
      EXPECT_TRUE(is_close(Linear<>(stored.affine())(runtime, own), reference::linear(exact(own), stored.values)));
    }
  }
}

TEST_P(Products, ErrByNoMoreThanTheRoundingOfEach32Activations) {
  Matrix x = noise(19, 512, 3);
  x.col(40) *= 300;  // an outlier, which must cost only its own block
  for_each_format([&](Format format, const detail::FormatInfo& spec) {
    const Stored stored(format, 20, 512);
    int limit = 127;
    if (format == Format::mxfp4) limit = 115;  // Winograd's identity needs some room
    if (format < Format::mxfp4 && spec.bits == 4) limit = 120;
    if (spec.name.starts_with("iq2")) limit = 95;  // and so does a 16-bit sum of these levels
    Exact half_steps = exact(x).cwiseAbs() * (format == Format::bf16 ? 0x1p-8 : 1e-5);
    for (int i = 0; !spec.is_float() && format != Format::fp8 && i < x.size(); ++i) {
      half_steps.data()[i] = x.block(i / 512, i % 512 / 32 * 32, 1, 32).cwiseAbs().maxCoeff() / limit / 2;
    }
    const Exact error = exact(Linear<>(stored.affine())(runtime, x)) - reference::linear(exact(x), stored.values);
    EXPECT_TRUE((error.array().abs() <= reference::linear(half_steps, stored.values.cwiseAbs()).array()).all());
  });
}

TEST_P(Products, GiveATokenTheSameBitsAloneAndOnAnyThreads) {
  const Runtime many = with_threads(5);
  const Matrix x = noise(27, 512, 4);
  for_each_format([&](Format format, const detail::FormatInfo& /*spec*/) {
    const Linear<> layer(Stored(format, 130, 512).affine());
    const Matrix together = layer(runtime, x);
    EXPECT_TRUE(is_same(layer(many, x), together));
    for (const int tokens : {1, 2, 3, 4, 5, 6, 7, 10, 16, 17})
      EXPECT_TRUE(is_same(layer(many, x.bottomRows(tokens)), together.bottomRows(tokens)));
  });
}

TEST_P(Products, CoverMoreTokensAndRowsThanOneTileHolds) {
  for (const auto& [tokens, rows] : {std::pair{1101, 70}, {1033, 70}, {1, 9000}}) {
    const Stored stored(Format::q4_0, rows, 32);
    const Matrix x = ternary(tokens, 32);
    EXPECT_TRUE(is_close(Linear<>(stored.affine())(with_threads(1), x), reference::linear(exact(x), stored.values)));
  }
}

TEST_P(Products, CoverRowsOfMoreColumnsThanOneStretchHolds) {
  for (const auto& [format, cols] : {std::pair{Format::q4_0, 4096 + 96}, {Format::q4_k, 4096 + 256}}) {
    const Stored stored(format, 20, cols);
    const Linear<> layer(stored.affine());
    for (const int tokens : {2, 9}) {
      const Matrix x = ternary(tokens, cols);
      EXPECT_TRUE(is_close(layer(runtime, x), reference::linear(exact(x), stored.values))) << tokens;
    }
  }
}

TEST_P(Products, ShareOneJobAcrossFormats) {
  const std::array stored{Stored(Format::q4_k, 200, 256), Stored(Format::q6_k, 30, 256), Stored(Format::q4_k, 70, 256)};
  const std::array layers{Linear<>(stored[0].affine()), Linear<>(stored[1].affine()), Linear<>(stored[2].affine())};
  for (const int tokens : {1, 5, 19}) {
    Matrix x = ternary(tokens, 256);
    const Runtime single = with_threads(1);
    Pass pass(single);
    const auto outs = project(pass, {x.data(), tokens, 256}, layers[0], layers[1], layers[2]);
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(is_close(outs[i].matrix(), reference::linear(exact(x), stored[i].values)));
  }
}

TEST_P(Products, KeepANanToItsOwnToken) {
  Matrix x = noise(10, 256, 5);
  x(2, 77) = std::numeric_limits<float>::quiet_NaN();
  for_each_format([&](Format format, const detail::FormatInfo& /*spec*/) {
    const Matrix y = Linear<>(Stored(format, 16, 256).affine())(runtime, x);
    for (int token = 0; token < 10; ++token) EXPECT_EQ(y.row(token).array().isNaN().count(), token == 2 ? 16 : 0);
  });
}

TEST_P(Products, CoverTheWholeRangeOfMxfp4sScales) {
  Stored stored(Format::mxfp4, 256, 32, 0x22);  // each code is 1.0
  for (int exponent = 0; exponent < 256; ++exponent) stored.bytes[17 * exponent] = static_cast<std::byte>(exponent);
  const Linear<> layer(stored.affine());
  const Matrix weights = layer.weight();
  for (const int tokens : {1, 4, 18}) {
    const Matrix small = layer(runtime, Matrix::Constant(tokens, 32, 0x1p-20F));
    const Matrix large = layer(runtime, Matrix::Constant(tokens, 32, 0x1p20F));
    for (int exponent = 1; exponent < 255; ++exponent) {
      const double sum = exponent < 128 ? large(tokens - 1, exponent) * 0x1p-20 : small(tokens - 1, exponent) * 0x1p20;
      EXPECT_NEAR(sum / std::ldexp(32.0, exponent - 127), 1, 1e-6) << exponent;
    }
    EXPECT_LE(large(0, 0), 0x1p-102F);  // a subnormal weight may count as 0
    EXPECT_TRUE(small.col(255).array().isNaN().all());
  }
  for (int exponent = 0; exponent < 255; ++exponent) EXPECT_EQ(weights(exponent, 31), std::ldexp(1.0F, exponent - 127));
  EXPECT_TRUE(weights.row(255).array().isNaN().all());
}

TEST_P(Products, KnowEachFp8NumberAndItsNans) {
  Stored stored(Format::fp8, 256, 64, 0);
  for (int code = 0; code < 256; ++code) {
    detail::write_as(&stored.bytes[68 * code], 3.0F);
    stored.bytes[68 * code + 4 + code % 64] = static_cast<std::byte>(code);
  }
  for (const int tokens : {1, 4, 18}) {
    const Matrix y = Linear<>(stored.affine())(runtime, Matrix::Ones(tokens, 64));
    for (int code = 0; code < 256; ++code) {
      const int exponent = code >> 3 & 15;
      const double size = exponent == 0 ? std::ldexp(code & 7, -9) : std::ldexp(8 + (code & 7), exponent - 10);
      const double expected = code % 128 == 127 ? std::nan("") : 3 * (code < 128 ? size : -size);
      EXPECT_THAT(double{y(tokens - 1, code)}, testing::NanSensitiveDoubleEq(expected)) << code;
    }
  }
}

TEST_P(Products, ApplyATensorsScaleToItsWeightsAndNotToTheBias) {
  const Stored stored(Format::nvfp4, 83, 128);
  const Matrix bias = noise(1, 83, 6);
  const Exact weights = exact(stored.values) * 0x1p-9;
  detail::Affine affine = stored.affine(0x1p-9F);
  affine.bias = detail::WeightVector(std::span(bias.data(), 83));
  EXPECT_EQ(exact(Linear<>(affine).weight()), weights);
  for (const int tokens : {1, 3, 18}) {
    const Matrix x = ternary(tokens, 128);
    EXPECT_TRUE(
        is_close(Linear<>(affine)(runtime, x), exact(x) * weights.transpose() + exact(bias).replicate(tokens, 1)));
  }
  EXPECT_NE(affine.weights.digest(), stored.affine().weights.digest());
}

ON_EACH_BACKEND(Products);

TEST(Weights, GiveBackEachStoredRow) {
  for_each_format([&](Format format, const detail::FormatInfo& spec) {
    const Stored stored(format, 19, spec.is_float() ? 259 : 512);
    const detail::Weights weights = stored.affine().weights;
    Matrix rows(weights.rows(), weights.cols());
    for (const auto& [first, count] : {std::pair{0, 1}, {1, 17}, {18, 1}})
      weights.read_rows(first, count, &rows(first, 0));
    EXPECT_EQ(Linear<>(stored.affine()).weight(), rows);
    EXPECT_TRUE(is_close(rows, exact(stored.values), 1e-7));
  });
}

TEST(Weights, TakeLittleMoreMemoryThanInTheirFile) {
  for_each_format([&](Format format, const detail::FormatInfo& /*spec*/) {
    const std::size_t in_file = format == Format::fp8 ? 4096 * 4096 : detail::stored_bytes(format, 4096 * 4096);
    EXPECT_LE(detail::packed_bytes(format, 4096, 4096), in_file + in_file / 16);
  });
}

TEST(Runtime, TakesTheBestBackendUnlessTheOptionOrTheEnvironmentNamesOne) {
  unsetenv("CHAKU_BACKEND");
  const std::string best(Runtime::backends().front());
  EXPECT_EQ(Runtime().backend(), best);
  setenv("CHAKU_BACKEND", "eigen", 1);
  EXPECT_EQ(Runtime().backend(), "eigen");
  EXPECT_EQ(Runtime({.backend = best}).backend(), best);
  setenv("CHAKU_BACKEND", "abacus", 1);
  EXPECT_THAT([] { Runtime(); }, fails(ErrorCode::bad_argument, "CHAKU_BACKEND: there is no back end \"abacus\""));
  unsetenv("CHAKU_BACKEND");
  EXPECT_THAT([] { Runtime({.threads = -1}); }, fails(ErrorCode::bad_argument, "threads"));
}

TEST(Runtime, AsksForABackendsRegistersOnlyOnceItIsChosenAndFallsBackIfRefused) {
  static int requests;
  static bool agrees;
  requests = 0;
  std::vector<detail::Kernels> backends(3);
  backends[0].name = "best";
  backends[1].name = "tiles";
  backends[1].request = [] { return ++requests > 0 && agrees; };
  backends[1].fallback = backends[2].name = "vectors";
  EXPECT_EQ(detail::choose_backend(backends, "vectors").name, "vectors");
  EXPECT_EQ(requests, 0);
  for (const bool answer : {true, false}) {
    agrees = answer;
    EXPECT_EQ(detail::choose_backend(backends, "tiles").name, answer ? "tiles" : "vectors");
  }
  EXPECT_EQ(requests, 2);
}

#ifdef __aarch64__
TEST(Runtime, GivesI8mmTheBitsOfNeon) {
  if (Runtime::backends().front() != "i8mm") GTEST_SKIP() << "needs i8mm";
  const Runtime i8mm({.threads = 1, .backend = "i8mm"});
  const Runtime neon({.threads = 1, .backend = "neon"});
  for_each_format([&](Format format, const detail::FormatInfo& spec) {
    const int cols = 256 + std::max(spec.block, 32);
    const Linear<> layer(Stored(format, 64, cols).affine());
    const Matrix x = noise(20, cols, 1);
    EXPECT_TRUE(is_close(layer(i8mm, x), exact(layer(neon, x)), 0));
  });
}
#endif

#ifdef __linux__
TEST(Runtime, OffersTheBackendsThatProcCpuinfoAllows) {
  if (std::getenv("CHAKU_EXPECT_BACKEND") != nullptr) return;  // an emulator passes on the host's file
  std::ifstream file("/proc/cpuinfo");
  const std::set<std::string> words(std::istream_iterator<std::string>(file), {});
  const auto has = [&](auto... flags) { return (words.contains(flags) && ...); };
  std::vector<std::string_view> expected;
  if (has("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni")) {
    expected.emplace_back("avx512");
    if (has("avx512_bf16")) expected.emplace_back("avx512_zen");
    expected.emplace_back("avx512_intel");
    if (has("amx_tile", "amx_int8", "amx_bf16")) expected.emplace_back("amx");
  }
  if (has("avx_vnni", "avx2", "fma", "f16c")) expected.emplace_back("avx_vnni");
  if (has("avx2", "fma", "f16c")) expected.emplace_back("avx2");
  if (has("asimddp", "i8mm")) expected.emplace_back("i8mm");
  if (has("asimddp")) expected.emplace_back("neon");
  expected.emplace_back("eigen");
  ASSERT_EQ(Runtime::backends(), expected);

  if (expected.front() != "avx512") return;
  const Linear<> layer(Stored(Format::q4_0, 16, 256).affine());
  const auto on = [&](const char* name) { return layer(Runtime({.threads = 1, .backend = name}), noise(2, 256, 1)); };
  EXPECT_EQ(on("avx512") == on("avx512_intel"), !has("AuthenticAMD", "avx512_bf16"));  // they round differently
}
#endif

// Under an emulator, this shows that the tests above ran the back end that they were meant to.
TEST(Runtime, OffersTheBackendThatThisRunExpects) {
  const char* const expected = std::getenv("CHAKU_EXPECT_BACKEND");
  if (expected != nullptr) {
    EXPECT_EQ(Runtime::backends().front(), expected);
  }
  EXPECT_EQ(Runtime::backends().back(), "eigen");
}

}  // namespace
}  // namespace chaku::test
