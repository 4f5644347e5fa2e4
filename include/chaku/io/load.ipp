#pragma once

#include <memory>
#include <string>
#include <utility>

#include "chaku/families/list.hpp"
#include "chaku/io/load.hpp"
#include "chaku/io/lora_apply.hpp"
#include "chaku/io/lora_files.hpp"
#include "chaku/io/open_model.hpp"

namespace chaku {

namespace detail {

/// They are read now, as a model's files may go once it has loaded.
[[gnu::cold]] inline CompanionFiles read_companion_files(const ModelFiles& files) {
  CompanionFiles companions;
  if (files.is_gguf()) return companions;
  try {
    for (const std::string_view name : companion_names) {
      if (const auto file = files.find(std::string(name))) {
        companions.contents.emplace(name, file->contents(max_json_bytes));
      }
    }
  } catch (const Error& error) {
    return {.problem = error.what()};
  }
  return companions;
}

CHAKU_INLINE Families known_families() { return families::all; }

[[gnu::cold]] CHAKU_INLINE ModelPlan open_model(const ModelSource& source, const LoadOptions& options, Families known) {
  std::vector<FamilyType> types = options.families;
  for (const FamilyType& type : known) types.push_back(type);
  const ModelFiles& files = files_of(source);
  ModelPlan plan = files.is_gguf() ? open_gguf(files, types) : open_folder(files, types);
  if (options.lora.empty()) return plan;
  return with_lora(plan, ModelFiles(options.lora), options.quantize);
}

[[gnu::cold]] CHAKU_INLINE Model load_model(const ModelSource& source, const LoadOptions& options, Families known,
                                            const Shape& fixed) {
  const ModelPlan plan = open_model(source, options, known);
  CompanionFiles companions = read_companion_files(files_of(source));
  if (!options.lora.empty()) {
    companions = with_adapter_files(std::move(companions), read_companion_files(ModelFiles(options.lora)));
  }
  ModelParts parts = assemble(plan, options, fixed);
  parts.files = std::make_shared<const CompanionFiles>(std::move(companions));
  parts.family = plan.family;
  return Model(std::move(parts));
}

}  // namespace detail

[[gnu::cold]] CHAKU_INLINE ModelInfo inspect(const ModelSource& source, const LoadOptions& options) {
  detail::ModelPlan plan = detail::open_model(source, options, detail::known_families());
  ModelInfo info;
  info.weight_bytes = plan.weight_bytes(options.quantize);
  info.config = std::move(plan.config);
  info.layers_ = std::move(plan.layers);
  return info;
}

}  // namespace chaku
