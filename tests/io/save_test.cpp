// save_model: what `load` and transformers make of its folders, and what it refuses.
#include <gmock/gmock.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "chaku/chaku.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/regroup.hpp"
#include "support/allocations.hpp"
#include "support/child.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/generated_answer.hpp"
#include "support/real_model.hpp"
#include "support/reference.hpp"
#include "support/tiny_files.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

const LoadOptions& on_eigen() {
  static const LoadOptions options{.runtime = Runtime({.threads = 1, .backend = "eigen"})};
  return options;
}

std::vector<Token> ids_for(const Model& model) {
  std::vector<Token> ids = some_tokens(90);
  for (Token& id : ids) id %= model.config().shape.vocab;
  return ids;
}

Matrix exact_logits(const Model& model) {
  Session session(model, {.cache = CacheType::f32});
  Matrix logits(90, model.config().shape.vocab);
  session.evaluate(ids_for(model),
                   [&](const Outputs& out) { logits.middleRows(out.position, out.logits.rows()) = out.logits; });
  return logits;
}

Model random_toy(const std::function<void(Config&)>& edit, Format format = Format::f32) {
  Config config = toy_config();
  edit(config);
  return random_model(config, {.format = format, .runtime = on_eigen().runtime});
}

Model edited_toy(const std::function<void(DecoderLayer<>&)>& edit) {
  const Model model = random_toy([](Config&) {});
  DecoderLayer<> layer = model.layer(1);
  edit(layer);
  return model.with_layer(1, layer);
}

/// Llama 3's scaling as a GGUF file holds it, with `blended` pairs between the fast ones and the slow.
void set_divisors(Config& config, int blended) {
  config.shape.head_dim = 32;
  const RopeConfig plain{.theta = 500};
  const RopeConfig scaled{.theta = 500,
                          .scaling = RopeScaling::llama3,
                          .factor = 8,
                          .original_context = 64,
                          .low_freq_factor = 1,
                          .high_freq_factor = blended == 0   ? 1.1
                                              : blended == 1 ? 1.6
                                                             : 4};
  config.rope = {.theta = 500, .pairing = RopePairing::neighbours};
  for (int pair = 0; pair < 16; ++pair) {
    config.rope.frequency_divisors.push_back(
        static_cast<float>(detail::rope_frequencies(plain, 32)[pair] / detail::rope_frequencies(scaled, 32)[pair]));
  }
}

/// Models that no file gave, each named for the family that must hold it.
std::map<std::string, Model> unusual_models() {
  return {{"llama changed", edited_toy([](auto& l) { l.v_proj = Linear<>(2 * l.v_proj.weight(), Format::f16); })},
          {"llama one bias", edited_toy([](auto& l) { l.k_proj = Linear<>(l.k_proj.weight(), noise(1, 16, 1)); })},
          {"llama tied blocks", random_toy([](Config& c) { c.tied_output = true; }, Format::q4_0)},
          {"llama idle window", random_toy([](Config& c) {
             c.sliding_windows = {4096, 9000};
           })},
          {"llama divisors 0", random_toy([](Config& c) { set_divisors(c, 0); })},
          {"llama divisors 1", random_toy([](Config& c) { set_divisors(c, 1); })},
          {"llama divisors 3", random_toy([](Config& c) { set_divisors(c, 3); })},
          {"llama even divisors", random_toy([](Config& c) { c.rope.frequency_divisors.assign(4, 3); })},
          {"mistral windows", random_toy(
                                  [](Config& c) {
                                    c.sliding_windows = {20, 20};
                                  },
                                  Format::bf16)},
          {"mistral odd heads", random_toy([](Config& c) { c.shape.heads = 6; })},
          {"qwen2 one window", edited_toy([](auto& l) {
             l.attention = {4, 2, 8, 20};
           })},
          {"granite one scale", random_toy([](Config& c) {
                                  c.residual_scale = 0.5F;
                                }).with_layer(1, edited_toy([](auto& l) { l.v_proj = l.v_proj.scaled(3); }).layer(1))},
          {"phi3 neighbours",
           random_toy([](Config& c) { c.rope = {.pairing = RopePairing::neighbours, .partial_rotary_factor = 0.5}; })},
          {"mixtral blocks", random_toy([](Config& c) { c.experts = {.count = 3, .ffn = 32}; }, Format::q8_0)},
          {"qwen3 neighbours", random_toy([](Config& c) {
             c.qk_norm = c.qkv_bias = true;
             c.rope.pairing = RopePairing::neighbours;
           })}};
}

TEST(SaveModel, LoadOpensItWithTheSameLogits) {
  const TempFolder folder;
  for (const auto& [name, model] : unusual_models()) {
    save_model(model, folder / name);
    const Model again = load(folder / name, on_eigen());
    EXPECT_TRUE(is_close(exact_logits(again), exact(exact_logits(model)), 2e-5)) << name;
    EXPECT_EQ(again.config().family, name.substr(0, name.find(' ')));
    EXPECT_EQ(again.config().tied_output, model.config().tied_output);
  }
}

TEST(SaveModel, TransformersOpensItWithTheSameLogits) {
  REQUIRE_PATH(generated("models"));
  const std::filesystem::path python = generated("../venv/bin/python");
  REQUIRE_PATH(python);
  REQUIRE_PATH(real_model_folder());
  std::map<std::string, Model> models = unusual_models();
  for (const std::string& name : names_in(generated("models"))) {
    // Other spellings of a model are saved as the model is.
    const auto is = [&](const char* kind) { return name.ends_with(kind); };
    if (is("_old") || is("_stacked") || is("_nested")) continue;
    models.emplace(name, Answer(generated("models") / name).load(on_eigen()));
  }
  const Model real = load(real_model_name, on_eigen());
  DecoderLayer<> layer = real.layer(1);
  layer.v_proj = Linear<>(2 * layer.v_proj.weight());
  models.emplace("regrouped", regroup(wide_toy_model("eigen"), some_tokens(100), {.kv_heads = 1, .tokens = 100}));
  models.emplace("real", real.with_layer(1, layer));

  const TempFolder folder;
  for (const auto& [name, model] : models) {
    save_model(model, folder / name);
    const Matrix logits = exact_logits(model);
    write_file(folder / name / "logits.f32",
               {reinterpret_cast<const char*>(logits.data()), sizeof(float) * logits.size()});
    write_file(folder / name / "ids.json", detail::Json(ids_for(model)).dump());
  }
  for (const char* name : {"unpooled_prompt", "cut", "message_parts", "dense"}) {
    const std::filesystem::path saved = folder / detail::concat("embedder_", name);
    save_model(load(generated("embedders") / name), saved);
    std::filesystem::copy(generated("embedders") / name / "answer.json", saved);
  }
  const std::string script = CHAKU_SOURCE_DIR "/tests/generators/check_saved.py";
  EXPECT_EQ(in_child([&] {
              alarm(0);
              return execl(python.c_str(), python.c_str(), script.c_str(), folder.path().c_str(), nullptr) == 0;
            }),
            0);
}

class Saving : public testing::Test {
 protected:
  Saving() {
    write_file(source / "config.json", tiny_config().dump());
    write_file(source / "model.safetensors", SafetensorsBuilder().bytes());
    write_file(source / "tokenizer.json", "the tokenizer");
    write_file(source / "chat_template.jinja", "the template");
    write_file(source / "additional_chat_templates/tool_use.jinja", "the template for tools");
    write_file(source / "README.md", "about another model");
  }

  const TempFolder source;
  const TempFolder folder;
  const std::filesystem::path target = folder / "saved";
};

TEST_F(Saving, KeepsTheTokenizerTheSettingsAndTheFingerprintAfterTheSourceHasGone) {
  const Model model = load(source.path());
  std::filesystem::remove_all(source.path());
  save_model(model.with_layer(0, model.layer(0)).with_observer(0, [](const HiddenStates&) {}), target / "deeper/");
  EXPECT_THAT(names_in(target / "deeper"), testing::ElementsAre("additional_chat_templates", "chat_template.jinja",
                                                                "config.json", "model.safetensors", "tokenizer.json"));
  EXPECT_EQ(read_file(target / "deeper/tokenizer.json"), "the tokenizer");
  EXPECT_EQ(read_file(target / "deeper/additional_chat_templates/tool_use.jinja"), "the template for tools");
  const Model again = load(target / "deeper");
  EXPECT_EQ(again.fingerprint(), model.fingerprint());
  EXPECT_EQ(again.config().end_tokens, std::vector<Token>{2});
  EXPECT_EQ(again.config().bos_token, 1);
  EXPECT_EQ(again.config().context, 256);
}

TEST_F(Saving, ATokenizerFileThatCannotBeReadStopsTheSaveAndNotTheLoad) {
  std::filesystem::create_symlink("absent", source / "merges.txt");
  const Model model = load(source.path());
  EXPECT_THAT([&] { save_model(model, target); }, fails(ErrorCode::bad_file, "merges.txt"));
}

TEST_F(Saving, KeepsTheSuggestedSamplingWhichIsNoPartOfTheFingerprint) {
  for (const SuggestedSampling& sampling :
       {SuggestedSampling{0.6F, 20, 0.95F, 0.05F, 1.1F}, {.temperature = 0}, {.top_k = 5}}) {
    const Model model = random_toy([&](Config& c) { c.sampling = sampling, c.end_tokens = {3, 4}; });
    EXPECT_EQ(model.fingerprint(), random_toy([](Config&) {}).fingerprint());
    save_model(model, target);
    EXPECT_EQ(inspect(target).config.sampling, sampling);
    EXPECT_EQ(detail::Json::parse(read_file(target / "generation_config.json"))["eos_token_id"], detail::Json({3, 4}));
    std::filesystem::remove_all(target);
  }
}

TEST_F(Saving, RoundsOnlyIfAsked) {
  const Model model = load(source.path());
  save_model(model, target, {.format = Format::bf16});
  const Linear<> rounded = load(target).output();
  EXPECT_EQ(rounded.format(), Format::bf16);
  EXPECT_EQ(rounded.weight(), model.output().weight().cast<Eigen::bfloat16>().cast<float>());
  EXPECT_THAT([&] { save_model(model, folder / "b", {.format = Format::q8_0}); },
              fails(ErrorCode::unsupported, "q8_0"));
  const Model large = model.with_output(Linear<>(1e6F * model.output().weight()));
  EXPECT_THAT([&] { save_model(large, folder / "b", {.format = Format::f16}); },
              fails(ErrorCode::bad_argument, "lm_head.weight holds a weight that is too large for f16"));
}

TEST_F(Saving, ReplacesNothingButAnEmptyFolder) {
  const Model model = load(source.path());
  for (const auto& taken : {source.path(), source / "README.md"}) {
    EXPECT_THAT([&] { save_model(model, taken); }, fails(ErrorCode::bad_file, "already holds something"));
  }
  std::filesystem::create_directory(target);
  std::filesystem::create_directory_symlink("saved", folder / "link");
  save_model(model, folder / "link");
  EXPECT_EQ(load(target).fingerprint(), model.fingerprint());
}

TEST_F(Saving, LeavesNothingHalfWritten) {
  const Model model = load(source.path());
  const auto is_clean = [&] { ASSERT_THAT(names_in(folder.path()), testing::IsEmpty()); };
  EXPECT_THAT([&] { save_model(model, target, {.progress = [](double done) { return done < 0.5; }}); },
              fails(ErrorCode::cancelled, "cancelled"));
  is_clean();
  const auto killed = [&] {
    return save_model(model, target, {.progress = [](double done) { return done < 0.5 || raise(SIGKILL) == 0; }}), true;
  };
  ASSERT_EQ(in_child(killed), -SIGKILL);
  EXPECT_FALSE(std::filesystem::exists(target));
  save_model(model, target);
  std::filesystem::remove_all(target);
  is_clean();
  for_each_failed_allocation([&] { save_model(model, target); }, is_clean);
  EXPECT_EQ(load(target).fingerprint(), model.fingerprint());
}

TEST_F(Saving, HoldsAFewRowsAtATime) {
  const Model model = random_toy([](Config& c) { c.shape.vocab = 100'000; }, Format::q8_0);
  const std::size_t before = allocated_bytes();
  save_model(model, target);
  EXPECT_LT(allocated_bytes() - before, std::filesystem::file_size(target / "model.safetensors") / 50);
}

struct Identity {
  void forward(Pass& /*pass*/, Rows /*x*/, Batch& /*batch*/) const {}
};

TEST_F(Saving, NamesWhatTheFormatCannotHold) {
  const Model plain = random_toy([](Config&) {});
  const std::vector<std::pair<Model, const char*>> cases{
      {plain.with_layer(1, Identity()), "layer 1 is of a type of your own"},
      {plain.with_hook(0, [](HiddenStates&) {}), "hook may change the hidden state after layer 0"},
      {plain.with_output(Linear<>(plain.output().weight(), Vector::Ones(toy_vocab))), "output matrix has a bias"},
      {edited_toy([](auto& l) {
         l.k_proj = l.v_proj = Linear<>(noise(8, 32, 1)), l.attention = {4, 1, 8};
       }),
       "layer 1 has its own self_attn.attention.kv_heads"},
      {edited_toy([](auto& l) { l.rope = Rope<>({.theta = 99}, 8); }), "layer 1 has its own RoPE"},
      {edited_toy([](auto& l) { l.ffn_norm = RmsNorm<>(l.ffn_norm.weight(), 0.1F); }),
       "layer 1 has its own post_attention_layernorm.eps"},
      {edited_toy([](auto& l) { l.q_norm = RmsNorm<>(Vector::Ones(8)); }), "layer 1 has self_attn.q_norm.weight"},
      {random_toy([](Config& c) {
         c.sliding_windows = {5, 9};
       }),
       "windows of 5 and of 9"},
      {random_toy([](Config& c) { c.qk_norm = c.ffn_bias = true; }), "qwen3 has no biases in the FFN"},
      {random_toy([](Config& c) { c.logit_soft_cap = 5; }), "llama lacks a soft cap"},
      {random_toy([](Config& c) { c.gemma_layers = true; }), "gemma2 scales the embedding"},
      {random_toy([](Config& c) {
         c.experts = {3, 32, {.normalize = false}};
       }),
       "mixtral differs in its experts"},
      {random_toy([](Config& c) { c.rope.attention_factor = 2; }), "attention_factor"},
      {random_toy([](Config& c) {
         c.rope.frequency_divisors = {1, 5, 2, 9};
       }),
       "frequency_divisors"}};
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { save_model(bad.first, target); }, fails(ErrorCode::unsupported, bad.second));
  }
  EXPECT_THAT(names_in(folder.path()), testing::IsEmpty());
}

}  // namespace
}  // namespace chaku::test
