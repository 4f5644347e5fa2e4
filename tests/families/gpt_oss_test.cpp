// gpt-oss's files and settings. tests/io compares its logits with transformers'.
#include <gmock/gmock.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "chaku/chaku.hpp"
#include "chaku/regroup.hpp"
#include "chaku/sharding.hpp"
#include "sharding/thread_ranks.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/reference.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

class GptOssFiles : public testing::Test {
 protected:
  using Layer = families::GptOss::Layer;

  /// A copy of the MXFP4 folder, in which the first `from` in a file is `to`.
  std::filesystem::path edited(const std::string& file, const std::string& from, const std::string& to) const {
    for (const std::string& name : names_in(packed.folder)) {
      std::string text = read_file(packed.folder / name);
      write_file(folder / "edited" / name, name == file ? text.replace(text.find(from), from.size(), to) : text);
    }
    return folder / "edited";
  }

  const Answer floats{committed("models/tiny_gpt_oss")};
  const Answer packed{committed("models/tiny_gpt_oss_mxfp4")};
  const Answer gguf{committed("models/tiny_gguf_gpt_oss")};
  const LoadOptions on_eigen{.runtime = Runtime({.threads = 1, .backend = "eigen"})};
  const TempFolder folder;
};

TEST_F(GptOssFiles, Mxfp4StaysMxfp4AndIsTheSameFromEitherFormat) {
  const Model model = packed.load({.quantize = Format::q8_0});
  const ClampedSwiGlu<> ours = model.layer<Layer>(1).ffn.experts()[2];
  const ClampedSwiGlu<> converted = gguf.load().layer<Layer>(1).ffn.experts()[2];
  EXPECT_EQ(ours.up().format(), Format::mxfp4);
  EXPECT_EQ(ours.down().affine().weights.bytes(), 64 * 17);
  EXPECT_EQ(ours.fingerprint(), converted.fingerprint());
  EXPECT_EQ(inspect(packed.path(), {.quantize = Format::q8_0}).weight_bytes, model.weight_bytes());
}

TEST_F(GptOssFiles, OnlyEveryOtherLayersCacheGrows) {
  const ModelInfo info = inspect(gguf.path());
  EXPECT_EQ(info.config.sliding_windows, (std::vector{9, 0}));
  const std::size_t one_layer = 256 * 2 * sizeof(std::uint16_t) * 2 * 16;
  EXPECT_EQ(info.memory_bytes(768, {.chunk = 64}) - info.memory_bytes(512, {.chunk = 64}), one_layer);
}

TEST_F(GptOssFiles, AreSavedInFloats) {
  const Model model = floats.load();
  save_model(model, folder / "floats");
  EXPECT_EQ(all_logits(load(folder / "floats"), floats.ids, {}), all_logits(model, floats.ids, {}));
  save_model(packed.load(), folder / "packed", {.format = Format::bf16});
  EXPECT_LT(packed.logit_error(load(folder / "packed", on_eigen)), float_error);
  save_model(gguf.load(), folder / "gguf");
  EXPECT_LT(gguf.logit_error(load(folder / "gguf", on_eigen)), float_error);
}

TEST_F(GptOssFiles, WhatDoesNotFitIsNamed) {
  const auto inspecting = [&](const char* file, const char* from, const char* to) {
    return [=, this] { inspect(edited(file, from, to)); };
  };
  const char* const second = "model-00001-of-00001.safetensors";
  EXPECT_THAT(inspecting("config.json", "mxfp4", "awq"), fails(ErrorCode::unsupported, "quantised with AWQ"));
  EXPECT_THAT(inspecting("config.json", "{", R"({"swiglu_limit": -1,)"), fails(ErrorCode::bad_file, "limit"));
  EXPECT_THAT(inspecting("config.json", R"("intermediate_size": 32)", R"("intermediate_size": 64)"),
              fails(ErrorCode::bad_file, "gate_up_proj_blocks in the shape [3, 64, 64]"));
  EXPECT_THAT(inspecting(second, "[3,64,2]", "[3,2,64]"), fails(ErrorCode::bad_file, "one byte for each 16"));
  EXPECT_THAT(inspecting(second, "layers.1", "layers.7"),
              fails(ErrorCode::bad_file, "lacks the tensor model.layers.1.mlp.experts.gate_up_proj_scales"));
}

TEST_F(GptOssFiles, TheTraceShowsTheSink) {
  const std::vector<Step> steps = trace(floats.load(), floats.ids);
  EXPECT_EQ(steps.at(7).name, "P = softmax(S and a sink)");
}

TEST_F(GptOssFiles, AreNeitherShardedNorRegrouped) {
  run_ranks(2, [&](const Rank& rank) {
    EXPECT_THAT([&] { load_sharded(rank, floats.path()); }, fails(ErrorCode::unsupported, "this gpt_oss model"));
  });
  const RegroupOptions options{1, RegroupMethod::mean};
  EXPECT_THAT([&] { regroup(floats.load(), {}, options); }, fails(ErrorCode::unsupported, "cannot be regrouped"));
  const Model toy = toy_model();
  DecoderLayer<> layer = toy.layer(1);
  layer.attention = layer.attention.with_sinks(parameter_of(noise(1, 4, 1)));
  EXPECT_NE(toy.with_layer(1, layer).fingerprint(), toy.fingerprint());
  EXPECT_THAT([&] { regroup(toy.with_layer(1, layer), {}, options); }, fails(ErrorCode::unsupported, "sinks"));
}

}  // namespace
}  // namespace chaku::test
