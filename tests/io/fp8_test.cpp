// How FP8 weights meet their scales. answers_test.cpp has whole models, in the layouts that transformers can run.
#include <gmock/gmock.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "chaku/chaku.hpp"
#include "chaku/formats/safetensors.hpp"
#include "chaku/io/hf_config.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {
namespace {

/// A file of three matrices of FP8, stacked. Weight `i` is 1 + i % 8 / 8, and scale `i` is 1 + i.
class Fp8File : public testing::Test {
 protected:
  static constexpr std::size_t height = 5;

  detail::TensorTable open(std::size_t width, const std::vector<std::size_t>& scales, detail::ScaleBlock block,
                           const char* scales_name = "w_scale_inv") {
    SafetensorsBuilder file(std::vector<TinyTensor>{});
    const auto add = [&](const char* name, const char* type, const std::vector<std::size_t>& shape, auto value) {
      const std::size_t start = file.data.size();
      std::size_t count = 1;
      for (const std::size_t size : shape) count *= size;
      for (std::size_t i = 0; i < count; ++i) file.data += little_endian(value(i));
      file.header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {start, file.data.size()}}};
    };
    add("w", "F8_E4M3", {3, height, width}, [](std::size_t i) { return static_cast<std::uint8_t>(0x38 + i % 8); });
    add(scales_name, "F32", scales, [](std::size_t i) { return static_cast<float>(1 + i); });
    const std::filesystem::path path = folder_ / std::to_string(files_++);
    write_file(path, file.bytes());
    detail::TensorTable table("the model");
    detail::add_safetensors(table, detail::File(path));
    table.join_fp8(block);
    return table;
  }

  /// The last matrix, with its rows in another order. `index(row, col)` says which scale is a weight's.
  template <class Index>
  static void expect_scales(const detail::TensorTable& table, std::size_t width, Format format, const Index& index) {
    const std::vector<int> order{4, 0, 2, 3, 1};
    const detail::Tensor last = table.get({"w", {3, height, width}, 2 * height * width, {.rows = order}, true}, height,
                                          static_cast<int>(width));
    EXPECT_EQ(last.format, format);
    std::vector<float> expected;
    for (const std::size_t row : order) {
      for (std::size_t col = 0; col < width; ++col)
        expected.push_back(static_cast<float>((8 + col % 8) * (1 + index(row, col))) / 8);
    }
    EXPECT_EQ(detail::read_floats(last, 0, height), expected);
  }

 private:
  TempFolder folder_;
  int files_ = 0;
};

TEST_F(Fp8File, HasAScaleToEachBlockRowOrMatrix) {
  using Size = std::size_t;
  const auto cut_short = [](Size row, Size col) { return 12 + row / 2 * 2 + col / 128; };
  expect_scales(open(192, {3, 3, 2}, {2, 128}), 192, Format::fp8, cut_short);
  expect_scales(open(200, {3, 3, 2}, {2, 128}), 200, Format::f32, cut_short);
  expect_scales(open(64, {3, 5, 2}, {}), 64, Format::f32, [](Size row, Size col) { return 20 + 2 * row + col / 32; });
  const auto by_row = [](Size row, Size) { return 10 + row; };
  expect_scales(open(64, {3, 5}, {}, "w_scale"), 64, Format::fp8, by_row);
  // As many scales as rows, which only their shapes tell apart.
  expect_scales(open(640, {3, 5, 1}, {}), 640, Format::fp8, by_row);
  expect_scales(open(640, {3, 1, 5}, {}), 640, Format::fp8, [](Size, Size col) { return 10 + col / 128; });
  expect_scales(open(64, {3}, {}), 64, Format::fp8, [](Size, Size) { return 2; });
  expect_scales(open(64, {}, {}), 64, Format::fp8, [](Size, Size) { return 0; });
}

TEST_F(Fp8File, IsRejectedIfItsScalesAreMissingOrDoNotFit) {
  EXPECT_THAT([&] { open(64, {3}, {}, "other"); }, fails(ErrorCode::bad_file, "lacks the tensor w_scale_inv"));
  for (const std::vector<std::size_t>& shape : {std::vector<std::size_t>{2}, {3, 2, 1}, {3, 5, 3}, {3, 0, 0}})
    EXPECT_THAT([&] { open(64, shape, {}); }, fails(ErrorCode::bad_file, "w_scale_inv is not a float for each row"));
}

TEST(Fp8Settings, AreReadAsEachToolWritesThem) {
  const auto block_of = [](const char* text) {
    const detail::Json json = detail::Json::parse(text);
    const auto block = detail::read_fp8_settings(JsonObject(json, "config.json"));
    return block ? detail::concat(block->rows, "x", block->cols) : "none";
  };
  EXPECT_EQ(block_of(R"({"quant_method": "fp8", "weight_block_size": [64, 256]})"), "64x256");
  EXPECT_EQ(block_of(R"({"quant_method": "fbgemm_fp8"})"), "128x128");
  EXPECT_EQ(block_of(R"({"quant_method": "modelopt", "quant_algo": "FP8"})"), "128x128");
  EXPECT_EQ(block_of(R"({"quant_method": "modelopt", "quant_algo": "NVFP4"})"), "none");
  EXPECT_EQ(block_of(R"({"quant_method": "compressed-tensors", "format": "pack-quantized"})"), "none");
  EXPECT_EQ(block_of(R"({"quant_method": "compressed-tensors", "format": "float-quantized", "transform_config": {},
                         "config_groups": {"group_0": {"weights": {"block_structure": [32, 64]}}}})"),
            "32x64");
  EXPECT_THAT([&] { block_of(R"({"quant_method": "fp8", "weight_block_size": [0, 1]})"); },
              fails(ErrorCode::bad_file, "two positive numbers"));
}

}  // namespace
}  // namespace chaku::test
