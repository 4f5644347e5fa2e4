#include "common/session_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "common/strings.hpp"

namespace programs {

SessionLock::SessionLock(const std::string& session) : path_(session) {
  std::error_code error;
  for (int links = 0; links < 40 && std::filesystem::is_symlink(path_, error); ++links) {
    path_ = path_.parent_path() / std::filesystem::read_symlink(path_);
  }
  path_.replace_filename("." + path_.filename().string() + ".lock");
  for (struct stat status{}; status.st_nlink == 0;) {  // the last holder may remove the file just as this locks it
    if (descriptor_ >= 0) close(descriptor_);
    descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), session + " cannot be written");
    const bool is_held = flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    require(!is_held, session, " is in use by another chat. Leave that one first, or name another file");
    if (fstat(descriptor_, &status) != 0) break;
  }
}

SessionLock::~SessionLock() {
  unlink(path_.c_str());
  close(descriptor_);
}

}  // namespace programs
