#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>

#include "chaku/serve/disk_load.hpp"
#include "chaku/serve/disk_plan.hpp"
#include "chaku/serve/disk_writer.hpp"

namespace chaku::detail {

/// An engine's prefix cache on disk.
class DiskCache final : public PrefixStore {
 public:
  /// Throws if the folder cannot be used.
  [[gnu::cold]] DiskCache(const Model& model, const EngineOptions& options)
      : files_{{model, options.cache}, folder_in(options)},
        writer_(files_.format, files_.folder, options.cache_dir_size) {}

  static std::unique_ptr<PrefixStore> open(const Model& model, const EngineOptions& options) {
    return std::make_unique<DiskCache>(model, options);
  }

  StoredHit find(const std::string& client, const Session& session) const override {
    return files_.find(client, session.states().is_long(), session.tokens());
  }
  std::unique_ptr<PrefixLoad> load(const std::string& client, const Session& session, const StoredHit& hit) override {
    return std::make_unique<DiskLoad>(files_, client, session, hit);
  }

  void save(const std::string& client, const Session& session, SaveSchedule& schedule, bool is_done) override {
    if (!is_done && !is_save_due(schedule, session.computed())) return;
    schedule.saved = session.computed();
    writer_.save(client, session, checkpoints_to_save(schedule, session, is_done));
  }
  std::size_t queued_bytes() const override { return writer_.bytes(); }
  bool will_finish_soon() const override { return writer_.will_finish_soon(); }
  bool drop_newest_save() override { return writer_.drop_newest(); }

  void report(EngineStats& stats) const override {
    stats.disk_errors = files_.read_errors;
    writer_.report(stats);
  }

 private:
  /// The process may change its working folder.
  static std::string folder_in(const EngineOptions& options) {
    require(options.cache_dir_size > 0, "the size of the cache folder must be at least 1 byte");
    std::error_code error;
    const std::filesystem::path whole = std::filesystem::absolute(options.cache_dir.path(), error);
    return error ? options.cache_dir.path().string() : whole.string();
  }

  DiskFiles files_;
  DiskWriter writer_;
};

}  // namespace chaku::detail

namespace chaku {

/// Creates an engine's `cache_dir`, or throws as that engine would, but before any model is loaded.
[[gnu::cold]] inline void check_cache_dir(const std::filesystem::path& folder) {
  detail::CacheFolder(folder.string(), detail::CacheFolder::Missing::create).require_usable();
}

}  // namespace chaku
