// MTP layers in files, beside what tests/generators/random_models/mtp_cases.py computes with them.
#include <gmock/gmock.h>

#include <cstring>
#include <string>
#include <vector>

#include "chaku/generate/generate.hpp"
#include "chaku/io/lora.hpp"
#include "chaku/io/save_model.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/mtp_model.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {
namespace {

class MtpFiles : public testing::TestWithParam<std::string> {
 protected:
  static std::filesystem::path path(const char* suffix = "") { return answers / (GetParam() + suffix); }
  Model load_with(const std::filesystem::path& source) const { return load(source, {.runtime = runtime, .mtp = true}); }

  /// Of three chained guesses after each of the case's texts.
  double logit_error(const Model& model) const {
    Matrix logits(9, model.config().shape.vocab);
    Session session(model, {.cache = CacheType::f32, .chunk = 64});
    for (int row = 0; const int length : json["lengths"].get<std::vector<int>>()) {
      session.prefill(std::span(ids).first(length).subspan(session.size()));
      logits.middleRows(3 * row++, 3) = mtp_logits(session, std::span(ids).subspan(length, 3));
    }
    Matrix expected(9, logits.cols());
    std::memcpy(expected.data(), read_file(path(".f32")).data(), sizeof(float) * expected.size());
    return (logits - expected).norm() / expected.norm();
  }

  static inline const std::filesystem::path answers = committed("mtp");
  const Runtime runtime{{.threads = 1}};
  const detail::Json json = detail::Json::parse(read_file(path(".json")));
  const std::vector<Token> ids = json["ids"].get<std::vector<Token>>();
};

TEST_P(MtpFiles, FirstAndChainedGuessesHavePyTorchsLogitsAlsoOnceSaved) {
  for (const char* suffix : {"", ".gguf"}) {
    const Model model = load_with(path(suffix));
    EXPECT_LT(logit_error(model), float_error) << suffix;
    const TempFolder folder;
    save_model(model, folder / "saved");
    EXPECT_LT(logit_error(load_with(folder / "saved")), float_error) << suffix;
  }
}

TEST_P(MtpFiles, ItIsReadOnlyOnRequestAndChangesNoToken) {
  const Model with = load_with(path(".gguf"));
  const Model without = load(path(".gguf"), {.runtime = runtime});
  EXPECT_FALSE(without.mtp() || inspect(path()).config.has_mtp);
  EXPECT_EQ(with.fingerprint(), without.fingerprint());
  EXPECT_EQ(with.weight_bytes(), without.weight_bytes() + weight_bytes_of(*with.mtp()));
  EXPECT_EQ(inspect(path(".gguf"), {.mtp = true}).weight_bytes, with.weight_bytes());
  if (runtime.backend() == "eigen") GTEST_SKIP() << "bits are the same only on a tuned back end";

  const auto sharp = [](const Model& model) { return model.with_output(model.output().scaled(8)); };
  Session guessing = session_of(sharp(with), std::span(ids).first(20));
  Session plain = session_of(sharp(without), std::span(ids).first(20));
  GenerateOptions options{.max_tokens = 5, .ignore_end_tokens = true, .log_probabilities = true};
  int guesses = 0;
  for (int turn = 0; turn < 3; ++turn) {
    options.speculate = 3;
    const Generation result = generate(guessing, options);
    options.speculate = 0;
    EXPECT_EQ(result.log_probabilities, generate(plain, options).log_probabilities);
    guesses += result.guesses;
  }
  EXPECT_GT(guesses, 0);
}

INSTANTIATE_TEST_SUITE_P(Families, MtpFiles, testing::Values("qwen3_5", "qwen3_5_moe_text", "qwen3_next"));

TEST(MtpLoading, ItIsRoundedWithTheRestAndAnAdapterLeavesItAsItIs) {
  const std::filesystem::path path = committed("mtp") / "qwen3_5";
  EXPECT_EQ(load(path, {.quantize = Format::q4_0, .mtp = true}).mtp()->fc.format(), Format::q4_0);
  EXPECT_FALSE(load(committed("models") / "tiny_qwen3_5", {.mtp = true}).mtp());

  const TempFolder folder;
  const std::string module = "base_model.model.model.language_model.layers.0.self_attn.o_proj";
  write_file(folder / "adapter_config.json",
             R"({"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["o_proj"]})");
  const std::string values = tiny_tensors().front().data;
  const std::vector<TinyTensor> factors{{module + ".lora_A.weight", "", {1, 64}, values.substr(0, 256)},
                                        {module + ".lora_B.weight", "", {32, 1}, values.substr(0, 128)}};
  write_file(folder / "adapter_model.safetensors", SafetensorsBuilder(factors).bytes());
  const Model base = load(path, {.mtp = true});
  const Model adapted = load(path, {.lora = folder / "", .mtp = true});
  EXPECT_NE(adapted.fingerprint(), base.fingerprint());
  EXPECT_EQ(fingerprint_of(*adapted.mtp()), fingerprint_of(*base.mtp()));
}

TEST(MtpLoading, ADamagedLayerIsNamedOnlyWhenItIsWanted) {
  const TempFolder folder;
  std::string bytes = read_file(committed("mtp") / "qwen3_5.gguf");
  bytes[bytes.find("nextn.hnorm") + 6] = 'x';
  write_file(folder / "model.gguf", bytes);
  EXPECT_NO_THROW(inspect(folder / "model.gguf"));
  EXPECT_THAT([&] { inspect(folder / "model.gguf", {.mtp = true}); },
              fails(ErrorCode::bad_file, "blk.2.nextn.hnorm.weight"));
}

TEST(MtpLoading, ALayerThatTheFilesCannotHoldIsNotSaved) {
  const TempFolder folder;
  EXPECT_THAT([&] { save_model(mtp_model(toy_model(), false), folder / "toy"); },
              fails(ErrorCode::unsupported, "llama has no MTP layer"));
  const Model model = load(committed("mtp") / "qwen3_5", {.mtp = true});
  MtpLayer mtp = *model.mtp();
  mtp.norm = RmsNorm<>(mtp.norm.weight(), 0.5F);
  EXPECT_THAT([&] { save_model(model.with_mtp(mtp), folder / "changed"); },
              fails(ErrorCode::unsupported, "the MTP layer has its own norm.eps"));
}

}  // namespace
}  // namespace chaku::test
