// What each rank loads, and that together they compute what one process does.
#include <gmock/gmock.h>

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "chaku/sharding.hpp"
#include "sharding/thread_ranks.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/tiny_files.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

/// Of the logits' norm, where only the order of sums in F32 differs. docs/sharding.md gives it.
constexpr double sharding_error = 1e-5;

LoadOptions one_thread_of(std::string_view backend) {
  return {.runtime = Runtime({.threads = 1, .backend = std::string(backend)})};
}

/// Rank 0's logits for the answer's first `count` tokens, the last few of them decoded.
Matrix sharded_logits(const Answer& answer, int ranks, std::string_view backend, int count,
                      std::optional<Format> quantize = {}) {
  Matrix logits;
  run_ranks(ranks, [&](const Rank& rank) {
    LoadOptions options = answer.options(one_thread_of(backend));
    options.quantize = quantize;
    const std::optional<Model> model = load_sharded(rank, answer.path(), options);
    EXPECT_EQ(model.has_value(), rank->rank() == 0);
    if (model) logits = all_logits(*model, std::span(answer.ids).first(count), exact_cache, 2);
  });
  return logits;
}

void expect_like_one_process(const Answer& answer, int ranks, std::optional<Format> quantize = {}) {
  constexpr int count = 24;
  LoadOptions options = one_thread_of("eigen");
  options.quantize = quantize;
  const Matrix whole = all_logits(answer.load(options), std::span(answer.ids).first(count), exact_cache, 2);
  const Matrix sharded = sharded_logits(answer, ranks, "eigen", count, quantize);
  EXPECT_LT((sharded - whole).norm() / whole.norm(), sharding_error) << answer.folder << " on " << ranks;
}

TEST(Sharding, MatchesOneProcessOnTheCommittedModels) {
  for (const char* name : {"tiny_llama3", "tiny_qwen2_yarn", "tiny_qwen3_window"}) {
    for (const int ranks : {1, 2, 3, 4}) expect_like_one_process(Answer(committed("models") / name), ranks);
  }
  for (const int ranks : {2, 3}) expect_like_one_process(Answer(committed("models/tiny_ministral3")), ranks);
}

// These have 6 heads over 2, or over 6 or 1. So 3 and 4 ranks get uneven shares, and some hold one KV head together.
TEST(Sharding, MatchesOneProcessInEachDenseFamily) {
  REQUIRE_PATH(generated("models"));
  for (const char* name : {"llama_mha", "llama_mqa_biases", "tied", "qwen2", "qwen3", "phi3_partial", "gemma2",
                           "gemma3_text", "granite", "smollm3", "gguf_biases", "gguf_fused_qkv", "lora_embeddings"}) {
    for (const int ranks : {2, 3, 4}) expect_like_one_process(Answer(generated("models") / name), ranks);
  }
}

// In the K formats all the heads lie in one block of O. In those quantised as they load, two heads share each.
TEST(Sharding, CutsBlockFormatsOnTheEdgesOfBlocks) {
  REQUIRE_PATH(generated("models"));
  for (const char* name : {"gguf_q4_k", "gguf_q6_k", "gguf_mixed_split", "gguf_other_types"}) {
    expect_like_one_process(Answer(generated("models") / name), 2);
  }
  expect_like_one_process(Answer(generated("models/gguf_q4_0")), 3);
  expect_like_one_process(Answer(generated("models/gguf_q6_k")), 2, Format::q4_0);
  expect_like_one_process(Answer(generated("models/llama_mha")), 4, Format::q8_0);
  expect_like_one_process(Answer(generated("models/llama_sharded")), 3, Format::q8_0);  // whose O stays F16
}

TEST(Sharding, CutsAnAdaptersUpdatesWithTheirMatrices) {
  REQUIRE_PATH(generated("models/lora_tokens"));
  for (const char* name : {"lora_gguf", "lora_embeddings", "lora_tokens", "lora_tokens_only"}) {
    expect_like_one_process(Answer(generated("models") / name), 3, Format::q8_0);
  }
}

// A tuned back end rounds activations, and the least change of a sum makes those roundings another draw. So the bound
// is the one that a single process is held to.
TEST(Sharding, StaysAsCloseToTransformersOnTunedBackEnds) {
  REQUIRE_PATH(generated("models"));
  for (const auto& [name, ranks] : {std::pair("gguf_q4_0", 3), {"gguf_q4_k", 2}, {"gguf_gemma3_text_q8_0", 2}}) {
    const Answer answer(generated("models") / name);
    const Matrix logits = sharded_logits(answer, ranks, {}, static_cast<int>(answer.ids.size()));
    EXPECT_LT(answer.relative_error(logits, "logits.f32"),
              1.25 * answer.json["rounding_error"].get<double>() + float_error)
        << name;
  }
}

TEST(Sharding, GivesOutEveryHeadOnceAndWithItsKvHead) {
  for (const int kv_heads : {1, 2, 3, 4, 12}) {
    Config config = toy_config();
    config.shape.heads = 12;
    config.shape.kv_heads = kv_heads;
    for (int ranks = 1; ranks <= 12; ++ranks) {
      int next = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const detail::Share share(detail::random_plan(config), {}, rank, ranks);
        EXPECT_EQ(share.heads.first, std::exchange(next, share.heads.last));
        EXPECT_GT(share.heads.size(), 0);
        EXPECT_EQ(share.kv_heads.first, share.heads.first * kv_heads / 12);
        EXPECT_EQ(share.kv_heads.last - 1, (share.heads.last - 1) * kv_heads / 12);
      }
      EXPECT_EQ(next, 12);
    }
  }
}

TEST(Sharding, HoldsAShareOfTheWeightsAndTheCacheAndChecksTheLimitOnThat) {
  const Config config{
      .shape = {.vocab = 256, .hidden = 64, .layers = 2, .heads = 4, .kv_heads = 4, .head_dim = 32, .ffn = 256}};
  const Model whole = random_model(config);
  const std::size_t norms = sizeof(float) * 5 * 64;
  run_ranks(2, [&](const Rank& rank) {
    const std::optional<Model> model = random_sharded(rank, config);
    if (!model) return;
    EXPECT_EQ(model->config().shape, config.shape);
    EXPECT_EQ(model->weight_bytes() - norms, (whole.weight_bytes() - norms) / 2);
    EXPECT_EQ(cache_bytes(*model, 64), cache_bytes(whole, 64) / 2);
  });

  REQUIRE_PATH(generated("models"));
  const std::filesystem::path file = generated("models/gguf_q8_0");
  const LoadOptions options{.memory_limit = inspect(file).weight_bytes * 6 / 10};
  EXPECT_THAT([&] { load(file, options); }, fails(ErrorCode::system_limit, "is the limit"));
  run_ranks(2, [&](const Rank& rank) { EXPECT_EQ(load_sharded(rank, file, options).has_value(), rank->rank() == 0); });
}

/// Every rank must throw the same error.
void expect_all_refuse(int ranks, const std::function<void(const Rank&)>& load, ErrorCode code,
                       const std::string& words) {
  run_ranks(ranks, [&](const Rank& rank) { EXPECT_THAT([&] { load(rank); }, fails(code, words)); });
}

TEST(Sharding, RefusesWhatItCannotShareOutByName) {
  expect_all_refuse(
      2, [](const Rank& rank) { load_sharded(rank, committed("models/tiny_llama3"), {.mtp = true}); },
      ErrorCode::unsupported, "LoadOptions::mtp");
  Config mixture = toy_config();
  mixture.family = "mixtral";
  mixture.experts = {.count = 4, .ffn = 32, .routing = {.chosen = 2}};
  expect_all_refuse(
      2, [&](const Rank& rank) { random_sharded(rank, mixture); }, ErrorCode::unsupported,
      "rank 0: this mixtral model is a mixture of experts");
  expect_all_refuse(
      5, [&](const Rank& rank) { random_sharded(rank, toy_config()); }, ErrorCode::bad_argument,
      "5 ranks are too many for this model, which has 4 query heads");
  expect_all_refuse(
      3, [&](const Rank& rank) { random_sharded(rank, toy_config(), {.format = Format::q8_0}); },
      ErrorCode::bad_argument, "which has 2 blocks of weights across its FFN");
}

TEST(Sharding, NamesTheRankThatHoldsAnotherModel) {
  Config other_rope = toy_config();
  other_rope.rope.theta *= 2;
  Config other_groups = toy_config();
  other_groups.shape.kv_heads = 4;
  const std::array<std::pair<Config, RandomOptions>, 4> others{
      {{toy_config(), {.seed = 1}}, {toy_config(), {.format = Format::bf16}}, {other_rope, {}}, {other_groups, {}}}};
  for (int odd = 0; const auto& other : others) {
    const auto load = [&](const Rank& rank) {
      rank->rank() == odd ? random_sharded(rank, other.first, other.second) : random_sharded(rank, toy_config());
    };
    expect_all_refuse(4, load, ErrorCode::bad_file,
                      detail::concat("rank ", odd, ": it holds another model than rank ", odd == 0 ? 1 : 0));
    ++odd;
  }
}

TEST(Sharding, EndsEveryRanksLoadAsSoonAsOneFailsOrIsCancelled) {
  const std::filesystem::path tiny = committed("models/tiny_llama3");
  expect_all_refuse(
      3, [&](const Rank& rank) { load_sharded(rank, rank->rank() == 2 ? tiny / "absent" : tiny); }, ErrorCode::bad_file,
      "rank 2: " + (tiny / "absent").string());

  std::array<double, 3> reached{};
  const auto load_until = [&](const std::filesystem::path& own, const std::function<bool()>& halfway) {
    return [&, own, halfway](const Rank& rank) {
      const auto progress = [&](double fraction) {
        reached[rank->rank()] = fraction;
        return rank->rank() != 1 || fraction < 0.5 || halfway();
      };
      load_sharded(rank, rank->rank() == 1 ? own : tiny, {.progress = progress});
    };
  };
  expect_all_refuse(3, load_until(tiny, [] { return false; }), ErrorCode::cancelled, "rank 1: the load was cancelled");
  EXPECT_THAT(reached, testing::Each(testing::AllOf(testing::Lt(0.7), reached[1])));

  const TempFolder folder;
  std::filesystem::copy(tiny, folder / "copy");
  const auto cut_off = [&] { return std::filesystem::resize_file(folder / "copy/model.safetensors", 100), true; };
  expect_all_refuse(3, load_until(folder / "copy", cut_off), ErrorCode::bad_file,
                    "rank 1: " + (folder / "copy/model.safetensors").string() + " was cut off");
  EXPECT_THAT(reached, testing::Each(testing::Lt(0.7)));
}

}  // namespace
}  // namespace chaku::test
