#pragma once

// The part of load.hpp that names every family, and which `load_only` does without.
#include <utility>

#include "chaku/families/list.hpp"
#include "chaku/io/load.hpp"
#include "chaku/io/open_model.hpp"

namespace chaku {

CHAKU_INLINE detail::Families detail::known_families() { return families::all; }

[[gnu::cold]] CHAKU_INLINE ModelInfo inspect(const ModelSource& source, const LoadOptions& options) {
  detail::ModelPlan plan = detail::open_model(source, options, detail::known_families());
  ModelInfo info;
  info.weight_bytes = plan.weight_bytes(options.quantize);
  info.config = std::move(plan.config);
  info.layers_ = std::move(plan.layers);
  if (plan.mtp) info.layers_.push_back(plan.mtp->layer);
  return info;
}

}  // namespace chaku
