#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "chaku/io/companion_files.hpp"
#include "chaku/io/load.hpp"
#include "chaku/io/open_model.hpp"

namespace chaku::detail {

[[gnu::cold]] CHAKU_INLINE ModelPlan open_model(const ModelSource& source, const LoadOptions& options, Families known) {
  std::vector<FamilyType> types(options.families.size() + known.size());
  std::copy(known.begin(), known.end(), std::copy(options.families.begin(), options.families.end(), types.begin()));
  const ModelFiles& files = files_of(source);
  ModelPlan plan = files.is_gguf() ? open_gguf(files, types, options.mtp) : open_folder(files, types, options.mtp);
  if (options.lora.empty()) return plan;
  return options.lora.apply(plan, options);
}

[[gnu::cold]] CHAKU_INLINE Model load_model(const ModelSource& source, const LoadOptions& options, Families known,
                                            const Shape& fixed) {
  const ModelPlan plan = open_model(source, options, known);
  CompanionFiles companions = read_companion_files(files_of(source));
  if (!options.lora.empty()) options.lora.add_files(companions, options);
  ModelParts parts = assemble(plan, options, fixed);
  parts.files = make_handle<const CompanionFiles>(std::move(companions));
  parts.family = plan.family;
  return Model(std::move(parts));
}

}  // namespace chaku::detail
