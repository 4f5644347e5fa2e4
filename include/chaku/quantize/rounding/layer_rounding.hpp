#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "chaku/calibrate/median.hpp"
#include "chaku/ops/choose_routes.hpp"
#include "chaku/ops/product_observer.hpp"
#include "chaku/quantize/rounding/calibration_stream.hpp"
#include "chaku/quantize/rounding/encode.hpp"
#include "chaku/quantize/rounding/layer_weights.hpp"
#include "chaku/quantize/rounding/product_rounding.hpp"

// Two passes through a layer of any family. One notes the inputs of the original's products, and the other rounds each
// product's matrices as it reaches them.
namespace chaku::detail {

/// What the original layer's products were given, by the place in the plan of each one's first matrix.
struct OriginalInputs {
  std::map<std::size_t, Matrix> inputs;
  std::map<std::size_t, Matrix> added_to;
  std::deque<Matrix> router_scores;  ///< in the order of the pass
};

/// The places in the plan of those of these matrices whose codes are to be chosen.
inline std::vector<std::size_t> to_round(const LayerWeights& weights, std::span<const Affine* const> affines) {
  std::vector<std::size_t> indices;
  for (const Affine* const affine : affines) {
    const std::optional<std::size_t> index = weights.find(*affine);
    if (index && weights.has_codes_to_choose(*index)) indices.push_back(*index);
  }
  return indices;
}

/// The same for each expert of a job.
inline std::vector<std::vector<std::size_t>> to_round(const LayerWeights& weights, const ExpertInputs& job) {
  std::vector<std::vector<std::size_t>> indices;
  for (const Expert& expert : job.experts) {
    const std::array all{expert.gate, expert.up, expert.down};
    indices.push_back(
        to_round(weights, std::span(all).subspan(job.rows != nullptr ? 0 : 2, job.rows != nullptr ? 2 : 1)));
  }
  return indices;
}

/// Follows the original layer, and gives each matrix that it meets a blank to be rounded into.
class InputRecorder final : public ProductObserver {
 public:
  InputRecorder(Pass& pass, LayerWeights& weights, OriginalInputs& record)
      : pass_(pass), weights_(weights), record_(record) {}

  void before_product(const LazyRows& x, std::span<const Affine* const> affines, const Rows* added_to) override {
    const std::vector<std::size_t> indices = to_round(weights_, affines);
    if (indices.empty() || record_.inputs.contains(indices.front())) return;
    record_.inputs[indices.front()] = evaluate(pass_, x);
    if (added_to != nullptr) record_.added_to[indices.front()] = added_to->matrix();
    for (const std::size_t index : indices) weights_.add_blank(index);
  }

  void before_routing(std::span<const Expert> /*experts*/, const Rows& scores) override {
    record_.router_scores.emplace_back(scores.matrix());
  }

  void before_experts(const ExpertInputs& job) override {
    std::vector<std::size_t> all;
    for (const auto& indices : to_round(weights_, job)) all.insert(all.end(), indices.begin(), indices.end());
    if (all.empty() || record_.inputs.contains(all.front())) return;
    record_.inputs[all.front()] = evaluate(pass_, job.x);
    for (const std::size_t index : all) weights_.add_blank(index);
  }

 private:
  Pass& pass_;
  LayerWeights& weights_;
  OriginalInputs& record_;
};

/// Follows the layer that is built from those blanks, and fills each before it is used.
class LayerRounder final : public ProductObserver {
 public:
  /// `rounded` is told of each count of weights that is done.
  LayerRounder(Pass& pass, LayerWeights& weights, OriginalInputs record, std::function<void(double)> rounded)
      : pass_(pass), weights_(weights), record_(std::move(record)), rounded_(std::move(rounded)) {}

  void before_product(const LazyRows& x, std::span<const Affine* const> affines, const Rows* added_to) override {
    const std::vector<std::size_t> indices = to_round(weights_, affines);
    if (indices.empty() || !record_.inputs.contains(indices.front())) return;
    ProductSamples samples = samples_of(x, indices.front());
    if (added_to != nullptr) {
      const Matrix original = std::move(record_.added_to.extract(indices.front()).mapped());
      samples.output_drift = (original - added_to->matrix()) / affines.front()->scale;
      weigh(samples, weights_by_size(original));
    }
    round(std::move(samples), indices);
  }

  /// Each token takes the original's routes, so that an expert's rows are the same tokens in both passes.
  void before_routing(std::span<const Expert> /*experts*/, const Rows& scores) override {
    require(!record_.router_scores.empty() && record_.router_scores.front().size() == scores.matrix().size(),
            "a layer must compute the same products in each pass, to be calibrated");
    scores.matrix() = record_.router_scores.front();
    record_.router_scores.pop_front();
  }

  void before_experts(const ExpertInputs& job) override {
    const std::vector<std::vector<std::size_t>> indices = to_round(weights_, job);
    const auto first = std::find_if(indices.begin(), indices.end(), [](const auto& own) { return !own.empty(); });
    if (first == indices.end() || !record_.inputs.contains(first->front())) return;
    const ProductSamples all = samples_of(job.x, first->front());
    const calibrating::Operand x = all.inputs;
    const Matrix pooled =
        job.rows != nullptr ? calibrating::multiply(pass_, x.transposed(), x, calibrating::Part::upper) : Matrix();
    Vector route_weights(job.routes.size());
    for (const Route& route : job.routes) route_weights[route.row] = std::sqrt(std::abs(route.weight)) + 1e-6F;

    for (std::size_t expert = 0; expert < indices.size(); ++expert) {
      const int start = job.starts[expert];
      const int count = job.starts[expert + 1] - start;
      if (indices[expert].empty() || count == 0) continue;  // nothing multiplies by its blanks
      ProductSamples own{Matrix(count, x.cols), Matrix(count, x.cols), {}};
      for (int i = 0; i < count; ++i) {
        const int row = job.rows != nullptr ? job.rows[start + i] : start + i;
        own.inputs.row(i) = all.inputs.row(row);
        own.input_drift.row(i) = all.input_drift.row(row);
      }
      const Vector weights = route_weights.segment(start, count);
      weigh(own, weights);
      if (pooled.size() > 0) {
        const float borrowed = 0.5F * static_cast<float>(x.cols);  // tokens
        own.pooled = &pooled;
        own.pooled_share = borrowed / all.tokens * weights.squaredNorm() / static_cast<float>(count);
        own.tokens += borrowed;
      }
      round(std::move(own), indices[expert]);
    }
  }

  RoundedMatrices result() && { return std::move(result_); }

 private:
  ProductSamples samples_of(const LazyRows& x, std::size_t index) {
    ProductSamples samples{evaluate(pass_, x), std::move(record_.inputs.extract(index).mapped()), {}};
    samples.input_drift -= samples.inputs;
    samples.tokens = static_cast<float>(samples.inputs.rows());
    check_inputs(samples, weights_.name(index));
    return samples;
  }

  /// The next norm divides a hidden state by its size, and so its error too. That of an attention sink is enormous.
  static Vector weights_by_size(const Matrix& states) {
    const Vector sizes = states.rowwise().norm();
    const float limit = 2 * calibrating::median_of(sizes) + 1e-30F;
    return limit / sizes.array().max(limit);
  }

  static void weigh(ProductSamples& samples, const Vector& weights) {
    for (Matrix* const rows : {&samples.inputs, &samples.input_drift, &samples.output_drift}) {
      for (Eigen::Index row = 0; row < rows->rows(); ++row) rows->row(row) *= weights[row];
    }
    const Vector squares = (weights / weights.maxCoeff()).cwiseAbs2();
    samples.tokens = squares.sum() * squares.sum() / squares.squaredNorm();
  }

  void round(ProductSamples samples, std::span<const std::size_t> indices) {
    std::vector<RoundingTarget> targets;
    for (const std::size_t index : indices) {
      const Weights& original = weights_.original(index);
      result_[index].resize(original.rows() * stored_bytes(weights_.format(index), original.cols()));
      targets.push_back({original, weights_.format(index), result_[index].data()});
    }
    ProductRounding(pass_, std::move(samples), targets).run(rounded_);
    for (const std::size_t index : indices) weights_.fill(index, result_[index]);
  }

  Pass& pass_;
  LayerWeights& weights_;
  OriginalInputs record_;
  std::function<void(double)> rounded_;
  RoundedMatrices result_;
};

}  // namespace chaku::detail
