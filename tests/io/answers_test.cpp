// Whole models against transformers: the small ones of tests/generators/make_models.py, and a real one.
#include <gmock/gmock.h>

#include <cmath>
#include <filesystem>
#include <iterator>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/sha256.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/generate/score.hpp"
#include "chaku/io/load.hpp"
#include "chaku/quant/blocks.hpp"
#include "chaku/session/trace.hpp"
#include "support/files.hpp"
#include "support/generated_answer.hpp"
#include "support/real_model.hpp"
#include "support/reference.hpp"

namespace chaku::test {
namespace {

LoadOptions on(std::string_view backend, std::optional<Format> quantize = {}) {
  return {.quantize = quantize, .runtime = Runtime({.backend = std::string(backend)})};
}

std::vector<std::string> names_among(const std::string& words) {
  std::istringstream in(words);
  return {std::istream_iterator<std::string>(in), {}};
}

/// Each family, setting and format that has arithmetic of its own.
std::vector<std::string> generated_cases() {
  std::vector<std::string> names = names_among(
      "llama_mha llama_mqa_biases llama_sharded tied mistral qwen2 qwen3 linear llama3 yarn ministral phi3 "
      "phi3_partial gemma2 gemma3_text granite smollm3 mixtral qwen3_moe qwen3_moe_mixed granitemoe granitemoe_bf16 "
      "gguf_q4_0_layers gguf_mixed_split gguf_tied gguf_fused_qkv gguf_phi3_q8_0 gguf_gemma3_text_q8_0 "
      "gguf_gemma4_q8_0 "
      "gguf_qwen3_moe_q4_0 lfm2 lfm2_biases gguf_lfm2_q8_0 qwen3_5 qwen3_5_bf16 qwen3_5_unusual qwen3_5_moe "
      "qwen3_next gguf_qwen3_5_q8_0 gguf_qwen3_5_q4_k gguf_qwen3_5_moe_q8_0 gguf_qwen3_next_q8_0 "
      "glm4_moe_lite_bf16 gguf_deepseek_v3_q8_0 "
      "gpt_oss gguf_gpt_oss_q8_0 gguf_gpt_oss_q4_0 "
      "gguf_codebooks gguf_other_types gguf_nvfp4_experts fp8_blocks fp8_experts fp8_tensors");
  for (int index = 0; index <= static_cast<int>(Format::mxfp4); ++index)
    names.push_back(detail::concat("gguf_", to_string(static_cast<Format>(index))));
  return names;
}

/// Those that differ from one of the others only in what the readers do: in F32, with no rounding on any back end.
std::vector<std::string> read_cases() {
  return names_among(
      "tied_with_output tied_as_output qwen2_window linear_old llama3_old yarn_old yarn_tuned yarn_mscale "
      "yarn_attn_factor base_model leftovers phi3_old phi3_partial_old phi3_long phi3_long_old gemma2_old "
      "gemma3_text_old granite_old smollm3_old mixtral_old mixtral_stacked qwen3_moe_old qwen3_moe_stacked "
      "granitemoe_old granitemoe_stacked gemma3 gemma3_old gemma3_nested mistral3 mistral3_old mistral3_nested "
      "qwen2_5_vl qwen2_5_vl_old qwen2_5_vl_nested qwen3_vl qwen3_vl_old gguf_biases gguf_linear gguf_llama3 "
      "gguf_yarn gguf_mistral gguf_qwen2 gguf_qwen3 gguf_yarn_attn_factor gguf_phi3 gguf_phi3_window "
      "gguf_phi3_partial gguf_phi3_long gguf_gemma2 gguf_gemma2_27b gguf_gemma3_text gguf_gemma3_text_old "
      "gguf_gemma3_text_27b gguf_gemma3 gguf_granite gguf_smollm3 gguf_mixtral gguf_qwen3_moe gguf_granitemoe "
      "gguf_mistral3 gguf_qwen2_5_vl gguf_qwen3_vl lora_llama lora_gguf lora_patterns lora_phi3 lora_expressions "
      "lora_embeddings lora_tied lora_gemma3 lora_gemma3_old lora_qwen3_moe lora_modules_to_save "
      "gemma4 gemma4_experts lora_gemma4 lora_gemma4_experts "
      "lfm2_old lfm2_biases_old gguf_lfm2 lora_lfm2 qwen3_5_old qwen3_5_moe_old qwen3_5_moe_stacked "
      "qwen3_next_old qwen3_next_stacked qwen3_next_mixed gguf_qwen3_5 gguf_qwen3_5_old gguf_qwen3_5_unusual "
      "gguf_qwen3_5_fused_qkv gguf_qwen3_5_moe gguf_qwen3_next gguf_qwen3_next_old lora_qwen3_5 lora_qwen3_5_moe "
      "lora_qwen3_next lora_qwen3_5_copies lora_gguf_qwen3_5 lora_gguf_qwen3_5_moe lora_gguf_qwen3_next "
      "lora_gguf_qwen3_5_copies deepseek_v2_old deepseek_v3_old deepseek_v3_stacked glm4_moe_lite_old "
      "gguf_deepseek_v3 gguf_deepseek_v2_old lora_deepseek_v3 lora_gguf_deepseek_v3 "
      "gpt_oss_defaults gguf_gpt_oss_old lora_gpt_oss");
}

/// The tiny cases are committed, and the others need the generator.
class GeneratedModel : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { REQUIRE_PATH(folder); }

  const std::filesystem::path folder =
      (GetParam().starts_with("tiny_") ? committed("models") : generated("models")) / GetParam();
};

TEST_P(GeneratedModel, MatchesTransformersOnEigen) {
  const Answer answer(folder);
  const Model model = answer.load(on("eigen"));
  EXPECT_LT(answer.logit_error(model), float_error);
  const Shape& shape = model.config().shape;
  const int layer = answer.json.value("attention_layer", shape.layers - 1);
  const Matrix attention = attention_weights(model, answer.ids, layer, shape.heads - 1, exact_cache);
  EXPECT_LT(answer.relative_error(attention, "attention.f32"), float_error);
}

// The generator measures what rounding each matrix's input does to transformers' own logits: nothing for F32 and F16
// weights, to BF16 for BF16, and to int8 with a scale to each 32 for blocks. A tuned back end's roundings are another
// draw from the same distribution; over 333 positions the two norms differ by a few percent, so a quarter is ample.
TEST_P(GeneratedModel, DiffersByActivationRoundingAloneWhenTuned) {
  const Answer answer(folder);
  const double bound = 1.25 * answer.json["rounding_error"].get<double>() + float_error;
  for (const std::string_view backend : distinct_backends()) {
    if (backend == "eigen") continue;
    const Model model = answer.load(on(backend));
    if (const double rounding = answer.json.value("rounding_kl", 0.0); rounding > 0) {
      // Rounding flips a few of a router's near ties, and each draw flips others. Those make up most of the error.
      EXPECT_LT(answer.mean_divergence(model), 2 * rounding) << backend;
    } else {
      EXPECT_LT(answer.logit_error(model), bound) << backend;
    }
  }
}

class ReadModel : public GeneratedModel {};

TEST_P(ReadModel, MatchesTransformers) {
  const Answer answer(folder);
  EXPECT_LT(answer.logit_error(answer.load()), float_error);
}

INSTANTIATE_TEST_SUITE_P(All, ReadModel, testing::ValuesIn(read_cases()),
                         [](const auto& tested) { return tested.param; });

INSTANTIATE_TEST_SUITE_P(All, GeneratedModel, testing::ValuesIn(generated_cases()),
                         [](const auto& tested) { return tested.param; });

std::vector<std::string> committed_cases() { return names_in(committed("models")); }

INSTANTIATE_TEST_SUITE_P(Committed, GeneratedModel, testing::ValuesIn(committed_cases()),
                         [](const auto& tested) { return tested.param; });

// The refusal of an unknown architecture lists all that `load` knows.
TEST(CommittedModels, CoverEachFamily) {
  const TempFolder folder;
  write_file(folder / "config.json", R"({"model_type": "unheard_of"})");
  std::filesystem::copy(committed("models/tiny_llama3/model.safetensors"), folder.path());
  std::string refusal;
  try {
    load(folder.path());
  } catch (const Error& error) {
    refusal = error.what();
  }
  std::erase_if(refusal, [](char letter) { return letter == ',' || letter == '.'; });
  const std::vector<std::string> families = names_among(refusal.substr(refusal.rfind(':') + 1));
  ASSERT_THAT(families, testing::Contains("llama"));

  std::vector<std::string> covered;
  for (const std::string& name : committed_cases()) {
    const std::string config = read_file(committed("models") / name / "config.json");
    if (!config.empty()) covered.push_back(detail::Json::parse(config)["model_type"]);
  }
  for (const std::string& family : families) {
    EXPECT_THAT(covered, testing::Contains(family)) << "add it to tests/generators/random_models/tiny_cases.py";
  }
}

// tests/kernels checks the panels and every back end against `dequantize`.
TEST(Blocks, OfEachFormatDecodeAsInTheGgufPackage) {
  const detail::Json blocks = detail::Json::parse(read_file(committed("blocks.json")));
  for (std::size_t index = 0; index < detail::formats.size(); ++index) {
    const bool is_fp8 = static_cast<Format>(index) == Format::fp8;
    const detail::Json& block = blocks.at(std::string(is_fp8 ? "f8_e4m3" : detail::formats[index].name));
    const std::string hex = (is_fp8 ? "0000803f" : "") + block["stored"].get<std::string>();  // a scale of 1
    std::vector<std::byte> stored(hex.size() / 2);
    for (std::size_t i = 0; i < stored.size(); ++i) stored[i] = std::byte(std::stoi(hex.substr(2 * i, 2), nullptr, 16));
    const std::vector<float> expected = block["weights"];
    std::vector<float> weights(expected.size());
    ASSERT_EQ(stored.size(), detail::stored_bytes(static_cast<Format>(index), weights.size()));
    detail::dequantize(static_cast<Format>(index), stored.data(), static_cast<int>(weights.size()), weights.data());
    EXPECT_THAT(weights, testing::Pointwise(testing::FloatNear(1e-6F), expected)) << detail::formats[index].name;
  }
}

TEST(Codebooks, AreThoseOfTheGgufPackage) {
  const detail::Json hashes = detail::Json::parse(read_file(committed("blocks.json")));
  for (std::size_t index = 0; index < detail::formats.size(); ++index) {
    const detail::FormatInfo& spec = detail::formats[index];
    if (!spec.has_codebook()) continue;
    std::string digits;
    for (const std::uint32_t entry :
         std::span(detail::codebook(static_cast<Format>(index))).first(1 << spec.index.bits)) {
      for (int i = 0; i < spec.index.weights; ++i) digits += std::to_string(entry >> (i % 4 * 8 + i / 4 * 4) & 15);
    }
    EXPECT_EQ(detail::Json(detail::sha256(std::as_bytes(std::span(digits)))),
              hashes.at(detail::concat(spec.name, " codebook")))
        << spec.name;
  }
}

// gguf_q8_0 and gguf_q4_0_layers hold the weights of gguf_f32 as the gguf package quantises them. The second has its
// embedding and output matrices in Q8_0.
TEST(QuantizeOnLoad, CostsWhatTheGgufPackagesQuantiserCosts) {
  REQUIRE_PATH(generated("models"));
  const Answer plain(generated("models/gguf_f32"));
  for (const auto& [format, name] : {std::pair(Format::q8_0, "gguf_q8_0"), {Format::q4_0, "gguf_q4_0_layers"}}) {
    const Model theirs = load(generated("models") / name, on("eigen"));
    const Model ours = plain.load(on("eigen", format));
    EXPECT_LT(plain.logit_error(ours), 1.1 * plain.logit_error(theirs)) << name;
    EXPECT_EQ(ours.weight_bytes(), theirs.weight_bytes()) << name;
  }
}

TEST(QuantizeOnLoad, ConvertsBlocksOnlyToShrinkThem) {
  REQUIRE_PATH(generated("models"));
  const auto bytes = [](const char* name, std::optional<Format> quantize = {}) {
    return load(generated("models") / name, on("eigen", quantize)).weight_bytes();
  };
  EXPECT_EQ(bytes("gguf_q8_0", Format::q4_0), bytes("gguf_q4_0_layers"));
  for (const Format format : {Format::q4_0, Format::q8_0, Format::f16}) {
    EXPECT_EQ(bytes("gguf_q4_k", format), bytes("gguf_q4_k")) << to_string(format);
  }
}

// Of the matrices of llama_sharded, which are F16, only the two of o_proj have rows of 144 weights.
TEST(QuantizeOnLoad, SparesRowsThatAreNotWholeBlocks) {
  REQUIRE_PATH(generated("models"));
  const Answer answer(generated("models/llama_sharded"));
  const auto bytes = [&](Format format) { return answer.load(on("eigen", format)).weight_bytes(); };
  const std::size_t spared = 2 * detail::packed_bytes(Format::f16, 96, 144);
  const std::size_t norms = sizeof(float) * 5 * 96;
  EXPECT_EQ(bytes(Format::q8_0) - spared - norms, (bytes(Format::f16) - spared - norms) / 64 * 34);
}

class RealModelCases : public testing::Test {
 protected:
  void SetUp() override {
    const std::filesystem::path reference = shared_data("reference/smollm2-135m-instruct.json");
    REQUIRE_PATH(reference);
    REQUIRE_PATH(real_model_folder());
    cases = detail::Json::parse(read_file(reference))["cases"];
  }

  /// A case's prompt, then transformers' greedy answer.
  static std::vector<Token> whole_text(const detail::Json& item) {
    auto ids = item["ids"].get<std::vector<Token>>();
    for (const detail::Json& id : item["greedy_ids"]) ids.push_back(id.get<Token>());
    return ids;
  }

  detail::Json cases;
};

TEST_F(RealModelCases, MatchTransformersOnEigenAndStayCloseWhenTunedOrQuantised) {
  const Model exact = load(real_model_name, on("eigen"));
  const std::vector<Model> others{load(real_model_name), load(real_model_name, {.quantize = Format::q8_0})};
  std::vector<double> divergences(others.size());
  int positions = 0;
  for (const detail::Json& item : cases) {
    // A token that is the likeliest after all those before it is the one that a greedy run picks.
    const std::vector<Token> ids = whole_text(item);
    const Matrix logits = all_logits(exact, ids, exact_cache, 2);
    const int last = static_cast<int>(item["ids"].size()) - 1;
    for (int row = last; row + 1 < logits.rows(); ++row) {
      Token likeliest = 0;
      logits.row(row).maxCoeff(&likeliest);
      EXPECT_EQ(likeliest, ids[row + 1]) << "position " << row;
    }
    for (std::size_t i = 0; i < item["last_top_ids"].size(); ++i) {
      EXPECT_NEAR(logits(last, item["last_top_ids"][i].get<int>()), item["last_top_logits"][i].get<double>(), 0.002);
    }
    Session session(exact, exact_cache);
    const std::vector<float> losses = score(session, std::span(ids).first(last + 1)).losses;
    ASSERT_EQ(losses.size(), item["losses"].size());
    for (std::size_t i = 0; i < losses.size(); ++i) EXPECT_NEAR(losses[i], item["losses"][i].get<double>(), 0.002);

    for (std::size_t i = 0; i < others.size(); ++i) {
      divergences[i] += total_divergence(logits, all_logits(others[i], ids, {}));
    }
    positions += static_cast<int>(ids.size());
  }
  RecordProperty("mean_kl_defaults", detail::concat(divergences[0] / positions));
  RecordProperty("mean_kl_q8_0", detail::concat(divergences[1] / positions));
  EXPECT_LT(divergences[0] / positions, 0.001);
  EXPECT_LT(divergences[1] / positions, 0.01);
}

}  // namespace
}  // namespace chaku::test
