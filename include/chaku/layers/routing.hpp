#pragma once

#include "chaku/base/error.hpp"

namespace chaku {

/// How a mixture of experts chooses among them.
struct Routing {
  int chosen = 2;  ///< how many experts each token goes to: the k of top-k
  /// Whether their weights are scaled to sum to 1, which is the same as a softmax over the chosen alone.
  bool normalize = true;

  bool operator==(const Routing&) const = default;
};

namespace detail {

inline void validate(const Routing& routing, int experts) {
  require(routing.chosen >= 1 && routing.chosen <= experts, "a token must go to between 1 and all ", experts,
          " of the experts, not to ", routing.chosen);
}

}  // namespace detail
}  // namespace chaku
