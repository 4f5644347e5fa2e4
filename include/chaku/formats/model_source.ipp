#pragma once

#include <utility>

#include "chaku/base/handle.hpp"
#include "chaku/formats/model_files.hpp"
#include "chaku/formats/model_source.hpp"

namespace chaku {

CHAKU_INLINE ModelSource::ModelSource(MemoryFiles files)
    : files_(detail::make_handle<const detail::ModelFiles>(std::move(files))) {}

CHAKU_INLINE ModelSource::Files ModelSource::on_disk(const std::filesystem::path& name) {
  return detail::make_handle<const detail::ModelFiles>(name);
}

CHAKU_INLINE ModelSource::Files ModelSource::in_memory(std::span<const std::byte> gguf) {
  return detail::make_handle<const detail::ModelFiles>(MemoryFiles{{"model.gguf", gguf}}, "model.gguf");
}

CHAKU_INLINE std::vector<std::filesystem::path> ModelSource::paths() const { return files_->paths(); }

}  // namespace chaku
