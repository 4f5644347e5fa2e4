#pragma once

#include <optional>
#include <vector>

namespace chaku {

/// Which two dimensions of a head turn together.
enum class RopePairing {
  halves,      ///< `i` with `i + head_dim / 2`, as in transformers
  neighbours,  ///< `2i` with `2i + 1`, as in the RoFormer paper
};

/// How a model stretches its rotations to a longer context than it was first trained on.
enum class RopeScaling { none, linear, llama3, yarn };

/// The settings of rotary position embedding, under the names that transformers gives them.
struct RopeConfig {
  double theta = 10000;
  RopePairing pairing = RopePairing::halves;
  RopeScaling scaling = RopeScaling::none;
  double factor = 1;                         ///< every scaling
  int original_context = 0;                  ///< llama3 and yarn
  double low_freq_factor = 1;                ///< llama3
  double high_freq_factor = 4;               ///< llama3
  double beta_fast = 32;                     ///< yarn
  double beta_slow = 1;                      ///< yarn
  bool truncate = true;                      ///< yarn: round the ramp's ends outwards to whole pairs
  std::optional<double> attention_factor{};  ///< multiplies Q and K; unset, 0.1 ln(factor) + 1 for yarn, else 1
  std::vector<float> frequency_divisors{};   ///< one a pair, for files that store their scaling as a table
};

}  // namespace chaku
