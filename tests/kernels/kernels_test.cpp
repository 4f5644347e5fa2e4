// Matrix products in every format, and the choice of a back end. tests/io/answers_test.cpp checks `dequantize` against
// the gguf package.
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <limits>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "chaku/layers/linear.hpp"
#include "chaku/quant/blocks.hpp"
#include "chaku/quant/quantize.hpp"
#include "support/errors.hpp"
#include "support/reference.hpp"

namespace chaku::test {
namespace {

/// Where a block holds its F16 factors.
std::vector<int> factor_offsets(Format format) {
  if (format == Format::mxfp4 || format == Format::nvfp4 || format == Format::fp8 || format == Format::iq1_m) return {};
  if (format == Format::q2_k) return {80, 82};
  if (format == Format::q3_k || format == Format::q6_k || format == Format::tq1_0 || format == Format::tq2_0)
    return {detail::info(format).block_bytes - 2};
  return detail::info(format).has_minimum ? std::vector{0, 2} : std::vector{0};
}

/// Gives a block of random bytes finite weights of a moderate size.
void tame(Format format, std::byte* block, std::mt19937& bits) {
  const auto factor = [&] { return (static_cast<float>(bits() % 200) - 99.5F) / 9000; };
  for (const int offset : factor_offsets(format)) detail::write_as(block + offset, detail::float_to_f16(factor()));
  if (format == Format::mxfp4) block[0] = static_cast<std::byte>(118 + bits() % 6);
  if (format == Format::iq1_m) block[55] = (block[55] & std::byte{0x8f}) | std::byte{0x20};  // its factor's top nibble
  if (format != Format::fp8) return;
  detail::write_as(block, factor());
  for (int i = 4; i < 68; ++i) {
    if ((block[i] | std::byte{0x80}) == std::byte{0xff}) block[i] ^= std::byte{1};
  }
}

/// A matrix of random stored bytes, or with every byte but the factors' equal to `fill`.
struct Stored {
  Stored(Format kind, int rows, int cols, int fill = -1)
      : format(kind), bytes(rows * detail::stored_bytes(kind, cols)), values(rows, cols) {
    const detail::FormatInfo& spec = detail::info(format);
    std::mt19937 bits(cols);
    if (spec.is_float()) detail::quantize_floats(format, noise(rows, cols, 1).data(), rows * cols, bytes.data());
    for (std::size_t at = 0; !spec.is_float() && at < bytes.size(); at += spec.block_bytes) {
      for (int i = 0; i < spec.block_bytes; ++i) bytes[at + i] = static_cast<std::byte>(fill < 0 ? bits() : fill);
      tame(format, &bytes[at], bits);
    }
    detail::dequantize(format, bytes.data(), rows * cols, values.data());
  }

  detail::Affine affine(float scale = 1) const {
    const auto cols = static_cast<int>(values.cols());
    const std::size_t size = detail::stored_bytes(format, cols);
    const auto read = [&](int first, int count, std::byte* out) {
      std::memcpy(out, &bytes[first * size], count * size);
    };
    detail::ThreadPool pool(1);
    const auto rows = static_cast<int>(values.rows());
    return {{{.format = format, .rows = rows, .cols = cols, .read = read, .scale = scale}, format, pool}};
  }

  Format format;
  std::vector<std::byte> bytes;
  Matrix values;
};

/// Activations that no back end has to round: each 32 are 0 or plus or minus one magnitude, which BF16 holds.
Matrix ternary(int rows, int cols) {
  Matrix x = noise(rows, cols, 2, 1.4F).array().round();
  for (int i = 0; i < rows * cols; ++i) x.data()[i] *= static_cast<float>(1 + (i / cols * 5 + i % cols / 32) % 11) / 4;
  return x;
}

template <class Body>
void for_each_format(const Body& body) {
  for (std::size_t index = 0; index < detail::formats.size(); ++index) {
    SCOPED_TRACE(detail::formats[index].name);
    body(static_cast<Format>(index), detail::formats[index]);
  }
}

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
