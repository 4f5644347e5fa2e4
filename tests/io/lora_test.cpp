// What a LoRA adapter does to a model, and which are refused. answers_test.cpp compares merged models with PEFT's.
#include <gmock/gmock.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "chaku/io/load.hpp"
#include "chaku/io/save_model.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/reference.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {
namespace {

/// The tiny model, and an adapter of rank 2 and alpha 6 for its v_proj.
class Lora : public testing::Test {
 protected:
  Lora() {
    write_file(base / "config.json", tiny_config().dump());
    write_file(base / "model.safetensors", SafetensorsBuilder().bytes());
  }

  static TinyTensor tensor(const std::string& name, const Matrix& values) {
    return {"base_model.model.model." + name,
            "",
            {std::uint64_t(values.rows()), std::uint64_t(values.cols())},
            std::string(reinterpret_cast<const char*>(values.data()), sizeof(float) * values.size())};
  }

  Model merged(const std::string& patch = "{}", std::optional<Format> quantize = {}) const {
    auto config =
        detail::Json::parse(R"({"peft_type": "LORA", "lora_alpha": 6, "base_model_name_or_path": "some/base"})");
    config.merge_patch(detail::Json::parse(patch));
    write_file(adapter / "adapter_config.json", config.dump());
    write_file(adapter / "adapter_model.safetensors", SafetensorsBuilder(tensors).bytes());
    return load(base.path(), {.quantize = quantize, .lora = adapter.path()});
  }

  const TempFolder base;
  const TempFolder adapter;
  const Matrix a = noise(2, 32, 1, 0.1F);
  const Matrix b = noise(16, 2, 2, 0.1F);
  std::vector<TinyTensor> tensors{tensor("layers.0.self_attn.v_proj.lora_A.weight", a),
                                  tensor("layers.0.self_attn.v_proj.lora_B.weight", b)};
};

TEST_F(Lora, IsMergedBeforeTheWeightsAreRounded) {
  const Model plain = load(base.path());
  const Matrix w = merged().layer(0).v_proj.weight();
  EXPECT_TRUE(is_close(w, exact(plain.layer(0).v_proj.weight()) + 3 * reference::linear(exact(b), a.transpose())));
  EXPECT_EQ(merged().layer(0).k_proj.weight(), plain.layer(0).k_proj.weight());
  EXPECT_NE(merged().fingerprint(), plain.fingerprint());
  const Model small = merged("{}", Format::q4_0);
  EXPECT_EQ(small.layer(0).v_proj.weight(), Linear<>(w, Format::q4_0).weight());
  EXPECT_EQ(small.weight_bytes(),
            inspect(base.path(), {.quantize = Format::q4_0, .lora = adapter.path()}).weight_bytes);
}

TEST_F(Lora, ForAnotherBaseIsRefusedWithThatBasesName) {
  const auto is_refused = [&](const char* words) {
    EXPECT_THAT([&] { merged(); }, testing::AllOf(fails(ErrorCode::bad_file, "another base model, \"some/base\""),
                                                  fails(ErrorCode::bad_file, words)));
  };
  tensors.push_back(tensor("layers.1.self_attn.v_proj.lora_A.weight", a));
  is_refused("no part for its tensor model.layers.1.self_attn.v_proj.lora_A.weight");
  tensors[2] = tensor("embed_tokens.weight", noise(26, 32, 3));
  is_refused("is [26, 32], and this qwen2 model calls for [24, 32]");
  tensors.pop_back();
  tensors[1] = tensor("layers.0.self_attn.v_proj.lora_B.weight", noise(32, 2, 2));
  is_refused("v_proj.lora_B.weight is [32, 2]");
}

TEST_F(Lora, ForAShallowerBaseIsRefusedUnlessItChoseItsLayers) {
  const Model one = load(base.path());
  std::filesystem::remove_all(base.path());
  save_model(one.with_layers({one.layer(0), one.layer(0)}), base.path());
  EXPECT_THAT([&] { merged(R"({"target_modules": ["v_proj"]})"); },
              fails(ErrorCode::bad_file, "its layers end at 0, and this model's at 1"));
  EXPECT_EQ(merged(R"({"target_modules": ["v_proj"], "layers_to_transform": 0})").layer(1).v_proj.weight(),
            one.layer(0).v_proj.weight());
}

TEST_F(Lora, ThatIsDamagedOrNoAdapterSaysSo) {
  EXPECT_THAT([&] { load(base.path(), {.lora = base.path()}); }, fails(ErrorCode::bad_file, "no adapter_config.json"));
  tensors[0] = tensor("layers.0.self_attn.v_proj.lora_A.weight", a / 0.0F);
  EXPECT_THAT([&] { merged(); }, fails(ErrorCode::bad_file, "lora_A.weight holds a NaN or an infinity"));
  tensors.pop_back();
  EXPECT_THAT([&] { merged(); }, fails(ErrorCode::bad_file, "has only one of"));
  tensors = {tensor("vision_tower.layers.0.self_attn.v_proj.lora_A.weight", a)};
  EXPECT_THAT([&] { merged(); }, fails(ErrorCode::bad_file, "would change nothing"));
}

TEST(PeftAdapters, OfOtherKindsAreRefusedByName) {
  REQUIRE_PATH(generated("refused_adapters"));
  const auto merge = [](const std::string& name) {
    return [=] { inspect(generated("models/llama_mha"), {.lora = generated("refused_adapters") / name}); };
  };
  const std::map<std::string, std::string> kinds{{"dora", "use_dora"},
                                                 {"ia3", "IA3"},
                                                 {"prompt_tuning", "PROMPT_TUNING"},
                                                 {"bias_all", "bias = \"all\""},
                                                 {"lora_bias", "lora_bias"},
                                                 {"pissa", "pissa"},
                                                 {"trainable_tokens", "trainable_token_indices"},
                                                 {"alpha_expression", "regular expression"},
                                                 {"experts", "target_parameters"}};
  for (const auto& [name, words] : kinds) {
    EXPECT_THAT(merge(name), fails(ErrorCode::unsupported, words));
  }
}

TEST(PeftAdapters, KeepEightBitsOfWhatTheyChangeInAQuantisedFile) {
  REQUIRE_PATH(generated("models/lora_gguf"));
  const std::filesystem::path adapter = generated("models/lora_gguf/adapter");
  const auto q_proj = [](const char* model, const std::filesystem::path& lora) {
    return load(generated("models") / model, {.lora = lora}).layer(0).q_proj;
  };
  const Linear<> merged = q_proj("gguf_q4_0", adapter);
  const Matrix update = q_proj("gguf_f32", adapter).weight() - q_proj("gguf_f32", {}).weight();
  EXPECT_EQ(merged.format(), Format::q8_0);
  EXPECT_TRUE(is_close(merged.weight(), exact(q_proj("gguf_q4_0", {}).weight() + update), 1.0 / 127));
}

}  // namespace
}  // namespace chaku::test
