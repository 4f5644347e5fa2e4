#pragma once

#include <cmath>
#include <optional>

#include "chaku/base/error.hpp"

namespace chaku {

/// How attention turns `Q K^T` into scores.
struct Scoring {
  std::optional<float> scale{};  ///< unset for 1 / sqrt(head_dim)
  float soft_cap = 0;            ///< if not 0, a score `s` becomes `soft_cap * tanh(s / soft_cap)`

  bool operator==(const Scoring&) const = default;

  float scale_for(int head_dim) const { return scale.value_or(1 / std::sqrt(static_cast<float>(head_dim))); }
};

namespace detail {

/// Throws unless this is a factor that a model could have.
inline void validate_scale(const char* name, float scale) { require_within(name, scale, 1e-6, 1e6); }

inline void validate_soft_cap(const char* name, float cap) {
  require_within(name, cap, 0, 1e6);
  if (cap != 0) validate_scale(name, cap);
}

inline void validate(const Scoring& scoring) {
  validate_scale("the scale of attention's scores", scoring.scale.value_or(1));
  validate_soft_cap("the soft cap of attention's scores", scoring.soft_cap);
}

}  // namespace detail
}  // namespace chaku
