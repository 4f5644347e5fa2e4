#pragma once

#include <filesystem>
#include <string>

namespace programs {

/// Keeps other programs from chatting on a session file while this object lives; each would save over the other's
/// turns. A save replaces the file itself, so the lock is on a hidden file beside it. It ends with the process.
class SessionLock {
 public:
  /// Throws if another process holds the lock.
  explicit SessionLock(const std::string& session);
  SessionLock(const SessionLock&) = delete;
  SessionLock& operator=(const SessionLock&) = delete;
  ~SessionLock();

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace programs
