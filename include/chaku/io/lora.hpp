#pragma once

#include "chaku/base/compiled.hpp"
#include "chaku/io/load_options.hpp"

namespace chaku::detail {

/// What loading calls on for an adapter, through a `LoraPath`.
struct Lora {
  CHAKU_INLINE static ModelPlan apply(const ModelPlan& base, const LoadOptions& options);
  /// Puts the adapter's tokenizer and the like in place of the model's.
  CHAKU_INLINE static void add_files(CompanionFiles& files, const LoadOptions& options);
};

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/io/lora.ipp"
#endif
