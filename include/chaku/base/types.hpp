#pragma once

#include <cstdint>

namespace chaku {

/// A size that is known only at run time, as in Eigen.
inline constexpr int Dynamic = -1;

/// A token's id: its row in the embedding.
using Token = std::int32_t;

/// How the KV cache stores its values. `q8` takes about half of `f16`'s memory, and `q4` under a third.
enum class CacheType { f16, f32, q8, q4 };

/// What a gated feed-forward block applies to its gate.
enum class Activation {
  silu,
  gelu_tanh,  ///< GELU in its approximation by tanh
};

namespace detail {

template <class Integer>
constexpr Integer ceil_div(Integer value, Integer step) {
  return (value + step - 1) / step;
}

template <class Integer>
constexpr Integer round_up(Integer value, Integer step) {
  return ceil_div(value, step) * step;
}

}  // namespace detail
}  // namespace chaku
