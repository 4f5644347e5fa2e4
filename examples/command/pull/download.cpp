#include "command/pull/download.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <string>
#include <thread>
#include <utility>

#include "command/byte_size.hpp"
#include "command/pull/partial_blob.hpp"
#include "common/hub_variables.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs::command {
namespace {

/// The hub serves no file of over 50 GB in one answer.
constexpr std::uint64_t max_request_bytes = std::uint64_t{1} << 30;

/// One bar for all the files.
class DownloadProgress {
 public:
  explicit DownloadProgress(double total) : total_(total) {}

  /// `size` bytes of the current file are there, of which `received` have just come.
  void update(std::uint64_t size, std::size_t received) {
    received_ += static_cast<double>(received);
    const double done = finished_ + static_cast<double>(size);
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    if (is_hidden_ || (seconds < next_draw_ && done < total_)) return;
    next_draw_ = seconds + 0.2;
    std::string note = concat(' ', byte_size(done));
    if (seconds >= 1 && received_ > 0) {
      const double speed = received_ / seconds;
      const double left = (total_ - done) / speed;
      note += concat(", ", byte_size(speed), "/s, ", fixed(std::ceil(left < 100 ? left : left / 60), 0),
                     left < 100 ? " s left" : " min left");
    }
    bar_.show(done / total_, note);
  }

  void finish_file(std::uint64_t size) { finished_ += static_cast<double>(size); }

  void say(const std::string& line) {
    bar_.hide();
    report(line);
  }

 private:
  ProgressBar bar_{"pulling", ProgressBar::or_lines};
  bool is_hidden_ = is_switched_on({"HF_HUB_DISABLE_PROGRESS_BARS"});
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double total_;
  double finished_ = 0;
  double received_ = 0;
  double next_draw_ = 0;  // in seconds from the start
};

void request_more(Repository& repository, const RemoteFile& file, PartialBlob& partial, DownloadProgress& progress) {
  const std::uint64_t end = std::min(file.size, partial.size() + max_request_bytes);
  repository.read(file, partial.size(), end, [&](std::uint64_t offset, std::string_view piece) {
    if (offset < partial.size()) partial.clear();
    if (piece.size() > file.size - partial.size()) {
      partial.clear();
      throw std::runtime_error(concat(file.path, " is longer than the ", file.size, " bytes that the hub lists"));
    }
    partial.append(piece);
    progress.update(partial.size(), piece.size());
  });
  if (partial.size() < end) throw Unreachable("the server's answer ended early");
}

void fetch_rest(Repository& repository, const RemoteFile& file, PartialBlob& partial, DownloadProgress& progress) {
  std::uint64_t furthest = partial.size();
  for (int failures = 0; partial.size() < file.size;) {
    try {
      request_more(repository, file, partial, progress);
    } catch (const Unreachable& error) {
      failures = partial.size() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, partial.size());
      if (failures == max_tries) throw;
      progress.say(concat(file.path, ": ", error.what(), ". Trying again"));
      std::this_thread::sleep_for(std::chrono::seconds(failures));
    }
  }
}

void fetch_blob(Repository& repository, const CacheEntry& cache, const RemoteFile& file, DownloadProgress& progress) {
  const CacheEntry::Lock lock =
      cache.lock(file, [&] { progress.say(concat("Waiting for another process that is fetching ", file.path)); });
  if (cache.has(file)) return;
  PartialBlob partial(cache.blob(file), file);
  bool is_resumed = partial.size() > 0;
  while (true) {
    fetch_rest(repository, file, partial, progress);
    if (partial.finish()) return;
    require(std::exchange(is_resumed, false), file.path, " arrived with the wrong checksum, and was removed. ",
            "Try again; if that fails too, a proxy or a mirror is changing it");
    progress.say(concat("What an earlier download left of ", file.path, " is damaged. Fetching all of it"));
  }
}

}  // namespace

void download(Repository& repository, const CacheEntry& cache, const std::vector<RemoteFile>& files) {
  repository.check_access(files.front());
  double total = 0;
  double left = 0;
  for (const RemoteFile& file : files) {
    require(!file.hash.empty(), "the hub gives no sound checksum for ", file.path);
    total += static_cast<double>(file.size);
    left += static_cast<double>(cache.bytes_left(file));
  }
  cache.prepare(left);
  report(concat("Pulling ", files.size(), files.size() == 1 ? " file of " : " files of ", repository.id(), ": ",
                byte_size(total), left < total ? concat(", of which ", byte_size(left), " are left") : ""));
  DownloadProgress progress(total);
  for (const RemoteFile& file : files) {
    fetch_blob(repository, cache, file, progress);
    progress.finish_file(file.size);
  }
}

}  // namespace programs::command
