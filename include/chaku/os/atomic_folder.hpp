#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>

#include "chaku/os/partial.hpp"

namespace chaku::detail {

/// A folder of files that appears whole or not at all. It replaces nothing but an empty folder.
class AtomicFolder {
 public:
  explicit AtomicFolder(const std::filesystem::path& path)
      : partial_(vacant_target(path), Partial::Kind::folder, path.string()) {}

  /// Begins the file that `write` adds to. It may lie one folder down.
  void begin_file(const std::string& name) {
    end_file();
    if (const std::size_t slash = name.find('/'); slash != std::string::npos) {
      const int made = ::mkdirat(partial_.descriptor().get(), name.substr(0, slash).c_str(), 0777);
      check_written(made == 0 || errno == EEXIST, partial_.name());
    }
    file_.reset(::openat(partial_.descriptor().get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    check_written(file_.is_open(), partial_.name());
  }

  void write(std::span<const std::byte> bytes) { write_all(file_, bytes, partial_.name()); }

  void commit() {
    end_file();
    partial_.commit();
  }

 private:
  static std::filesystem::path vacant_target(const std::filesystem::path& path) {
    require(!path.empty(), "no folder was named");
    std::filesystem::path target = follow_links(path);
    std::error_code error;
    if (std::filesystem::exists(target, error)) {
      if (!std::filesystem::is_directory(target, error) || !list_folder(target.string()).empty()) {
        fail(ErrorCode::bad_file, path.string(), " already holds something. Name a new folder, or an empty one");
      }
      if (std::filesystem::equivalent(target, ".", error)) {
        fail(ErrorCode::bad_file, path.string(), " is the current folder, which cannot be replaced. Name a new one");
      }
    } else if (target.has_parent_path()) {
      std::filesystem::create_directories(target.parent_path(), error);  // a failure shows at the next step
    }
    return target;
  }

  void end_file() {
    if (file_.is_open()) check_written(::fsync(file_.get()) == 0, partial_.name());
    file_.reset(-1);
  }

  Partial partial_;
  Descriptor file_;
};

}  // namespace chaku::detail
