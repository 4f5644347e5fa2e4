#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "chaku/calibrate/calibration.hpp"
#include "chaku/calibrate/own_text.hpp"
#include "chaku/io/model_plan.hpp"
#include "chaku/os/free_memory.hpp"

namespace chaku::detail {

/// The sequences that rounding is calibrated on: windows of the user's text, and half as many tokens again that the
/// model writes itself. Without those, all the gain on one kind of text may be lost on another.
class CalibrationTokens {
 public:
  /// `progress` is told the fraction that is written.
  CalibrationTokens(const ModelPlan& plan, std::span<const Token> text, int tokens, const Runtime& runtime,
                    const std::function<void(double)>& progress) {
    const Config& config = plan.config;
    require(tokens >= fewest, "calibration needs at least ", fewest, " tokens, not ", tokens);
    require(std::ssize(text) >= tokens, "too little text: ", text.size(), " tokens to calibrate on, of the ", tokens,
            " that are asked for");
    for (const Token token : text) check_token(token, config.shape.vocab);
    check_memory(plan, 1.5 * tokens);

    const calibrating::Calibration windows(config, text, tokens);
    for (const auto& [first, count, length] : std::span(windows.stretches).subspan(1))
      add(std::span(windows.ids).subspan(first, count));

    const int length = std::min({128, config.context, tokens / 2});
    if (config.embeds_only || length <= 2) return;
    lacks_own_text_ = plan.weight_bytes(writer_format) > free_memory("/") / 10 * 8;
    if (lacks_own_text_) return;
    const Model writer(assemble(plan, {.quantize = writer_format, .runtime = runtime}));
    const bool has_bos = config.bos_token == text.front();
    for (const auto& own : calibrating::write_own_text(writer, tokens / 2 / length, length, has_bos, progress))
      add(own);
  }

  std::span<const Token> ids() const { return ids_; }
  /// Whether the model was too large for the free memory to write any.
  bool lacks_own_text() const { return lacks_own_text_; }

  /// As a batch of them all has them.
  std::vector<Sequence> sequences() const {
    std::vector<Sequence> all;
    for (int row = 0; const int rows : lengths_) {
      all.push_back({.row = row, .rows = rows, .tokens = ids().subspan(row, rows)});
      row += rows;
    }
    return all;
  }

 private:
  static constexpr int fewest = 64;
  /// The model is whole in memory while it writes.
  static constexpr Format writer_format = Format::q4_0;

  /// A layer's pass holds some twelve hidden states for each token, and three copies of a product's input.
  static void check_memory(const ModelPlan& plan, double tokens) {
    double widest = 0;
    for (const PlannedTensor& tensor : plan.tensors) {
      const int routes = tensor.expert >= 0 ? plan.config.experts.routing.chosen : 1;
      if (tensor.kind == TensorRequest::matrix) widest = std::max(widest, 1.0 * routes * tensor.cols);
    }
    const auto needed =
        static_cast<std::size_t>(sizeof(float) * tokens * (12.0 * plan.config.shape.hidden + 3 * widest));
    const std::size_t room = free_memory("/");
    if (needed <= room) return;
    fail(ErrorCode::system_limit, "out of memory: calibration on so many tokens needs ", needed >> 20, " MiB, and ",
         room >> 20, " MiB is free. Ask for fewer");
  }

  void add(std::span<const Token> sequence) {
    ids_.insert(ids_.end(), sequence.begin(), sequence.end());
    lengths_.push_back(static_cast<int>(sequence.size()));
  }

  std::vector<Token> ids_;
  std::vector<int> lengths_;
  bool lacks_own_text_ = false;
};

}  // namespace chaku::detail
