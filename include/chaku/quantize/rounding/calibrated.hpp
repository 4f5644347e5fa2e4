#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/io/model_plan.hpp"
#include "chaku/quantize/rounding/encode.hpp"

namespace chaku::detail {

/// Rounds a model's matrices a layer at a time, so that it stays near the original on some text. It leaves out those
/// that the text says nothing of, such as an expert's that gets no token: `encode_rows` is for them.
class CalibratedRounding {
 public:
  /// `formats` has one for each of the plan's tensors, and the plan must outlive this. It takes `tokens` tokens from
  /// all over `text`. `progress` is told the fraction that is done, and may throw to cancel.
  CHAKU_INLINE CalibratedRounding(const ModelPlan& plan, std::vector<Format> formats, std::span<const Token> text,
                                  int tokens, const Runtime& runtime, std::function<void(double)> progress = {});

  CHAKU_INLINE RoundedMatrices next_layer();
  /// After the last layer: the output matrix, which is the embedding if the two are tied.
  CHAKU_INLINE RoundedMatrices output();

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/quantize/rounding/calibrated.ipp"
#endif
