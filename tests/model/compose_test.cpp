// Models that are built by hand, opened, changed and watched.
#include <gmock/gmock.h>

#include <stdexcept>
#include <type_traits>
#include <vector>

#include "chaku/chaku.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/layer_weights.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

static_assert(!std::is_convertible_v<Scratch, Rows>, "a view of a temporary would dangle");

/// Llama's layer, written again from the public parts.
struct OwnLlama {
  DecoderLayer<> parts;

  CacheShape cache_shape() const { return parts.cache_shape(); }

  void forward(Pass& pass, Rows x, Batch& batch) const {
    const auto [q, k, v] = project(pass, parts.attention_norm(pass, x), parts.q_proj, parts.k_proj, parts.v_proj);
    parts.rope.apply(pass, q, batch);
    parts.rope.apply(pass, k, batch);
    batch.append(pass, k, v);
    x += parts.o_proj(pass, parts.attention(pass, q, batch));
    const Scratch update = parts.ffn(pass, parts.ffn_norm(pass, x));
    x += update;
  }
};

/// A layer with no cache.
struct Scale {
  float factor;

  void forward(Pass& pass, Rows x, Batch& /*batch*/) const {
    pass.for_each(x.rows, x.cols, [&](int row) { x.matrix().row(row) *= factor; });
  }
  std::uint64_t fingerprint() const { return fingerprint_of(factor); }
};

/// Its base's `fill_cache` and `fingerprint` know nothing of the factor.
struct ScaledInput : DecoderLayer<> {
  float factor;

  void forward(Pass& pass, Rows x, Batch& batch) const {
    x.matrix() *= factor;
    DecoderLayer<>::forward(pass, x, batch);
  }
};

template <class Body>
struct Lambda {
  Body body;
  CacheShape shape{};

  CacheShape cache_shape() const { return shape; }
  void forward(Pass& pass, Rows x, Batch& batch) const { body(pass, x, batch); }
};
template <class Body, class... Rest>
Lambda(Body, Rest...) -> Lambda<Body>;

Matrix logits_of(const Model& model, std::span<const Token> ids, int chunk = 512) {
  Session session(model, {.cache = CacheType::f32, .chunk = chunk});
  Matrix logits(ids.size(), model.config().shape.vocab);
  session.evaluate(ids, [&](const Outputs& out) { logits.middleRows(out.position, out.logits.rows()) = out.logits; });
  return logits;
}

class Composed : public OnEachBackend {
 protected:
  /// Layers that differ in KV heads, RoPE and window. There are more RoPEs than a batch keeps tables for.
  Composed() {
    for (int i = 0; i < 6; ++i) {
      LayerWeights& weights = stack.emplace_back();
      const int kv_heads = std::array{2, 6, 1}[i % 3];
      weights.k = weight_noise(16 * kv_heads, 64, 30 + i);
      weights.v = weight_noise(16 * kv_heads, 64, 40 + i);
      weights.rope = {.theta = 100.0 + 3000 * (i % 5),
                      .pairing = i == 1 ? RopePairing::neighbours : RopePairing::halves};
      weights.window = i % 2 * 9;
    }
  }

  Decoder<> mixed() const {
    std::vector<DecoderLayer<>> layers;
    layers.reserve(stack.size());
    for (const LayerWeights& weights : stack) layers.push_back(weights.layer());
    return {Embedding<>(table), layers, RmsNorm<>(gain), Linear<>(head), {.runtime = runtime}};
  }

  /// The hidden states after `layers` layers, by plain loops.
  Exact expected_hidden(int layers) const {
    Exact x = exact(table(ids, Eigen::seqN(0, 64)));
    for (int i = 0; i < layers; ++i) x = stack[i].expected(x);
    return x;
  }

  Model loaded() const { return toy_model({.backend = GetParam(), .threads = 2}); }

  std::vector<LayerWeights> stack;
  const Matrix table = noise(toy_vocab, 64, 50);
  const Matrix gain = noise(1, 64, 51);
  const Matrix head = weight_noise(toy_vocab, 64, 52);
  const std::vector<Token> ids = some_tokens(37);
};

TEST_P(Composed, LayersThatDifferMatchTheirFormulaInPrefillAndDecode) {
  const Exact expected = reference::linear(reference::rms_norm(expected_hidden(6), gain), head);
  EXPECT_TRUE(is_close(logits_of(mixed(), ids), expected, 1e-4));
  Session session(mixed(), {.cache = CacheType::f32, .chunk = 11});
  EXPECT_TRUE(is_close(session.prefill(std::span(ids).first(35)).transpose(), expected.row(34), 1e-4));
  EXPECT_TRUE(is_close(session.decode(ids[35]).transpose(), expected.row(35), 1e-4));

  EXPECT_EQ(session.cache(1).shape(), (CacheShape{6, 16}));
  EXPECT_TRUE(is_close(
      session.cache(0).values(),
      reference::linear(reference::rms_norm(expected_hidden(0).topRows(36), stack[0].attention_norm), stack[0].v)));
  EXPECT_EQ(session.cache_bytes(), 48 * 2 * (2 + 6 + 1) * 16 * 2 * 4);
  EXPECT_EQ(cache_bytes(session.model(), 36, CacheType::f32), session.cache_bytes());
  EXPECT_THAT(session.model().config().sliding_windows, testing::ElementsAre(0, 9, 0, 9, 0, 9));
}

TEST_P(Composed, ASessionOfLayersThatDifferIsSavedAndRestored) {
  const TempFolder folder;
  const auto model = [&] { return mixed().with_layer(0, Scale{0.5F}); };
  Session session(model(), {.cache = CacheType::f32});
  session.prefill(some_tokens(70));
  save_session(session, folder / "saved");
  Session restored = restore_session(model(), folder / "saved").session;
  EXPECT_EQ(restored.computed(), 70);
  EXPECT_TRUE(is_same(restored.decode(3).transpose(), session.decode(3).transpose()));
  EXPECT_THAT([&] { session.cache(0); }, fails(ErrorCode::bad_argument, "uses no cache"));
}

TEST_P(Composed, ALoadedModelsPartsBuildItAgainAtFixedSizes) {
  constexpr Shape shape{
      .vocab = toy_vocab, .hidden = 32, .layers = 2, .heads = 4, .kv_heads = 2, .head_dim = 8, .ffn = 64};
  const Model model = loaded();
  const DecoderLayer<shape> first = model.layer(0);
  const Decoder<shape> again(model.embedding(), {first, model.layer<DecoderLayer<shape>>(1)}, model.norm(),
                             model.output(), {.runtime = model.runtime()});
  EXPECT_EQ(logits_of(again, ids), logits_of(model, ids));
  EXPECT_EQ(again.fingerprint(), model.fingerprint());
  EXPECT_EQ(again.weight_bytes(), model.weight_bytes());
}

TEST_P(Composed, AChangedWeightActsAndTheOldModelStays) {
  const Model model = mixed();
  const Matrix before = logits_of(model, ids);
  DecoderLayer<> layer = model.layer(1);
  const Matrix weight = layer.v_proj.weight();
  EXPECT_EQ(weight, stack[1].v);
  layer.v_proj = Linear<>(Matrix(2 * weight));
  const Model changed = model.with_layer(1, layer);
  stack[1].v *= 2;
  EXPECT_TRUE(
      is_close(logits_of(changed, ids), reference::linear(reference::rms_norm(expected_hidden(6), gain), head), 1e-4));
  EXPECT_EQ(logits_of(model, ids), before);
  EXPECT_TRUE(is_same(logits_of(model.with_output(Linear<>(2 * head)), ids), 2 * before));
  EXPECT_TRUE(is_same(logits_of(model.with_norm(RmsNorm<>(-gain)), ids), -before));
  const std::vector<Token> mirrored{toy_vocab - 1 - ids[0]};
  EXPECT_TRUE(
      is_same(logits_of(model.with_embedding(Embedding<>(table.colwise().reverse())), mirrored), before.row(0)));
}

TEST_P(Composed, ALayerOfTheUsersStandsAnywhereAndGivesTheSameBits) {
  const Model model = loaded();
  for (const int index : {0, 1}) {
    const Model own = model.with_layer(index, OwnLlama{model.layer(index)});
    EXPECT_TRUE(is_same(logits_of(own, ids, 10), logits_of(model, ids)));
    Session session = session_of(own, ids, {.cache = CacheType::f32, .chunk = 10});
    EXPECT_TRUE(is_same(session.logits().transpose(), logits_of(model, ids).bottomRows(1)));
    EXPECT_EQ(own.layer<OwnLlama>(index).parts.fingerprint(), model.layer(index).fingerprint());
    EXPECT_THAT([&] { own.layer(index); }, fails(ErrorCode::bad_argument, "not of the type"));
  }
}

TEST_P(Composed, ADerivedLayerInheritsNoShortcutThatSkipsItsForward) {
  const Model model = loaded();
  const Model derived = model.with_layer(1, ScaledInput{model.layer(1), 1e-3F});
  const Model spelled_out = model.with_layers({model.layer(0), Scale{1e-3F}, model.layer(1)});
  Session session = session_of(derived, ids, {.cache = CacheType::f32});
  EXPECT_TRUE(is_same(session.logits().transpose(), logits_of(spelled_out, ids).bottomRows(1)));
  EXPECT_NE(derived.fingerprint(), model.with_layer(1, ScaledInput{model.layer(1), 2}).fingerprint());
}

TEST_P(Composed, AnObserverSeesEachTokenOnceAfterAnyLayer) {
  for (const int layer : {0, 3, 5}) {
    Matrix seen = Matrix::Zero(37, 64);
    const Model watched = mixed().with_observer(layer, [&](const HiddenStates& states) {
      EXPECT_EQ(states.layer, layer);
      EXPECT_EQ(states.tokens.front(), ids[states.position]);
      seen.middleRows(states.position, states.values.rows()) += states.values;
    });
    session_of(watched, ids, {.cache = CacheType::f32, .chunk = 16}).logits();
    EXPECT_TRUE(is_close(seen, expected_hidden(layer + 1), 1e-4));
    EXPECT_EQ(watched.fingerprint(), mixed().fingerprint());
  }
}

TEST_P(Composed, AHookChangesWhatTheNextLayerTakesAndMayCallLayers) {
  const Matrix shift = noise(1, 64, 60);
  const Model model = mixed();
  const Model steered = model.with_hook(
      2, [&](HiddenStates& states) { states.values = model.norm()(runtime, states.values).rowwise() + shift.row(0); });
  Exact x = reference::rms_norm(expected_hidden(3), gain).rowwise() + exact(shift).row(0);
  for (int i = 3; i < 6; ++i) x = stack[i].expected(x);
  EXPECT_TRUE(is_close(logits_of(steered, ids, 16), reference::linear(reference::rms_norm(x, gain), head), 1e-4));
}

TEST_P(Composed, AFailureInThePassBelongsToItsSequence) {
  const Model model = loaded();
  const auto poisoned = [&](float value) {
    return model.with_hook(0, [=](HiddenStates& states) {
      if (states.tokens.front() != 99) return;
      if (value == 0) throw Error(ErrorCode::bad_argument, "the hook's own NaN");
      states.values.setConstant(value);
    });
  };
  for (const float value : {0.0F, std::numeric_limits<float>::quiet_NaN()}) {
    for (const CacheType cache : {CacheType::f16, CacheType::f32}) {
      const Model shared = poisoned(value);
      std::vector sessions{session_of(shared, some_tokens(9), {.cache = cache, .chunk = 12}),
                           session_of(shared, std::vector<Token>{99, 1, 2}, {.cache = cache}),
                           session_of(shared, some_tokens(7, 2), {.cache = cache})};
      EXPECT_THAT(
          [&] {
            advance_all(std::vector{sessions.data(), &sessions[1], &sessions[2]});
          },
          fails(ErrorCode::bad_argument, "NaN"));
      EXPECT_EQ(sessions[1].computed(), 0);
      for (const int i : {0, 2}) {
        EXPECT_EQ(sessions[i].computed(), sessions[i].size());
        EXPECT_TRUE(is_like_fresh(sessions[i]));
      }
    }
  }
}

ON_EACH_BACKEND(Composed);

TEST(OpenModel, SharesEveryWeightThatItDoesNotChange) {
  Config config = toy_config();
  config.shape.hidden = config.shape.ffn = 512;
  config.tied_output = true;
  const Model model = random_model(config, {.format = Format::q8_0});
  const std::size_t before = allocated_bytes();
  const Model longer = model.with_layers({model.layer(1), model.layer(0), model.layer(1)});
  const Model same = model.with_layer(1, model.layer(1)).with_output(model.embedding().as_linear());
  EXPECT_LT(allocated_bytes() - before, model.weight_bytes() / 20);
  EXPECT_EQ(longer.weight_bytes(), model.weight_bytes());
  EXPECT_EQ(longer.config().shape.layers, 3);
  EXPECT_EQ(same.fingerprint(), model.fingerprint());
  EXPECT_TRUE(same.config().tied_output);
  EXPECT_EQ(model.layer(0).ffn.up().format(), Format::q8_0);
  EXPECT_FALSE(model.with_embedding(Embedding<>(model.embedding().weight())).config().tied_output);
}

TEST(OpenModel, AUsersLayerAllocatesNothingInDecode) {
  const Model model = toy_model();
  if (model.runtime().backend() == "eigen") return;  // its attention allocates
  Session session(model.with_layer(1, OwnLlama{model.layer(1)}).with_hook(0, [](HiddenStates&) {}));
  session.prefill(some_tokens(3));
  session.decode(1);
  const std::size_t before = allocated_bytes();
  while (session.size() < 16) session.decode(2);
  EXPECT_EQ(allocated_bytes(), before);
}

TEST(OpenModel, EveryChangeThatComputesSomethingElseHasItsOwnFingerprint) {
  const Model model = toy_model();
  std::vector<Model> models{model};
  const RmsNorm<> head_norm(Vector::Ones(8));
  const std::vector<std::function<void(DecoderLayer<>&)>> edits{
      [](auto& l) { l.v_proj = Linear<>(2 * l.v_proj.weight()); },
      [](auto& l) { l.v_proj = Linear<>(l.v_proj.weight(), Format::f16); },
      [](auto& l) { l.k_proj = Linear<>(l.k_proj.weight(), Vector::Ones(16)); },
      [](auto& l) { l.v_proj = Linear<>(l.v_proj.weight(), Vector::Ones(16)); },
      [](auto& l) { std::swap(l.k_proj, l.v_proj); },
      [](auto& l) { l.ffn_norm = RmsNorm<>(l.ffn_norm.weight(), 1e-3F); },
      [](auto& l) { l.ffn_norm = RmsNorm<>(-l.ffn_norm.weight()); },
      [](auto& l) { l.rope = Rope<>({.theta = 500}, 8); },
      [](auto& l) { l.rope = Rope<>({.pairing = RopePairing::neighbours}, 8); },
      [](auto& l) {
        l.attention = {4, 2, 8, 5};
      },
      [](auto& l) {
        l.attention = {2, 1, 16}, l.rope = Rope<>({}, 16);
      },
      [&](auto& l) { l.q_norm = head_norm; },
      [&](auto& l) { l.k_norm = head_norm; }};
  for (const int index : {0, 1}) {
    for (const auto& edit : edits) {
      DecoderLayer<> layer = model.layer(index);
      edit(layer);
      models.push_back(model.with_layer(index, layer));
    }
    for (const float factor : {2, 3}) {
      models.push_back(model.with_layer(index, Scale{factor}));
      models.push_back(model.with_layer(index, OwnLlama{model.layer(index)}));
      models.push_back(model.with_hook(index, [=](HiddenStates& states) { states.values *= factor; }));
      models.push_back(model.with_hook(
          index, [=](HiddenStates& states) { states.values *= factor; }, fingerprint_of(factor)));
    }
  }
  models.push_back(model.with_layers({model.layer(1), model.layer(0)}));
  models.push_back(model.with_output(Linear<>(model.output().weight(), Vector::Ones(toy_vocab))));
  models.push_back(model.with_output(model.embedding().as_linear()));
  models.push_back(model.with_norm(RmsNorm<>(model.norm().weight(), 1e-3F)));
  models.push_back(model.with_embedding(Embedding<>(-model.embedding().weight())));

  const TempFolder folder;
  for (const Model& saver : models) {
    Session session(saver);
    session.prefill(some_tokens(3));
    save_session(session, folder / "saved");
    for (const Model& opener : models) {
      const auto open = [&] { restore_session(opener, folder / "saved"); };
      if (&opener == &saver) {
        open();
      } else {
        ASSERT_THAT(open, fails(ErrorCode::bad_file, "another model"))
            << &saver - models.data() << " by " << &opener - models.data();
      }
    }
  }
  EXPECT_THAT([&] { restore_session(model.with_hook(0, [](HiddenStates&) {}), folder / "saved"); },
              fails(ErrorCode::bad_file, "without a fingerprint"));
}

TEST(OpenModel, FingerprintOfTellsValuesShapesAndOrdersApart) {
  const Matrix row = noise(1, 6, 1);
  EXPECT_EQ(fingerprint_of(row, "a", 1.5), fingerprint_of(1 * row, std::string("a"), 1.5));
  EXPECT_NE(fingerprint_of(row), fingerprint_of(row.transpose()));
  EXPECT_NE(fingerprint_of(1, 2), fingerprint_of(2, 1));
  EXPECT_NE(fingerprint_of(std::vector{1}, std::vector{2, 3}), fingerprint_of(std::vector{1, 2}, std::vector{3}));
}

TEST(OpenModel, PartsThatDoNotFitAreRefusedByName) {
  const auto refuses = [](const char* words) { return fails(ErrorCode::bad_argument, words); };
  const Model model = toy_model();
  DecoderLayer<> layer = model.layer(1);
  layer.k_proj = layer.v_proj = Linear<>(noise(8, 32, 1));
  EXPECT_THAT([&] { return model.with_layer(1, layer); }, refuses("k_proj's weight is 8, but must be 16"));
  layer.attention = {4, 1, 8};
  EXPECT_THAT([&] { Decoder<Shape{.kv_heads = 2}>{model.with_layer(1, layer)}; }, refuses("layer 1's kv_heads is 1"));
  EXPECT_THAT([&] { return model.with_layer(0, LayerWeights().layer()); }, refuses("hidden size of layer 0 is 64"));
  EXPECT_THAT([&] { model.layer(2); }, refuses("no layer 2"));
  EXPECT_THAT([&] { return model.with_layer(-1, layer); }, refuses("no layer -1"));
  EXPECT_THAT([&] { return model.with_layers({}); }, refuses("at least one layer"));
  EXPECT_THAT([&] { return model.with_output(layer.q_proj); }, refuses("height of the output matrix"));
  EXPECT_THAT([&] { return model.with_hook(0, {}); }, refuses("hook is empty"));
  EXPECT_THAT(
      [&] { Decoder<>(model.embedding(), model.layers(), model.norm(), model.output(), {.end_tokens = {100}}); },
      refuses("100 is outside"));
}

TEST(OpenModel, AMistakeInAUsersLayerIsAnErrorAndLeavesTheSession) {
  const Model model = toy_model({.threads = 2});
  const DecoderLayer<> llama = model.layer(1);
  const auto expect_refusal = [&](const AnyLayer& layer, const char* words) {
    Session session(model.with_layer(1, layer));
    EXPECT_THAT([&] { session.prefill(some_tokens(5)); }, fails(ErrorCode::bad_argument, words));
    EXPECT_EQ(session.cache_bytes(), 0);
  };
  const auto once = [&](Pass& pass, Rows x, Batch& batch) { llama.forward(pass, x, batch); };
  const auto twice = [&](Pass& pass, Rows x, Batch& batch) { once(pass, x, batch), once(pass, x, batch); };
  expect_refusal(Lambda{once}, "cache_shape()");
  expect_refusal(Lambda{once, CacheShape{1, 16}}, "kv_heads is 1, but must be 2");
  expect_refusal(Lambda{twice, llama.cache_shape()}, "once in a pass");
  expect_refusal(Lambda{[](Pass&, Rows, Batch&) {}, llama.cache_shape()}, "layer 1 has a cache_shape()");
  expect_refusal(Lambda{[&](Pass& pass, Rows x, Batch&) { x += llama.k_proj(pass, x); }},
                 "[5, 16], but must be [5, 32]");
  expect_refusal(Lambda{[&](Pass& pass, Rows x, Batch&) {
                   pass.for_each(64, 1 << 20, [&](int) { llama.ffn_norm(model.runtime(), x.matrix()); });
                 }},
                 "Pass::for_each");
}

TEST(OpenModel, TraceHoldsOnlyAChunkAtATime) {
  const auto run = [](int chunk) {
    Config config = toy_config();
    config.shape.hidden = 512;
    const Model model = toy_model({.config = config});
    const std::size_t before = allocated_bytes();
    EXPECT_THAT(trace(model, some_tokens(600), {.chunk = chunk})[3].shapes,
                testing::ElementsAre(std::vector{4, 600, 8}, std::vector{2, 600, 8}, std::vector{2, 600, 8}));
    return allocated_bytes() - before;
  };
  if (Runtime::backends().front() != "eigen") {
    EXPECT_LT(run(16), run(600) / 4);
  }
}

}  // namespace
}  // namespace chaku::test
