#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "chaku/base/types.hpp"

namespace chaku {

class Model;
struct EngineOptions;
namespace detail {
class DiskCache;
class PrefixStore;
}  // namespace detail

/// The folder of a prefix cache on disk. Only a program that makes one from a name compiles that cache's code.
class CacheDir {
 public:
  CacheDir() = default;
  template <std::convertible_to<std::filesystem::path> Name, class Disk = detail::DiskCache>
  CacheDir(const Name& name) : open(Disk::open), path_(name) {}  // a folder needs <chaku/engine.hpp>

  bool empty() const { return path_.empty(); }
  const std::filesystem::path& path() const { return path_; }
  operator const std::filesystem::path&() const { return path_; }

  // For the engine.
  std::unique_ptr<detail::PrefixStore> (*open)(const Model&, const EngineOptions&) = nullptr;

 private:
  std::filesystem::path path_;
};

/// How an `Engine` is set up.
struct EngineOptions {
  /// For all that requests hold, and for the prefix cache, which fills what they leave. 0 for room for two sequences of
  /// the whole context, and at least 2 GiB, but no more than half the memory that is free.
  std::size_t cache_memory = 0;
  CacheType cache = CacheType::f16;
  int context = 0;            ///< the most tokens in a sequence; 0 for the model's. `cache_memory` may allow fewer.
  int chunk = 256;            ///< the most tokens of prompts in a pass; a new request may wait for one
  int max_running = 32;       ///< the most requests in a step
  int max_requests = 256;     ///< the most that are unfinished, running or not; see `Engine::submit`
  std::string chat_format{};  ///< a name, as for `ChatFormat`; empty for the model's own
  int checkpoints = 16;       ///< the most that a conversation keeps; see `Session::checkpoint`
  /// A folder that keeps prefixes for later engines too; empty for none. Engines of any models may share it.
  CacheDir cache_dir{};
  std::size_t cache_dir_size = std::size_t{10} << 30;  ///< the most that all their files take
};

/// An engine's state after its last step, and its totals since it began.
struct EngineStats {
  int running = 0;
  int waiting = 0;  ///< queued or paused
  std::size_t cache_bytes =
      0;                      ///< of `cache_memory`: pages, states, checkpoints, and the caches that are kept for later
  std::int64_t finished = 0;  ///< requests, with the cancelled and the failed
  std::int64_t cancelled = 0;
  std::int64_t failed = 0;
  std::int64_t pauses = 0;
  std::int64_t steps = 0;
  std::int64_t prompt_tokens = 0;  ///< of the requests that have begun
  std::int64_t cached_tokens = 0;  ///< those of them that did not have to be computed
  std::int64_t new_tokens = 0;
  // With a `cache_dir`:
  std::int64_t disk_read_tokens = 0;  ///< the positions that were read, and so not computed
  std::int64_t disk_written_bytes = 0;
  std::int64_t disk_errors = 0;  ///< writes that failed or found the disk full, and files that were damaged or gone
  std::size_t disk_bytes = 0;    ///< of `cache_dir_size`: all engines' files, as this one last saw them
  int disk_writes_waiting = 0;   ///< at 0, a kill loses nothing of the requests that have ended
};

}  // namespace chaku
