// Sliding windows that a GGUF file does not record.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "chaku/io/load.hpp"
#include "chaku/session/session_file.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tiny_files.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

/// The config of a GGUF file of a published model's size, whose Q4_0 weights are a hole in the file.
Config config_of_full_size(const std::string& architecture, const Shape& shape, int context, float theta,
                           int window = -1) {
  using G = GgufBuilder;
  G gguf{.keys = {{"general.architecture", G::text(architecture)}}, .tensors = {}};
  const auto set = [&](const char* key, int value) { gguf.set(architecture + "." + key, G::number(value)); };
  set("embedding_length", shape.hidden);
  set("block_count", shape.layers);
  set("attention.head_count", shape.heads);
  set("attention.head_count_kv", shape.kv_heads);
  set("feed_forward_length", shape.ffn);
  set("context_length", context);
  if (window >= 0) set("attention.sliding_window", window);
  gguf.set(architecture + ".attention.layer_norm_rms_epsilon", G::real(1e-5F));
  gguf.set(architecture + ".rope.freq_base", G::real(theta));

  std::string tensors;
  std::uint64_t count = 0;
  std::uint64_t offset = 0;
  const auto add = [&](const std::string& name, std::uint64_t rows, std::uint64_t cols) {
    tensors += G::counted(name + ".weight") + little_endian(2) + little_endian(cols) + little_endian(rows);
    tensors += little_endian(rows > 1 ? 2 : 0) + little_endian(offset);
    offset += rows > 1 ? rows * cols / 32 * 18 : 4 * cols;
    ++count;
  };
  add("token_embd", shape.vocab, shape.hidden);
  add("output_norm", 1, shape.hidden);
  for (int layer = 0; layer < shape.layers; ++layer) {
    const std::string block = "blk." + std::to_string(layer) + ".";
    for (const char* norm : {"attn_norm", "ffn_norm"}) add(block + norm, 1, shape.hidden);
    add(block + "attn_qkv", (shape.heads + 2 * shape.kv_heads) * shape.head_dim, shape.hidden);
    add(block + "attn_output", shape.hidden, shape.hidden);
    if (architecture == "llama") add(block + "ffn_gate", shape.ffn, shape.hidden);
    add(block + "ffn_up", architecture == "llama" ? shape.ffn : 2 * shape.ffn, shape.hidden);
    add(block + "ffn_down", shape.hidden, shape.ffn);
  }
  std::string header =
      "GGUF" + little_endian(3) + little_endian(count) + little_endian<std::uint64_t>(gguf.keys.size());
  for (const auto& [key, value] : gguf.keys) header += G::counted(key) + value;
  const TempFolder folder;
  write_file(folder / "model.gguf", header + tensors);
  std::filesystem::resize_file(folder / "model.gguf", header.size() + tensors.size() + 32 + offset);
  return inspect(folder / "model.gguf").config;
}

TEST(ImpliedWindow, IsThatOfMistralV01AndItsFineTunesAndOfNoOtherModelOfTheirShape) {
  const auto windows = [](int vocab, int context, float theta, int recorded = -1) {
    return config_of_full_size("llama", {vocab, 4096, 32, 32, 8, 128, 14336}, context, theta, recorded).sliding_windows;
  };
  EXPECT_EQ(windows(32000, 32768, 1e4F), std::vector(32, 4096));  // v0.1 and Zephyr
  EXPECT_EQ(windows(32002, 8192, 1e4F), std::vector(32, 4096));   // OpenChat 3.5
  EXPECT_THAT(windows(32000, 32768, 1e6F), testing::IsEmpty());   // v0.2
  EXPECT_THAT(windows(128256, 8192, 5e5F), testing::IsEmpty());   // Llama 3 8B
  EXPECT_THAT(windows(32000, 32768, 1e4F, 0), testing::IsEmpty());
  EXPECT_EQ(windows(32000, 32768, 1e4F, 100), std::vector(32, 100));
}

TEST(ImpliedWindow, IsThatOfPhi3MiniInAFileThatIsOlderThanTheKey) {
  const Config config = config_of_full_size("phi3", {32064, 3072, 32, 32, 32, 96, 8192}, 4096, 1e4F);
  EXPECT_EQ(config.sliding_windows, std::vector(32, 2047));
  EXPECT_TRUE(config.has_implied_window);
}

TEST(ImpliedWindow, KeepsTheTokensOfASessionThatWasSavedWithoutItAndTheCacheThatItDoesNotChange) {
  Config config = toy_config();
  config.sliding_windows = {24, 24};
  const Model recorded = toy_model({.config = config});
  config.has_implied_window = true;
  const Model implied = toy_model({.config = config});
  const TempFolder folder;
  for (const int length : {20, 60}) {
    Session saved(toy_model());
    saved.prefill(some_tokens(length));
    save_session(saved, folder / "s");
    Session restored = restore_session(implied, folder / "s").session;
    EXPECT_EQ(tokens_of(restored), tokens_of(saved));
    EXPECT_EQ(restored.computed(), std::min(length, 24));
    EXPECT_TRUE(is_like_fresh(restored));
    EXPECT_THAT([&] { restore_session(recorded, folder / "s"); }, fails(ErrorCode::bad_file, "another model"));
  }
}

}  // namespace
}  // namespace chaku::test
