// What the readers make of files that are unusual, unsupported or broken. Needs no generated or downloaded file.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "chaku/base/bytes.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/io/load.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {
namespace {

using detail::Json;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Folder = std::map<std::string, std::string>;

constexpr ErrorCode bad_file = ErrorCode::bad_file;
constexpr ErrorCode unsupported = ErrorCode::unsupported;

/// The tiny model's folder, with a JSON merge patch applied to its config: null removes a key.
Folder tiny_folder(const std::string& patch = "{}", const SafetensorsBuilder& weights = SafetensorsBuilder()) {
  Json config = tiny_config();
  config.merge_patch(Json::parse(patch));
  return {{"config.json", config.dump(2)}, {"model.safetensors", weights.bytes()}};
}

Folder sharded_folder() {
  const std::vector<TinyTensor> tensors = tiny_tensors();
  Folder folder{{"config.json", tiny_config().dump()}, {"consolidated.safetensors", "not to be read"}};
  std::map<std::string, std::vector<TinyTensor>> shards;
  Json index;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string name = detail::concat("model-0000", 1 + i % 2, "-of-00002.safetensors");
    index["weight_map"][tensors[i].hf_name] = name;
    shards[name].push_back(tensors[i]);
  }
  for (const auto& [name, shard] : shards) folder[name] = SafetensorsBuilder(shard).bytes();
  folder["model.safetensors.index.json"] = index.dump();
  return folder;
}

Folder split_folder() {
  GgufBuilder first;
  GgufBuilder second{.keys = {}, .tensors = {first.tensors.begin() + 5, first.tensors.end()}};
  first.tensors.resize(5);
  for (GgufBuilder* part : {&first, &second}) {
    part->set("split.no", GgufBuilder::number(part == &second ? 1 : 0)).set("split.count", GgufBuilder::number(2));
    part->set("split.tensors.count", GgufBuilder::number(15));
  }
  return {{"m-00001-of-00002.gguf", first.bytes()}, {"m-00002-of-00002.gguf", second.bytes()}};
}

Folder only(const GgufBuilder& gguf) { return {{"model.gguf", gguf.bytes()}}; }

/// `bytes` unset removes the file.
Folder changed(Folder folder, const std::string& name, const std::optional<std::string>& bytes) {
  folder.erase(name);
  if (bytes) folder[name] = *bytes;
  return folder;
}

MemoryFiles in_memory(const Folder& folder) {
  MemoryFiles files;
  for (const auto& [name, bytes] : folder) files[name] = bytes_of(bytes);
  return files;
}

void write_folder(const std::filesystem::path& path, const Folder& folder) {
  for (const auto& [name, bytes] : folder) write_file(path / name, bytes);
}

Config config_of(const Folder& folder) { return inspect(in_memory(folder)).config; }

std::vector<float> tiny_logits(const ModelSource& source) {
  Session session(load(source, {.runtime = Runtime({.threads = 1})}));
  const Logits logits = session.prefill(std::vector<Token>{3, 1, 4, 1, 5, 9, 2, 6});
  return {logits.begin(), logits.end()};
}

/// The message must hold both the cause and the remedy. Only a file that is incomplete is to be downloaded again.
void expect_error(const Folder& folder, ErrorCode code, const std::string& cause, const std::string& remedy = "") {
  EXPECT_THAT([&] { tiny_logits(in_memory(folder)); }, AllOf(fails(code, cause), fails(code, remedy)));
  const auto is_incomplete = testing::ContainsRegex("is cut off|is empty|begins with zeros|ends too soon");
  EXPECT_THAT([&] { inspect(in_memory(folder)); },
              testing::Not(testing::ThrowsMessage<Error>(AllOf(HasSubstr("again"), testing::Not(is_incomplete)))));
}

TEST(Sources, EveryWayToGiveAModelGivesTheSameLogits) {
  const std::vector<float> expected = tiny_logits(in_memory(tiny_folder()));
  ASSERT_NE(expected[0], expected[1]);
  GgufBuilder aligned{.version = 2, .alignment = 1024};
  aligned.set("general.alignment", GgufBuilder::number(1024));
  for (const Folder& folder : {tiny_folder(), sharded_folder(), split_folder(), only({}), only(aligned)}) {
    const TempFolder temp;
    write_folder(temp.path(), folder);
    EXPECT_EQ(tiny_logits(in_memory(folder)), expected);
    EXPECT_EQ(tiny_logits(temp.path()), expected);
    EXPECT_EQ(tiny_logits(temp / folder.rbegin()->first), expected) << folder.rbegin()->first;
  }
  EXPECT_EQ(tiny_logits(bytes_of(GgufBuilder().bytes())), expected);
  for (std::size_t misalignment = 1; misalignment < 4; ++misalignment) {
    const Folder folder = changed(tiny_folder(), "model.safetensors", SafetensorsBuilder().bytes(misalignment));
    EXPECT_EQ(tiny_logits(in_memory(folder)), expected);
  }
}

TEST(Sources, AConfigAsWindowsSavesItGivesTheSameLogits) {
  Folder folder = tiny_folder();
  std::string windows = "\xef\xbb\xbf";
  for (const char c : folder["config.json"]) windows += c == '\n' ? std::string("\r\n") : std::string(1, c);
  EXPECT_EQ(tiny_logits(in_memory(changed(folder, "config.json", windows))), tiny_logits(in_memory(folder)));
  expect_error(changed(folder, "config.json", std::string("\xff\xfe{\0}\0", 6)), bad_file, "UTF-16", "UTF-8");
  expect_error(changed(folder, "config.json", "{\"caf\xe9\": 1}"), bad_file, "UTF-8");
}

TEST(Sources, ANamedWeightsFileIsTheOneThatLoads) {
  std::vector<TinyTensor> tensors = tiny_tensors();
  tensors.back().data = tensors.front().data;
  const Folder tuned = tiny_folder("{}", SafetensorsBuilder(tensors));
  const TempFolder temp;
  write_folder(temp.path(), changed(tiny_folder(), "tuned.safetensors", tuned.at("model.safetensors")));
  EXPECT_EQ(tiny_logits(temp / "tuned.safetensors"), tiny_logits(in_memory(tuned)));
  EXPECT_NE(tiny_logits(temp / "tuned.safetensors"), tiny_logits(temp.path()));
}

TEST(Sources, ANameIsFoundInTheHubCacheThroughItsLinks) {
  const TempFolder cache;
  const std::filesystem::path root = cache / "models--owner--tiny";
  write_folder(root / "blobs", tiny_folder());
  write_file(root / "refs/main", "abc123\n");
  std::filesystem::create_directories(root / "snapshots/abc123");
  for (const auto& file : tiny_folder()) {
    std::filesystem::create_symlink("../../blobs/" + file.first, root / "snapshots/abc123" / file.first);
  }
  const char* outer = std::getenv("HF_HUB_CACHE");
  const std::string saved = outer != nullptr ? outer : "";
  setenv("HF_HUB_CACHE", cache.path().c_str(), 1);
  EXPECT_EQ(tiny_logits("owner/tiny"), tiny_logits(in_memory(tiny_folder())));
  EXPECT_THAT(
      [] { inspect("owner/other"); },
      AllOf(fails(bad_file, "Hugging Face name, it is not in the cache"), fails(bad_file, "hf download owner/other"),
            fails(bad_file, "path, there is nothing at " + std::filesystem::absolute("owner/other").string())));
  EXPECT_THAT([] { inspect("owner/tiny/q4.gguf"); }, fails(bad_file, "hf download owner/tiny q4.gguf"));
  std::filesystem::remove(root / "blobs/model.safetensors");
  EXPECT_THAT([] { inspect("owner/tiny"); }, fails(bad_file, "model.safetensors cannot be opened"));
  setenv("HF_HUB_CACHE", saved.c_str(), 1);
  EXPECT_THAT([&] { inspect(cache / "absent.gguf"); }, fails(bad_file, "absent.gguf does not exist"));
}

TEST(Load, AFixedShapeRefusesAnotherAndNamesTheField) {
  constexpr Shape shape{.vocab = 24, .hidden = 32, .layers = 1, .heads = 4, .kv_heads = 2, .head_dim = 8, .ffn = 64};
  EXPECT_EQ(load<Decoder<shape>>(in_memory(tiny_folder())).config().shape, shape);
  std::vector<TinyTensor> tensors = tiny_tensors();
  for (TinyTensor* tensor : {&tensors.front(), &tensors.back()}) {
    tensor->shape[0] /= 2;
    tensor->data.resize(tensor->data.size() / 2);
  }
  const Folder other = tiny_folder(R"({"vocab_size": 12})", SafetensorsBuilder(tensors));
  EXPECT_THAT([&] { load<Decoder<shape>>(in_memory(other)); }, testing::ThrowsMessage<Error>(HasSubstr("vocab")));
}

TEST(Load, ProgressRisesToOneAndCanCancelAtAnyCall) {
  const Folder folder = tiny_folder();
  std::vector<double> seen;
  const auto record = [&](double fraction) {
    seen.push_back(fraction);
    return true;
  };
  load(in_memory(folder), {.progress = record});
  ASSERT_GT(seen.size(), 2U);
  EXPECT_TRUE(std::is_sorted(seen.begin(), seen.end()));
  EXPECT_GE(seen.front(), 0);
  EXPECT_EQ(seen.back(), 1);
  for (const std::size_t last : {std::size_t{1}, seen.size() / 2}) {
    std::size_t calls = 0;
    const LoadOptions options{.progress = [&](double) { return ++calls < last; }};
    EXPECT_THAT([&] { load(in_memory(folder), options); }, fails(ErrorCode::cancelled, "cancel"));
    EXPECT_EQ(calls, last);
  }
}

TEST(Load, AFileThatShrinksWhileItLoadsIsAnError) {
  const TempFolder temp;
  write_folder(temp.path(), only({}));
  const auto shrink = [&](double) {
    std::filesystem::resize_file(temp / "model.gguf", 2000);
    return true;
  };
  EXPECT_THAT([&] { load(temp.path(), {.progress = shrink}); }, fails(bad_file, "cut off"));
}

TEST(Load, AFileThatIsOverwrittenWhileItLoadsIsAnErrorButOneThatIsReplacedIsNot) {
  for (const Folder& folder : {tiny_folder(), only({})}) {
    const TempFolder temp;
    const std::filesystem::path path = temp / folder.rbegin()->first;
    const auto overwrite = [&](double done) {
      if (done > 0.5) std::fstream(path, std::ios::in | std::ios::out).seekp(-4, std::ios::end) << "1234";
      return true;
    };
    write_folder(temp.path(), folder);
    EXPECT_THAT([&] { load(temp.path(), {.progress = overwrite}); }, fails(bad_file, "was changed while"));

    const auto replace = [&](double) {
      write_file(temp / "new", "another model");
      std::filesystem::rename(temp / "new", path);
      return true;
    };
    write_folder(temp.path(), folder);
    EXPECT_EQ(load(temp.path(), {.progress = replace}).fingerprint(), load(in_memory(folder)).fingerprint());
  }
}

TEST(Load, AFailedAllocationAnywhereIsBadAlloc) {
  const LoadOptions options{.quantize = Format::q8_0, .runtime = Runtime({.threads = 1})};
  for (const Folder& folder : {sharded_folder(), split_folder()}) {
    const TempFolder temp;
    write_folder(temp.path(), folder);
    std::uint64_t fingerprint = 0;
    for_each_failed_allocation([&] { fingerprint = load(temp.path(), options).fingerprint(); });
    EXPECT_EQ(fingerprint, load(temp.path(), options).fingerprint());
  }
}

/// The tiny model, with `edit` applied to each weight of the tensors whose names hold `part`.
std::vector<TinyTensor> with_weights(std::vector<TinyTensor> tensors, std::string_view part, const auto& edit) {
  for (TinyTensor& tensor : tensors) {
    for (std::size_t at = 0; tensor.hf_name.find(part) != std::string::npos && at < tensor.data.size(); at += 4) {
      tensor.data.replace(at, 4, little_endian<float>(edit(at / 4, detail::read_as<float>(&tensor.data[at]))));
    }
  }
  return tensors;
}

TEST(Load, AWeightThatIsNoNumberIsAnErrorThatNamesTheTensorOrTheLogits) {
  for (const float bad : {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity(),
                          -std::numeric_limits<float>::infinity()}) {
    for (const char* name : {"model.layers.0.mlp.up_proj.weight", "lm_head.weight"}) {
      const auto spoil = [&](std::size_t index, float weight) { return index == 100 ? bad : weight; };
      const Folder folder = tiny_folder("{}", SafetensorsBuilder(with_weights(tiny_tensors(), name, spoil)));
      for (const Format format : {Format::q8_0, Format::q4_0, Format::f16, Format::bf16}) {
        EXPECT_THAT([&] { load(in_memory(folder), {.quantize = format}); }, fails(bad_file, name));
      }
      expect_error(folder, ErrorCode::bad_argument, "the logits hold a NaN or an infinity");
      EXPECT_THAT(
          [&] {
            Session(load(in_memory(folder))).evaluate(std::vector<Token>{1, 2}, [](const Outputs&) {});
          },
          fails(ErrorCode::bad_argument, "the logits hold"));
    }
  }
  const Folder huge =
      tiny_folder("{}", SafetensorsBuilder(with_weights(tiny_tensors(), "up_proj", [](auto, float) { return 1e9F; })));
  EXPECT_THAT([&] { load(in_memory(huge), {.quantize = Format::q8_0}); }, fails(bad_file, "too large for q8_0"));
}

TEST(Load, ValuesBeyondTheF16CacheAreAnErrorThatNamesTheRemedy) {
  const auto times = [](float factor) { return [=](std::size_t, float weight) { return weight * factor; }; };
  const auto tensors = with_weights(with_weights(tiny_tensors(), "v_proj", times(0x1p20F)), "o_proj", times(0x1p-20F));
  const Folder folder = tiny_folder("{}", SafetensorsBuilder(tensors));
  expect_error(folder, unsupported, "--cache f32");
  const auto in_f32 = [](const Folder& files) -> Eigen::VectorXf {
    return Session(load(in_memory(files)), {.cache = CacheType::f32}).prefill(std::vector<Token>{3, 1, 4});
  };
  EXPECT_EQ(in_f32(folder), in_f32(tiny_folder()));
}

TEST(Load, InspectForetellsTheMemory) {
  for (const Folder& folder : {tiny_folder(), split_folder()}) {
    for (const auto quantize : {std::optional<Format>(), std::optional(Format::q8_0), std::optional(Format::q4_0)}) {
      EXPECT_EQ(inspect(in_memory(folder), {.quantize = quantize}).weight_bytes,
                load(in_memory(folder), {.quantize = quantize}).weight_bytes());
    }
  }
  const ModelInfo info = inspect(in_memory(tiny_folder()));
  const std::size_t values = 256 * 2 * 2 * 8;  // positions, K and V, heads, width
  EXPECT_EQ(info.memory_bytes(256, {.cache = CacheType::f32}) - info.memory_bytes(256), values * 2);
  EXPECT_GT(info.memory_bytes(256), info.weight_bytes + values * 2);
  EXPECT_THAT([&] { info.memory_bytes(257); }, fails(ErrorCode::bad_argument, "257 positions"));
}

TEST(HfConfig, TakesTheEndTokensOfTheGenerationConfigIfItHasAny) {
  const auto with = [](const char* generation) {
    return config_of(
        changed(tiny_folder(R"({"eos_token_id": [5, 2], "bos_token_id": -1})"), "generation_config.json", generation));
  };
  EXPECT_THAT(config_of(tiny_folder()).end_tokens, ElementsAre(2));
  EXPECT_THAT(with(R"({"eos_token_id": 7})").end_tokens, ElementsAre(7));
  EXPECT_THAT(with(R"({"eos_token_id": [7, 2, 24]})").end_tokens, ElementsAre(2, 7));
  EXPECT_THAT(with("{}").end_tokens, ElementsAre(5, 2));
  EXPECT_EQ(with("{}").bos_token, std::nullopt);
}

TEST(HfConfig, SuggestsSamplingAsTransformersMeansIt) {
  const std::map<std::string, SuggestedSampling> cases{
      {"{}", {}},
      {R"({"do_sample": true, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "min_p": 0, "repetition_penalty": 1.05})",
       {0.6F, 20, 0.95F, 0, 1.05F}},
      {R"({"do_sample": true})", {.temperature = 1}},
      {R"({"do_sample": false, "temperature": 0.6})", {.temperature = 0}},
      {R"({"temperature": 0.6, "top_k": 20.0})", {.top_k = 20}},
      {R"({"do_sample": true, "temperature": -1, "top_k": 2.5, "top_p": "1", "min_p": 7, "repetition_penalty": 0})",
       {}},
      {R"({"do_sample": "yes", "top_k": 1e300, "top_p": [1]})", {}}};
  for (const auto& [text, expected] : cases) {
    EXPECT_EQ(config_of(changed(tiny_folder(), "generation_config.json", text)).sampling, expected) << text;
    EXPECT_EQ(config_of(tiny_folder(text)).sampling, expected) << text;
  }
}

TEST(HfConfig, NullAndNeutralSettingsChangeNothing) {
  Json config = tiny_config();
  config.update(Json::parse(R"({"head_dim": null, "rope_scaling": null, "sliding_window": null, "hidden_size": 32.0,
    "quantization_config": null, "rope_interleaved": false, "partial_rotary_factor": 1.0, "num_experts": 0})"));
  std::vector<TinyTensor> tensors = tiny_tensors();
  tensors.push_back({"model.layers.0.self_attn.rotary_emb.inv_freq", "", {4}, std::string(16, '\0')});
  const Folder folder{{"config.json", config.dump()}, {"model.safetensors", SafetensorsBuilder(tensors).bytes()}};
  EXPECT_EQ(tiny_logits(in_memory(folder)), tiny_logits(in_memory(tiny_folder())));
}

TEST(HfConfig, YarnStretchesTheContext) {
  EXPECT_EQ(config_of(tiny_folder(R"({"rope_scaling": {"type": "yarn", "factor": 4}})")).context, 1024);
}

TEST(HfConfig, AMissingOutputMatrixIsTiedUnlessTheConfigSaysOtherwise) {
  std::vector<TinyTensor> tensors = tiny_tensors();
  tensors.pop_back();
  const SafetensorsBuilder weights(tensors);
  EXPECT_TRUE(config_of(tiny_folder(R"({"tie_word_embeddings": true})", weights)).tied_output);
  EXPECT_TRUE(config_of(tiny_folder(R"({"tie_word_embeddings": null})", weights)).tied_output);
  expect_error(tiny_folder("{}", weights), bad_file, "lm_head.weight", "tie_word_embeddings");
  for (TinyTensor& tensor : tensors) tensor.hf_name.erase(0, std::string_view("model.").size());
  expect_error(tiny_folder(R"({"architectures": ["Qwen2Model"]})", SafetensorsBuilder(tensors)), bad_file,
               "without an output matrix");
}

TEST(HfConfig, RefusesByNameWhatItDoesNotImplement) {
  const std::map<std::string, std::string> cases{
      {R"({"model_type": "gemma3n"})", "gemma3n"},
      {R"({"model_type": "mistral3", "text_config": {"model_type": "mistral4"}})", "mistral4"},
      {R"({"rope_parameters": {"llama_4_scaling_beta": 0.1}})", "llama_4_scaling_beta"},
      {R"({"model_type": "gemma2", "hidden_activation": "gelu"})", "hidden_activation"},
      {R"({"model_type": "gemma3_text", "use_bidirectional_attention": true})", "use_bidirectional_attention"},
      {R"({"model_type": "gemma3_text", "rope_parameters": {"rope_theta": 10}})", "rope_parameters"},
      {R"({"model_type": "phi3", "rope_scaling": {"type": "linear", "factor": 2}})", "linear"},
      {R"({"model_type": "qwen3_moe", "use_sliding_window": true, "sliding_window": 16})", "sliding_window"},
      {R"({"model_type": "smollm3", "no_rope_layer_interval": 0})", "no_rope_layer_interval"},
      {R"({"num_experts": 4})", "num_experts"},
      {R"({"model_type": "\u001b[2J"})", "?[2J"},
      {R"({"architectures": ["Qwen2ForSequenceClassification"]})", "Qwen2ForSequenceClassification"},
      {R"({"architectures": ["LlamaBidirectionalModel"]})", "LlamaBidirectionalModel"},
      {R"({"hidden_act": "gelu"})", "hidden_act = \"gelu\""},
      {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {R"({"is_causal": false})", "is_causal"},
      {R"({"rope_interleaved": true})", "rope_interleaved"},
      {R"({"final_logit_softcapping": 30.0})", "final_logit_softcapping"},
      {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "dynamic"},
      {R"({"rope_parameters": {"rope_type": "longrope"}})", "longrope"},
      {R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", "partial_rotary_factor"},
      {R"({"rope_parameters": {"mrope_section": [1, 1, 2]}})", "mrope_section"},
      {R"({"rope_parameters": {"full_attention": {"rope_theta": 10}}})", "full_attention"},
      {R"({"rope_theta": null, "rope_parameters": {"rope_theta": 10}, "rope_scaling": {"type": "yarn"}})", "beside"},
      {R"({"layer_types": ["linear_attention"]})", "linear_attention"},
      {R"({"model_type": "llama", "architectures": null, "sliding_window": 16})", "sliding_window"},
      {R"({"model_type": "llama", "architectures": null})", "k_proj.bias"},
  };
  for (const auto& [patch, name] : cases) expect_error(tiny_folder(patch), unsupported, name, "not supported");
}

TEST(HfConfig, RejectsAFamilysSettingThatIsOutOfRange) {
  const std::map<std::string, std::string> cases{
      {R"({"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 5})", "all 4 of the experts"},
      {R"({"model_type": "mixtral", "num_local_experts": 2000000000})", "count of experts"},
      {R"({"model_type": "mixtral", "num_local_experts": 0})", "count of experts"},
      {R"({"model_type": "qwen3_moe", "moe_intermediate_size": -1})", "ffn must be from 1"},
      {R"({"model_type": "granite", "logits_scaling": 0})", "logit_scale"},
      {R"({"model_type": "gemma2", "query_pre_attn_scalar": -4})", "scale of attention's scores"},
      {R"({"model_type": "gemma2", "final_logit_softcapping": -1e300})", "logit_soft_cap"},
      {R"({"model_type": "phi3", "partial_rotary_factor": 0.4})", "leaves it 3 dimensions"},
      {R"({"model_type": "phi3", "rope_scaling": {"type": "su", "short_factor": [1], "long_factor": [1]}})",
       "divisors"},
  };
  for (const auto& [patch, name] : cases) expect_error(tiny_folder(patch), bad_file, name);
}

TEST(Memory, AModelThatCannotFitIsRefusedBeforeAnyWeightIsRead) {
  const Folder folder = tiny_folder();
  const std::size_t bytes = inspect(in_memory(folder)).weight_bytes;
  EXPECT_EQ(load(in_memory(folder), {.memory_limit = bytes}).weight_bytes(), bytes);
  const auto never = [](double) { return ADD_FAILURE(), true; };
  EXPECT_THAT([&] { load(in_memory(folder), {.progress = never, .memory_limit = bytes - 1}); },
              fails(ErrorCode::system_limit, "need 1 MiB, and 0 MiB is the limit"));
}

TEST(GgufConfig, FindsEndTokensByIdAndByText) {
  using G = GgufBuilder;
  G gguf;
  gguf.set("tokenizer.ggml.bos_token_id", G::number(0)).set("tokenizer.ggml.eos_token_id", G::number(3));
  gguf.set("tokenizer.ggml.eot_token_id", G::number(9));
  gguf.set("tokenizer.ggml.tokens", G::list({G::text("<s>"), G::text("<|eot_id|>"), G::text("<|im_end|>")}));
  gguf.set("tokenizer.ggml.token_type", G::list({G::number(3), G::number(3), G::number(1)}));
  EXPECT_THAT(config_of(only(gguf)).end_tokens, ElementsAre(3, 9, 1));
  EXPECT_EQ(config_of(only(gguf)).bos_token, 0);
  gguf.set("tokenizer.ggml.eos_token_ids", G::list({G::number(3), G::number(7)}));
  EXPECT_THAT(config_of(only(gguf)).end_tokens, ElementsAre(3, 9, 7, 1));
  gguf.set("tokenizer.ggml.tokens", G::list({G::text("<end_of_turn>"), G::text("<|end|>"), G::text("<eos>")}));
  EXPECT_THAT(config_of(only(gguf)).end_tokens, ElementsAre(3, 9, 7, 0, 1));
  gguf.set("tokenizer.ggml.tokens", G::list({G::text("<|channel|>"), G::text("<|end|>"), G::text("<eos>")}));
  EXPECT_THAT(config_of(only(gguf)).end_tokens, ElementsAre(3, 9, 7));
  gguf.set("tokenizer.ggml.tokens", G::list({G::text("<turn|>"), G::text("<|call|>"), G::text("<eos>")}));
  EXPECT_THAT(config_of(only(gguf)).end_tokens, ElementsAre(3, 9, 7, 0, 1));
}

TEST(GgufConfig, IgnoresWhatChangesNoLogit) {
  using G = GgufBuilder;
  G gguf;
  gguf.set("qwen2.expert_count", G::number(0)).set("qwen2.use_parallel_residual", G::flag(true));
  gguf.set("qwen2.pooling_type", G::number(3)).set("qwen2.attention.head_dim", G::number(8));
  gguf.set("qwen2.classifier.output_labels", G::list({G::text("yes"), G::text("no")}));
  gguf.set("qwen2.rope.mrope_section", little_endian(9) + little_endian(5) + little_endian<std::uint64_t>(0));
  gguf.set("qwen2.rope.scaling.yarn_beta_fast", G::real(8));
  gguf.set("qwen2.attention.head_count_kv", G::list({G::number(2)}));
  gguf.tensors.push_back({"", "cls.output.weight", {2, 32}, std::string(256, '\0')});
  EXPECT_EQ(tiny_logits(in_memory(only(gguf))), tiny_logits(in_memory(only({}))));
}

TEST(GgufConfig, SaysHowToPool) {
  const auto pooling_of = [](int type) {
    GgufBuilder gguf;
    return config_of(only(gguf.set("qwen2.pooling_type", GgufBuilder::number(type)))).pooling;
  };
  EXPECT_EQ(pooling_of(1).method, Pooling::mean);
  EXPECT_EQ(pooling_of(3).method, Pooling::last_token);
  EXPECT_EQ(pooling_of(3).problem, "");
  EXPECT_THAT(pooling_of(4).problem, testing::HasSubstr("qwen2.pooling_type = 4 is not supported"));
}

TEST(GgufConfig, HasBiasesOnlyIfItStoresThem) {
  const auto zero = [](std::size_t, float) { return 0.0F; };
  const GgufBuilder zeros{.tensors = with_weights(tiny_tensors(), ".bias", zero)};
  GgufBuilder none;
  std::erase_if(none.tensors, [](const TinyTensor& tensor) { return tensor.gguf_name.ends_with(".bias"); });
  EXPECT_EQ(tiny_logits(in_memory(only(none))), tiny_logits(in_memory(only(zeros))));
}

TEST(GgufConfig, SuggestsSamplingAndLeavesOutWhatIsAbsurd) {
  using G = GgufBuilder;
  G gguf;
  gguf.set("general.sampling.temp", G::real(0.6F)).set("general.sampling.top_k", G::number(20));
  gguf.set("general.sampling.top_p", G::real(0.9F)).set("general.sampling.min_p", G::real(0.1F));
  gguf.set("general.sampling.penalty_repeat", G::real(1.1F));
  EXPECT_EQ(config_of(only(gguf)).sampling, (SuggestedSampling{0.6F, 20, 0.9F, 0.1F, 1.1F}));
  gguf.set("general.sampling.temp", G::real(std::numeric_limits<float>::quiet_NaN()));
  gguf.set("general.sampling.top_k", G::text("20")).set("general.sampling.top_p", G::list({G::real(1)}));
  gguf.set("general.sampling.min_p", G::flag(true)).set("general.sampling.penalty_repeat", G::real(-1));
  EXPECT_EQ(config_of(only(gguf)).sampling, SuggestedSampling{});
}

TEST(GgufConfig, RefusesByNameWhatItDoesNotImplement) {
  using G = GgufBuilder;
  expect_error(only(G().set("general.architecture", G::text("phi2"))), unsupported, "phi2", "llama, mistral");
  expect_error(only(G().set("general.type", G::text("adapter"))), unsupported, "LoRA", "Merge");
  expect_error(only({.version = 1}), unsupported, "version 1", "llama.cpp");
  expect_error(only({.version = 3U << 24}), unsupported, "big-endian", "little-endian");
  const std::map<std::string, std::string> settings{
      {"qwen2.expert_count", G::number(8)},
      {"qwen2.rope.dimension_count", G::number(4)},
      {"qwen2.rope.scaling.type", G::text("longrope")},
      {"qwen2.attention.causal", G::flag(false)},
      {"qwen2.attention.value_length", G::number(16)},
      {"qwen2.attention.sliding_window", G::number(16)},
      {"qwen2.attention.head_count_kv", G::list({G::number(2), G::number(4)})},
      {"qwen2.final_logit_softcapping", G::real(30)},
  };
  for (const auto& [key, value] : settings) expect_error(only(G().set(key, value)), unsupported, key);
  expect_error(only(G().set("prism.hadamard.version", G::number(1))), unsupported, "Hadamard");
  G gguf;
  gguf.tensors.push_back({"", "output.bias", {24}, std::string(96, '\0')});
  expect_error(only(gguf), unsupported, "output.bias");
  gguf.tensors[2].gguf_type = 15;
  expect_error(only(gguf), unsupported, "Q8_K", "Q4_K_M");
}

/// Caps the process's memory at 4 GB, where no sanitizer's shadow memory is counted in it.
class BadFiles : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(getrlimit(RLIMIT_DATA, &before_), 0);
    if (sanitized()) return;
    const rlimit cap{std::min<rlim_t>(before_.rlim_cur, 4'000'000'000), before_.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_DATA, &cap), 0);
  }
  void TearDown() override { setrlimit(RLIMIT_DATA, &before_); }

 private:
  static constexpr bool sanitized() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    return true;
#elif defined(__has_feature)
    return __has_feature(address_sanitizer) + __has_feature(thread_sanitizer) > 0;
#else
    return false;
#endif
  }

  rlimit before_{};
};

TEST_F(BadFiles, ImpostorsAreNamedInEveryPlace) {
  const std::vector<std::vector<std::string>> impostors{
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer", "git lfs pull"},
      {"\n<!DOCTYPE html><html>401</html>", "HTML", "hf download"},
      {"Entry not found", "error message", "hf download"},
      {"", "is empty", "again"},
      {std::string(4096, '\0'), "zeros", "again"},
      {"PK\x03\x04 and more", "PyTorch pickle", "safetensors"}};
  for (const auto& impostor : impostors) {
    for (const Folder& folder : {tiny_folder(), sharded_folder(), split_folder()}) {
      for (const auto& file : folder) {
        if (file.first == "consolidated.safetensors") continue;
        const Folder broken = changed(folder, file.first, impostor[0]);
        expect_error(broken, bad_file, impostor[1], impostor[2]);
        expect_error(broken, bad_file, file.first);
      }
    }
  }
}

TEST_F(BadFiles, ACutAnywhereIsFoundBeforeAWeightIsRead) {
  for (const Folder& folder : {tiny_folder(), only({})}) {
    const std::string& name = folder.rbegin()->first;
    const std::string& bytes = folder.rbegin()->second;
    for (std::size_t size = bytes.size() - 1; size >= 4; size -= size > 2000 ? 499 : size > 40 ? 13 : 1) {
      MemoryFiles files = in_memory(folder);
      files[name] = files[name].first(size);
      EXPECT_THAT([&] { inspect(files); }, fails(bad_file, "cut off")) << name << " at " << size;
    }
  }
}

TEST_F(BadFiles, AnotherModelsIndexIsIgnoredOrBlamed) {
  const std::string index = "model.safetensors.index.json";
  const auto listing = [&](const char* shard) {
    return changed(sharded_folder(), index, Json{{"weight_map", {{"lm_head.weight", shard}}}}.dump());
  };
  const Folder stale = listing("model-00001-of-00004.safetensors");
  EXPECT_EQ(load(in_memory(stale)).fingerprint(), load(in_memory(tiny_folder())).fingerprint());
  expect_error(changed(stale, "model-00002-of-00002.safetensors", {}), bad_file, index, "index of another model");
  expect_error(listing("model-00001-of-00002.safetensors"), bad_file, index, "does not list model-00002-of-00002");
}

TEST_F(BadFiles, MissingPartsAreNamed) {
  const std::string shard = "model-00002-of-00002.safetensors";
  expect_error(changed(sharded_folder(), shard, {}), bad_file, shard, "Download");
  expect_error(changed(sharded_folder(), "model.safetensors.index.json", {}), bad_file, "index.json", "Download");
  expect_error(changed(tiny_folder(), "config.json", {}), bad_file, "config.json (in memory) is missing", "Download");
  expect_error(changed(tiny_folder(), "model.safetensors", {}), bad_file, "has no weights", "hf download");
  expect_error(tiny_folder(R"({"num_hidden_layers": 2})"), bad_file, "model.layers.1.input_layernorm.weight");
  const Folder split = split_folder();
  for (const auto& part : split) {
    expect_error(changed(split, part.first, {}), bad_file, part.first + " (in memory) is missing", "Download");
    expect_error({{"renamed.gguf", part.second}}, bad_file, "split into 2 files", "their own names");
  }
  expect_error(changed(split, split.rbegin()->first, split.begin()->second), bad_file, "is not part 2 of 2");
  expect_error(only({.tensors = {}}), bad_file, "vocabulary without weights");
}

TEST_F(BadFiles, OtherKindsOfFileAreNamed) {
  const Folder bare = changed(tiny_folder(), "model.safetensors", {});
  expect_error(changed(bare, "pytorch_model.bin", "PK"), unsupported, "pytorch_model.bin", "save_pretrained");
  expect_error({{"pytorch_model.bin", "PK"}}, unsupported, "pytorch_model.bin", "save_pretrained");
  expect_error({{"params.json", "{}"}, {"consolidated.safetensors", ""}}, unsupported, "params.json", "transformers");
  expect_error({{"adapter_config.json", "{}"}, {"adapter_model.safetensors", ""}}, unsupported, "LoRA", "Merge");
  expect_error(tiny_folder(R"({"quantization_config": {"quant_method": "gptq"}})"), unsupported, "GPTQ", "GGUF");
  expect_error(tiny_folder(R"({"quantization_config": {"quant_method": "awq"}})"), unsupported, "AWQ", "GGUF");
  SafetensorsBuilder weights;
  weights.header["lm_head.weight"]["dtype"] = "F8_E5M2";
  expect_error(tiny_folder("{}", weights), unsupported, "F8_E5M2", "GGUF");
  weights.header["model.layers.0.mlp.up_proj.qweight"] = weights.header["lm_head.weight"];
  expect_error(tiny_folder("{}", weights), unsupported, "GPTQ or AWQ", "GGUF");
}

TEST_F(BadFiles, AConfigIsNotTrusted) {
  const std::map<std::string, std::string> cases{
      {R"({"hidden_size": null})", "lacks hidden_size"},
      {R"({"hidden_size": "32"})", "hidden_size"},
      {R"({"hidden_size": 32.5})", "hidden_size"},
      {R"({"hidden_size": 4294967328})", "hidden_size"},
      {R"({"num_hidden_layers": true})", "num_hidden_layers"},
      {R"({"num_hidden_layers": 2000000000})", "layers"},
      {R"({"num_attention_heads": 0})", "heads"},
      {R"({"num_key_value_heads": 3})", "heads"},
      {R"({"vocab_size": -1})", "vocab"},
      {R"({"vocab_size": 1000000})", "[24, 32], but the model's settings call for [1000000, 32]"},
      {R"({"rms_norm_eps": 1e300})", "eps"},
      {R"({"rope_theta": 0})", "theta"},
      {R"({"rope_scaling": 2})", "rope_scaling"},
      {R"({"rope_scaling": {"type": "linear"}})", "lacks factor"},
      {R"({"rope_scaling": {"type": "yarn", "factor": -1e300}})", "factor"},
      {R"({"use_sliding_window": true, "sliding_window": -5, "max_window_layers": 0})", "window"},
      {R"({"layer_types": []})", "layer_types"},
  };
  for (const auto& [patch, words] : cases) expect_error(tiny_folder(patch), bad_file, words);
  const auto with_config = [](const std::string& text) { return changed(tiny_folder(), "config.json", text); };
  expect_error(with_config(R"({"model_type": "qw)"), bad_file, "not valid JSON", "download it again");
  expect_error(with_config(tiny_config().dump() + "\n}"), bad_file, "not valid JSON");
  expect_error(with_config(std::string(100000, '[')), bad_file, "limit of 64 levels");
  expect_error(with_config("[" + std::string(1 << 19, ',')), bad_file, "JSON values");
  for (const std::string name : {"../model.safetensors", "/model.safetensors", "a\x1b[2J", ""}) {
    const Json index = {{"weight_map", {{"lm_head.weight", name}}}};
    expect_error(changed(sharded_folder(), "model.safetensors.index.json", index.dump()), bad_file, "same folder");
  }
}

TEST_F(BadFiles, ASafetensorsHeaderIsNotTrusted) {
  const std::map<std::string, std::string> cases{
      {R"({"data_offsets": [0, 3072]})", "overlaps"},
      {R"({"data_offsets": [3072, 0]})", "data_offsets"},
      {R"({"data_offsets": [-8, 3064]})", "data_offsets"},
      {R"({"data_offsets": []})", "data_offsets"},
      {R"({"data_offsets": [18446744073709551612, 3068]})", "cut off"},
      {R"({"shape": [4294967296, 4294967296]})", "cut off"},
      {R"({"shape": [32, 24]})", "[32, 24]"},
      {R"({"dtype": null})", "lacks dtype"},
  };
  for (const auto& [patch, words] : cases) {
    SafetensorsBuilder weights;
    weights.header["lm_head.weight"].merge_patch(Json::parse(patch));
    expect_error(tiny_folder("{}", weights), bad_file, words);
  }
  const std::string huge = little_endian(std::uint64_t{1} << 31) + "{}";
  expect_error(changed(tiny_folder(), "model.safetensors", huge), bad_file, "over the limit");
}

TEST_F(BadFiles, AGgufHeaderIsNotTrusted) {
  using G = GgufBuilder;
  const std::string huge = little_endian(std::numeric_limits<std::uint64_t>::max());
  for (const std::size_t count_at : {8, 16, 24}) {  // of tensors, of keys, of the first key's bytes
    expect_error({{"model.gguf", G().bytes().replace(count_at, 8, huge)}}, bad_file, "over the limit");
  }
  expect_error(only(G().set("a", little_endian(8) + huge)), bad_file, "cut off");
  expect_error(only(G().set("a", little_endian(9) + little_endian(4) + huge)), bad_file, "over the limit");
  expect_error(only(G().set("a", little_endian(13))), bad_file, "unknown type 13");
  expect_error(only(G().set("general.alignment", G::number(0))), bad_file, "alignment");
  expect_error(only(G().set("general.alignment", G::number(1U << 31))), bad_file, "aligned");
  expect_error(only(G().set("qwen2.block_count", G::number(1U << 30))), bad_file, "layers");
  expect_error(only(G().set("qwen2.block_count", G::number(1U << 31))), bad_file, "out of range");
  expect_error(only(G().set("qwen2.attention.head_count", G::number(0))), bad_file, "heads");
  expect_error(only(G().set("qwen2.rope.freq_base", little_endian(6) + little_endian(0x7fc00000))), bad_file, "theta");
  const auto with_tensor = [](const TinyTensor& tensor) {
    G gguf;
    gguf.tensors.push_back(tensor);
    return only(gguf);
  };
  expect_error(with_tensor({"", "x", {1ULL << 32, 1ULL << 32}}), bad_file, "cut off");
  expect_error(with_tensor({"", "x", {1, 1, 1, 1, 1}}), bad_file, "5 dimensions");
  expect_error(with_tensor({"", "x", {4, 32}, std::string(144, '\0'), 12}), bad_file, "whole number of q4_k blocks");
  expect_error(with_tensor({"", "blk.0.attn_qkv.bias", {63}, std::string(252, '\0')}), bad_file, "call for [64]");
  expect_error(with_tensor({"", "blk.0.attn_qkv.bias", {64}, std::string(256, '\0')}), bad_file, "and its part");
  expect_error(with_tensor(tiny_tensors().back()), bad_file, "appears twice");
  expect_error(with_tensor({"", "rope_freqs.weight", {4}, std::string(16, '\0')}), bad_file, "divisor");
}

}  // namespace
}  // namespace chaku::test
