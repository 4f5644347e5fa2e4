#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "support/toy_model.hpp"

namespace chaku::test {

/// Adds to each row a moving average of the rows so far. It decays slowly, so that a wrong state shows for long.
struct MovingAverage {
  int width;

  std::unique_ptr<LayerState> make_state(CacheType /*type*/) const { return std::make_unique<RecurrentState>(width); }
  std::uint64_t fingerprint() const { return width; }
  void forward(Pass& /*pass*/, Rows x, Batch& batch) const { run(x, batch, 1); }
  void fill_cache(Pass& /*pass*/, Rows x, Batch& batch) const { run(x, batch, 0); }

  void run(const Rows& x, const Batch& batch, float gain) const {
    batch.advance([&](int first, int rows, std::span<const float> before, std::span<float> after) {
      for (int i = 0; i < width; ++i) {
        after[i] = before[i];
        for (int row = first; row < first + rows; ++row) {
          after[i] = 0.9921875F * after[i] + 0.0625F * x.row(row)[i];
          x.row(row)[i] += gain * after[i];
        }
      }
    });
  }
};

/// The layers of `model`, between two recurrent ones.
inline Model recurrent_model(const Model& model = toy_model()) {
  const MovingAverage average{model.config().shape.hidden};
  std::vector<AnyLayer> layers{average};
  for (int i = 0; i < model.config().shape.layers; ++i) layers.emplace_back(model.layer(i));
  layers.emplace_back(average);
  return model.with_layers(std::move(layers));
}

/// The same model, which adds to `count` the tokens that it computes.
inline Model counting(const Model& model, int& count) {
  return model.with_observer(0, [&count](const HiddenStates& x) { count += static_cast<int>(x.tokens.size()); });
}

}  // namespace chaku::test
