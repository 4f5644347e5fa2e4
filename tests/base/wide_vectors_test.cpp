#include "chaku/base/wide_vectors.hpp"

#include <gtest/gtest.h>

#include <array>

namespace chaku::test {
namespace {

TEST(WideVectors, GiveTheBitsOfPlainCode) {
  std::array<float, 64> x;
  const volatile float step = 0.07F;  // which the compiler cannot fold
  for (int i = 0; i < 64; ++i) x[i] = step * static_cast<float>(i);
  const auto polynomial = [&] {
#ifdef __clang__
#pragma clang fp contract(off)
#endif
    std::array<float, 64> y;
    for (int i = 0; i < 64; ++i) y[i] = (x[i] * 0.3F - 0.7F) * x[i] + 0.2F;
    return y;
  };
  EXPECT_TRUE(detail::with_wide_vectors(polynomial) == polynomial());
}

}  // namespace
}  // namespace chaku::test
