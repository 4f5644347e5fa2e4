#pragma once

// Turns a model into one with fewer KV heads. This header and regroup/ use only what any program can, and no other
// header includes them. What is in `chaku::regrouping` is their own, and free to change.

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "chaku/calibrate/own_text.hpp"
#include "chaku/regroup/fit.hpp"
#include "chaku/regroup/options.hpp"

namespace chaku {
namespace regrouping {

/// Each new key and value is the mean of those of neighbouring heads.
inline DecoderLayer<> pool_heads(DecoderLayer<> layer, int kv_heads) {
  const GroupedAttention<> old = layer.attention;
  const int size = old.kv_heads() / kv_heads;
  const int head_dim = old.head_dim();
  for (Linear<>* const linear : {&layer.k_proj, &layer.v_proj}) {
    const Matrix heads = with_bias(*linear);
    Matrix sums = Matrix::Zero(heads.rows() / size, heads.cols());
    for (int head = 0; head < old.kv_heads(); ++head) {
      sums.middleRows(head / size * head_dim, head_dim) += heads.middleRows(head * head_dim, head_dim);
    }
    *linear = linear_like(*linear, sums / static_cast<float>(size));
  }
  layer.attention = GroupedAttention<>(old.heads(), kv_heads, head_dim, old.window(), old.scoring());
  return layer;
}

/// The model's layers, each checked on its own, as they may differ.
inline std::vector<DecoderLayer<>> checked_layers(const Model& model, std::size_t text_tokens,
                                                  const RegroupOptions& options) {
  std::vector<DecoderLayer<>> layers;
  Config config = model.config();
  for (const AnyLayer& any : model.layers()) {
    const auto* const layer = any.get_if<DecoderLayer<>>();
    if (layer == nullptr) {
      throw Error(ErrorCode::unsupported,
                  "layer " + std::to_string(layers.size()) + " is no DecoderLayer, so it cannot be regrouped");
    }
    if (layer->attention.sinks().cols() > 0) {
      throw Error(ErrorCode::unsupported,
                  "layer " + std::to_string(layers.size()) + " has attention sinks, so it cannot be regrouped");
    }
    config.shape.kv_heads = layer->attention.kv_heads();
    config.qk_norm = layer->q_norm || layer->k_norm;
    config.rope = layer->rope.config();
    check_regroup(config, text_tokens, options);
    layers.push_back(*layer);
  }
  return layers;
}

/// Openers, windows of the text, and twice as many tokens that the model writes itself.
inline calibrating::Calibration calibration_for(const Model& model, std::span<const Token> text, int tokens,
                                                const std::function<void(double)>& progress) {
  calibrating::Calibration calibration(model.config(), text, tokens, std::min(512, tokens / 4));
  if (calibrating::can_write_own_text(model.config())) add_own_text(calibration, model, 2 * tokens, progress);
  return calibration;
}

}  // namespace regrouping

/// A model like this one, with `options.kv_heads` KV heads in every layer. It shares the weights that do not change.
/// `text` is for the method `fit` to calibrate on, without the model's hooks; `mean` needs none.
inline Model regroup(const Model& model, std::span<const Token> text, const RegroupOptions& options) {
  const std::vector<DecoderLayer<>> old = regrouping::checked_layers(model, text.size(), options);
  const auto report = [&](double fraction) {
    if (options.progress && !options.progress(fraction)) {
      throw Error(ErrorCode::cancelled, "the regrouping was cancelled");
    }
  };
  const double writing = options.method == RegroupMethod::fit ? 0.25 : 0;  // its share of the work
  std::optional<regrouping::Fit> fit;
  if (options.method == RegroupMethod::fit) {
    fit.emplace(model, regrouping::calibration_for(model, text, options.tokens,
                                                   [&](double written) { report(writing * written); }));
  }
  std::vector<AnyLayer> layers;
  for (const DecoderLayer<>& layer : old) {
    layers.emplace_back(fit ? fit->next_layer(layer, options.kv_heads)
                            : regrouping::pool_heads(layer, options.kv_heads));
    report(writing + (1 - writing) * static_cast<double>(layers.size()) / static_cast<double>(old.size()));
  }
  return model.with_layers(std::move(layers));
}

}  // namespace chaku
