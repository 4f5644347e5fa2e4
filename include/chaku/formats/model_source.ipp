#pragma once

#include <utility>

#include "chaku/formats/model_files.hpp"
#include "chaku/formats/model_source.hpp"

namespace chaku {

CHAKU_INLINE ModelSource::ModelSource(MemoryFiles files)
    : files_(std::make_shared<const detail::ModelFiles>(std::move(files))) {}

CHAKU_INLINE ModelSource::Files ModelSource::on_disk(const std::filesystem::path& name) {
  return std::make_shared<const detail::ModelFiles>(name);
}

CHAKU_INLINE ModelSource::Files ModelSource::in_memory(std::span<const std::byte> gguf) {
  return std::make_shared<const detail::ModelFiles>(MemoryFiles{{"model.gguf", gguf}}, "model.gguf");
}

CHAKU_INLINE std::vector<std::filesystem::path> ModelSource::paths() const { return files_->paths(); }

}  // namespace chaku
