#include "command/pull/cache_entry.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>
#include <utility>

#include "chaku/formats/hub_cache.hpp"
#include "command/byte_size.hpp"
#include "command/pull/partial_blob.hpp"
#include "common/strings.hpp"

namespace programs::command {
namespace {

namespace fs = std::filesystem;

bool has_size(const fs::path& path, std::uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

std::string first_word_in(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

}  // namespace

CacheEntry::CacheEntry(const chaku::hub::Name& name, std::string commit)
    : folder_(fs::absolute(chaku::hub::folder_of(name))), commit_(std::move(commit)) {}

// Where it may not make links, huggingface_hub puts the contents in the snapshot.
bool CacheEntry::has(const RemoteFile& file) const {
  return has_size(link(file), file.size) || (!file.hash.empty() && has_size(blob(file), file.size));
}

std::uint64_t CacheEntry::bytes_left(const RemoteFile& file) const {
  std::error_code error;
  const std::uint64_t fetched = fs::file_size(PartialBlob::path_for(blob(file)), error);
  return error || fetched > file.size ? file.size : file.size - fetched;
}

void CacheEntry::prepare(double bytes) const {
  fs::path existing = folder_ / "blobs";
  while (!fs::exists(existing)) existing = existing.parent_path();
  const auto free = static_cast<double>(fs::space(existing).available);
  require(bytes <= free, "the download needs ", byte_size(bytes), ", and the disk of ", existing.string(), " has ",
          byte_size(free), " free. Make room, or set HF_HUB_CACHE to a folder on another disk");
  for (const char* name : {"blobs", "snapshots"}) {
    std::error_code error;
    fs::create_directories(folder_ / name, error);
    require(!error, folder_.string(), " cannot be made: ", error.message(),
            ". Set HF_HUB_CACHE to a folder of your own");
  }
  if (const fs::path tag = folder_.parent_path() / "CACHEDIR.TAG"; !fs::exists(tag)) {
    std::ofstream(tag) << "Signature: 8a477f597d28d172789f06886806bc55\n# Backup tools may skip this cache.\n";
  }
}

CacheEntry::Lock CacheEntry::lock(const RemoteFile& file, const std::function<void()>& on_wait) const {
  const fs::path path = folder_.parent_path() / ".locks" / folder_.filename() / (file.hash + ".lock");
  const auto check = [&](bool succeeded) {
    const int error = errno;
    if (!succeeded) throw std::system_error(error, std::generic_category(), path.string() + " cannot be locked");
  };
  fs::create_directories(path.parent_path());
  while (true) {
    Lock lock(std::fopen(path.c_str(), "a"), std::fclose);
    check(lock != nullptr);
    const int descriptor = fileno(lock.get());
    fchmod(descriptor, 0664);  // for a cache that a group shares; it fails if the file is another user's
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
      check(errno == EWOULDBLOCK);
      on_wait();
      check(flock(descriptor, LOCK_EX) == 0);
    }
    struct stat status {};
    check(fstat(descriptor, &status) == 0);
    if (status.st_nlink > 0) return lock;  // some versions of Python's filelock remove the file as they release it
  }
}

// Each link and ref gets its name by a rename, so that a reader or another writer never meets half of one.
void CacheEntry::publish(const std::vector<RemoteFile>& files) const {
  for (const RemoteFile& file : files) {
    const fs::path path = link(file);
    if (has_size(path, file.size)) continue;
    fs::create_directories(path.parent_path());
    const fs::path made = temporary();
    fs::create_symlink(blob(file).lexically_relative(path.parent_path()), made);
    fs::rename(made, path);
  }
  write_ref(concat(chaku::hub::pulled_refs, files.front().path));
  write_ref("main");
}

fs::path CacheEntry::temporary() const { return folder_ / concat(".chaku-", std::random_device()(), ".tmp"); }

void CacheEntry::write_ref(const std::string& name) const {
  const fs::path path = folder_ / "refs" / name;
  if (first_word_in(path) == commit_) return;
  fs::create_directories(path.parent_path());
  const fs::path made = temporary();
  require(static_cast<bool>(std::ofstream(made) << commit_ << std::flush), path.string(), " cannot be written");
  fs::rename(made, path);
}

}  // namespace programs::command
