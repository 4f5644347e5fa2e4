#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "chaku/formats/hub_names.hpp"
#include "command/pull/repository.hpp"

namespace programs::command {

/// A repository's folder in the cache, laid out as huggingface_hub does it:
///
///   blobs/HASH               each file's contents
///   snapshots/COMMIT/PATH    links to those
///   refs/main                holds COMMIT
///   ../.locks/FOLDER/HASH.lock
class CacheEntry {
 public:
  /// Held until it is closed.
  using Lock = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  CacheEntry(chaku::hub::Name name, std::string commit);

  std::filesystem::path blob(const RemoteFile& file) const { return folder_ / "blobs" / file.hash; }

  /// Whether the file's contents are there, from any revision. It compares only the size.
  bool has(const RemoteFile& file) const;

  /// Where those contents are.
  std::filesystem::path path_of(const RemoteFile& file) const;

  /// The bytes of the file that no run has fetched yet.
  std::uint64_t bytes_left(const RemoteFile& file) const;

  /// Makes the folders. Before that, it throws if the disk has no room for this many bytes.
  void prepare(double bytes) const;

  /// Takes the lock that huggingface_hub holds while it fetches this file. Calls `on_wait` if it has to wait for that.
  Lock lock(const RemoteFile& file, const std::function<void()>& on_wait) const;

  /// Links each of the revision's files that the cache has into the snapshot, and then points `main` and the ref of
  /// `model`, which is its first file, to that. The repository's other models stay loadable.
  void publish(const std::map<std::string, RemoteFile>& files, const RemoteFile& model) const;

 private:
  std::filesystem::path link(const RemoteFile& file) const { return folder_ / "snapshots" / commit_ / file.path; }
  std::filesystem::path temporary() const;
  void keep_models_of_main() const;
  void write_ref(const std::string& name, const std::string& commit) const;

  chaku::hub::Name name_;
  std::filesystem::path folder_;
  std::string commit_;
};

}  // namespace programs::command
