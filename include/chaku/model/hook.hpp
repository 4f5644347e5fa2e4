#pragma once

#include <functional>
#include <span>

#include "chaku/base/matrix.hpp"

namespace chaku {

/// The hidden states of some consecutive tokens of one sequence, after a layer. The views last until the hook returns.
struct HiddenStates {
  int layer;
  int position;                   ///< of the first row
  std::span<const Token> tokens;  ///< one a row
  Eigen::Map<Matrix> values;      ///< [tokens, hidden]
};

/// May change the values, which the next layer then takes. See `Model::with_hook`.
using Hook = std::function<void(HiddenStates&)>;

/// Only reads them. See `Model::with_observer`.
using Observer = std::function<void(const HiddenStates&)>;

}  // namespace chaku
