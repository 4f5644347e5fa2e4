#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

#include "chaku/calibrate/calibration.hpp"
#include "chaku/calibrate/own_text.hpp"
#include "chaku/io/model_plan.hpp"
#include "chaku/os/free_memory.hpp"

namespace chaku::detail {

/// A layer's pass holds some twelve hidden states for each token, and three copies of a product's input.
inline double calibration_bytes(const ModelPlan& plan, double tokens) {
  double widest = 0;
  for (const PlannedTensor& tensor : plan.tensors) {
    const int routes = tensor.expert >= 0 ? plan.config.experts.routing.chosen : 1;
    if (tensor.kind == TensorRequest::matrix) widest = std::max(widest, 1.0 * routes * tensor.cols);
  }
  return sizeof(float) * tokens * (12.0 * plan.config.shape.hidden + 3 * widest);
}

inline void check_calibration_fits(std::size_t bytes, std::string_view need, std::string_view remedy) {
  const std::size_t room = free_memory("/");
  if (bytes <= room) return;
  fail(ErrorCode::system_limit, "out of memory: calibration needs ", bytes >> 20, " MiB ", need, ", and ", room >> 20,
       " MiB is free. ", remedy);
}

/// What rounding is calibrated on: windows of the user's text, and half as many tokens again that the model writes
/// itself. `progress` is told the fraction of those that is written.
inline calibrating::Calibration calibration_tokens(const ModelPlan& plan, std::span<const Token> text, int tokens,
                                                   const Runtime& runtime,
                                                   const std::function<void(double)>& progress) {
  constexpr int fewest = 64;
  require(tokens >= fewest, "calibration needs at least ", fewest, " tokens, not ", tokens);
  require(std::ssize(text) >= tokens, "too little text: ", text.size(), " tokens to calibrate on, of the ", tokens,
          " that are asked for");
  for (const Token token : text) check_token(token, plan.config.shape.vocab);
  check_calibration_fits(static_cast<std::size_t>(calibration_bytes(plan, 1.5 * tokens)), "for so many tokens",
                         "Ask for fewer");

  calibrating::Calibration calibration(plan.config, text, tokens, 0);
  if (!calibrating::can_write_own_text(plan.config)) return calibration;
  // To go on without that text would make the file depend on the free memory. A fifth is for the caches.
  check_calibration_fits(plan.weight_bytes(Format::q4_0) / 8 * 10, "to run the whole model in Q4_0",
                         "Without a text, one layer at a time is enough");
  const Model writer(assemble(plan, {.quantize = Format::q4_0, .runtime = runtime}));
  add_own_text(calibration, writer, tokens / 2, progress);
  return calibration;
}

}  // namespace chaku::detail
