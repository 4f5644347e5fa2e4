#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>

#include "chaku/base/types.hpp"
#include "chaku/os/partial.hpp"

namespace chaku::detail {

/// A private folder of files that can all be made again, which any number of processes may share. It has no index and
/// no lock: a file's name says what it holds, and its modification time when it was last used. Nothing is synced, so
/// readers must check what they read.
///
/// It may be removed at any time, so open it anew for each piece of work. If it cannot be opened, it has no files.
class CacheFolder {
 public:
  enum class Missing { create, leave };

  /// It lies within `parent`, which may hold other things and keeps its permissions.
  [[gnu::cold]] CacheFolder(const std::string& parent, Missing missing) : path_(parent + "/chaku-prefixes") {
    if (missing == Missing::create) create();
    if (error_ == 0 && !open()) error_ = errno;
  }

  /// Throws `bad_file` unless files can be written, now or once the disk has room.
  [[gnu::cold]] void require_usable() const {
    if (error_ == 0 || error_ == ENOSPC || error_ == EDQUOT) return;
    fail(ErrorCode::bad_file, "the cache folder ", path_, " cannot be used: ", std::generic_category().message(error_),
         ". It must be a folder of this user's, and not a link");
  }

  /// Of files that were used at one time, those of a greater `position` are removed first.
  static std::string name_of(std::span<const std::byte, 32> key, int position) {
    std::string name;
    for (const std::byte byte : key) {
      for (const int shift : {4, 0}) name += digits[std::to_integer<int>(byte) >> shift & 15];
    }
    return name + '-' + std::to_string(position);
  }

  /// What a file of this size counts for.
  static std::uint64_t disk_bytes(std::uint64_t size) { return round_up<std::uint64_t>(size, 4096); }

  static timespec now() {
    timespec time{};
    ::clock_gettime(CLOCK_REALTIME, &time);
    return time;
  }

  bool has(const std::string& name) const { return ::faccessat(folder_.get(), name.c_str(), F_OK, 0) == 0; }
  /// Returns false if there is no such file.
  bool mark_used(const std::string& name, timespec time) const {
    return ::utimensat(folder_.get(), name.c_str(), std::array{time, time}.data(), AT_SYMLINK_NOFOLLOW) == 0;
  }
  bool remove(const std::string& name) const { return ::unlinkat(folder_.get(), name.c_str(), 0) == 0; }

  /// The most that files which now take `used` bytes may take: `limit`, or what leaves a margin of the disk free.
  std::uint64_t limit_now(std::uint64_t limit, std::uint64_t used) const {
    struct statvfs disk {};
    if (::fstatvfs(folder_.get(), &disk) != 0 || disk.f_blocks == 0) return limit;  // some give no size
    const std::uint64_t block = disk.f_frsize;
    const std::uint64_t margin = std::min(disk.f_blocks * block / 20, std::uint64_t{1} << 30);
    const std::uint64_t all = used + disk.f_bavail * block;
    return std::min(limit, all - std::min(all, margin));
  }

  /// Removes what killed writers left, and then the least recently used files that are not `kept`, until the rest and
  /// `wanted` bytes more are within `limit_now`. Returns the rest's size. Files with other names than ours are neither
  /// removed nor counted.
  [[gnu::cold]] std::uint64_t trim(std::uint64_t limit, std::uint64_t wanted = 0,
                                   const std::set<std::string>& kept = {}) const {
    std::multimap<std::tuple<std::int64_t, std::int64_t, int>, std::pair<std::string, std::uint64_t>> by_age;
    std::uint64_t total = 0;
    for (const std::string& name : list_folder(path_)) {
      const int position = position_in(std::string_view(name).substr(0, name.find(partial_mark)));
      struct stat file {};
      if (position < 0 || ::fstatat(folder_.get(), name.c_str(), &file, AT_SYMLINK_NOFOLLOW) != 0) continue;
      const bool is_partial = name.find(partial_mark) != std::string::npos;
      if (!S_ISREG(file.st_mode) || (is_partial && is_abandoned(name) && remove(name))) continue;
      total += disk_bytes(file.st_size);
      if (is_partial || kept.contains(name)) continue;
#ifdef __APPLE__
      const timespec used = file.st_mtimespec;
#else
      const timespec used = file.st_mtim;
#endif
      by_age.insert({{used.tv_sec, used.tv_nsec, -position}, {name, disk_bytes(file.st_size)}});
    }
    limit = limit_now(limit, total);
    if (wanted > 0) wanted += limit / 64;  // and for the next files, as listing the folder takes time
    for (auto oldest = by_age.begin(); oldest != by_age.end() && total + wanted > limit; ++oldest) {
      if (remove(oldest->second.first) || errno == ENOENT) total -= oldest->second.second;
    }
    return total;
  }

  /// Reads a file from its start.
  class Input {
   public:
    Input(const CacheFolder& folder, const std::string& name) : file_(folder.open_to_read(name)) {
#ifdef POSIX_FADV_WILLNEED
      ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_WILLNEED);
#endif
    }

    /// Fills both. Returns false if the file is missing, unreadable or too short.
    bool read(std::span<std::byte> first, std::span<std::byte> second) const {
      while (!first.empty() || !second.empty()) {
        const std::array parts{iovec{first.data(), first.size()}, iovec{second.data(), second.size()}};
        const auto got = ::readv(file_.get(), parts.data(), parts.size());
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return false;
        const std::size_t in_first = std::min<std::size_t>(got, first.size());
        first = first.subspan(in_first);
        second = second.subspan(got - in_first);
      }
      return true;
    }

   private:
    Descriptor file_;
  };

  /// A file that appears whole or not at all. Until then it has another name, and its writer holds a lock on it.
  /// `AtomicFile` would wait for the disk twice, and list the folder, for each of thousands of files.
  class Output {
   public:
    Output(const CacheFolder& folder, std::string name)
        : folder_(folder),
          name_(std::move(name)),
          partial_(concat(name_, partial_mark, ::getpid(), "-",
                          std::chrono::steady_clock::now().time_since_epoch().count())),
          file_(::openat(folder.folder_.get(), partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) {
      check_written(file_.is_open(), name_);
      ::flock(file_.get(), LOCK_EX | LOCK_NB);  // if another has just taken it for abandoned, `commit` fails
      ::fchmod(file_.get(), 0600);              // whatever the umask
    }
    Output(const Output&) = delete;
    Output& operator=(const Output&) = delete;
    ~Output() { folder_.remove(partial_); }

    void write(std::span<const std::byte> bytes) { write_all(file_, bytes, name_); }
    void commit(timespec used) {
      const int folder = folder_.folder_.get();
      folder_.mark_used(partial_, used);
      check_written(::renameat(folder, partial_.c_str(), folder, name_.c_str()) == 0, name_);
    }

   private:
    const CacheFolder& folder_;
    std::string name_;
    std::string partial_;
    Descriptor file_;
  };

  /// On the calling thread, a write beyond `ulimit -f` then fails, and does not end the process.
  static void survive_size_limit() {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  }

 private:
  static constexpr std::string_view digits = "0123456789abcdef";
  static constexpr std::string_view partial_mark = ".partial-";

  /// -1 unless `name_of` could have given the name.
  static int position_in(std::string_view name) {
    int position = -1;
    if (name.find_first_not_of(digits) != 64 || name[64] != '-') return -1;
    const char* const end = name.data() + name.size();
    return std::from_chars(name.data() + 65, end, position).ptr == end ? position : -1;
  }

  /// With the folders that lead to it.
  void create() {
    for (std::size_t end = 0; end != std::string::npos && error_ == 0;) {
      end = path_.find('/', end + 1);
      const std::string folder = path_.substr(0, end);
      if (::access(folder.c_str(), F_OK) == 0) continue;
      const bool is_made = ::mkdir(folder.c_str(), 0700) == 0 && ::chmod(folder.c_str(), 0700) == 0;
      if (!is_made && errno != EEXIST) error_ = errno;
    }
  }

  /// Whoever else could write there could choose the model's answers.
  bool open() {
    folder_.reset(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat status {};
    if (!folder_.is_open()) return false;
    errno = EPERM;
    if (::fstat(folder_.get(), &status) != 0 || status.st_uid != ::geteuid() ||
        ((status.st_mode & 077) != 0 && ::fchmod(folder_.get(), 0700) != 0)) {
      folder_.reset(-1);
      return false;
    }
    return ::faccessat(folder_.get(), ".", W_OK | X_OK, 0) == 0;
  }

  int open_to_read(const std::string& name) const {
    return ::openat(folder_.get(), name.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  }

  bool is_abandoned(const std::string& name) const {
    const Descriptor file(open_to_read(name));
    return file.is_open() && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0;
  }

  std::string path_;
  Descriptor folder_;
  int error_ = 0;
};

}  // namespace chaku::detail
