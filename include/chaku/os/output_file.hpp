#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "chaku/os/atomic_file.hpp"

namespace chaku {

/// A file of results that appears whole or not at all: until `commit` succeeds, an old file of that name stays as it
/// was, and then the new one has its permissions. A pipe or a device is written to directly. A failure throws
/// `bad_file`.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path) : name_(path.string()) {
    if (struct stat old{}; ::stat(path.c_str(), &old) != 0 || S_ISREG(old.st_mode)) {
      file_.emplace(path, 0666);
    } else {
      stream_.reset(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
      detail::check_written(stream_.is_open(), name_);
    }
  }

  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void write(std::span<const std::byte> bytes) {
    file_ ? file_->write(bytes) : detail::write_all(stream_, bytes, name_);
  }

  void commit() {
    if (file_) file_->commit();
  }

 private:
  std::string name_;
  std::optional<detail::AtomicFile> file_;
  detail::Descriptor stream_;
};

}  // namespace chaku
