#pragma once

#include <utility>

#include "chaku/io/companion_files.hpp"
#include "chaku/io/lora.hpp"
#include "chaku/io/lora_apply.hpp"
#include "chaku/io/lora_files.hpp"

namespace chaku::detail {

[[gnu::cold]] CHAKU_INLINE ModelPlan Lora::apply(const ModelPlan& base, const LoadOptions& options) {
  return with_lora(base, ModelFiles(options.lora.path()), options.quantize);
}

[[gnu::cold]] CHAKU_INLINE void Lora::add_files(CompanionFiles& files, const LoadOptions& options) {
  files = with_adapter_files(std::move(files), read_companion_files(ModelFiles(options.lora.path())));
}

}  // namespace chaku::detail
