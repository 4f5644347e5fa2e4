#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/hash.hpp"
#include "chaku/cache/session_cache.hpp"
#include "chaku/os/atomic_file.hpp"
#include "chaku/os/file.hpp"

// A session file's records, each of which ends in a checksum that is seeded with the one before; and those that hold
// the layers' states in version 4. The format is described in docs/session-file.md.
namespace chaku::detail {

class RecordWriter final : public StateWriter {
 public:
  explicit RecordWriter(AtomicFile& file) : file_(file) {}

  void write(std::span<const std::byte> record) override {
    checksum_ = hash(record, checksum_);
    file_.write(record);
    file_.write(std::as_bytes(std::span(&checksum_, 1)));
  }
  template <class T>
  void write_values(const T* values, std::size_t count) {
    write(std::as_bytes(std::span(values, count)));
  }

 private:
  AtomicFile& file_;
  std::uint64_t checksum_ = 0;
};

class RecordReader final : public StateReader {
 public:
  explicit RecordReader(const File& file) : file_(file) {}

  void read(std::span<std::byte> record) override {
    std::uint64_t stored = 0;
    file_.read(offset_, record.size(), record.data());
    file_.read(offset_ + record.size(), sizeof stored, &stored);
    checksum_ = hash(record, checksum_);
    if (stored != checksum_) reject(concat("the checksum of the record at byte ", offset_, " is wrong"));
    offset_ += record.size() + sizeof stored;
  }
  template <class T>
  void read_values(T* values, std::size_t count) {
    read(std::as_writable_bytes(std::span(values, count)));
  }
  [[noreturn]] void reject(std::string_view reason) const override { file_.reject("is damaged: ", reason); }

  /// Of the next record.
  std::uint64_t offset() const { return offset_; }

 private:
  const File& file_;
  std::uint64_t offset_ = 0;
  std::uint64_t checksum_ = 0;
};

/// Comes before the session's own states, and before each checkpoint's.
struct SnapshotHeader {
  std::uint32_t position = 0;
  std::uint32_t output_floats = 0;  ///< 0, or the hidden size
  std::uint32_t more = 0;           ///< the checkpoints that follow
};

/// A checkpoint holds the states that cannot go back to it by themselves.
inline bool is_in_checkpoints(const LayerState* state) {
  return state != nullptr && state->rewind_margin() != LayerState::unlimited;
}

[[gnu::cold]] inline void write_states(RecordWriter& records, const SessionCache& cache) {
  std::uint32_t more = 0;
  for (const SessionCheckpoint& checkpoint : cache.checkpoints()) more += checkpoint.snapshot ? 1 : 0;
  const auto begin = [&](int position, std::span<const float> output) {
    const SnapshotHeader header{static_cast<std::uint32_t>(position), static_cast<std::uint32_t>(output.size()),
                                more--};
    records.write_values(&header, 1);
    records.write(std::as_bytes(output));
  };
  begin(cache.size(), cache.output());
  for (int layer = 0; layer < cache.layers(); ++layer) {
    if (cache.state(layer) != nullptr) cache.state(layer)->save(records, cache.size());
  }
  for (const auto& [position, snapshot, priority, is_lasting] : cache.checkpoints()) {
    if (!snapshot) continue;
    begin(position, snapshot->output);
    for (const auto& state : snapshot->states) {
      if (state) state->save(records, position);
    }
  }
}

/// Reads what `write_states` wrote into the empty `cache`, which keeps up to `most` checkpoints. Returns false if it
/// left some unread, as its pool had no room for them.
[[gnu::cold]] inline bool read_states(RecordReader& records, SessionCache& cache, int cached, int hidden, int most) {
  SnapshotHeader header;
  const auto read = [&](bool is_checkpoint, int earliest) {
    records.read_values(&header, 1);
    if (std::cmp_less(header.position, earliest) || std::cmp_greater(header.position, cached) ||
        (header.output_floats != 0 && (header.position == 0 || std::cmp_not_equal(header.output_floats, hidden)))) {
      records.reject("the header of its states or of a checkpoint is not consistent");
    }
    Snapshot snapshot{{}, std::vector<float>(header.output_floats)};
    records.read_values(snapshot.output.data(), snapshot.output.size());
    if (is_checkpoint && cache.rewind_margin() == LayerState::unlimited) return snapshot;
    for (int layer = 0; layer < cache.layers(); ++layer) {
      const LayerState* const empty = cache.state(layer);
      const bool is_saved = is_checkpoint ? is_in_checkpoints(empty) : empty != nullptr;
      snapshot.states.push_back(is_saved ? empty->fork() : nullptr);
      if (is_saved) snapshot.states.back()->load(records, static_cast<int>(header.position));
    }
    return snapshot;
  };
  Snapshot own = read(false, cached);
  std::vector<SessionCheckpoint> checkpoints;
  bool is_whole = true;
  try {
    while (header.more > 0) {
      auto snapshot = std::make_shared<Snapshot>(read(true, checkpoints.empty() ? 1 : checkpoints.back().position + 1));
      checkpoints.push_back({static_cast<int>(header.position), std::move(snapshot)});
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::pool_full) throw;
    is_whole = false;
  }
  cache.restore(cached, std::move(own), std::move(checkpoints), most);
  return is_whole;
}

}  // namespace chaku::detail
