#pragma once

#include <functional>
#include <vector>

namespace chaku::detail {

/// Asked between two layers. If it returns true the pass stops there, and a later step goes on with it.
using Suspend = std::function<bool()>;

/// One sequence's part of a pass that has stopped between two layers. The layers before hold its tokens, uncommitted.
/// So the session may be read, forked and given checkpoints meanwhile; any other change must empty this too.
struct SuspendedPass {
  int layer = 0;  ///< the next to run; 0 if no pass is suspended
  int tokens = 0;
  std::vector<float> hidden{};  ///< [rows, hidden], for the last of those tokens: all that the layer needs
};

}  // namespace chaku::detail
