#pragma once

#include <span>

#include "chaku/ops/expert.hpp"
#include "chaku/ops/lazy_rows.hpp"

namespace chaku::detail {

struct Route;

/// The inputs of one of the two jobs of a mixture of experts.
struct ExpertInputs {
  std::span<const Expert> experts;
  std::span<const Route> routes;
  std::span<const int> starts;  ///< expert `e` has the job's rows from `starts[e]` to `starts[e + 1]`
  const LazyRows& x;
  /// The row of `x` for each row of the gate and up products. Null for the down products, whose rows are `x`'s own.
  const int* rows;
};

/// Is shown the inputs of a pass's products just before each is computed, but for those of `multiply_by_head`. That is
/// how calibration follows any layer. It is called between jobs, so it may use the pass.
class ProductObserver {
 public:
  /// `added_to` is null unless the product will be added to it.
  virtual void before_product(const LazyRows& x, std::span<const Affine* const> affines, const Rows* added_to) = 0;
  /// It may change the router's `scores`.
  virtual void before_routing(std::span<const Expert> experts, const Rows& scores) = 0;
  virtual void before_experts(const ExpertInputs& inputs) = 0;

 protected:
  ~ProductObserver() = default;
};

}  // namespace chaku::detail
