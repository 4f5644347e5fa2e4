#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "chaku/base/error.hpp"
#include "chaku/os/descriptor.hpp"
#include "chaku/os/folder.hpp"

namespace chaku::detail {

/// Throws the cause in `errno`, unless a step in writing `name` has succeeded.
inline void check_written(bool succeeded, const std::string& name) {
  if (!succeeded) fail(ErrorCode::bad_file, name, " cannot be written: ", std::generic_category().message(errno));
}

inline void write_all(const Descriptor& file, std::span<const std::byte> bytes, const std::string& name) {
  while (!bytes.empty()) {
    const auto written = ::write(file.get(), bytes.data(), std::min(bytes.size(), std::size_t{1} << 30));
    check_written(written >= 0 || errno == EINTR, name);
    if (written > 0) bytes = bytes.subspan(written);
  }
}

/// Where the symbolic links at the end of `path` lead, whether or not anything is there.
inline std::filesystem::path follow_links(std::filesystem::path path) {
  std::error_code error;
  for (int links = 0; links < 40; ++links) {
    if (!path.has_filename()) path = path.parent_path();  // "folder/"
    const std::filesystem::path next = std::filesystem::read_symlink(path, error);
    if (error) break;
    path = path.parent_path() / next;
  }
  return path;
}

/// A file or a folder that is being written, under a hidden name beside its target. Unless it is committed, it is
/// removed. Its writer holds a lock on it, so one without a lock was left by a killed process, and the next `Partial`
/// in that folder removes it.
class Partial {
 public:
  enum class Kind { file, folder };

  /// `name` is for messages, and `mode` is a file's.
  Partial(const std::filesystem::path& target, Kind kind, std::string name, mode_t mode = 0600)
      : name_(std::move(name)),
        target_(target.string()),
        parent_(target.has_parent_path() ? target.parent_path().string() : ".") {
    remove_abandoned();
    while (!create(kind, mode)) {
    }
  }
  Partial(const Partial&) = delete;
  Partial& operator=(const Partial&) = delete;
  ~Partial() {
    if (!committed_) remove(path_.c_str());
  }

  const Descriptor& descriptor() const { return descriptor_; }
  const std::string& name() const { return name_; }

  /// Puts it on the disk, then gives it the target's name.
  void commit() {
    check_written(::fsync(descriptor_.get()) == 0 || errno == EINVAL, name_);  // some systems cannot sync a folder
    check_written(std::rename(path_.c_str(), target_.c_str()) == 0, name_);
    committed_ = true;
    // This makes the new name survive a power cut. Not every file system can, and what was written is whole either way.
    const Descriptor parent(::open(parent_.c_str(), O_RDONLY | O_CLOEXEC));
    if (parent.is_open()) ::fsync(parent.get());
  }

 private:
  static constexpr std::string_view prefix = ".chaku-partial-";

  /// This follows no link. It allocates nothing with `new`, so it can run while a `bad_alloc` unwinds.
  static void remove(const char* name, int parent = AT_FDCWD) noexcept {
    if (::unlinkat(parent, name, 0) == 0) return;
    const int opened = ::openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (opened < 0) return;
    if (DIR* const folder = ::fdopendir(opened)) {
      while (const dirent* entry = ::readdir(folder)) {
        if (const std::string_view inner = entry->d_name; inner != "." && inner != "..") remove(entry->d_name, opened);
      }
      ::closedir(folder);
    } else {
      ::close(opened);
    }
    ::unlinkat(parent, name, AT_REMOVEDIR);
  }

  /// Whether `path` still names what `descriptor` has open: another writer may have renamed or removed it.
  static bool still_names(const std::string& path, const Descriptor& descriptor) {
    struct stat named {};
    struct stat opened {};
    return ::lstat(path.c_str(), &named) == 0 && ::fstat(descriptor.get(), &opened) == 0 &&
           named.st_ino == opened.st_ino;
  }

  void remove_abandoned() const {
    for (const std::string& name : list_folder(parent_)) {
      if (!name.starts_with(prefix)) continue;
      const std::string path = concat(parent_, "/", name);
      const Descriptor found(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
      if (found.is_open() && ::flock(found.get(), LOCK_EX | LOCK_NB) == 0 && still_names(path, found)) {
        remove(path.c_str());
      }
    }
  }

  /// Returns false if the name is taken, or if another writer took it for abandoned before it was locked.
  bool create(Kind kind, mode_t mode) {
    path_ = concat(parent_, "/", prefix, ::getpid(), "-", std::chrono::steady_clock::now().time_since_epoch().count());
    const bool is_folder = kind == Kind::folder;
    if (is_folder && ::mkdir(path_.c_str(), 0777) != 0) {
      check_written(errno == EEXIST, name_);
      return false;
    }
    descriptor_.reset(::open(path_.c_str(), O_CLOEXEC | (is_folder ? O_RDONLY : O_WRONLY | O_CREAT | O_EXCL), mode));
    if (!descriptor_.is_open()) {
      check_written(errno == (is_folder ? ENOENT : EEXIST), name_);
      return false;
    }
    // On a file system without locks this fails, and so does every attempt to take it for abandoned.
    if (::flock(descriptor_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
    return still_names(path_, descriptor_);
  }

  std::string name_;
  std::string target_;
  std::string parent_;
  std::string path_;
  Descriptor descriptor_;
  bool committed_ = false;
};

}  // namespace chaku::detail
