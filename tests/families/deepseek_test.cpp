// The settings of the families of latent attention, and what follows from their file. tests/io compares their logits
// with transformers'.
#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "chaku/chaku.hpp"
#include "chaku/io/open_model.hpp"
#include "chaku/regroup.hpp"
#include "chaku/sharding.hpp"
#include "sharding/thread_ranks.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {
namespace {

class DeepseekFiles : public testing::Test {
 protected:
  static std::filesystem::path tiny(const std::string& name) { return committed("models") / ("tiny_" + name); }

  /// A committed model, with a JSON merge patch applied to its config.
  std::filesystem::path patched(const std::string& name, const char* patch) const {
    return patched_copy(tiny(name), patch, folder / "patched");
  }

  /// The keys that every converter has written, and an embedding.
  static GgufBuilder oldest_gguf(std::uint32_t experts, std::uint64_t vocab) {
    using G = GgufBuilder;
    G gguf{.keys = {{"general.architecture", G::text("deepseek2")},
                    {"deepseek2.attention.layer_norm_rms_epsilon", G::real(1e-6F)}},
           .tensors = {{"", "token_embd.weight", {vocab, 1}, std::string(sizeof(float) * vocab, '\0')}}};
    const std::pair<const char*, std::uint32_t> sizes[]{
        {"embedding_length", 1},       {"block_count", 2},
        {"context_length", 64},        {"feed_forward_length", 8},
        {"attention.head_count", 2},   {"attention.key_length", 12},
        {"attention.value_length", 6}, {"attention.kv_lora_rank", 16},
        {"rope.dimension_count", 4},   {"leading_dense_block_count", 1},
        {"expert_count", experts},     {"expert_used_count", 6},
        {"expert_shared_count", 1},    {"expert_feed_forward_length", 4}};
    for (const auto& [key, size] : sizes) gguf.set(std::string("deepseek2.") + key, G::number(size));
    return gguf;
  }

  Config config_of(const GgufBuilder& builder) const {
    write_file(folder / "model.gguf", builder.bytes());
    const ModelSource source(folder / "model.gguf");
    const detail::Gguf gguf(detail::files_of(source).gguf_file());
    detail::TensorTable tensors = detail::read_gguf_tensors(detail::files_of(source), gguf);
    return detail::read_gguf_config(gguf, family_of<families::DeepseekV2>, tensors).config;
  }

  const TempFolder folder;
};

TEST_F(DeepseekFiles, ASettingThatIsNotImplementedIsRefusedByName) {
  const char* const cases[][3]{
      {"deepseek_v2", R"({"norm_topk_prob": true})", "norm_topk_prob"},
      {"deepseek_v2", R"({"scoring_func": "sigmoid"})", "scoring_func"},
      {"deepseek_v2", R"({"topk_method": "noaux_tc"})", "topk_method"},
      {"deepseek_v2", R"({"mlp_bias": true})", "mlp_bias"},
      {"deepseek_v3", R"({"moe_layer_freq": 2})", "moe_layer_freq"},
      {"deepseek_v3", R"({"scoring_func": "softmax"})", "scoring_func"},
      {"deepseek_v3", R"({"num_hidden_layers": 1, "num_nextn_predict_layers": 0})", "the tensor model.layers.1."},
      {"glm4_moe_lite", R"({"topk_method": "greedy"})", "topk_method"},
      {"glm4_moe_lite", R"({"mlp_layer_types": ["dense"]})", "mlp_layer_types"}};
  for (const auto& bad : cases)
    EXPECT_THAT([&] { inspect(patched(bad[0], bad[1])); }, fails(ErrorCode::unsupported, bad[2]));
  GgufBuilder gguf = oldest_gguf(64, 32);
  EXPECT_THAT([&] { config_of(GgufBuilder(gguf).set("deepseek2.expert_gating_func", GgufBuilder::number(3))); },
              fails(ErrorCode::unsupported, "expert_gating_func = 3"));
  EXPECT_THAT([&] { config_of(gguf.set("deepseek2.attention.temperature_scale", GgufBuilder::real(0.1F))); },
              fails(ErrorCode::unsupported, "temperature_scale"));
}

TEST_F(DeepseekFiles, ASettingThatDoesNotFitIsNamed) {
  const std::pair<const char*, const char*> cases[]{
      {R"({"kv_lora_rank": 2000000000})", "kv_lora_rank = 2000000000"},
      {R"({"qk_rope_head_dim": 7, "kv_lora_rank": 17})", "head_dim must be even, not 7"},
      {R"({"v_head_dim": 5})", "kv_b_proj.weight in the shape [48, 16]"},
      {R"({"n_shared_experts": 0})", "n_shared_experts = 0"},
      {R"({"n_group": 5})", "do not divide into 5 groups"},
      {R"({"first_k_dense_replace": 2})", "lacks the tensor model.layers.1.mlp.gate_proj.weight"}};
  for (const auto& bad : cases)
    EXPECT_THAT([&] { inspect(patched("deepseek_v3", bad.first)); }, fails(ErrorCode::bad_file, bad.second));
}

TEST_F(DeepseekFiles, TheRoutingThatOldGgufFilesLeaveOutIsThatOfThePublishedModels) {
  const auto routing = [&](const GgufBuilder& gguf) { return config_of(gguf).experts.routing; };
  EXPECT_EQ(routing(oldest_gguf(64, 102400)), (Routing{.chosen = 6, .normalize = false})) << "V2-Lite";
  EXPECT_EQ(routing(oldest_gguf(160, 102400)), (Routing{6, false, false, 8, 3})) << "V2";
  GgufBuilder v3 = oldest_gguf(256, 129280);
  v3.tensors.push_back({"", "blk.1.exp_probs_b.bias", {256}, std::string(sizeof(float) * 256, '\0')});
  EXPECT_EQ(routing(v3), (Routing{6, false, true, 8, 4}));
  v3.set("deepseek2.expert_group_count", GgufBuilder::number(1));
  v3.set("deepseek2.expert_gating_func", GgufBuilder::number(1));
  EXPECT_EQ(routing(v3), (Routing{.chosen = 6, .normalize = false})) << "what the file does say";
}

TEST_F(DeepseekFiles, TheLayersThatPredictFurtherTokensAreSkipped) {
  const Model first = load(patched("deepseek_v3", R"({"num_hidden_layers": 1, "num_nextn_predict_layers": 1})"));
  EXPECT_EQ(first.layers().size(), 1);
  GgufBuilder gguf = oldest_gguf(64, 32);
  gguf.set("deepseek2.block_count", GgufBuilder::number(3));
  EXPECT_EQ(config_of(gguf.set("deepseek2.nextn_predict_layers", GgufBuilder::number(1))).shape.layers, 2);
}

// The answer is for weights that are rounded in the same way.
TEST_F(DeepseekFiles, AQuantisedKvBThatIsStoredWholeIsTransposedIntoF16) {
  REQUIRE_PATH(generated("models/gguf_deepseek_v2_old_q8_0"));
  const Answer answer(generated("models/gguf_deepseek_v2_old_q8_0"));
  const Model model = answer.load({.runtime = Runtime({.backend = "eigen"})});
  const LatentWeights weights = model.layer<families::DeepseekV2::LatentLayer<SwiGlu<>>>(0).mixer.weights();
  EXPECT_EQ(weights.k_b_proj.format(), Format::f16);
  EXPECT_EQ(weights.v_b_proj.format(), Format::q8_0);
  EXPECT_LT(answer.logit_error(model), float_error);
}

TEST_F(DeepseekFiles, TheCacheHoldsOnlyTheLatentAndTheRotatedKey) {
  for (const char* name : {"deepseek_v2", "gguf_glm4_moe_lite"}) {
    const std::filesystem::path path = Answer(tiny(name)).path();
    const Model model = load(path);
    const ModelInfo info = inspect(path);
    const std::size_t bytes = 2 * 256 * (16 + 8) * sizeof(std::uint16_t);
    EXPECT_EQ(info.weight_bytes, model.weight_bytes());
    EXPECT_EQ(info.peak_cache_bytes(256), bytes);
    EXPECT_EQ(cache_bytes(model, 256), bytes);
    EXPECT_EQ(cache_bytes(info.config, 256), bytes);
    EXPECT_THAT([&] { random_model(info.config); }, fails(ErrorCode::unsupported, "random_model cannot build"));
  }
}

TEST_F(DeepseekFiles, TraceShowsOneKeyForAllHeads) {
  const std::vector<Step> steps = trace(load(tiny("deepseek_v3")), std::vector<Token>{1, 2, 3, 4, 5});
  EXPECT_EQ(steps[4].name, "append K to the cache: V is its first 16 values");
  EXPECT_EQ(steps[4].shapes, (std::vector<std::vector<int>>{{1, 5, 24}}));
  EXPECT_EQ(steps[8].shapes, (std::vector<std::vector<int>>{{3, 5, 16}}));
}

TEST_F(DeepseekFiles, AreSavedWithTheSameLogits) {
  for (const char* name : {"deepseek_v2", "deepseek_v3", "glm4_moe_lite", "gguf_deepseek_v2", "gguf_glm4_moe_lite"}) {
    const Answer answer(tiny(name));
    save_model(answer.load(), folder / name);
    EXPECT_LT(answer.logit_error(load(folder / name)), float_error) << name;
  }
  const Model model = load(tiny("deepseek_v2"));
  const Model dense = model.with_layers({model.layers()[0]});
  save_model(dense, folder / "dense");
  const std::vector<Token> ids{1, 2, 3};
  EXPECT_TRUE(all_logits(load(folder / "dense"), ids, exact_cache).isApprox(all_logits(dense, ids, exact_cache)));
}

TEST_F(DeepseekFiles, AreNeitherShardedNorRegrouped) {
  const std::filesystem::path dense = patched("deepseek_v3", R"({"num_hidden_layers": 1})");
  run_ranks(2, [&](const Rank& rank) {
    EXPECT_THAT([&] { load_sharded(rank, tiny("deepseek_v2")); }, fails(ErrorCode::unsupported, "this deepseek_v2"));
    EXPECT_THAT([&] { load_sharded(rank, dense); }, fails(ErrorCode::unsupported, "this deepseek_v3"));
  });
  EXPECT_THAT([&] { regroup(load(dense), std::vector<Token>(64), {.kv_heads = 1}); },
              fails(ErrorCode::unsupported, "cannot be regrouped"));
}

}  // namespace
}  // namespace chaku::test
