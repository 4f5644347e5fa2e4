// Families from outside the library: the example's, and one with a setting of its own.
#include <gmock/gmock.h>

#include <filesystem>
#include <iostream>
#include <sstream>
#include <string>

#include "chaku/engine.hpp"
#include "chaku/sharding.hpp"
#include "sharding/thread_ranks.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/reference.hpp"

#undef main
#define main own_family_main              // NOLINT(readability-identifier-naming)
#include "../../examples/own_family.cpp"  // NOLINT(bugprone-suspicious-include)
#undef main

namespace chaku::test {
namespace {

LoadOptions with_olmo() { return {.runtime = Runtime({.threads = 1}), .families = {family_of<olmo::Olmo2>}}; }

TEST(OwnFamily, IsUnknownUntilItIsGivenAndThenMatchesTransformers) {
  const Answer answer(committed("olmo2"));
  EXPECT_THAT([&] { answer.load(); }, fails(ErrorCode::unsupported, "the architecture \"olmo2\""));
  const Model model = answer.load(with_olmo());
  EXPECT_LT(answer.logit_error(model), float_error);
  EXPECT_EQ(model.config().family, "olmo2");
  EXPECT_EQ(inspect(answer.path(), with_olmo()).weight_bytes, model.weight_bytes());
}

TEST(OwnFamily, IsSavedUnderTheNamesThatItWasLoadedBy) {
  const Answer answer(committed("olmo2"));
  const Model model = answer.load(with_olmo());
  const TempFolder folder;
  save_model(model.with_layer(0, model.layer<olmo::PostNormLayer>(0)), folder / "saved");
  EXPECT_EQ(load(folder / "saved", with_olmo()).fingerprint(), model.fingerprint());

  auto layer = model.layer<olmo::PostNormLayer>(1);
  layer.k_norm = RmsNorm<>(layer.k_norm.weight(), 0.5F);
  EXPECT_THAT([&] { save_model(model.with_layer(1, layer), folder / "other"); },
              fails(ErrorCode::unsupported, "layer 1 has its own self_attn.k_norm.eps"));
}

TEST(OwnFamily, IsNotShardedWithANormOverAllHeads) {
  run_ranks(2, [](const Rank& rank) {
    EXPECT_THAT([&] { load_sharded(rank, committed("olmo2"), with_olmo()); },
                fails(ErrorCode::unsupported, "layers.0.self_attn.q_norm.weight"));
  });
}

TEST(OwnFamily, ExampleChatsServesAndSaves) {
  // The same layers, with the vocabulary of a model that has a tokenizer.
  const Model small = load(committed("olmo2"), with_olmo());
  const Model donor = load(committed("lfm2_chat"));
  const Matrix table = donor.embedding().weight().leftCols(small.config().shape.hidden);
  detail::ModelParts parts = detail::impl_of(small);
  parts.embedding = Embedding<>(table);
  parts.output = Linear<>(noise(table.rows(), table.cols(), 1));
  parts.files = detail::impl_of(donor).files;
  const TempFolder folder;
  save_model(Model(parts), folder / "chat");

  std::string arguments[]{"own_family", folder / "chat", folder / "saved"};
  char* argv[]{arguments[0].data(), arguments[1].data(), arguments[2].data()};
  const std::ostringstream out;
  std::streambuf* const screen = std::cout.rdbuf(out.rdbuf());
  const int status = own_family_main(3, argv);
  std::cout.rdbuf(screen);
  ASSERT_EQ(status, 0);
  const std::string text = out.str();
  ASSERT_GT(text.size(), 20U);
  EXPECT_EQ(text.substr(0, text.size() / 2), text.substr(text.size() / 2)) << "Chat and the engine agree";
  EXPECT_EQ(LanguageModel::load(folder / "saved", with_olmo()).model().fingerprint(), Model(parts).fingerprint());
}

/// Takes the place of the library's Mistral, and scales each V by a number from config.json.
struct LoudMistral : Family {
  static constexpr FamilyTraits traits{
      .name = "mistral", .class_name = "MistralForCausalLM", .windows = Windows::every_layer};
  float volume = 1;

  void read_hf(const JsonObject& json, Config& /*config*/) override {
    volume = to_scale(json.get<double>("volume").value_or(1));
  }
  void write_hf(const Config& /*config*/, std::span<const AnyLayer> /*layers*/, JsonWriter json) const override {
    json.set("volume", volume);
  }
  AnyLayer layer(const LayerReader& read) const override {
    DecoderLayer<> layer = read.decoder_layer();
    layer.v_proj = layer.v_proj.scaled(volume);
    return layer;
  }
};

TEST(OwnFamily, ComesBeforeTheLibrarysAndKeepsItsSettings) {
  const TempFolder folder;
  std::filesystem::copy(committed("models/tiny_mistral"), folder / "loud");
  const auto set_volume = [&](const char* volume) {
    const std::string config = read_file(committed("models/tiny_mistral/config.json"));
    write_file(folder / "loud/config.json", detail::concat("{\"volume\": ", volume, ",", config.substr(1)));
  };
  const LoadOptions options{.families = {family_of<LoudMistral>}};
  set_volume("3");
  const Model model = load(folder / "loud", options);
  EXPECT_EQ(model.layer(1).v_proj.weight(), 3 * load(folder / "loud").layer(1).v_proj.weight());
  save_model(model, folder / "saved");
  EXPECT_EQ(load(folder / "saved", options).fingerprint(), model.fingerprint());

  set_volume("\"high\"");
  EXPECT_THAT([&] { inspect(folder / "loud", options); }, fails(ErrorCode::bad_file, "for volume"));
  set_volume("1e300");
  EXPECT_THAT([&] { inspect(folder / "loud", options); }, fails(ErrorCode::bad_file, "config.json has a setting"));
}

TEST(LoadOnly, KnowsTheChosenFamiliesAndNoOther) {
  const auto chosen = [](const char* name) {
    return load_only<families::Llama, families::Qwen3>(committed("models") / name).fingerprint();
  };
  EXPECT_EQ(chosen("tiny_gguf_qwen3"), load(committed("models/tiny_gguf_qwen3")).fingerprint());
  EXPECT_THAT([&] { chosen("tiny_gemma2"); }, fails(ErrorCode::unsupported, "families: llama, qwen3"));
  EXPECT_THAT([&] { chosen("tiny_gguf_mixtral"); }, fails(ErrorCode::unsupported, "expert_count"));
}

}  // namespace
}  // namespace chaku::test
