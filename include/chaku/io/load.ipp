#pragma once

#include <memory>
#include <string>
#include <utility>

#include "chaku/formats/json.hpp"
#include "chaku/formats/model_files.hpp"
#include "chaku/io/assemble.hpp"
#include "chaku/io/format_after_load.hpp"
#include "chaku/io/load.hpp"
#include "chaku/io/lora_files.hpp"
#include "chaku/io/open_checkpoint.hpp"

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

CHAKU_INLINE Model load_model(const ModelSource& source, const LoadOptions& options, const Shape& fixed) {
  const Checkpoint checkpoint = open_checkpoint(source, options);
  CompanionFiles companions = read_companion_files(files_of(source));
  if (!options.lora.empty())
    companions = with_adapter_files(std::move(companions), read_companion_files(ModelFiles(options.lora)));
  ModelParts stack = assemble(checkpoint.config, checkpoint.source, options, fixed);
  stack.files = std::make_shared<const CompanionFiles>(std::move(companions));
  return Model(std::move(stack));
}

}  // namespace detail

[[gnu::cold]] CHAKU_INLINE ModelInfo inspect(const ModelSource& source, const LoadOptions& options) {
  const detail::Checkpoint checkpoint = detail::open_checkpoint(source, options);
  ModelInfo info{checkpoint.config};
  for (const detail::Part& part : detail::parts_of(info.config)) {
    const detail::Tensor tensor = checkpoint.source(part);
    const Format format = detail::format_after_load(part, tensor.format, options.quantize);
    info.weight_bytes += detail::bytes_after_load(part, tensor, format);
  }
  return info;
}

}  // namespace chaku
