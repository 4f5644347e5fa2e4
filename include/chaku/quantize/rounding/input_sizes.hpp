#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "chaku/calibrate/median.hpp"
#include "chaku/ops/product_observer.hpp"
#include "chaku/quantize/rounding/calibration_stream.hpp"
#include "chaku/quantize/rounding/layer_weights.hpp"

namespace chaku::detail {

/// Splits a product's inputs, a row to a token, into their main direction and the mean square of what that leaves in
/// each column. Damaged weights give no costs, and are named when they are rounded.
inline std::optional<ErrorCosts> costs_of_inputs(Matrix x) {
  if (x.rows() == 0) return std::nullopt;
  const Vector norms = x.rowwise().norm();
  if (!norms.allFinite() || norms.maxCoeff() == 0) return std::nullopt;
  // An attention sink's inputs may be hundreds of times as large as others, but its errors do not matter so much more.
  const float most = 4 * calibrating::median_of(norms) + 1e-30F;
  x.array().colwise() /= norms.array().max(most);
  const Vector squares = x.colwise().squaredNorm().transpose();
  // The floor keeps the costs within range.
  const float unit = std::max(calibrating::median_of(squares), 1e-6F * squares.maxCoeff());

  Vector tokens = Vector::Ones(x.rows());  // the first singular vector, by power iteration
  Vector direction;
  for (int step = 0; step < 8; ++step) {
    direction = x.transpose() * tokens.normalized();
    tokens = x * direction.normalized();
  }
  constexpr float kept = 0.3F;  // of its squares, in the columns: real text's direction differs somewhat
  const float damping = 0.25F + 32 / static_cast<float>(x.rows());
  direction *= std::sqrt((1 - kept) / unit);
  const Vector columns = (squares / unit - direction.cwiseAbs2()).array() + damping;
  return ErrorCosts{{columns.begin(), columns.end()}, {direction.begin(), direction.end()}};
}

/// Follows a layer's pass, and turns the size of each product's inputs into costs.
class InputMeter final : public ProductObserver {
 public:
  InputMeter(Pass& pass, const LayerWeights& weights) : pass_(pass), weights_(weights) {}

  void before_product(const LazyRows& x, std::span<const Affine* const> affines, const Rows* /*added_to*/) override {
    note(evaluate(pass_, x), affines);
  }

  void before_routing(std::span<const Expert> /*experts*/, const Rows& /*scores*/) override {}

  /// The gate and up matrices of all experts share their inputs.
  void before_experts(const ExpertInputs& job) override {
    const Matrix x = evaluate(pass_, job.x);
    std::vector<const Affine*> shared;
    for (std::size_t i = 0; i < job.experts.size(); ++i) {
      const Expert& expert = job.experts[i];
      shared.insert(shared.end(), {expert.gate, expert.up});
      if (job.rows == nullptr) note(x.middleRows(job.starts[i], job.starts[i + 1] - job.starts[i]), {&expert.down, 1});
    }
    if (job.rows != nullptr) note(x, shared);
  }

  MatrixCosts result() && { return std::move(costs_); }

 private:
  void note(const Eigen::Ref<const Matrix>& x, std::span<const Affine* const> affines) {
    const std::optional<ErrorCosts> costs = costs_of_inputs(x);
    for (const Affine* const affine : affines) {
      if (const auto index = weights_.find(*affine); index && costs) costs_[*index] = *costs;
    }
  }

  Pass& pass_;
  const LayerWeights& weights_;
  MatrixCosts costs_;
};

/// Finds what an error costs in each column of each matrix, where there is no text. A model's few large channels are
/// large for any input, so tokens from all over the vocabulary show them, in a pass that takes little time.
class InputSizes {
 public:
  /// The plan must outlive this.
  InputSizes(const ModelPlan& plan, const Runtime& runtime)
      : plan_(plan),
        runtime_(runtime),
        weights_(plan, {}, runtime),
        tokens_(spread_tokens(plan.config)),
        embedding_(embedding_of(plan, runtime)),
        stream_(plan.layers, tokens_, embedding_(runtime, tokens_.ids)) {}

  /// Whether some layer is to be rounded to the `formats` of the plan's tensors, and each is small enough to be held.
  /// That does not depend on the free memory, so that no file does.
  static bool suits(const ModelPlan& plan, std::span<const Format> formats) {
    std::vector<std::size_t> bytes(plan.config.shape.layers + 1);
    bool rounds = false;
    for (std::size_t i = 0; i < formats.size(); ++i) {
      const PlannedTensor& tensor = plan.tensors[i];
      if (tensor.layer < 0 || tensor.kind == TensorRequest::table) continue;
      bytes[tensor.layer] += tensor.source.bytes();
      rounds = rounds || has_codes_to_choose(tensor.source.format, formats[i]);
    }
    return rounds && *std::max_element(bytes.begin(), bytes.end()) <= std::size_t{4} << 30;
  }

  MatrixCosts next_layer() {
    const AnyLayer layer = plan_.family->layer({plan_.config, layer_, weights_});
    Pass pass(runtime_);
    InputMeter meter(pass, weights_);
    pass.product_observer = &meter;
    stream_.run_layer(pass, layer, layer_++, embedding_);
    weights_.end_layer();
    return std::move(meter).result();
  }

 private:
  /// From the vocabulary's first half, where a BPE has its common tokens, and shuffled. Half the sequences begin with
  /// BOS.
  static calibrating::Calibration spread_tokens(const Config& config) {
    constexpr std::size_t count = 256;
    const std::size_t length = std::min(32, config.context);
    std::vector<Token> ids(count);
    for (std::size_t i = 0; i < count; ++i)
      ids[i] = static_cast<Token>(i * 157 % count * config.shape.vocab / (2 * count));
    for (std::size_t i = 0; config.bos_token && i < count; i += 2 * length) ids[i] = *config.bos_token;
    calibrating::Calibration tokens;
    for (std::size_t i = 0; i < count; i += length)
      tokens.append(std::span(ids).subspan(i, std::min(length, count - i)));
    return tokens;
  }

  const ModelPlan& plan_;
  Runtime runtime_;
  LayerWeights weights_;
  calibrating::Calibration tokens_;
  Embedding<> embedding_;
  CalibrationStream stream_;
  int layer_ = 0;
};

}  // namespace chaku::detail
