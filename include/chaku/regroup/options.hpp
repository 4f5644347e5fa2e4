#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "chaku/base/error.hpp"
#include "chaku/model/config.hpp"

namespace chaku {

enum class RegroupMethod {
  mean,  ///< The GQA paper's: the mean of neighbouring heads. The model is of no use until it is trained further.
  fit,   ///< Least squares on a calibration text, with no training.
};

/// What `regroup` does.
struct RegroupOptions {
  int kv_heads = 0;  ///< must divide the model's
  RegroupMethod method = RegroupMethod::fit;
  /// That `fit` takes from the text, in windows that are spread evenly over it. The model writes twice as many more.
  int tokens = 4096;
  /// Told the fraction of the work that is done. Returning false cancels.
  std::function<bool(double)> progress{};
};

/// Throws as `regroup` would for such a model and a text of that many tokens. It needs no weights: see `inspect`.
inline void check_regroup(const Config& config, std::size_t text_tokens, const RegroupOptions& options) {
  using std::to_string;
  if (config.gemma_layers || config.experts.count > 0) {
    throw Error(ErrorCode::unsupported,
                "only DecoderLayers can be regrouped, and this " + config.family + " model has others");
  }
  const int old_heads = config.shape.kv_heads;
  if (options.kv_heads < 1 || old_heads % options.kv_heads != 0) {
    std::string divisors = "1";
    for (int count = 2; count <= old_heads; ++count) divisors += old_heads % count == 0 ? ", " + to_string(count) : "";
    throw Error(ErrorCode::bad_argument, "the model's " + to_string(old_heads) + " KV heads do not divide into " +
                                             to_string(options.kv_heads) + " groups. These counts do: " + divisors);
  }
  if (options.method == RegroupMethod::mean) return;
  if (options.method != RegroupMethod::fit) {
    throw Error(ErrorCode::bad_argument,
                to_string(static_cast<int>(options.method)) + " is not a value of RegroupMethod");
  }
  if (config.qk_norm) {
    throw Error(ErrorCode::unsupported, "the method fit does not suit this " + config.family +
                                            " model: it moves factors from K into Q, which the norms on those would "
                                            "undo. The method mean has no such limit");
  }
  if (const double share = config.rope.partial_rotary_factor; share != 0 && share != 1) {
    throw Error(ErrorCode::unsupported,
                "the method fit does not suit this " + config.family +
                    " model, whose RoPE turns part of each head. The method mean has no such limit");
  }
  constexpr int fewest_tokens = 64;
  if (options.tokens < fewest_tokens) {
    throw Error(ErrorCode::bad_argument, "the method fit needs at least " + to_string(fewest_tokens) +
                                             " tokens to calibrate on, not " + to_string(options.tokens));
  }
  if (text_tokens < static_cast<std::size_t>(options.tokens)) {
    throw Error(ErrorCode::bad_argument, "too little text: " + to_string(text_tokens) +
                                             " tokens to calibrate on, of the " + to_string(options.tokens) +
                                             " that are asked for");
  }
}

}  // namespace chaku
