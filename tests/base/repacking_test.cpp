// tests/kernels/kernels_test.cpp checks the repacked values of each format.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "chaku/base/buffer.hpp"
#include "chaku/base/hash.hpp"
#include "chaku/os/thread_pool.hpp"
#include "chaku/quant/unpacking.hpp"
#include "chaku/quant/weights.hpp"

namespace chaku::test {
namespace {

TEST(Repacking, ReadsEachRowOnceAndHashesEach16) {
  constexpr int rows = 83;
  for (const int cols : {7, 264}) {
    std::vector<float> values(rows * cols);
    std::iota(values.begin(), values.end(), 0.0F);
    std::vector<int> reads(rows);
    const auto read = [&](int first, int count, std::byte* out) {
      for (int row = first; row < first + count; ++row) ++reads.at(row);
      std::memcpy(out, &values[first * cols], sizeof(float) * count * cols);
    };
    detail::ThreadPool pool(2);
    const detail::Weights weights({Format::f32, rows, cols, read}, Format::f32, pool);
    EXPECT_THAT(reads, testing::Each(1));

    std::vector<float> held(values.size());
    weights.read_rows(0, rows, held.data());
    EXPECT_EQ(held, values);

    std::vector<std::uint64_t> hashes;  // as in the fingerprints that session files store
    for (int row = 0; row < rows; row += 16) {
      const std::span panel = std::span(values).subspan(row * cols, std::min(16, rows - row) * cols);
      hashes.push_back(detail::hash(std::as_bytes(panel)));
    }
    const std::uint64_t seed = detail::hash(std::as_bytes(std::span("f32", 3)));
    EXPECT_EQ(weights.digest(), detail::hash(std::as_bytes(std::span(hashes)), seed));
  }
}

TEST(Repacking, FillsUpTheLastStripWithZerosInEveryFormat) {
  constexpr int rows = 64 + 5;
  constexpr int cols = detail::dequantize_cols;
  detail::ThreadPool pool(1);
  for (std::size_t index = 0; index < detail::formats.size(); ++index) {
    const auto format = static_cast<Format>(index);
    const auto read = [&](int, int count, std::byte* out) {
      std::memset(out, 0x35, count * detail::stored_bytes(format, cols));
    };
    const detail::Weights weights({format, rows, cols, read}, format, pool);
    std::vector<float> floats(cols * 16);  // [column][row]
    for (int panel = 4; panel < 8; ++panel) {
      detail::dequantize_panel(format, weights.panel(panel), 0, cols, floats.data());
      int last_row = -1;  // with a weight that is not 0
      for (int i = 0; i < std::ssize(floats); ++i) last_row = floats[i] != 0 ? std::max(last_row, i % 16) : last_row;
      EXPECT_EQ(last_row, panel == 4 ? 4 : -1) << to_string(format);
    }
  }
}

TEST(Repacking, AMatrixThatIsDroppedGivesBackItsOwnHugePagesAndNoOthers) {
  if (!detail::has_huge_pages) GTEST_SKIP() << "matrices share no buffer here";
  constexpr std::size_t half = detail::huge_page / 2;
  const std::shared_ptr<std::byte> buffer = detail::shared_buffer(8 * half);
  std::memset(buffer.get(), 1, 8 * half);
  const auto halves = [&] {
    std::string kept;  // a page that was given back reads as zeros
    for (std::size_t i = 0; i < 8; ++i) kept += buffer.get()[i * half] == std::byte{1} ? '1' : '0';
    return kept;
  };
  std::shared_ptr<std::byte> small = detail::buffer_part({buffer, buffer.get() + half}, 2 * half);
  small.reset();
  std::shared_ptr<std::byte> large = detail::buffer_part({buffer, buffer.get() + half}, 6 * half);
  EXPECT_EQ(halves(), "11111111");
  large.reset();
  EXPECT_EQ(halves(), "11000011");
}

}  // namespace
}  // namespace chaku::test
