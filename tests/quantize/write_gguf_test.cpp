// GGUF files that `quantize` writes, against transformers' logits, llama.cpp's converter and llama-quantize's choices.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "chaku/formats/gguf_tensors.hpp"
#include "chaku/io/random.hpp"
#include "chaku/io/save_model.hpp"
#include "chaku/quantize.hpp"
#include "chaku/text.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class WriteGguf : public testing::Test {
 protected:
  QuantizeResult write(const ModelSource& source, QuantizeOptions options = {.type = QuantizeType::f16}) {
    if (!options.runtime) options.runtime = runtime;
    options.warn = [&](const std::string& warning) { warnings.push_back(warning); };
    return quantize(source, out, options);
  }

  /// A folder of `tiny_config`, with more settings.
  std::filesystem::path tiny_folder(const std::vector<TinyTensor>& tensors = tiny_tensors(),
                                    const char* patch = "{}") const {
    nlohmann::json config = tiny_config();
    config.merge_patch(nlohmann::json::parse(patch));
    write_file(folder / "tiny/config.json", config.dump());
    write_file(folder / "tiny/model.safetensors", SafetensorsBuilder(tensors).bytes());
    return folder / "tiny";
  }

  /// Each tensor's type and stored bytes.
  static std::map<std::string, std::pair<std::string, std::string>> tensors_in(const std::filesystem::path& path) {
    const detail::Gguf gguf{detail::File(path)};
    const std::string bytes = read_file(path);
    std::map<std::string, std::pair<std::string, std::string>> tensors;
    for (const detail::Gguf::TensorInfo& tensor : gguf.tensors()) {
      const Format format = detail::gguf_format(gguf.file(), tensor);
      const detail::StoredTensor stored{gguf.file(), tensor.name, format, tensor.shape, 0};
      tensors[tensor.name] = {std::string(to_string(format)),
                              bytes.substr(gguf.data_offset() + tensor.offset, stored.bytes())};
    }
    return tensors;
  }

  const TempFolder folder;
  const std::filesystem::path out = folder / "out.gguf";
  const Runtime runtime{{.threads = 1, .backend = "eigen"}};
  std::vector<std::string> warnings;
};

// The committed weights are F16 values, so the file holds them exactly.
TEST_F(WriteGguf, EachFamilyGivesTransformersLogitsOrIsRefusedByName) {
  const std::map<std::string, std::string> refusals{{"tiny_glm4_moe_lite", "experts in other layers"},
                                                    {"tiny_gpt_oss", "mlp.experts.0.alpha"},
                                                    {"tiny_ministral", "sliding windows in other layers"},
                                                    {"tiny_qwen3_window", "qwen3.attention.sliding_window"}};
  for (const std::string& name : names_in(committed("models"))) {
    const Answer answer(committed("models") / name);
    if (refusals.contains(name)) {
      EXPECT_THAT([&] { write(answer.path()); }, fails(ErrorCode::unsupported, refusals.at(name)));
      continue;
    }
    write(answer.path());
    // Blocks become F16, and so does Gemma 2's Q once it has taken up the scale of the scores: each is then within
    // 2^-11.
    const bool is_exact = name != "tiny_gguf_mixed" && name != "tiny_gemma2";
    const Matrix logits = all_logits(load(out, {.runtime = runtime}), answer.ids, exact_cache);
    EXPECT_LT(answer.relative_error(logits, "logits.f32"), is_exact ? float_error : 4 * 0x1p-11) << name;
  }
}

TEST_F(WriteGguf, MergesAnAdapter) {
  for (const char* name : {"lora_llama", "lora_gguf", "lora_resized_tied", "lora_qwen3_5"}) {
    const std::filesystem::path found = generated("models") / name;
    REQUIRE_PATH(found);
    const Answer answer(found);
    write(answer.path(), {.type = QuantizeType::f16, .lora = answer.options({}).lora});
    const Matrix logits = all_logits(load(out, {.runtime = runtime}), answer.ids, exact_cache);
    EXPECT_LT(answer.relative_error(logits, "logits.f32"), 8 * 0x1p-11) << name;  // from F32 weights
  }
}

TEST_F(WriteGguf, TensorsAreTheConvertersByteForByte) {
  write(committed("models/tiny_gpt_oss_mxfp4"));
  EXPECT_EQ(tensors_in(out), tensors_in(committed("models/tiny_gguf_gpt_oss/model.gguf")));
}

TEST_F(WriteGguf, KeepsTheMtpLayerAndTilesHeadsAsTheConverterDoes) {
  for (const std::string name : {"mtp/qwen3_5", "mtp/qwen3_5_moe_text", "mtp/qwen3_next"}) {
    write(committed(name));
    const auto ours = parameters_of(load(out, {.runtime = runtime, .mtp = true}));
    const auto theirs = parameters_of(load(committed(name + ".gguf"), {.runtime = runtime, .mtp = true}));
    ASSERT_EQ(ours.size(), theirs.size());
    EXPECT_TRUE(std::ranges::any_of(ours, [](const auto& tensor) { return tensor.name == "mtp.fc.weight"; }));
    for (std::size_t i = 0; i < ours.size(); ++i) {
      if (ours[i].matrix) {
        EXPECT_EQ(ours[i].matrix->digest(), theirs[i].matrix->digest()) << name << " " << ours[i].name;
      } else {
        const auto values = [](const Parameter& vector) {
          return std::vector(vector.vector.values().begin(), vector.vector.values().end());
        };
        EXPECT_THAT(values(ours[i]), testing::Pointwise(testing::FloatNear(1e-6F), values(theirs[i]))) << ours[i].name;
      }
    }
  }
}

// As llama-quantize chose them for this shape. `attn_output` has rows of 32 weights, which no block of 256 divides.
TEST_F(WriteGguf, FormatsAreThoseOfLlamaQuantize) {
  save_model(random_model({.shape = {32, 256, 8, 4, 1, 8, 256}}, {.format = Format::bf16, .runtime = runtime}),
             folder / "wide");
  const auto formats = [&](QuantizeType type) {
    const QuantizeResult result = write(folder / "wide", {.type = type});
    EXPECT_EQ(result.bytes, std::filesystem::file_size(out));
    const auto tensors = tensors_in(out);
    std::string list;
    for (const char* name : {"token_embd", "output", "output_norm", "blk.1.attn_q", "blk.1.attn_output", "blk.0.attn_v",
                             "blk.1.attn_v", "blk.3.attn_v", "blk.0.ffn_down", "blk.1.ffn_down", "blk.7.ffn_down"}) {
      list += tensors.at(name + std::string(".weight")).first + " ";
    }
    return list;
  };
  EXPECT_EQ(formats(QuantizeType::q8_0), "q8_0 q8_0 f32 q8_0 q8_0 q8_0 q8_0 q8_0 q8_0 q8_0 q8_0 ");
  EXPECT_EQ(formats(QuantizeType::q6_k), "q6_k q6_k f32 q6_k q8_0 q6_k q6_k q6_k q6_k q6_k q6_k ");
  EXPECT_EQ(formats(QuantizeType::q5_k_m), "q5_k q6_k f32 q5_k q5_1 q6_k q5_k q6_k q6_k q5_k q6_k ");
  EXPECT_EQ(formats(QuantizeType::q4_k_m), "q4_k q6_k f32 q4_k q5_0 q6_k q4_k q6_k q6_k q4_k q6_k ");
  EXPECT_EQ(formats(QuantizeType::q4_0), "q4_0 q6_k f32 q4_0 q4_0 q4_0 q4_0 q4_0 q4_0 q4_0 q4_0 ");
  EXPECT_EQ(formats(QuantizeType::iq4_xs), "iq4_xs q6_k f32 iq4_xs iq4_nl q5_k q5_k q5_k q5_k iq4_xs iq4_xs ");
}

TEST_F(WriteGguf, GivesTheSameFileOnAnyThreads) {
  save_model(random_model({.shape = {32, 256, 2, 4, 1, 8, 256}}, {.format = Format::bf16, .runtime = runtime}),
             folder / "wide");
  const auto file_on = [&](int threads) {
    write(folder / "wide", {.type = QuantizeType::iq4_xs, .runtime = Runtime({.threads = threads})});
    return read_file(out);
  };
  EXPECT_TRUE(file_on(1) == file_on(3));
}

// Qwen3.5's rows are fused, stacked and reordered in the file, and gpt-oss's experts are copied.
TEST_F(WriteGguf, CalibratedRowsLandInTheirPlaces) {
  std::vector<Token> ids(256);
  for (std::mt19937 random(1); Token & id : ids) id = static_cast<Token>(random() % 32);
  for (const char* name : {"tiny_llama3", "tiny_qwen3_5_moe_text", "tiny_gpt_oss_mxfp4"}) {
    const Answer answer(committed("models") / name);
    write(answer.path(), {.type = QuantizeType::q4_0});
    const double plain = answer.mean_divergence(load(out, {.runtime = runtime}));
    double done = 0;
    const auto progress = [&](double fraction) { return std::exchange(done, fraction) <= fraction; };
    write(answer.path(), {.type = QuantizeType::q4_0, .ids = ids, .tokens = 256, .progress = progress});
    EXPECT_LT(answer.mean_divergence(load(out, {.runtime = runtime})), plain) << name;
    EXPECT_EQ(done, 1);
  }
  EXPECT_THAT([&] { write(committed("lfm2_chat"), {.text = "Too short."}); },
              fails(ErrorCode::bad_argument, "too little text"));
}

TEST_F(WriteGguf, RowsThatNoBlockDividesStayInF16) {
  const QuantizeResult result = write(committed("models/tiny_phi3"), {.type = QuantizeType::q4_k_m});
  EXPECT_THAT(result.tensors, ElementsAre(testing::Key(Format::f32), testing::Key(Format::f16)));
}

TEST_F(WriteGguf, QuantisedTensorsAreCopiedOrRefused) {
  write(tiny_folder(), {.type = QuantizeType::q8_0});
  std::filesystem::rename(out, folder / "q8_0.gguf");
  EXPECT_THAT([&] { write(folder / "q8_0.gguf", {.type = QuantizeType::q4_0}); },
              fails(ErrorCode::unsupported, "already quantised, as q8_0"));
  write(folder / "q8_0.gguf", {.type = QuantizeType::q8_0});
  EXPECT_TRUE(read_file(out) == read_file(folder / "q8_0.gguf"));

  write(committed("models/tiny_gpt_oss_mxfp4"), {.type = QuantizeType::q4_0});
  const auto tensors = tensors_in(out);
  EXPECT_EQ(tensors.at("blk.0.attn_q.weight").first, "q4_0");
  const char* const experts = "blk.1.ffn_up_exps.weight";
  EXPECT_EQ(tensors.at(experts), tensors_in(committed("models/tiny_gguf_gpt_oss/model.gguf")).at(experts));
}

TEST_F(WriteGguf, AGgufSourceKeepsItsKeysAndItsSpareTensors) {
  GgufBuilder builder;
  builder.set("general.license", GgufBuilder::text("mit")).set("tokenizer.ggml.model", GgufBuilder::text("t5"));
  builder.tensors.push_back({"", "cls.bias", {2}, little_endian(1.5F) + little_endian(2.5F)});
  builder.tensors.push_back({"", "blk.0.ffn_up.scale", {1}, little_endian(4.0F)});
  const std::string source = builder.bytes();
  write(bytes_of(source));
  EXPECT_EQ(detail::Gguf(detail::File(out)).at<std::string>("general.license"), "mit");
  EXPECT_EQ(tensors_in(out).at("cls.bias").second, little_endian(1.5F) + little_endian(2.5F));
  const std::vector<Token> ids{1, 2, 3};
  EXPECT_TRUE(all_logits(load(out, {.runtime = runtime}), ids, exact_cache)
                  .isApprox(all_logits(load(bytes_of(source), {.runtime = runtime}), ids, exact_cache), 1e-5F));
}

TEST_F(WriteGguf, HoldsTheTokenizerTheTemplateAndTheSampling) {
  const std::filesystem::path source = folder / "chat";
  std::filesystem::copy(committed("lfm2_chat"), source);
  write_file(source / "generation_config.json", R"({"do_sample": true, "temperature": 0.5, "top_k": 7, "top_p": 0.75,
    "min_p": 0.125, "repetition_penalty": 1.25, "presence_penalty": 0.5, "max_new_tokens": 99, "suppress_tokens": [9],
    "stop_strings": ["END"], "bos_token_id": 1, "eos_token_id": [4, 2, 10, 11]})");
  write(source);
  EXPECT_THAT(warnings, testing::IsEmpty());
  const Config written = inspect(out).config;
  EXPECT_EQ(written.sampling, inspect(source).config.sampling);
  EXPECT_EQ(written.sampling.top_k, 7);
  EXPECT_THAT(written.end_tokens, testing::IsSupersetOf({4, 2, 10, 11}));
  EXPECT_EQ(detail::Gguf(detail::File(out)).at<std::string>("tokenizer.chat_template"),
            read_file(source / "chat_template.jinja"));
  const char* const text = "<|im_start|>Où est\r\n 12345?<|im_end|>";
  for (const bool special : {false, true})
    EXPECT_EQ(Tokenizer::load(out).encode(text, {.special = special}),
              Tokenizer::load(source).encode(text, {.special = special}));
}

TEST_F(WriteGguf, EachKindOfTokenizerGivesTheTokenizersPackagesIds) {
  REQUIRE_PATH(generated("tokenizers"));
  const auto texts = detail::Json::parse(read_file(generated("tokenizers/texts.json")));
  constexpr std::uint64_t vocab = 1600;
  std::vector<TinyTensor> tensors = tiny_tensors();
  tensors.pop_back();
  tensors.front() = {tensors.front().hf_name, "", {vocab, 32}, std::string(vocab * 32 * sizeof(float), '\0')};
  const std::filesystem::path source = tiny_folder(tensors, R"({"vocab_size": 1600, "tie_word_embeddings": true})");
  const auto take_tokenizer = [&](const std::string& name) {
    for (const char* file : {"tokenizer.json", "tokenizer_config.json"})
      write_file(source / file, read_file(generated("tokenizers") / name / file));
  };
  const std::map<std::string, std::string> splits{
      {"llama2", ""},    {"mistral", ""},      {"gemma", ""},        {"phi3", ""},           {"llama3", "llama-bpe"},
      {"qwen", "qwen2"}, {"smollm", "smollm"}, {"tekken", "tekken"}, {"phi4_mini", "gpt-4o"}};
  for (const auto& [name, split] : splits) {
    take_tokenizer(name);
    write(source);
    EXPECT_EQ(detail::Gguf(detail::File(out)).get<std::string>("tokenizer.ggml.pre").value_or(""), split);
    const Tokenizer tokenizer = Tokenizer::load(out);
    const auto answers = detail::Json::parse(read_file(generated("tokenizers") / name / "answers.json"));
    for (int i = 0; i < 100; ++i)
      ASSERT_EQ(tokenizer.encode(texts[i].get<std::string>()), answers["ids"][i].get<std::vector<Token>>())
          << name << texts[i];
    for (int i = 0; i < 20; ++i) {
      const detail::Json& answer = answers["special"][i];
      const auto text = texts[answer[0].get<int>()].get<std::string>();
      ASSERT_EQ(tokenizer.encode(text, {.bos = false, .special = true}), answer[1].get<std::vector<Token>>())
          << name << text;
    }
  }
  take_tokenizer("falcon3");
  EXPECT_THAT([&] { write(source); }, fails(ErrorCode::unsupported, "tokenizer.ggml.pre has no name"));
  take_tokenizer("gpt2");  // which puts a space before a text
  EXPECT_THAT([&] { write(source); }, fails(ErrorCode::unsupported, "would give other ids"));
}

TEST_F(WriteGguf, AnEmbeddingModelKeepsItsPooling) {
  REQUIRE_PATH(generated("embedders"));
  for (const char* name : {"mean", "prompt", "cut_left", "messages"}) {
    write(generated("embedders") / name);
    EXPECT_EQ(inspect(out).config.pooling, inspect(generated("embedders") / name).config.pooling) << name;
  }
  EXPECT_THAT([&] { write(generated("embedders/dense")); }, fails(ErrorCode::unsupported, "Dense module"));

  const std::filesystem::path linear = folder / "linear";
  std::filesystem::copy(generated("embedders/dense"), linear, std::filesystem::copy_options::recursive);
  detail::Json modules = detail::Json::parse(read_file(linear / "modules.json"));
  modules.erase(3);  // a Normalize between the two Dense modules
  write_file(linear / "modules.json", modules.dump());
  write_file(linear / "2_Dense/config.json", R"({"activation_function": "torch.nn.Identity"})");
  write(linear);
  const std::vector<DenseModule> wanted = inspect(linear).config.pooling.dense;
  const std::vector<DenseModule> written = inspect(out).config.pooling.dense;
  ASSERT_EQ(written.size(), 2);
  for (const int i : {0, 1}) EXPECT_TRUE(*written[i].weight == *wanted[i].weight && written[i].bias == wanted[i].bias);
}

TEST_F(WriteGguf, WarnsOfWhatTheFileLacksOrLlamaCppIgnores) {
  write(committed("models/tiny_mistral"));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("no tokenizer"), HasSubstr("ignores the sliding window of 9")));
}

struct QuietQwen : Family {
  static constexpr FamilyTraits traits{
      .name = "qwen2", .class_name = "Qwen2ForCausalLM", .gguf_name = "quiet", .qkv_bias = true};
  float volume = 1;

  void read_hf(const JsonObject& json, Config& /*config*/) override { volume = to_scale(json.at<double>("volume")); }
  void read_gguf(GgufSettings& gguf, Config& /*config*/) override { volume = gguf.get<float>("volume").value_or(1); }
  AnyLayer layer(const LayerReader& read) const override {
    DecoderLayer<> layer = read.decoder_layer();
    layer.v_proj = layer.v_proj.scaled(volume);
    return layer;
  }
};

struct WrittenQuietQwen : QuietQwen {
  void write_gguf(const Config& /*config*/, GgufSettingsWriter& gguf) const override { gguf.set("volume", volume); }
};

TEST_F(WriteGguf, AUsersFamilyIsRefusedUnlessItWritesItsSettings) {
  const std::filesystem::path source = tiny_folder(tiny_tensors(), R"({"volume": 0.25})");
  EXPECT_THAT([&] { write(source, {.families = {family_of<QuietQwen>}}); },
              fails(ErrorCode::unsupported, "self_attn.v_proj"));
  write(source, {.type = QuantizeType::f16, .families = {family_of<WrittenQuietQwen>}});
  const LoadOptions options{.runtime = runtime, .families = {family_of<WrittenQuietQwen>}};
  const std::vector<Token> ids{1, 2, 3};
  EXPECT_TRUE(all_logits(load(out, options), ids, exact_cache)
                  .isApprox(all_logits(load(source, options), ids, exact_cache), 1e-5F));
}

TEST_F(WriteGguf, AFailureLeavesTheOldFileAndNoOther) {
  write_file(out, "old");
  for (const auto& [index, name] : {std::pair(9, "post_attention_layernorm"), std::pair(12, "down_proj")}) {
    std::vector<TinyTensor> tensors = tiny_tensors();
    tensors[index].data.replace(40, 4, little_endian(std::numeric_limits<float>::quiet_NaN()));
    EXPECT_THAT([&] { write(tiny_folder(tensors), {.type = QuantizeType::q4_0}); },
                fails(ErrorCode::bad_file, name + std::string(".weight holds a NaN")));
  }
  EXPECT_THAT([&] { write(tiny_folder(), {.progress = [](double done) { return done < 0.5; }}); },
              fails(ErrorCode::cancelled, "cancelled"));
  EXPECT_EQ(read_file(out), "old");
  EXPECT_THAT(names_in(folder.path()), testing::UnorderedElementsAre("out.gguf", "tiny"));

  std::vector<double> fractions;
  write(folder / "tiny", {.progress = [&](double done) {
          fractions.push_back(done);
          return true;
        }});
  EXPECT_TRUE(std::ranges::is_sorted(fractions) && fractions.front() == 0 && fractions.back() == 1);
  std::filesystem::create_symlink(out, folder / "link.gguf");
  EXPECT_THAT([&] { write(folder / "link.gguf"); }, fails(ErrorCode::bad_argument, "read from"));
  EXPECT_THAT([&] { quantize(folder / "tiny", folder / "tiny/config.json"); },
              fails(ErrorCode::bad_argument, "read from"));
  EXPECT_THAT([&] { quantize(out, folder / "absent/out.gguf"); }, fails(ErrorCode::bad_file, "cannot be written"));
}

}  // namespace
}  // namespace chaku::test
