#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "chaku/serve/disk_writer.hpp"

namespace chaku::detail {

/// What the disk had of a prompt, when it was looked for.
struct DiskHit {
  int length = 0;              ///< where a session can resume
  bool is_checkpoint = false;  ///< else a block ends there
  int shared = 0;              ///< the whole blocks that it has, which may be more
  bool is_long = false;        ///< as for `SessionCache`
};

/// An engine's prefix cache on disk. A file is found by a hash of all the tokens up to its end, and files end only
/// where `PrefixQuery` lets a hit end. So the disk shows a client no more than memory does. Any thread may use it.
class DiskCache {
 public:
  /// Throws if the folder cannot be used.
  [[gnu::cold]] DiskCache(const Model& model, const EngineOptions& options)
      : format_(model, options.cache), folder_(folder_in(options)), writer_(format_, folder_, options.cache_dir_size) {}

  const PrefixFormat& format() const { return format_; }
  DiskWriter& writer() { return writer_; }
  CacheFolder open() const { return {folder_, CacheFolder::Missing::leave}; }

  /// The longest hit within `tokens`. It reads no file, but may wait for the disk.
  DiskHit find(std::string_view client, bool is_long, std::span<const Token> tokens) const {
    const CacheFolder folder = open();
    PrefixChain chain = format_.chain(client, is_long, tokens);
    const auto size = static_cast<int>(tokens.size());
    int shared = 0;
    while (shared + hit_block <= size && folder.has(chain.block(shared + hit_block).name())) shared += hit_block;
    const int least = format_.needs_checkpoints() ? 0 : shared;
    for (int end = std::min(size, shared + hit_block - 1); end >= std::max(least, 1); --end) {
      if (folder.has(chain.checkpoint(end).name())) return {end, true, shared, is_long};
    }
    return {least, false, shared, is_long};
  }

  void count_read_error() { ++read_errors_; }

  /// Fills in all that is about the disk, but for the tokens.
  void report(EngineStats& stats) const {
    stats.disk_errors = read_errors_;
    writer_.report(stats);
  }

 private:
  /// The process may change its working folder.
  static std::string folder_in(const EngineOptions& options) {
    require(options.cache_dir_size > 0, "the size of the cache folder must be at least 1 byte");
    std::error_code error;
    const std::filesystem::path whole = std::filesystem::absolute(options.cache_dir, error);
    return error ? options.cache_dir.string() : whole.string();
  }

  const PrefixFormat format_;
  const std::string folder_;
  std::atomic<std::int64_t> read_errors_ = 0;
  DiskWriter writer_;
};

}  // namespace chaku::detail

namespace chaku {

/// Creates an engine's `cache_dir`, or throws as that engine would, but before any model is loaded.
[[gnu::cold]] inline void check_cache_dir(const std::filesystem::path& folder) {
  detail::CacheFolder(folder.string(), detail::CacheFolder::Missing::create).require_usable();
}

}  // namespace chaku
