#pragma once

#include <algorithm>
#include <utility>

#include "chaku/quantize/rounding/calibrated.hpp"
#include "chaku/quantize/rounding/calibration_stream.hpp"
#include "chaku/quantize/rounding/calibration_tokens.hpp"
#include "chaku/quantize/rounding/layer_rounding.hpp"

namespace chaku::detail {

class CalibratedRounding::State {
 public:
  State(const ModelPlan& plan, std::vector<Format> formats, std::span<const Token> text, int tokens,
        const Runtime& runtime, std::function<void(double)> progress)
      : plan_(plan),
        formats_(std::move(formats)),
        runtime_(runtime),
        progress_(std::move(progress)),
        weights_(plan, formats_, runtime),
        tokens_(calibration_tokens(plan, text, tokens, runtime, [this](double done) { tell(writing_share * done); })),
        embedding_(embedding_of(plan, runtime)),
        original_(plan.layers, tokens_, embedding_(runtime, tokens_.ids)),
        changed_(plan.layers, tokens_, original_.hidden().matrix()) {
    for (const PlannedTensor& tensor : plan.tensors) {
      if (tensor.layer >= 0 && tensor.layer < plan.config.shape.layers) total_ += 1.0 * tensor.rows * tensor.cols;
    }
    total_ += 1.0 * plan.config.shape.vocab * plan.config.shape.hidden;
  }

  RoundedMatrices next_layer() {
    require(layer_ < plan_.config.shape.layers, "all the layers are rounded");
    const LayerReader reader(plan_.config, layer_, weights_);
    OriginalInputs record;
    {
      const AnyLayer layer = plan_.family->layer(reader);
      Pass pass(runtime_);
      InputRecorder recorder(pass, weights_, record);
      pass.product_observer = &recorder;
      original_.run_layer(pass, layer, layer_, embedding_);
    }
    report(0);
    const AnyLayer layer = plan_.family->layer(reader);
    Pass pass(runtime_);
    LayerRounder rounder(pass, weights_, std::move(record), [this](double count) { report(count); });
    pass.product_observer = &rounder;
    changed_.run_layer(pass, layer, layer_++, embedding_);
    weights_.end_layer();
    return std::move(rounder).result();
  }

  RoundedMatrices output() {
    require(layer_ == plan_.config.shape.layers, "the output matrix is rounded after the layers");
    const bool is_tied = plan_.config.tied_output;
    const std::size_t index = is_tied ? 0 : plan_.indices.at("lm_head.weight");
    if (!weights_.has_codes_to_choose(index) || plan_.config.embeds_only) return {};
    const RmsNorm<> norm = LayerReader(plan_.config, -1, weights_).norm("norm");
    const Weights original = *weights_.take(plan_.tensors[index]).matrix;
    Pass pass(runtime_);
    ProductSamples samples{
        evaluate(pass, norm.lazy(changed_.hidden())), {}, {}, static_cast<float>(tokens_.ids.size())};
    // To aim a tied matrix would move the embedding too.
    if (!is_tied) samples.input_drift = evaluate(pass, norm.lazy(original_.hidden())) - samples.inputs;
    check_inputs(samples, weights_.name(index));
    RoundedMatrices result;
    result[index].resize(original.rows() * stored_bytes(formats_[index], original.cols()));
    const RoundingTarget target{original, formats_[index], result[index].data()};
    ProductRounding(pass, std::move(samples), {&target, 1}).run([this](double count) { report(count); });
    return result;
  }

 private:
  static constexpr double writing_share = 0.1;  // of the work

  void tell(double fraction) const {
    if (progress_) progress_(fraction);
  }

  void report(double weights) {
    done_ += weights;
    tell(writing_share + (1 - writing_share) * std::min(1.0, done_ / total_));
  }

  const ModelPlan& plan_;
  std::vector<Format> formats_;
  Runtime runtime_;
  std::function<void(double)> progress_;
  LayerWeights weights_;
  calibrating::Calibration tokens_;
  Embedding<> embedding_;
  CalibrationStream original_;
  CalibrationStream changed_;  // in the model as it is rounded so far
  int layer_ = 0;
  double done_ = 0;  // weights
  double total_ = 0;
};

CHAKU_INLINE CalibratedRounding::CalibratedRounding(const ModelPlan& plan, std::vector<Format> formats,
                                                    std::span<const Token> text, int tokens, const Runtime& runtime,
                                                    std::function<void(double)> progress)
    : state_(std::make_shared<State>(plan, std::move(formats), text, tokens, runtime, std::move(progress))) {}

CHAKU_INLINE RoundedMatrices CalibratedRounding::next_layer() { return state_->next_layer(); }
CHAKU_INLINE RoundedMatrices CalibratedRounding::output() { return state_->output(); }

}  // namespace chaku::detail
