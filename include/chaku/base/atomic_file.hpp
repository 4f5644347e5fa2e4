#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "chaku/base/error.hpp"

namespace chaku::detail {

/// Writes a file under a temporary name beside it. Until `commit` succeeds, an old file of that name stays as it was.
/// A replaced file keeps its permissions and its symbolic links; a new one is its owner's alone.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path) : name_(path.string()), target_(path) {
    std::error_code error;
    for (int links = 0; links < 40 && std::filesystem::is_symlink(target_, error); ++links) {
      target_ = target_.parent_path() / std::filesystem::read_symlink(target_);
    }
    struct stat old {};
    const bool replaces = ::stat(target_.c_str(), &old) == 0;
    check(replaces || errno == ENOENT);
    if (replaces && !S_ISREG(old.st_mode)) fail(ErrorCode::bad_file, name_, " cannot be written: not a regular file");
    if (replaces) check(::access(target_.c_str(), W_OK) == 0);  // a rename would replace a read-only file
    folder_ = target_.has_parent_path() ? target_.parent_path() : ".";
    temporary_ = (folder_ / ".chaku-XXXXXX").string();
    descriptor_ = ::mkostemp(temporary_.data(), O_CLOEXEC);
    check(descriptor_ >= 0);
    if (replaces) ::fchmod(descriptor_, old.st_mode & 0777);  // fails only where a file system has no permissions
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  ~AtomicFile() {
    if (descriptor_ >= 0) ::close(descriptor_);
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
  }

  void write(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const auto written = ::write(descriptor_, bytes.data(), std::min(bytes.size(), std::size_t{1} << 30));
      check(written >= 0 || errno == EINTR);
      if (written > 0) bytes = bytes.subspan(written);
    }
  }

  /// Puts the bytes on the disk, then gives them the file's name.
  void commit() {
    check(::fsync(descriptor_) == 0);
    check(::close(std::exchange(descriptor_, -1)) == 0);
    check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
    temporary_.clear();
    // This makes the new name survive a power cut. Not every file system can, and the file is whole either way.
    descriptor_ = ::open(folder_.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor_ >= 0) ::fsync(descriptor_);
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail(ErrorCode::bad_file, name_, " cannot be written: ", std::generic_category().message(errno));
  }

  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path folder_;
  std::string temporary_;
  int descriptor_ = -1;
};

}  // namespace chaku::detail
