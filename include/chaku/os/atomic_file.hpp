#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "chaku/os/partial.hpp"

namespace chaku::detail {

/// A file that appears whole or not at all. Until `commit` succeeds, an old file of that name stays as it was.
/// A replaced file keeps its permissions and its symbolic links; a new one has `mode`, less the umask.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path, mode_t mode = 0600) {
    const std::string name = path.string();
    struct stat old {};
    const bool replaces = ::stat(path.c_str(), &old) == 0;
    check_written(replaces || (errno == ENOENT && path.has_filename()), name);
    if (replaces && !S_ISREG(old.st_mode)) fail(ErrorCode::bad_file, name, " cannot be written: not a regular file");
    if (replaces) check_written(::access(path.c_str(), W_OK) == 0, name);  // a rename would replace a read-only file
    partial_.emplace(follow_links(path), Partial::Kind::file, name, replaces ? 0600 : mode);
    // This fails only where a file system has no permissions.
    if (replaces) ::fchmod(partial_->descriptor().get(), old.st_mode & 0777);
  }

  void write(std::span<const std::byte> bytes) { write_all(partial_->descriptor(), bytes, partial_->name()); }
  void commit() { partial_->commit(); }

 private:
  std::optional<Partial> partial_;
};

}  // namespace chaku::detail
