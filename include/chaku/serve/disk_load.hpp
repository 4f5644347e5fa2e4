#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "chaku/serve/prefix_store.hpp"
#include "chaku/session/prefix_files.hpp"

namespace chaku::detail {

/// A model's files in a folder. Each is found by a hash of all the tokens up to its end, and they end only where
/// `PrefixQuery` lets a hit end. So the disk shows a client no more than memory does. Any thread may use it.
struct DiskFiles {
  const PrefixFormat format;
  const std::string folder;
  std::atomic<std::int64_t> read_errors = 0;

  CacheFolder open() const { return {folder, CacheFolder::Missing::leave}; }

  /// The longest hit within `tokens`. It reads no file.
  StoredHit find(std::string_view client, bool is_long, std::span<const Token> tokens) const {
    const CacheFolder opened = open();
    PrefixChain chain = format.chain(client, is_long, tokens);
    const auto size = static_cast<int>(tokens.size());
    int shared = 0;
    while (shared + hit_block <= size && opened.has(chain.block(shared + hit_block).name())) shared += hit_block;
    const int least = format.needs_checkpoints() ? 0 : shared;
    for (int end = std::min(size, shared + hit_block - 1); end >= std::max(least, 1); --end) {
      if (opened.has(chain.checkpoint(end).name())) return {end, true, shared, is_long};
    }
    return {least, false, shared, is_long};
  }
};

/// Reads a hit from the disk on threads of its own. Files go straight into the cache's pages.
class DiskLoad final : public PrefixLoad {
 public:
  /// It shares the pages that `session` has, up to their last whole block, and reads the rest. `disk` must outlive it.
  DiskLoad(DiskFiles& disk, std::string client, const Session& session, const StoredHit& hit)
      : disk_(disk),
        client_(std::move(client)),
        tokens_(session.tokens().begin(), session.tokens().begin() + hit.length),
        hit_(hit),
        begin_(session.computed() / hit_block * hit_block),
        most_threads_(std::clamp(session.model().runtime().threads(), 2, 8)),
        empty_(session.states()),
        good_until_(hit.length) {
    empty_.cut(0);
    loaded_.states.resize(empty_.layers());
    for (const StoredState& stored : states()) {
      const auto& state = loaded_.states[stored.layer] =
          (stored.is_paged ? session.states() : empty_).state(stored.layer)->fork();
      if (stored.is_paged) stored.pages(*state).truncate(stored.own_size(begin_) / page_positions * page_positions);
      if (stored.is_mtp) static_cast<MtpState&>(*state).start_at(1);
    }
  }
  DiskLoad(const DiskLoad&) = delete;
  DiskLoad& operator=(const DiskLoad&) = delete;

  /// Waits for the reads in hand, so that its memory is free afterwards.
  ~DiskLoad() override {
    is_abandoned_ = true;
    for (std::thread& thread : threads_) thread.join();
  }

  /// The threads take the memory of a checkpoint's states as they read, and so it may count twice; before they start,
  /// it does.
  std::size_t bytes_wanted(int length, int chunk, int guesses) const override {
    std::size_t bytes = 0;
    for (const StoredState& stored : states()) {
      const LayerState& state = stored.is_paged ? *loaded_.states[stored.layer] : *empty_.state(stored.layer);
      bytes += state.bytes_to_grow(length - state.size(), chunk, guesses);
      if (!stored.is_paged && threads_.empty()) bytes += state.bytes_at(hit_.length);
    }
    return bytes;
  }

  /// Takes the pages, and starts the threads. Without memory or a thread, it is done and has failed.
  void start() noexcept override {
    const std::lock_guard lock(mutex_);
    try {
      for (const StoredState& stored : states()) {
        if (!stored.is_paged) continue;
        KvPages& pages = stored.pages(*loaded_.states[stored.layer]);
        pages.grow(stored.own_size(hit_.length) - pages.size());
      }
      PrefixChain chain = disk_.format.chain(client_, hit_.is_long, tokens_);
      for (int end = begin_ + hit_block; end <= hit_.length; end += hit_block) files_.push_back(chain.block(end));
      if (hit_.is_checkpoint) files_.push_back(chain.checkpoint(hit_.length));
      for (; working_ < std::min<std::ptrdiff_t>(most_threads_, std::ssize(files_)); ++working_) {
        threads_.emplace_back([this] { work(); });
      }
    } catch (...) {
      if (working_ == 0) good_until_ = 0;
    }
    is_done_ = working_ == 0;
  }

  bool is_done() const override { return is_done_; }
  bool has_failed() const override { return good_until_ < hit_.length; }
  StoredHit shorter_hit() const override { return shorter_hit_; }

  int resume(Session& session) override {
    empty_.restore(hit_.length, std::move(loaded_), {}, 0);
    const int length = hit_.length == session.size() ? empty_.resume_point_for_logits(hit_.length) : hit_.length;
    session.resume_from(std::move(empty_), length);
    return std::max(0, session.computed() - begin_);
  }

 private:
  const std::vector<StoredState>& states() const { return disk_.format.states(); }

  void work() noexcept {
    try {
      const CacheFolder folder = disk_.open();
      for (std::size_t index = next_++; index < files_.size() && !is_abandoned_; index = next_++) {
        read_or_remove(folder, files_[index]);
      }
    } catch (...) {  // no memory
      fail_after(0);
    }
    if (const std::lock_guard lock(mutex_); --working_ > 0) return;
    try {
      if (has_failed()) shorter_hit_ = disk_.find(client_, hit_.is_long, std::span(tokens_).first(good_until_));
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is then none
    }
    is_done_ = true;
  }

  /// The reading goes on after a bad file, so that the next save replaces them all.
  void read_or_remove(const CacheFolder& folder, const PrefixFile& file) {
    try {
      read(folder, file);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::bad_file) throw;
      folder.remove(file.name());
      ++disk_.read_errors;
      fail_after(file.end - 1);
    }
  }

  void fail_after(int position) {
    const std::lock_guard lock(mutex_);
    good_until_ = std::min(good_until_, position);
  }

  void read(const CacheFolder& folder, const PrefixFile& file) {
    PrefixReader records(folder, file);
    std::vector<std::byte> unused;
    for (const StoredState& stored : states()) {
      if (is_abandoned_) return;
      LayerState& state = *loaded_.states[stored.layer];
      if (!stored.is_paged) {
        if (file.is_checkpoint) stored.own(state).load(records, stored.own_size(file.end));
        continue;
      }
      KvPages& pages = stored.pages(state);
      for (int page = stored.first_page(file); page < stored.end_page(file); ++page) {
        const bool is_in_next = &file != &files_.back() && page >= stored.own_size(file.end) / page_positions;
        if (is_in_next) unused.resize(pages.page_bytes());
        records.read(is_in_next ? unused : pages.page_to_fill(page));
      }
    }
    if (file.is_checkpoint) loaded_.output = disk_.format.read_output(records);
  }

  DiskFiles& disk_;
  const std::string client_;
  const std::vector<Token> tokens_;
  const StoredHit hit_;
  const int begin_;  // of the first file
  const int most_threads_;
  SessionCache empty_;
  Snapshot loaded_;
  std::vector<PrefixFile> files_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<bool> is_abandoned_ = false;
  std::atomic<bool> is_done_ = false;
  StoredHit shorter_hit_;

  std::mutex mutex_;  // guards the next two
  int good_until_;
  int working_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace chaku::detail
