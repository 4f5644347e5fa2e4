#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "chaku/serve/engine_options.hpp"
#include "chaku/session/prefix_files.hpp"

namespace chaku::detail {

/// Writes sequences' caches to the folder, on a thread of its own, and keeps the folder within its limit. It writes
/// only the files that are missing, and marks the others as used.
///
/// What waits to be written is forks, which share their sessions' memory and count in the pool. The thread copies out
/// one layer's part of a file at a time, so `drop_newest` can take that memory back without waiting for the disk.
class DiskWriter {
 public:
  /// `format` must outlive it. Throws if the folder cannot be used.
  [[gnu::cold]] DiskWriter(const PrefixFormat& format, std::string folder, std::uint64_t limit)
      : format_(format), folder_(std::move(folder)), limit_(limit) {
    const CacheFolder opened(folder_, CacheFolder::Missing::create);
    opened.require_usable();
    used_ = opened.trim(limit_);
    try {
      thread_ = std::thread([this] { serve(); });
    } catch (const std::system_error& error) {
      fail(ErrorCode::system_limit, "the thread that writes the prefix cache cannot start: ", error.what());
    }
  }
  DiskWriter(const DiskWriter&) = delete;
  DiskWriter& operator=(const DiskWriter&) = delete;

  /// Writes what is queued first.
  ~DiskWriter() {
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
    }
    has_work_.notify_one();
    thread_.join();
  }

  /// Queues the whole blocks that a session has computed, and checkpoints at `positions`, where a hit may end.
  void save(const std::string& client, const Session& session, std::span<const int> positions) {
    const SessionCache& cache = session.states();
    int length = cache.size() / hit_block * hit_block;
    std::list<Job> added(1);
    Job& job = added.front();
    for (const int position : positions) {
      length = std::max(length, position);
      Snapshot& snapshot = job.checkpoints[position];
      if (cache.resume_point(position) != position) continue;
      SessionCache earlier = cache;
      earlier.truncate(position);
      if (earlier.size() != position) continue;
      snapshot = {job.fork(format_, earlier, position, false), {earlier.output().begin(), earlier.output().end()}};
    }
    if (length == 0) return;
    job.client = client;
    job.is_long = cache.is_long();
    job.tokens.assign(session.tokens().begin(), session.tokens().begin() + length);
    job.paged = job.fork(format_, cache, length, true);
    job.bytes += length * sizeof(Token);
    {
      const std::lock_guard lock(mutex_);
      if (jobs_.size() >= most_jobs) return;
      queued_bytes_ += job.bytes;
      jobs_.splice(jobs_.end(), added);
    }
    has_work_.notify_one();
  }

  // The next three are as for `PrefixStore`.
  std::size_t bytes() const { return queued_bytes_; }

  bool will_finish_soon() const {
    const std::lock_guard lock(mutex_);
    return !jobs_.empty() && std::chrono::steady_clock::now() - jobs_.front().queued < std::chrono::seconds(5);
  }

  bool drop_newest() {
    const std::lock_guard lock(mutex_);
    for (auto job = jobs_.rbegin(); job != jobs_.rend(); ++job) {
      if (release(*job)) return true;
    }
    return false;
  }

  void report(EngineStats& stats) const {
    const std::lock_guard lock(mutex_);
    stats.disk_writes_waiting = static_cast<int>(jobs_.size());
    stats.disk_bytes = used_;
    stats.disk_written_bytes = written_;
    stats.disk_errors += errors_;
  }

 private:
  /// A sequence's later save covers its earlier ones, so little is lost beyond this.
  static constexpr std::size_t most_jobs = 128;

  struct Job {
    std::string client;
    bool is_long = false;
    std::vector<Token> tokens;
    LayerStates paged;                    // empty once it is released
    std::map<int, Snapshot> checkpoints;  // by position; with no states if the session could not go back there
    std::size_t bytes = 0;
    std::chrono::steady_clock::time_point queued = std::chrono::steady_clock::now();

    LayerStates fork(const PrefixFormat& format, const SessionCache& cache, int length, bool is_paged) {
      LayerStates states(cache.layers());
      for (const StoredState& stored : format.states()) {
        if (stored.is_paged != is_paged) continue;
        const auto& state = states[stored.layer] = cache.state(stored.layer)->fork();
        state->truncate(length);
        bytes += state->table_bytes();
      }
      return states;
    }
  };

  bool release(Job& job) {
    queued_bytes_ -= std::exchange(job.bytes, 0);
    job.checkpoints.clear();
    return !std::exchange(job.paged, {}).empty();
  }

  void serve() noexcept {
    CacheFolder::survive_size_limit();
    std::unique_lock lock(mutex_);
    while (true) {
      has_work_.wait(lock, [&] { return is_stopping_ || !jobs_.empty(); });
      if (jobs_.empty()) return;
      Job& job = jobs_.front();
      const bool is_last = jobs_.size() == 1;
      lock.unlock();
      try {
        write(job, is_last);
      } catch (...) {  // the next save tries again
        ++errors_;
      }
      lock.lock();
      release(job);
      jobs_.pop_front();
    }
  }

  /// In order of position, so that what there is at any time is of use.
  std::vector<PrefixFile> files_of(const Job& job) const {
    std::vector<int> positions;
    {
      const std::lock_guard lock(mutex_);
      for (const auto& checkpoint : job.checkpoints) positions.push_back(checkpoint.first);
    }
    PrefixChain chain = format_.chain(job.client, job.is_long, job.tokens);
    std::vector<PrefixFile> files;
    auto next = positions.begin();
    for (int end = hit_block;; end += hit_block) {
      while (next != positions.end() && *next < end) files.push_back(chain.checkpoint(*next++));
      if (end > std::ssize(job.tokens)) return files;
      files.push_back(chain.block(end));
    }
  }

  void write(const Job& job, bool is_last) {
    const CacheFolder folder(folder_, CacheFolder::Missing::create);
    const timespec now = CacheFolder::now();
    std::set<std::string> own;
    std::vector<PrefixFile> missing;
    for (const PrefixFile& file : files_of(job)) {
      if (!folder.mark_used(*own.insert(file.name()).first, now)) missing.push_back(file);
    }
    for (const PrefixFile& file : missing) {
      const std::uint64_t size = size_of(job, file);
      if (size == 0 || size > limit_) continue;
      if (!make_room(folder, size, own)) break;
      write(job, file, folder, now);
    }
    // Other engines' files show only in a listing.
    if (unlisted_ > (is_last ? 0 : limit_ / 64) || used_ > folder.limit_now(limit_, used_)) {
      used_ = folder.trim(limit_);
      unlisted_ = 0;
    }
  }

  /// Evicts other files than `own` until `size` bytes more fit. Returns false if they cannot.
  bool make_room(const CacheFolder& folder, std::uint64_t size, const std::set<std::string>& own) {
    const auto fits = [&] { return used_ + size <= folder.limit_now(limit_, used_); };
    if (fits()) return true;
    used_ = folder.trim(limit_, size, own);
    if (fits()) return true;
    if (used_ + size <= limit_) ++errors_;  // it is the disk that is full
    return false;
  }

  /// About what a file will take; 0 if the job cannot write it.
  std::uint64_t size_of(const Job& job, const PrefixFile& file) const {
    const std::lock_guard lock(mutex_);
    if (job.paged.empty() || (file.is_checkpoint && job.checkpoints.at(file.end).states.empty())) return 0;
    std::uint64_t size = 1;
    for (const StoredState& stored : format_.states()) {
      if (stored.is_paged) {
        const std::size_t record = stored.pages(*job.paged[stored.layer]).page_bytes() + sizeof(std::uint64_t);
        size += record * (stored.end_page(file) - stored.first_page(file));
      } else if (file.is_checkpoint) {
        size += job.checkpoints.at(file.end).states[stored.layer]->bytes_at(file.end);
      }
    }
    return CacheFolder::disk_bytes(size);
  }

  void write(const Job& job, const PrefixFile& file, const CacheFolder& folder, timespec now) {
    CacheFolder::Output output(folder, file.name());
    PrefixWriter records(file);
    std::uint64_t size = 0;
    for (std::size_t part = 0; part <= format_.states().size(); ++part) {
      if (!copy_part(job, file, part, records)) return;
      output.write(std::as_bytes(std::span(records.unwritten)));
      size += records.unwritten.size();
      records.unwritten.clear();
    }
    output.commit(now);
    written_ += static_cast<std::int64_t>(size);
    used_ += CacheFolder::disk_bytes(size);
    unlisted_ += CacheFolder::disk_bytes(size);
  }

  /// The parts are each state's records, and then the output. Returns false if the job has been dropped.
  bool copy_part(const Job& job, const PrefixFile& file, std::size_t part, StateWriter& records) const {
    const std::lock_guard lock(mutex_);
    if (job.paged.empty()) return false;
    const Snapshot* const snapshot = file.is_checkpoint ? &job.checkpoints.at(file.end) : nullptr;
    if (part == format_.states().size()) {
      if (snapshot != nullptr) PrefixFormat::write_output(records, snapshot->output);
    } else if (const StoredState& stored = format_.states()[part]; stored.is_paged) {
      const KvPages& pages = stored.pages(*job.paged[stored.layer]);
      for (int page = stored.first_page(file); page < stored.end_page(file); ++page) records.write(pages.page(page));
    } else if (snapshot != nullptr) {
      stored.own(*snapshot->states[stored.layer]).save(records, stored.own_size(file.end));
    }
    return true;
  }

  const PrefixFormat& format_;
  const std::string folder_;
  const std::uint64_t limit_;
  std::atomic<std::uint64_t> used_ = 0;  // as last listed, with what has been written since
  std::uint64_t unlisted_ = 0;           // written since a save last ended with a listing
  std::atomic<std::int64_t> written_ = 0;
  std::atomic<std::int64_t> errors_ = 0;
  std::atomic<std::size_t> queued_bytes_ = 0;

  mutable std::mutex mutex_;  // guards the next two, and the jobs' states. Nobody holds it in a call to the disk.
  std::list<Job> jobs_;       // the first is in hand
  bool is_stopping_ = false;
  std::condition_variable has_work_;
  std::thread thread_;
};

}  // namespace chaku::detail
