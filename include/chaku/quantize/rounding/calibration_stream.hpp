#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "chaku/cache/kv_state.hpp"
#include "chaku/calibrate/calibration.hpp"
#include "chaku/io/model_plan.hpp"

namespace chaku::detail {

/// A copy of the rows, with their norm applied.
inline Matrix evaluate(Pass& pass, const LazyRows& x) {
  Matrix copy(x.source().rows, x.source().cols);
  const int cols = x.source().cols;
  pass.for_each(x.source().rows, cols, [&](int row) {
    const float* const values = x.read(pass.kernels(), row, 0, cols, &copy(row, 0));
    if (values != &copy(row, 0)) std::copy_n(values, cols, &copy(row, 0));
  });
  return copy;
}

/// If it can, it stays in its file.
inline Embedding<> embedding_of(const ModelPlan& plan, const Runtime& runtime) {
  const Tensor& table = plan.tensors.front().source;
  const bool stays = table.is_on_disk && table.update == nullptr && table.scale == 1;
  return Embedding<>(stays ? Weights::lookup_table(table) : Weights(table, table.format, Pass(runtime).pool()),
                     plan.config.embedding_scale);
}

/// The calibration's hidden states on their way through one model, a layer at a time and all in one batch.
class CalibrationStream {
 public:
  /// `layers` may be placeholders. The calibration must outlive this, and `embedded` has a row to each of its tokens.
  CalibrationStream(std::span<const AnyLayer> layers, const calibrating::Calibration& calibration, Matrix embedded)
      : hidden_(std::move(embedded)) {
    for (const auto& [first, tokens, length] : calibration.stretches) {
      for (int row = first; row < first + tokens; row += length)
        sequences_.push_back({.row = row, .rows = length, .tokens = std::span(calibration.ids).subspan(row, length)});
    }
    for (int index = 0; index < std::ssize(layers); ++index) {
      last_reader_[index] = index;
      if (layers[index].borrowed_cache()) last_reader_[layers[index].borrowed_cache()->layer] = index;
    }
  }

  void run_layer(Pass& pass, const AnyLayer& layer, int index, const Embedding<>& embedding) {
    States& own = states_[index] = make_states(layer);
    const States& lender = layer.borrowed_cache() ? states_.at(layer.borrowed_cache()->layer) : own;
    for (std::size_t i = 0; i < sequences_.size(); ++i) {
      sequences_[i].state = own[i].get();
      sequences_[i].cache = lender[i] ? lender[i]->kv_cache() : nullptr;
    }
    Batch batch(sequences_, &embedding);
    layer.forward(pass, hidden(), batch);
    std::erase_if(states_, [&](const auto& entry) { return last_reader_.at(entry.first) <= index; });
  }

  Rows hidden() { return {hidden_.data(), static_cast<int>(hidden_.rows()), static_cast<int>(hidden_.cols())}; }

 private:
  using States = std::vector<std::unique_ptr<LayerState>>;  // one for each sequence

  States make_states(const AnyLayer& layer) const {
    std::unique_ptr<LayerState> empty = layer.make_state(CacheType::f32);
    if (const CacheShape shape = layer.cache_shape(); empty == nullptr && shape != CacheShape{}) {
      empty = std::make_unique<KvState>(KvCache<>(shape, CacheType::f32), shape.window);
    }
    States states(sequences_.size());
    for (std::size_t i = 0; empty != nullptr && i < states.size(); ++i) {
      states[i] = empty->fork();
      states[i]->reserve(sequences_[i].rows, 0);
    }
    return states;
  }

  std::vector<Sequence> sequences_;
  Matrix hidden_;                   // [tokens, hidden]
  std::map<int, int> last_reader_;  // of each layer's cache
  std::map<int, States> states_;    // of the layers that a later one will read
};

}  // namespace chaku::detail
