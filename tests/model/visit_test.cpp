// What follows from a layer's `visit`, and layers made of a mixer and a feed-forward block.
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "chaku/chaku.hpp"
#include "support/allocations.hpp"
#include "support/errors.hpp"
#include "support/reference.hpp"
#include "support/toy_model.hpp"

namespace chaku::test {
namespace {

/// It has no `fingerprint` and no `weight_bytes`.
struct Damped {
  DecoderLayer<> llama;
  float factor;

  void forward(Pass& pass, Rows x, Batch& batch) const {
    llama.forward(pass, x, batch);
    x.matrix() *= factor;
  }
  CacheShape cache_shape() const { return llama.cache_shape(); }
  void visit(Visitor& visitor) const {
    llama.visit(visitor);
    visitor("factor", factor);
  }
};

template <class Ffn>
PreNormLayer<AttentionBlock, Ffn> pre_norm(const DecoderLayer<>& layer, const Ffn& ffn) {
  return {layer.attention_norm, AttentionBlock::from(layer), layer.ffn_norm, ffn};
}

Matrix last_logits(const Model& model) { return Session(model).prefill(some_tokens(20)).transpose(); }

TEST(Visit, GivesEachTensorTheNameThatTransformersDoes) {
  Config config = toy_config();
  config.shape.layers = 1;
  config.qkv_bias = true;
  config.experts = {.count = 2, .ffn = 16};
  std::string names;
  for (const NamedParameter& tensor : parameters_of(random_model(config))) {
    names += tensor.name + " " + std::to_string(tensor.rows()) + "x" + std::to_string(tensor.cols()) + "\n";
  }
  EXPECT_EQ(names, R"(embed_tokens.weight 100x32
layers.0.input_layernorm.weight 1x32
layers.0.self_attn.q_proj.weight 32x32
layers.0.self_attn.q_proj.bias 1x32
layers.0.self_attn.k_proj.weight 16x32
layers.0.self_attn.k_proj.bias 1x16
layers.0.self_attn.v_proj.weight 16x32
layers.0.self_attn.v_proj.bias 1x16
layers.0.self_attn.o_proj.weight 32x32
layers.0.post_attention_layernorm.weight 1x32
layers.0.mlp.gate.weight 2x32
layers.0.mlp.experts.0.gate_proj.weight 16x32
layers.0.mlp.experts.0.up_proj.weight 16x32
layers.0.mlp.experts.0.down_proj.weight 32x16
layers.0.mlp.experts.1.gate_proj.weight 16x32
layers.0.mlp.experts.1.up_proj.weight 16x32
layers.0.mlp.experts.1.down_proj.weight 32x16
norm.weight 1x32
lm_head.weight 100x32
)");
}

TEST(Visit, GivesAUsersLayerItsFingerprintItsSizeAndItsConfig) {
  const Model model = toy_model();
  DecoderLayer<> windowed = model.layer(1);
  windowed.attention = {4, 2, 8, 5};
  const auto own = [&](float factor) {
    return model.with_layers({Damped{model.layer(0), 1}, Damped{windowed, factor}});
  };
  EXPECT_EQ(own(2).fingerprint(), own(2).fingerprint());
  EXPECT_NE(own(2).fingerprint(), own(3).fingerprint());
  EXPECT_EQ(fingerprint_of(Damped{windowed, 2}), fingerprint_of(own(2).layer<Damped>(1)));
  EXPECT_EQ(own(2).weight_bytes(), model.weight_bytes());

  const Decoder<> built(model.embedding(), own(2).layers(), model.norm(), model.output());
  EXPECT_EQ(built.config().shape, toy_config().shape);
  EXPECT_EQ(built.config().sliding_windows, (std::vector{0, 5}));
  EXPECT_THAT([&] { Decoder<Shape{.ffn = 32}>{built}; }, fails(ErrorCode::bad_argument, "ffn is 64"));
}

TEST(Visit, AttentionIsShownInAUsersLayerToo) {
  const Model model = toy_model();
  const Model own = model.with_layer(0, Damped{model.layer(0), 2});
  EXPECT_EQ(attention_weights(own, some_tokens(9), 0, 3), attention_weights(model, some_tokens(9), 0, 3));
  EXPECT_EQ(trace(own, some_tokens(9)).back().name, "X += SwiGLU(RMSNorm(X))");
  EXPECT_THAT([&] { attention_weights(own, some_tokens(9), 0, 4); }, fails(ErrorCode::bad_argument, "no head 4"));
  EXPECT_THAT([&] { attention_weights(own, some_tokens(9), 2, 0); }, fails(ErrorCode::bad_argument, "no layer 2"));
}

TEST(Visit, TraceNamesTheResidualLinesOfEachKindOfLayer) {
  const auto last_two = [](const Config& config) {
    const std::vector<Step> steps = trace(random_model(config), some_tokens(3));
    return steps[9].name + "; " + steps[10].name;
  };
  Config config = toy_config();
  config.gemma_layers = true;
  EXPECT_EQ(last_two(config), "X += RMSNorm(O Wo); X += RMSNorm(GeGLU(RMSNorm(X)))");
  config.gemma_layers = false;
  config.experts = {.count = 2, .ffn = 16};
  EXPECT_EQ(last_two(config), "X += O Wo; X += Experts(RMSNorm(X))");
}

TEST(PreNormLayer, OfAttentionGivesTheBitsOfTheDenseAndTheExpertLayer) {
  Config config = toy_config();
  config.experts = {.count = 4, .ffn = 16, .dense_layers = {0}};
  const Model model = random_model(config);
  const auto second = model.layer<ExpertLayer>(1);
  using Routed = PreNormLayer<AttentionBlock, MixtureOfExperts<>>;
  const Model composed =
      model.with_layers({pre_norm(model.layer(0), model.layer(0).ffn),
                         Routed{second.attention_norm, second.attention_block, second.ffn_norm, second.ffn}});
  EXPECT_EQ(last_logits(composed), last_logits(model));
  EXPECT_EQ(composed.weight_bytes(), model.weight_bytes());
  EXPECT_EQ(composed.config().experts, config.experts);
  EXPECT_EQ(composed.layers()[0].get_if<Routed>(), nullptr);
  EXPECT_NE(composed.layers()[1].get_if<Routed>(), nullptr);

  auto narrow = pre_norm(model.layer(0), model.layer(0).ffn);
  narrow.ffn_norm = RmsNorm<>(Vector::Ones(8));
  EXPECT_THAT([&] { AnyLayer{narrow}; }, fails(ErrorCode::bad_argument, "ffn_norm is 8, but must be 32"));
}

/// A convolution, the toy model's two layers, and a convolution again.
Decoder<> hybrid_model() {
  const Model toy = toy_model();
  const DecoderLayer<> llama = toy.layer(0);
  const ShortConv conv(Linear<>(noise(96, 32, 1, 0.25F)), noise(32, 3, 2), Vector(), Linear<>(noise(32, 32, 3, 0.25F)));
  const PreNormLayer<ShortConv, SwiGlu<>> layer{llama.attention_norm, conv, llama.ffn_norm, llama.ffn};
  return {toy.embedding(), {layer, llama, toy.layer(1), layer}, toy.norm(), toy.output(), {.runtime = toy.runtime()}};
}

TEST(PreNormLayer, OfAConvolutionComputesItsBlocksInASession) {
  const Model hybrid = hybrid_model();
  const Model model = hybrid.with_layers({hybrid.layers()[0]});
  const auto layer = model.layer<PreNormLayer<ShortConv, SwiGlu<>>>(0);
  const Runtime& runtime = model.runtime();
  const std::vector<Token> ids = some_tokens(20);
  RecurrentState state(layer.mixer.state_floats());
  Matrix x = model.embedding()(runtime, ids);
  x += layer.mixer(runtime, layer.mixer_norm(runtime, x), state);
  x += layer.ffn(runtime, layer.ffn_norm(runtime, x));
  const Exact expected = exact(model.output()(runtime, model.norm()(runtime, x)));

  Session session(model, {.chunk = 7});
  EXPECT_TRUE(is_close(session.prefill(std::span(ids).first(19)).transpose(), expected.row(18), 1e-4));
  EXPECT_TRUE(is_close(session.decode(ids[19]).transpose(), expected.row(19), 1e-4));
}

TEST(PreNormLayer, OfAConvolutionAllocatesNothingInDecode) {
  Session session(hybrid_model());
  if (session.model().runtime().backend() == "eigen") GTEST_SKIP() << "its attention allocates";
  session.prefill(some_tokens(3));
  session.decode(1);
  const std::size_t before = allocated_bytes();
  while (session.size() < 16) session.decode(2);
  EXPECT_EQ(allocated_bytes(), before);
}

TEST(PreNormLayer, WithoutAttentionIsSkippedByWhatDescribesAttention) {
  const Model model = hybrid_model();
  Shape shape = toy_config().shape;
  shape.layers = 4;
  EXPECT_EQ(model.config().shape, shape);
  EXPECT_TRUE(model.config().ropes.empty());
  EXPECT_EQ(model.fingerprint(), 0xfd8f52bef132a4f3U);  // with every compiler

  const std::vector<Token> ids = some_tokens(5);
  const std::vector<Step> steps = trace(model, ids);
  EXPECT_EQ(steps[0].name, "X = the output of layer 0");
  EXPECT_EQ(steps[4].shapes[0], (std::vector{2, 5, 8}));
  EXPECT_NEAR(attention_weights(model, ids, 2, 0).sum(), 5, 1e-5);
  EXPECT_THAT([&] { attention_weights(model, ids, 3, 0); },
              fails(ErrorCode::bad_argument, "layer 3 has no attention. These have: 1, 2"));
  EXPECT_THAT([&] { trace(model.with_layers({model.layers()[0]}), ids); },
              fails(ErrorCode::bad_argument, "no layer of this model has attention"));
}

}  // namespace
}  // namespace chaku::test
