// The settings of Qwen3.5 and Qwen3-Next, and their damaged files. tests/io compares their logits with transformers'.
#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/chaku.hpp"
#include "chaku/formats/gguf.hpp"
#include "chaku/regroup.hpp"
#include "chaku/sharding.hpp"
#include "sharding/thread_ranks.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/reference.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {
namespace {

class Qwen35Files : public testing::Test {
 protected:
  struct Refusal {
    const char* model;
    const char* patch;
    const char* words;
  };

  static std::filesystem::path tiny(const std::string& name) { return committed("models") / ("tiny_" + name); }

  /// A committed folder, with a JSON merge patch applied to its config, and `from` replaced in its tensors' header.
  std::filesystem::path patched(const std::string& name, const char* patch, const std::string& from = "",
                                const std::string& to = "") const {
    detail::Json config = detail::Json::parse(read_file(tiny(name) / "config.json"));
    config.merge_patch(detail::Json::parse(patch));
    write_file(folder / "patched/config.json", config.dump());
    std::string weights = read_file(tiny(name) / "model.safetensors");
    write_file(folder / "patched/model.safetensors", weights.replace(weights.find(from), from.size(), to));
    return folder / "patched";
  }

  static std::string gguf(const std::string& name) { return read_file(tiny("gguf_" + name) / "model.gguf"); }

  /// With another number for a key.
  static std::string gguf(const std::string& name, const std::string& key, std::uint32_t value) {
    std::string bytes = gguf(name);
    return bytes.replace(bytes.find(key) + key.size(), 8, GgufBuilder::number(value));
  }

  const TempFolder folder;
};

TEST_F(Qwen35Files, ThePublishedKeysAndTheDefaultsMeanTheSame) {
  const std::uint64_t fingerprint = load(tiny("qwen3_5")).fingerprint();
  for (const char* patch :
       {R"({"text_config": {"layer_types": null, "full_attention_interval": 2, "tie_word_embeddings": null}})",
        R"({"text_config": {"partial_rotary_factor": null, "rope_parameters": {"partial_rotary_factor": null},
            "linear_conv_kernel_dim": null}})",
        R"({"text_config": {"attn_output_gate": true, "output_gate_type": "swish", "mamba_ssm_dtype": "float32",
            "mlp_only_layers": [], "mtp_num_hidden_layers": 1, "partial_rotary_factor": 1}})"}) {
    EXPECT_EQ(load(patched("qwen3_5", patch)).fingerprint(), fingerprint) << patch;
  }
}

// The smaller models were published without a generation_config.json.
TEST_F(Qwen35Files, TheEndTokensAreTheTextModelsUnlessTheGenerationConfigHasItsOwn) {
  const auto path = patched("qwen3_5", R"({"text_config": {"eos_token_id": 24}})");
  EXPECT_EQ(inspect(path).config.end_tokens, std::vector<Token>{24});
  write_file(path / "generation_config.json", R"({"eos_token_id": [26, 24]})");
  EXPECT_EQ(inspect(path).config.end_tokens, (std::vector<Token>{24, 26}));
}

TEST_F(Qwen35Files, ASettingThatIsNotImplementedIsRefusedByName) {
  const Refusal cases[]{
      {"qwen3_5_text", R"({"attn_output_gate": false})", "attn_output_gate"},
      {"qwen3_5_text", R"({"output_gate_type": "sigmoid"})", "output_gate_type"},
      {"qwen3_5_text", R"({"hidden_act": "gelu"})", "hidden_act"},
      {"qwen3_5_text", R"({"num_experts": 4})", "num_experts"},
      {"qwen3_5_text", R"({"layer_types": ["linear_attention", "sliding_attention", "mamba"]})", "sliding_attention"},
      {"qwen3_5_moe_text", R"({"norm_topk_prob": false})", "norm_topk_prob"},
      {"qwen3_5_moe_text", R"({"mlp_only_layers": [1]})", "mlp_only_layers"},
      {"qwen3_5_moe_text", R"({"decoder_sparse_step": 2})", "decoder_sparse_step"},
      {"qwen3_next", R"({"rope_parameters": {"rope_type": "dynamic"}})", "rope_type"}};
  for (const Refusal& bad : cases) {
    EXPECT_THAT([&] { inspect(patched(bad.model, bad.patch)); }, fails(ErrorCode::unsupported, bad.words)) << bad.patch;
  }
  // Its gains have the 1 added, and would get another.
  EXPECT_THAT(
      [&] { inspect(patched("qwen3_5", "{}", "[96,1,4]", "[96,4,1]")); },
      fails(ErrorCode::unsupported, "MLX's layout of the tensor model.language_model.layers.0.linear_attn.conv1d"));
}

TEST_F(Qwen35Files, ASettingOrATensorThatDoesNotFitIsNamed) {
  const Refusal cases[]{
      {"qwen3_5_text", R"({"linear_num_key_heads": 0})", "linear_num_key_heads = 0"},
      {"qwen3_5_text", R"({"linear_num_value_heads": 5})", "linear_num_value_heads = 5, which must be a multiple of"},
      {"qwen3_5_text", R"({"linear_key_head_dim": 2000000000})", "linear_key_head_dim = 2000000000"},
      {"qwen3_5_text", R"({"linear_value_head_dim": "8"})", "linear_value_head_dim"},
      {"qwen3_5_text", R"({"linear_conv_kernel_dim": -4})", "linear_conv_kernel_dim = -4"},
      {"qwen3_5_text", R"({"linear_conv_kernel_dim": 3})", "conv1d.weight in the shape [96, 1, 4]"},
      {"qwen3_5_text", R"({"linear_num_key_heads": 3})", "in_proj_qkv.weight in the shape [96, 32]"},
      {"qwen3_5_text", R"({"num_attention_heads": 4})", "q_proj.weight in the shape [128, 32]"},
      {"qwen3_5_text", R"({"rope_parameters": {"partial_rotary_factor": 0.1}})", "partial_rotary_factor"},
      {"qwen3_5_text", R"({"layer_types": ["linear_attention"]})", "1 layer_types for 3 layers"},
      {"qwen3_5_text", R"({"layer_types": null, "full_attention_interval": 0})", "full_attention_interval = 0"},
      {"qwen3_5_text", R"({"layer_types": null})", "lacks the tensor model.layers.1.linear_attn.in_proj_qkv.weight"},
      {"qwen3_5_moe_text", R"({"shared_expert_intermediate_size": 0})", "shared_expert_intermediate_size = 0"},
      {"qwen3_5_moe_text", R"({"shared_expert_intermediate_size": 7})", "shared_expert.gate_proj.weight in the shape"},
      {"qwen3_next", R"({"num_experts": 5})", "mlp.gate.weight in the shape [4, 32]"},
      {"qwen3_next", R"({"linear_value_head_dim": 12})", "in_proj_qkvz.weight in the shape [144, 32]"}};
  for (const Refusal& bad : cases) {
    EXPECT_THAT([&] { inspect(patched(bad.model, bad.patch)); }, fails(ErrorCode::bad_file, bad.words)) << bad.patch;
  }
  EXPECT_THAT([&] { inspect(patched("qwen3_next", "{}", "0.mlp.experts.2.up", "0.mlp.experts.9.up")); },
              fails(ErrorCode::bad_file, "model.layers.0.mlp.experts.2.up_proj.weight"));
}

// Its layers are built before the tensors are looked at, and each would have 6 MB of a convolution's weights.
TEST_F(Qwen35Files, TheLargestSizesCostLittleUntilTheTensorsBearThemOut) {
  const auto path =
      patched("qwen3_5_text", R"({"num_hidden_layers": 40, "layer_types": null, "linear_conv_kernel_dim": 8,
      "linear_num_key_heads": 256, "linear_num_value_heads": 256, "linear_key_head_dim": 256, "linear_value_head_dim": 256})");
  const std::size_t before = allocated_bytes();
  EXPECT_THAT([&] { inspect(path); }, fails(ErrorCode::bad_file, "in_proj_qkv.weight in the shape"));
  EXPECT_LT(allocated_bytes() - before, 50 << 20);
}

TEST_F(Qwen35Files, AGgufKeyOrTensorThatDoesNotFitIsNamed) {
  const auto expect = [](const std::string& bytes, const char* words, ErrorCode code = ErrorCode::bad_file) {
    EXPECT_THAT([&] { load(bytes_of(bytes)); }, fails(code, words));
  };
  expect(gguf("qwen3_5_text", "ssm.group_count", 4),
         "ssm.time_step_rank = 6, which must be a multiple of ssm.group_count");
  expect(gguf("qwen3_5_text", "ssm.time_step_rank", 0), "ssm.time_step_rank = 0");
  expect(gguf("qwen3_5_text", "ssm.inner_size", 50), "ssm.inner_size = 50");
  expect(gguf("qwen3_5_text", "ssm.state_size", 1 << 30), "ssm.state_size = 1073741824");
  expect(gguf("qwen3_5_text", "ssm.state_size", 8), "blk.0.attn_qkv_gate.weight in the shape [144, 32]");
  expect(gguf("qwen3_5_text", "ssm.conv_kernel", 3), "blk.0.ssm_conv1d.weight in the shape [96, 4]");
  expect(gguf("qwen3_5_text", "block_count", 4), "attention.recurrent_layers", ErrorCode::unsupported);
  expect(gguf("qwen3_5_text", "rope.dimension_count", 7), "rope.dimension_count = 7", ErrorCode::unsupported);
  expect(gguf("qwen3_next", "expert_shared_feed_forward_length", 11), "blk.0.ffn_gate_shexp.weight in the shape");

  std::string bytes = gguf("qwen3_next");
  expect(std::string(bytes).replace(bytes.find("ssm.state_size"), 3, "own"), "ssm.state_size");
  expect(std::string(bytes).replace(bytes.find("blk.2.ssm_ba"), 5, "blk.7"), "lacks the tensor blk.2.ssm_ba.weight");
  const detail::Gguf header(detail::File("model.gguf", bytes_of(bytes)));
  for (const detail::Gguf::TensorInfo& tensor : header.tensors()) {
    if (tensor.name == "blk.2.ssm_a") bytes.replace(header.data_offset() + tensor.offset, 4, little_endian(0.5F));
  }
  expect(bytes, "the tensor blk.2.ssm_a holds 0.5");  // a state that would grow, where it must decay
}

TEST_F(Qwen35Files, InspectForetellsTheWeightsAndTheStates) {
  for (const char* name : {"qwen3_5", "gguf_qwen3_5_moe_text", "qwen3_next"}) {
    const LoadOptions options{.quantize = Format::q8_0};
    const Model rounded = load(tiny(name), options);
    const ModelInfo info = inspect(tiny(name), options);
    EXPECT_EQ(info.weight_bytes, rounded.weight_bytes()) << name;
    const int floats = DeltaState({2, 6, 12, 8}).floats();
    EXPECT_EQ(info.config.recurrent_floats, (std::vector{floats, 0, floats}));
    EXPECT_EQ(info.config.experts, rounded.config().experts);
    const std::size_t one_layer = 256 * 2 * sizeof(std::uint16_t) * 32;
    EXPECT_EQ(info.memory_bytes(512, {.chunk = 64}) - info.memory_bytes(256, {.chunk = 64}), one_layer);
  }
}

// A GGUF file's value heads are tiled, and a folder's are grouped. Both hold the same weights here.
TEST_F(Qwen35Files, AGgufIsSavedInTheOrderOfAFolder) {
  for (const std::string name : {"qwen3_5_text", "qwen3_5_moe_text", "qwen3_next"}) {
    const Answer answer(tiny("gguf_" + name));
    save_model(answer.load(), folder / name);
    const Model again = load(folder / name);
    EXPECT_EQ(again.config().family, name);
    EXPECT_LT(answer.logit_error(again), float_error) << name;
  }
  const Model grouped = load(tiny("qwen3_5_text"));
  const Model mixed = grouped.with_layer(2, load(tiny("gguf_qwen3_5_text")).layers()[2]);
  EXPECT_THAT([&] { save_model(mixed, folder / "mixed"); }, fails(ErrorCode::unsupported, "linear_attn.order"));
  const Model recurrent = grouped.with_layers({grouped.layers()[2], grouped.layers()[0]});
  save_model(recurrent, folder / "recurrent");
  EXPECT_EQ(load(folder / "recurrent").fingerprint(), recurrent.fingerprint());
}

TEST_F(Qwen35Files, TheSmallCachesRoundOnlyTheAttentionLayer) {
  const Answer answer(tiny("qwen3_5_text"));
  const Model model = answer.load();
  const auto error = [&](CacheType type) {
    return answer.relative_error(all_logits(model, answer.ids, {.cache = type}, 8), "logits.f32");
  };
  // Values of 8 and of 4 bits are off by about 0.6% and 10%.
  EXPECT_LT(error(CacheType::q8), 0.02);
  EXPECT_LT(error(CacheType::q4), 0.2);
  EXPECT_GT(error(CacheType::q4), 4 * error(CacheType::q8));
  EXPECT_LT(cache_bytes(model, 256, CacheType::q4), cache_bytes(model, 256, CacheType::q8));

  // Layers that have no keys do not make a bias on the keys seem smaller.
  auto layer = model.layer<families::Qwen35::AttentionLayer<>>(1);
  layer.mixer_norm = RmsNorm<>(Vector::Ones(32));
  const Matrix weight = layer.mixer.block.k_proj.weight();
  layer.mixer.block.k_proj = Linear<>(weight, 10 * weight.norm() * Vector::Unit(32, 3));
  EXPECT_THAT([&] { Session(model.with_layer(1, layer), {.cache = CacheType::q4}); },
              fails(ErrorCode::unsupported, "bias about 10 times"));
}

TEST_F(Qwen35Files, TraceShowsTheAttentionLayerWithItsGate) {
  const std::vector<Step> steps = trace(load(tiny("qwen3_next")), std::vector<Token>{1, 2, 3});
  EXPECT_EQ(steps[0].name, "X = the output of layer 0");
  EXPECT_EQ(steps[2].shapes[0], (std::vector{2, 3, 32}));
  EXPECT_EQ(steps[9].name, "X += (O * sigmoid(N Wg)) Wo");
}

TEST_F(Qwen35Files, IsNeitherShardedNorRegrouped) {
  run_ranks(2, [&](const Rank& rank) {
    EXPECT_THAT([&] { load_sharded(rank, tiny("qwen3_5")); },
                fails(ErrorCode::unsupported, "has the tensor layers.0.linear_attn.in_proj_qkv.weight"));
  });
  EXPECT_THAT([&] { regroup(load(tiny("qwen3_5")), {}, {.kv_heads = 1}); },
              fails(ErrorCode::unsupported, "layer 0 is no DecoderLayer"));
}

TEST(SharedExpertMixture, AddsTheSharedExpertByItsGate) {
  const Matrix gate = weight_noise(24, 16, 1), up = weight_noise(24, 16, 2), down = weight_noise(16, 24, 3);
  const Matrix score = noise(1, 16, 4), x = noise(5, 16, 5);
  const SwiGlu<> expert(gate, up, down);
  const MixtureOfExperts<> routed(Linear<>(noise(1, 16, 6)), {{up, gate, down}}, {.chosen = 1});
  const SharedExpertMixture block(routed, expert, parameter_of(score));
  const Eigen::VectorXd weights = 1 / (1 + (-exact(x) * exact(score).transpose()).array().exp());
  const Exact expected =
      reference::swiglu(exact(x), up, gate, down) + weights.asDiagonal() * reference::swiglu(exact(x), gate, up, down);
  for (const std::string_view backend : distinct_backends()) {
    EXPECT_TRUE(is_close(block(Runtime({.backend = std::string(backend)}), x), expected)) << backend;
  }
  EXPECT_THAT([&] { SharedExpertMixture(routed, expert, parameter_of(gate)); },
              fails(ErrorCode::bad_argument, "the length of the shared expert's gate"));
}

}  // namespace
}  // namespace chaku::test
