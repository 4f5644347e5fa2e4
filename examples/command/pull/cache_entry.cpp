#include "command/pull/cache_entry.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <random>
#include <set>
#include <system_error>
#include <utility>

#include "chaku/formats/hub_cache.hpp"
#include "command/byte_size.hpp"
#include "command/cached_models.hpp"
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

CacheEntry::CacheEntry(chaku::hub::Name name, std::string commit)
    : name_(std::move(name)), folder_(fs::absolute(chaku::hub::folder_of(name_))), commit_(std::move(commit)) {}

bool CacheEntry::has(const RemoteFile& file) const { return has_size(path_of(file), file.size); }

// Where it may not make links, huggingface_hub puts the contents in the snapshot.
fs::path CacheEntry::path_of(const RemoteFile& file) const {
  return file.hash.empty() || has_size(link(file), file.size) ? link(file) : blob(file);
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
void CacheEntry::publish(const std::map<std::string, RemoteFile>& files, const RemoteFile& model) const {
  for (const auto& [name, file] : files) {
    const fs::path path = link(file);
    if (has_size(path, file.size) || !has(file)) continue;
    fs::create_directories(path.parent_path());
    const fs::path made = temporary();
    fs::create_symlink(blob(file).lexically_relative(path.parent_path()), made);
    fs::rename(made, path);
  }
  keep_models_of_main();
  write_ref(concat(chaku::hub::pulled_refs, model.path), commit_);
  write_ref("main", commit_);
}

// A model that another tool fetched has no ref but `main`. It gets its own if the new snapshot lacks a part of it.
void CacheEntry::keep_models_of_main() const {
  const std::string old = first_word_in(folder_ / "refs/main");
  const std::vector<fs::path> snapshots = chaku::hub::snapshots_of(name_);
  if (old == commit_ || snapshots.empty() || snapshots.front().filename() != old) return;
  const auto is_lost = [&](const std::string& file) {
    const std::set<fs::path> kinds{".gguf", ".safetensors", ".json", ".jinja"};
    return kinds.contains(fs::path(file).extension()) && !fs::exists(folder_ / "snapshots" / commit_ / file);
  };
  for (const CachedModel& model : models_loaded_from(name_, snapshots.front())) {
    if (std::ranges::none_of(model.files, is_lost)) continue;
    const std::string ref = concat(chaku::hub::pulled_refs, model.files.front());
    write_ref(ref, old);
    // The times of the refs give the order of the snapshots.
    std::error_code ignored;
    fs::last_write_time(folder_ / "refs" / ref, fs::last_write_time(folder_ / "refs/main"), ignored);
  }
}

fs::path CacheEntry::temporary() const { return folder_ / concat(".chaku-", std::random_device()(), ".tmp"); }

void CacheEntry::write_ref(const std::string& name, const std::string& commit) const {
  const fs::path path = folder_ / "refs" / name;
  if (first_word_in(path) == commit) return;
  fs::create_directories(path.parent_path());
  const fs::path made = temporary();
  require(static_cast<bool>(std::ofstream(made) << commit << std::flush), path.string(), " cannot be written");
  fs::rename(made, path);
}

}  // namespace programs::command
