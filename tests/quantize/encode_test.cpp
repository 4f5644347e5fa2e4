// Rounding without text, read back by the decoder that every model is loaded with.
#include "chaku/quantize/rounding/encode.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "chaku/quant/blocks.hpp"
#include "support/errors.hpp"

namespace chaku::test {
namespace {

std::vector<std::byte> encoded(Format format, std::span<const float> weights, const detail::ErrorCosts& costs = {}) {
  std::vector<std::byte> stored(detail::stored_bytes(format, weights.size()));
  detail::encode_rows(format, weights, stored.data(), costs);
  return stored;
}

std::vector<float> after_encoding(Format format, std::span<const float> weights, const detail::ErrorCosts& costs = {}) {
  std::vector<float> back(weights.size());
  detail::dequantize(format, encoded(format, weights, costs).data(), static_cast<int>(back.size()), back.data());
  return back;
}

std::vector<float> bell_weights(std::size_t count, float size) {
  std::mt19937 random(3);
  std::student_t_distribution<float> bell(8);
  std::vector<float> weights(count);
  for (float& weight : weights) weight = size * bell(random);
  return weights;
}

/// The squared error of the nearest levels, on a grid that just spans each group and whose scale is exact.
double error_of_nearest(const detail::FormatInfo& spec, std::span<const float> weights) {
  const int codes = 1 << spec.bits;
  double total = 0;
  for (; !weights.empty(); weights = weights.subspan(spec.group)) {
    const auto [low, high] = std::ranges::minmax(weights.first(spec.group));
    const double scale =
        spec.has_minimum ? (high - low) / (codes - 1.0) : (high > -low ? high : low) / (1.0 * spec.level(0));
    for (const float weight : weights.first(spec.group)) {
      double least = std::numeric_limits<double>::max();
      for (int code = 0; code < codes; ++code)
        least = std::min(least, std::abs(weight - scale * spec.level(code) - (spec.has_minimum ? low : 0)));
      total += least * least;
    }
  }
  return total;
}

class EncodeBlocks : public testing::TestWithParam<Format> {};

TEST_P(EncodeBlocks, BeatsTheNearestLevels) {
  const std::vector<float> weights = bell_weights(40 * 256, 0.02F);
  const std::vector<float> back = after_encoding(GetParam(), weights);
  double error = 0;
  for (std::size_t i = 0; i < back.size(); ++i) error += std::pow(weights[i] - back[i], 2);
  EXPECT_LT(error, 0.96 * error_of_nearest(detail::info(GetParam()), weights));
}

TEST_P(EncodeBlocks, GivesABlockTheSameBytesInAnyCompany) {
  const std::vector<float> weights = bell_weights(34 * 256, 1);
  const std::vector<std::byte> all = encoded(GetParam(), weights);
  const std::vector<std::byte> last = encoded(GetParam(), std::span(weights).last(256));
  EXPECT_TRUE(std::equal(last.rbegin(), last.rend(), all.rbegin()));
}

TEST_P(EncodeBlocks, CancelsErrorsAlongTheInputsDirection) {
  constexpr int cols = 8 * 256;
  const std::vector<float> weights = bell_weights(std::size_t{35} * cols, 0.02F);
  std::vector<float> direction(cols);
  for (int j = 0; j < cols; ++j) direction[j] = j % 3 == 0 ? -1.0F : 1.0F;
  const auto errors = [&](const detail::ErrorCosts& costs) {  // squared: along the direction, and in all
    const std::vector<float> back = after_encoding(GetParam(), weights, costs);
    std::pair<double, double> sums;
    for (std::size_t first = 0; first < back.size(); first += cols) {
      double along = 0;
      for (int j = 0; j < cols; ++j) {
        const double error = weights[first + j] - back[first + j];
        along += direction[j] * error;
        sums.second += error * error;
      }
      sums.first += along * along;
    }
    return sums;
  };
  const auto [plain_along, plain_all] = errors({});
  const auto [along, all] = errors({std::vector(cols, 1.0F), direction});
  EXPECT_LT(along, 0.25 * plain_along);  // only the last of 8 or more blocks has none to make up for it
  EXPECT_LT(all, 1.05 * plain_all);
}

TEST_P(EncodeBlocks, KeepsEdgeCasesNear) {
  std::vector<std::vector<float>> cases;
  for (const float value : {0.0F, -0.0F, 1.0F, -0.37F, 65504.0F, -65504.0F, 1e-6F, 1e-20F, -1e-42F}) {
    cases.emplace_back(256, value);
    cases.emplace_back(256, 0.0F)[77] = value;
    for (int i = 0; float& weight : cases.emplace_back(256)) weight = i++ % 3 == 0 ? value : -value / 2;
  }
  for (const std::vector<float>& weights : cases) {
    const float largest = std::max(std::abs(weights[0]), std::abs(weights[77]));
    EXPECT_THAT(after_encoding(GetParam(), weights),
                testing::Pointwise(testing::FloatNear(largest / 12 + std::min(largest, 1e-6F)), weights))
        << weights[0] << ", " << weights[77];
  }
}

INSTANTIATE_TEST_SUITE_P(, EncodeBlocks,
                         testing::Values(Format::q8_0, Format::q4_0, Format::q4_1, Format::q5_0, Format::q5_1,
                                         Format::q4_k, Format::q5_k, Format::q6_k, Format::iq4_nl, Format::iq4_xs),
                         [](const auto& format) { return std::string(to_string(format.param)); });

TEST(Encode, RoundsFloatsToNearest) {
  const std::vector<float> weights{1 + 0x1.8p-11F, -3, 1 + 0x1.8p-8F};
  EXPECT_EQ(after_encoding(Format::f32, weights), weights);
  EXPECT_THAT(after_encoding(Format::f16, weights), testing::ElementsAre(1 + 0x1p-10F, -3, weights[2]));
  EXPECT_THAT(after_encoding(Format::bf16, weights), testing::ElementsAre(1, -3, 1 + 0x1p-7F));
}

TEST(Encode, RefusesWhatAFormatCannotHold) {
  const auto check = [](Format format, float weight) {
    return [=] { detail::check_encodable(format, std::vector{0.0F, weight}, "up"); };
  };
  EXPECT_THAT(check(Format::q4_k, std::nanf("")), fails(ErrorCode::bad_file, "up holds a NaN"));
  EXPECT_THAT(check(Format::q6_k, -1e5F), fails(ErrorCode::bad_file, "up holds a weight that is too large for q6_k"));
  EXPECT_NO_THROW(check(Format::bf16, 1e30F)());
  EXPECT_THAT([] { encoded(Format::q4_k, std::vector<float>(576)); },
              fails(ErrorCode::bad_argument, "multiple of 256"));
  EXPECT_THAT([] { encoded(Format::q2_k, std::vector<float>(256)); }, fails(ErrorCode::unsupported, "cannot write"));
}

}  // namespace
}  // namespace chaku::test
