// Calibrated rounding, on the committed models' families with wider, random weights.
#include "chaku/quantize/rounding/calibrated.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "chaku/io/load.hpp"
#include "chaku/io/random.hpp"
#include "chaku/quantize/rounding/encode.hpp"
#include "chaku/quantize/rounding/input_sizes.hpp"
#include "chaku/quantize/rounding/product_rounding.hpp"
#include "chaku/session/session.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/reference.hpp"

namespace chaku::test {
namespace {

std::vector<Token> random_text(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Token> text(count);
  for (Token& token : text) token = static_cast<Token>(random() % 32);
  return text;
}

/// A committed model's family and settings, wide enough for blocks.
struct WidenedModel {
  explicit WidenedModel(const std::string& name, int hidden = 64, Format format = Format::q5_0)
      : plan(detail::open_model(committed("models/tiny_" + name), {}, detail::known_families())) {
    Config config = plan.config;
    config.shape.vocab = 32;
    config.shape.hidden = hidden;
    config.shape.ffn = 64;
    if (config.experts.count > 0) config.experts.ffn = 32;
    plan = detail::ModelPlan(plan.family, config);
    for (int role = 0; detail::PlannedTensor & tensor : plan.tensors) {
      detail::PlannedTensor like = tensor;
      // Gemma 4 does not scale its scores, and with gains of 1 any error would grow to the logits' own size.
      if (name == "gemma4" && tensor.name.ends_with("q_norm.weight")) like.kind = detail::TensorRequest::vector;
      tensor.source = detail::random_tensor(like, role++, 1);
      const bool is_rounded = tensor.kind == detail::TensorRequest::matrix && tensor.cols % 32 == 0;
      const Format wanted = tensor.layer < 0 ? Format::q8_0 : tensor.cols % 256 == 0 ? format : Format::q5_0;
      formats.push_back(is_rounded ? wanted : Format::f32);
    }
  }

  detail::RoundedMatrices calibrate(int tokens, int threads = 1, std::function<void(double)> progress = {}) const {
    detail::CalibratedRounding rounding(plan, formats, random_text(300, 1), tokens, Runtime({.threads = threads}),
                                        std::move(progress));
    detail::RoundedMatrices all;
    for (int layer = 0; layer < plan.config.shape.layers; ++layer) all.merge(rounding.next_layer());
    all.merge(rounding.output());
    return all;
  }

  detail::MatrixCosts measure(int threads = 1) const {
    detail::InputSizes sizes(plan, Runtime({.threads = threads}));
    detail::MatrixCosts all;
    for (int layer = 0; layer < plan.config.shape.layers; ++layer) all.merge(sizes.next_layer());
    return all;
  }

  /// The median squared error of the logits on other text; a mean would count the few tokens that change experts. What
  /// is not among the `rounded` is rounded without text.
  double error(detail::RoundedMatrices rounded, detail::MatrixCosts costs = {}) const {
    detail::ModelPlan changed = plan;
    for (std::size_t i = 0; i < formats.size(); ++i) {
      detail::Tensor& source = changed.tensors[i].source;
      if (formats[i] == Format::f32) continue;
      if (!rounded.contains(i)) {
        std::vector<float> floats(source.bytes() / sizeof(float));
        source.read(0, source.rows, reinterpret_cast<std::byte*>(floats.data()));
        rounded[i].resize(detail::stored_bytes(formats[i], floats.size()));
        detail::encode_rows(formats[i], floats, rounded[i].data(), costs[i]);
      }
      source.format = formats[i];
      source.read = [&bytes = rounded[i], row = source.row_bytes()](int first, int count, std::byte* out) {
        std::memcpy(out, &bytes[first * row], count * row);
      };
    }
    Vector errors = (logits_of_plan(changed) - logits_of_plan(plan)).rowwise().squaredNorm();
    std::sort(errors.begin(), errors.end());
    return errors[errors.size() / 2];
  }

  static Matrix logits_of_plan(const detail::ModelPlan& plan) {
    Session session(Model(detail::assemble(plan, {.runtime = Runtime({.threads = 1})})));
    Matrix all(128, 32);
    Eigen::Index row = 0;
    session.evaluate(random_text(128, 2), [&](const Outputs& outputs) {
      all.middleRows(row, outputs.logits.rows()) = outputs.logits;
      row += outputs.logits.rows();
    });
    return all;
  }

  detail::ModelPlan plan;
  std::vector<Format> formats;
};

class CalibratedFamily : public testing::TestWithParam<const char*> {};

TEST_P(CalibratedFamily, ComesNearerToTheOriginalOnOtherText) {
  const WidenedModel model(GetParam());
  const detail::RoundedMatrices rounded = model.calibrate(256);
  for (std::size_t i = 0; i < model.formats.size(); ++i) {
    const detail::PlannedTensor& tensor = model.plan.tensors[i];
    if (model.formats[i] == Format::f32) {
      EXPECT_FALSE(rounded.contains(i)) << tensor.name;
    } else if (tensor.layer >= 0 && tensor.expert < 0) {
      EXPECT_TRUE(rounded.contains(i)) << tensor.name;
    }
  }
  EXPECT_LT(model.error(rounded), 0.8 * model.error({}));
}

TEST_P(CalibratedFamily, HasItsInputsMeasuredWithoutText) {
  const WidenedModel model(GetParam());
  detail::MatrixCosts costs = model.measure();
  for (std::size_t i = 0; i < model.formats.size(); ++i) {
    const detail::PlannedTensor& tensor = model.plan.tensors[i];
    if (model.formats[i] == Format::f32 || tensor.layer < 0 || tensor.expert >= 0) continue;
    EXPECT_EQ(std::ssize(costs[i].columns), tensor.cols) << tensor.name;
  }
}

// Biases; scales and experts; borrowed caches and embeddings for each layer; latent attention; recurrent layers.
INSTANTIATE_TEST_SUITE_P(, CalibratedFamily,
                         testing::Values("qwen2_yarn", "granitemoe", "gpt_oss", "gemma4", "deepseek_v3", "lfm2",
                                         "qwen3_next"),
                         [](const auto& name) { return name.param; });

TEST(CalibratedRounding, GivesTheSameBytesOnAnyThreads) {
  const WidenedModel model("granitemoe", 256, Format::q4_k);
  EXPECT_EQ(model.calibrate(64, 1), model.calibrate(64, 3));
}

TEST(InputSizes, SpareTheColumnsOfALargeChannel) {
  WidenedModel model("granitemoe");
  for (detail::PlannedTensor& tensor : model.plan.tensors) {
    if (!tensor.name.ends_with("layernorm.weight")) continue;
    tensor.source.read = [](int, int, std::byte* out) {
      for (int i = 0; i < 64; ++i) detail::write_as(out + sizeof(float) * i, i % 32 == 5 ? 4.0F : 0.1F);
    };
  }
  const detail::MatrixCosts costs = model.measure();
  EXPECT_EQ(costs, model.measure(3));
  for (const char* name : {"layers.0.self_attn.v_proj.weight", "layers.1.mlp.experts.2.up_proj.weight"}) {
    const std::vector<float>& own = costs.at(model.plan.indices.at(name)).columns;
    EXPECT_GT(own[37], 100 * own[38]) << name;  // its input is 40 times as large
  }
  EXPECT_LT(model.error({}, costs), 0.8 * model.error({}));
}

TEST(InputSizes, SplitIntoADirectionAndTheRest) {
  Matrix x = Matrix::Identity(64, 64);  // each token has a column of its own, and all share two more
  x.col(3).array() += 3;
  x.col(40).array() -= 4;
  const detail::ErrorCosts costs = detail::costs_of_inputs(x).value_or(detail::ErrorCosts{});
  ASSERT_EQ(costs.direction.size(), 64);
  EXPECT_NEAR(costs.direction[3] / costs.direction[40], -0.75, 0.01);
  EXPECT_LT(std::abs(costs.direction[7]), 0.01 * std::abs(costs.direction[3]));
  const float damping = 0.75F;
  for (const int j : {3, 7, 40}) {
    EXPECT_NEAR(costs.columns[j] + costs.direction[j] * costs.direction[j], x.col(j).squaredNorm() + damping, 0.01);
  }
}

TEST(InputSizes, AreNotMeasuredForACopy) {
  WidenedModel model("llama3");
  EXPECT_TRUE(detail::InputSizes::suits(model.plan, model.formats));
  for (std::size_t i = 0; i < model.formats.size(); ++i) model.plan.tensors[i].source.format = model.formats[i];
  EXPECT_FALSE(detail::InputSizes::suits(model.plan, model.formats));
}

TEST(CalibratedRounding, CopesWithAProductWhoseInputsAreAllZero) {
  WidenedModel model("llama3");
  detail::Tensor& pruned = model.plan.tensors[model.plan.indices.at("layers.1.mlp.up_proj.weight")].source;
  pruned.read = [row = pruned.row_bytes()](int, int count, std::byte* out) { std::memset(out, 0, count * row); };
  EXPECT_LT(model.error(model.calibrate(256)), 0.8 * model.error({}));
}

TEST(CalibratedRounding, RefusesTooFewTokens) {
  const WidenedModel model("llama3");
  EXPECT_THAT([&] { model.calibrate(301); }, fails(ErrorCode::bad_argument, "too little text: 300 tokens"));
  EXPECT_THAT([&] { model.calibrate(63); }, fails(ErrorCode::bad_argument, "at least 64 tokens"));
}

TEST(CalibratedRounding, RefusesWhatNoMemoryHoldsBeforeItReadsAWeight) {
  const Shape huge{
      .vocab = 32, .hidden = 1 << 14, .layers = 1024, .heads = 1, .kv_heads = 1, .head_dim = 64, .ffn = 1 << 17};
  const detail::ModelPlan plan = detail::random_plan({.shape = huge});  // 3.7 TB in Q4_0
  const auto calibrate = [&](int tokens) {
    const std::vector<Format> formats(plan.tensors.size(), Format::q4_0);
    return detail::CalibratedRounding(plan, formats, std::vector<Token>(tokens), tokens, Runtime({.threads = 1}));
  };
  EXPECT_THAT([&] { calibrate(64); }, fails(ErrorCode::system_limit, "to run the whole model in Q4_0"));
  EXPECT_THAT([&] { calibrate(1 << 20); }, fails(ErrorCode::system_limit, "for so many tokens"));
}

TEST(CalibratedRounding, ReportsProgressAndCanBeCancelled) {
  const WidenedModel model("llama3");
  std::vector<double> told;
  model.calibrate(64, 1, [&](double fraction) { told.push_back(fraction); });
  EXPECT_TRUE(std::is_sorted(told.begin(), told.end()));
  EXPECT_GT(told.back(), 0.9);
  EXPECT_LE(told.back(), 1);
  const auto cancel = [](double fraction) { detail::require(fraction < 0.5, "enough"); };
  EXPECT_THAT([&] { model.calibrate(64, 1, cancel); }, fails(ErrorCode::bad_argument, "enough"));
}

/// One matrix, whose inputs are independent values times `mixing`, so that its expected error is known exactly.
struct KnownProduct {
  static constexpr int size = 512;
  static constexpr int rows = 32;

  /// `skew` is 0 for inputs of one size and no correlation, where calibration has nothing to find.
  explicit KnownProduct(float skew) {
    const Matrix common = normal(16, size);
    mixing = Matrix::Zero(size + 16, size);
    mixing.topRows(size).diagonal() = (0.5F * skew * normal(size, 1)).array().exp().matrix();
    mixing.bottomRows(16) = 0.5F * skew * common;
  }

  Matrix normal(int height, int width) {
    std::normal_distribution<float> bell;
    return Matrix::NullaryExpr(height, width, [&] { return bell(random); });
  }

  /// With 0 tokens, that of rounding without text.
  double error(Format format, int tokens) {
    std::vector<std::byte> stored(detail::stored_bytes(format, weights.size()));
    Pass pass(runtime);
    if (tokens == 0) {
      detail::encode_rows(format, {weights.data(), std::size_t{rows} * size}, stored.data());
    } else {
      const Linear<> original(weights);
      const detail::RoundingTarget target{original.affine().weights, format, stored.data()};
      const Matrix inputs = calibrating::multiply(pass, normal(tokens, size + 16), mixing);
      // A drift that no matrix could foresee, which must not be fitted.
      const Matrix drift = 0.1F * calibrating::multiply(pass, normal(tokens, size + 16), mixing);
      detail::ProductRounding(pass, {inputs, drift, {}, static_cast<float>(tokens)}, {&target, 1}).run([](double) {});
    }
    Matrix errors(rows, size);
    detail::dequantize(format, stored.data(), rows * size, errors.data());
    errors -= weights;
    return calibrating::multiply(pass, errors, calibrating::Operand(mixing).transposed()).squaredNorm();
  }

  Runtime runtime{{.threads = 1}};
  std::mt19937 random{5};
  Matrix weights = 0.05F * normal(rows, size);
  Matrix mixing;
};

TEST(ProductRounding, FeedsErrorsForwardInEveryKindOfFormat) {
  KnownProduct product(1);
  for (const Format format : {Format::q4_0, Format::q4_1, Format::q4_k, Format::iq4_xs})
    EXPECT_LT(product.error(format, 256), 0.6 * product.error(format, 0)) << to_string(format);
}

TEST(ProductRounding, IsNoWorseForAnExpertThatSeesFewTokens) {
  for (const float skew : {0.0F, 1.0F}) {
    KnownProduct product(skew);
    const double plain = product.error(Format::q4_0, 0);
    for (const int tokens : {1, 4, 16, 64})
      EXPECT_LE(product.error(Format::q4_0, tokens), plain) << skew << ", " << tokens;
  }
}

TEST(LargeAlgebra, MultipliesAndFactorsOnEveryBackEnd) {
  const Matrix a = noise(261, 203, 1);
  const Matrix b = noise(261, 70, 2);
  const Eigen::VectorXf probe = noise(203, 1, 3);
  for (const std::string_view backend : Runtime::backends()) {
    const Runtime runtime({.threads = 2, .backend = std::string(backend)});
    Pass pass(runtime);
    const calibrating::Operand transposed = calibrating::Operand(a).transposed();
    Matrix moments = calibrating::multiply(pass, transposed, b);
    const Eigen::VectorXf expected = b.transpose() * (a * probe);
    EXPECT_TRUE((moments.transpose() * probe).isApprox(expected, 1e-4F)) << backend;

    const calibrating::Cholesky factor(pass, calibrating::multiply(pass, transposed, a, calibrating::Part::upper));
    const Eigen::VectorXf half = factor.upper() * probe;
    EXPECT_TRUE(factor.upper().isUpperTriangular(0)) << backend;
    EXPECT_TRUE((factor.upper().transpose() * half).isApprox(a.transpose() * (a * probe), 1e-4F)) << backend;
    factor.solve_transposed(pass, moments);
    EXPECT_TRUE((moments.transpose() * half).isApprox(expected, 1e-3F)) << backend;
  }
}

}  // namespace
}  // namespace chaku::test
