#pragma once

#include <utility>
#include <vector>

#include "support/toy_model.hpp"

namespace chaku::test {

/// A toy model with a layer for each of `windows`.
inline Model windowed_model(std::vector<int> windows, Config config = toy_config()) {
  config.shape.layers = static_cast<int>(windows.size());
  config.sliding_windows = std::move(windows);
  return toy_model({.config = config});
}

/// A layer that gives its cache another window than its attention has.
struct WithCacheWindow {
  DecoderLayer<> layer;
  int window;

  CacheShape cache_shape() const { return {layer.attention.kv_heads(), layer.attention.head_dim(), window}; }
  void forward(Pass& pass, Rows x, Batch& batch) const { layer.forward(pass, x, batch); }
};

/// The same arithmetic, over caches that let nothing go.
inline Model keeping_every_page(const Model& model) {
  std::vector<AnyLayer> layers;
  layers.reserve(model.config().shape.layers);
  for (int i = 0; i < model.config().shape.layers; ++i) layers.emplace_back(WithCacheWindow{model.layer(i), 0});
  return model.with_layers(std::move(layers));
}

}  // namespace chaku::test
