#include "chaku/regroup.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <vector>

#include "chaku/generate/score_text.hpp"
#include "support/errors.hpp"
#include "support/generated_answer.hpp"
#include "support/reference.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

Matrix inverse_of(const Eigen::MatrixXf& square) {
  return square.householderQr().solve(Eigen::MatrixXf::Identity(square.rows(), square.cols()));
}

/// The same function with `size` times the KV heads. Old head `i` has the copies `i`, `i + kv_heads` and so on, each in
/// a basis of its own: any matrix for V, and for K a complex factor to each pair, or without RoPE any matrix.
DecoderLayer<> disguised(const DecoderLayer<>& old, int size) {
  using regrouping::linear_like, regrouping::with_bias;
  const int heads = old.attention.heads();
  const int old_heads = old.attention.kv_heads();
  const int sharers = heads / old_heads / size;
  const bool neighbours = old.rope.config().pairing == RopePairing::neighbours;
  Matrix q = with_bias(old.q_proj);
  Matrix o = with_bias(old.o_proj);
  Matrix k(old_heads * size * 8, q.cols());
  Matrix v = k;
  for (int head = 0; head < old_heads * size; ++head) {
    const Matrix factors = noise(4, 2, head + 1).array() + 1.5F;
    Matrix turn = Matrix::Zero(8, 8);
    for (int pair = 0; pair < 4; ++pair) {
      const int re = neighbours ? 2 * pair : pair;
      const int im = re + (neighbours ? 1 : 4);
      turn(re, re) = turn(im, im) = factors(pair, 0);
      turn(re, im) = -(turn(im, re) = factors(pair, 1));
    }
    if (old.rope.rotated_dims() == 0) turn += noise(8, 8, head + 40, 0.3F);
    const Matrix mix = Matrix::Identity(8, 8) + noise(8, 8, head + 20, 0.3F);
    k.middleRows(8 * head, 8) = turn * with_bias(old.k_proj).middleRows(head % old_heads * 8, 8);
    v.middleRows(8 * head, 8) = mix * with_bias(old.v_proj).middleRows(head % old_heads * 8, 8);
    for (int i = 0; i < sharers; ++i) {
      const int from = 8 * ((head % old_heads * size + head / old_heads) * sharers + i);
      const int to = 8 * (head * sharers + i);
      q.middleRows(to, 8) = inverse_of(turn).transpose() * with_bias(old.q_proj).middleRows(from, 8);
      o.middleCols(to, 8) = with_bias(old.o_proj).middleCols(from, 8) * inverse_of(mix);
    }
  }
  DecoderLayer<> layer = old;
  layer.q_proj = linear_like(old.q_proj, q);
  layer.k_proj = linear_like(old.k_proj, k);
  layer.v_proj = linear_like(old.v_proj, v);
  layer.o_proj = linear_like(old.o_proj, o);
  layer.attention = GroupedAttention<>(heads, old_heads * size, 8, old.attention.window());
  return layer;
}

Matrix logits_of(const Model& model) {
  return Session(model, {.cache = CacheType::f32}).prefill(some_tokens(40, 7)).transpose();
}

TEST(Regroup, FitFindsHeadsThatAreOneInDisguise) {
  for (const int size : {2, 3}) {
    Config config = toy_config();
    config.shape.heads = size == 2 ? 8 : 6;
    config.qkv_bias = config.o_bias = size == 2;
    config.rope.pairing = size == 2 ? RopePairing::halves : RopePairing::neighbours;
    config.sliding_windows = {0, 20};
    if (size == 2) config.ropes = {{.partial_rotary_factor = 0}, config.rope};
    const Model grouped = toy_model({.threads = 2, .config = config});
    const Model wide = grouped.with_layers({disguised(grouped.layer(0), size), disguised(grouped.layer(1), size)});
    ASSERT_TRUE(is_close(logits_of(wide), exact(logits_of(grouped)), 1e-4));

    const Model result = regroup(wide, some_tokens(300), {.kv_heads = 2, .tokens = 201});
    EXPECT_EQ(result.config().shape, config.shape);
    EXPECT_EQ(result.config().sliding_windows, config.sliding_windows);
    EXPECT_TRUE(is_close(logits_of(result), exact(logits_of(grouped)), 1e-3)) << size;
  }
}

TEST(Regroup, MeanAveragesNeighboursAndLeavesTheRest) {
  Config config = toy_config();
  config.shape.kv_heads = 4;
  config.qkv_bias = config.qk_norm = true;
  const Model model = toy_model({.config = config});
  const DecoderLayer<> old = model.layer(1);
  const DecoderLayer<> layer = regroup(model, {}, {.kv_heads = 2, .method = RegroupMethod::mean}).layer(1);
  EXPECT_EQ(layer.attention.kv_heads(), 2);
  EXPECT_FLOAT_EQ(layer.k_proj.weight()(3, 5), (old.k_proj.weight()(3, 5) + old.k_proj.weight()(11, 5)) / 2);
  EXPECT_FLOAT_EQ(layer.v_proj.weight()(9, 0), (old.v_proj.weight()(17, 0) + old.v_proj.weight()(25, 0)) / 2);
  EXPECT_FLOAT_EQ(layer.k_proj.bias()[15], (old.k_proj.bias()[23] + old.k_proj.bias()[31]) / 2);
  EXPECT_EQ(fingerprint_of(layer.q_proj, layer.o_proj, layer.ffn), fingerprint_of(old.q_proj, old.o_proj, old.ffn));
}

TEST(Regroup, EvenOnRandomWeightsFitLosesUnderHalfOfWhatMeanDoes) {
  Config config = toy_config();
  config.shape.kv_heads = 4;
  const Model model = toy_model({.config = config});
  const auto divergence = [&](RegroupMethod method) {
    const Model result = regroup(model, some_tokens(600), {.kv_heads = 2, .method = method, .tokens = 600});
    return compare_text(Session(result), Session(model), some_tokens(100, 2)).mean_divergence();
  };
  EXPECT_LT(divergence(RegroupMethod::fit), divergence(RegroupMethod::mean) / 2);
}

TEST(Regroup, TheModelsOwnTextMakesUpForANarrowOne) {
  std::vector<Token> narrow = some_tokens(256);
  for (Token& token : narrow) token %= 4;
  const Model model = toy_model();
  const auto divergence = [&](const Model& source) {
    const Model result = regroup(source, narrow, {.kv_heads = 1, .tokens = 256}).with_output(model.output());
    return compare_text(Session(result), Session(model), some_tokens(200, 2)).mean_divergence();
  };
  Config cannot_write = toy_config();
  cannot_write.embeds_only = true;
  EXPECT_LT(divergence(model), 0.7 * divergence(toy_model({.config = cannot_write})));
}

TEST(Regroup, FitCallsNoHookReportsProgressAndIsTheSameForAnyThreads) {
  std::vector<double> fractions;
  const auto note = [&](double fraction) {
    fractions.push_back(fraction);
    return true;
  };
  int calls = 0;
  const Model model = toy_model().with_observer(0, [&](auto&&...) { ++calls; });
  const Model result = regroup(model, some_tokens(100), {.kv_heads = 1, .tokens = 100, .progress = note});
  EXPECT_EQ(calls, 0);
  EXPECT_TRUE(std::ranges::is_sorted(fractions));
  EXPECT_LT(fractions.front(), 0.1);
  EXPECT_EQ(fractions.back(), 1);
  EXPECT_EQ(result.fingerprint(),
            regroup(toy_model({.threads = 3}), some_tokens(100), {.kv_heads = 1, .tokens = 100}).fingerprint());
}

TEST(Regroup, FitLosesNothingToPrunedHeadsInA16BitModel) {
  const Model whole = random_model(toy_config(), {.format = Format::bf16});
  std::vector<AnyLayer> layers;
  for (const int index : {0, 1}) {
    DecoderLayer<> layer = whole.layer(index);
    for (Linear<>* const linear : {&layer.q_proj, &layer.k_proj, &layer.v_proj}) {
      Matrix weight = linear->weight();
      weight.topRows(index == 0 ? weight.rows() / 2 : weight.rows()).setZero();
      *linear = Linear<>(weight, Format::bf16);
    }
    layers.emplace_back(layer);
  }
  const Model pruned = whole.with_layers(layers);
  const Model result = regroup(pruned, some_tokens(100), {.kv_heads = 1, .tokens = 100});
  EXPECT_TRUE(is_close(logits_of(result), exact(logits_of(pruned)), 2e-2));  // BF16 is rounded again
  EXPECT_EQ(fingerprint_of(result.layer(0).ffn), fingerprint_of(pruned.layer(0).ffn));
}

struct IdleLayer {
  void forward(Pass& /*pass*/, Rows /*x*/, Batch& /*batch*/) const {}
};

TEST(Regroup, RefusesBeforeAnyWorkAndCanBeCancelled) {
  int reports = 0;
  const auto regrouping = [&](const Model& model, int kv_heads, int tokens) {
    return [=, &reports] {
      const auto count = [&](double /*fraction*/) { return ++reports < 0; };
      regroup(model, some_tokens(100), {.kv_heads = kv_heads, .tokens = tokens, .progress = count});
    };
  };
  const Model model = toy_model();
  Config normed = toy_config();
  normed.qk_norm = true;
  EXPECT_THAT(regrouping(model, 3, 100), fails(ErrorCode::bad_argument, "These counts do: 1, 2"));
  EXPECT_THAT(regrouping(model, 0, 100), fails(ErrorCode::bad_argument, "into 0 groups"));
  EXPECT_THAT(regrouping(model, 1, 101), fails(ErrorCode::bad_argument, "too little text: 100 tokens"));
  EXPECT_THAT(regrouping(model, 1, 63), fails(ErrorCode::bad_argument, "at least 64"));
  EXPECT_THAT(regrouping(model.with_layer(1, toy_model({.config = normed}).layer(1)), 1, 100),
              fails(ErrorCode::unsupported, "does not suit"));
  EXPECT_THAT(regrouping(model.with_layer(1, IdleLayer()), 1, 100), fails(ErrorCode::unsupported, "layer 1 is no"));
  EXPECT_EQ(reports, 0);
  EXPECT_THAT(regrouping(model, 1, 100), fails(ErrorCode::cancelled, "cancelled"));
  EXPECT_EQ(reports, 1);
}

TEST(RegroupWithAnAdapter, KeepsItsUpdateInF32) {
  REQUIRE_PATH(generated("models/lora_small_bf16"));
  const Model model = Answer(generated("models/lora_small_bf16")).load();
  const Matrix keys = model.layer(0).k_proj.weight();
  const Model smaller = regroup(model, {}, {.kv_heads = 1, .method = RegroupMethod::mean});
  EXPECT_TRUE(is_close(smaller.layer(0).k_proj.weight(), exact(keys.topRows(64) + keys.bottomRows(64)) / 2));
}

}  // namespace
}  // namespace chaku::test
