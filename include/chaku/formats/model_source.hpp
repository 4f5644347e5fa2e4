#pragma once

#include <concepts>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/formats/memory_files.hpp"

namespace chaku {

class ModelSource;

namespace detail {

class ModelFiles;

/// How the readers see a source: `is_gguf()` and `gguf_file()`, or else `find("tokenizer.json")`.
inline const ModelFiles& files_of(const ModelSource& source);

}  // namespace detail

/// Where a model is. Bytes in memory need only outlive the call that reads them.
class ModelSource {
 public:
  /// A GGUF file, a Hugging Face folder or a file in one, or a name in the Hugging Face cache: "owner/repository" or
  /// "owner/repository/file.gguf". Throws `bad_file` if there is no such thing.
  template <std::convertible_to<std::filesystem::path> Name>
  ModelSource(const Name& name) : files_(on_disk(name)) {}

  /// The bytes of a GGUF file.
  template <std::convertible_to<std::span<const std::byte>> Bytes>
  ModelSource(const Bytes& gguf) : files_(in_memory(gguf)) {}

  /// The files of a Hugging Face folder, or the parts of a split GGUF.
  CHAKU_INLINE ModelSource(MemoryFiles files);

  /// The files on disk that the model and its tokenizer may be read from, and that a program should not overwrite.
  CHAKU_INLINE std::vector<std::filesystem::path> paths() const;

 private:
  using Files = std::shared_ptr<const detail::ModelFiles>;

  friend const detail::ModelFiles& detail::files_of(const ModelSource&);

  CHAKU_INLINE static Files on_disk(const std::filesystem::path& name);
  CHAKU_INLINE static Files in_memory(std::span<const std::byte> gguf);

  Files files_;
};

inline const detail::ModelFiles& detail::files_of(const ModelSource& source) { return *source.files_; }

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/formats/model_source.ipp"
#endif
