#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <span>
#include <string_view>

#include "chaku/cache/cache_pool.hpp"
#include "chaku/cache/kv_cache.hpp"

namespace chaku {

class DeltaState;
class RecurrentState;

/// Where a state is saved. Each call writes one record of a session file.
class StateWriter {
 public:
  virtual ~StateWriter() = default;
  virtual void write(std::span<const std::byte> record) = 0;
};

/// Reads those records back, in the same order and sizes. It throws if the file is damaged or cut off.
class StateReader {
 public:
  virtual ~StateReader() = default;
  virtual void read(std::span<std::byte> record) = 0;
  /// Throws `ErrorCode::bad_file`, saying that the file is damaged and why.
  [[noreturn]] virtual void reject(std::string_view reason) const = 0;
};

/// What one layer remembers of one sequence: a KV cache, a `RecurrentState`, a `DeltaState`, or a class of your own
/// that the layer's `make_state` returns. A session knows its layers' states by this interface alone.
///
/// For each pass the session calls `reserve`, the layer adds its rows' positions, and the session then calls `commit`,
/// or `truncate` to undo them.
class LayerState {
 public:
  /// The `rewind_margin` of a state that can go back to any position.
  static constexpr int unlimited = std::numeric_limits<int>::max();

  virtual ~LayerState() = default;

  /// A copy, which should share memory with this one. Sessions, their forks and their checkpoints all begin so.
  virtual std::unique_ptr<LayerState> fork() const = 0;
  /// The positions that it has taken in, committed or not.
  virtual int size() const = 0;

  /// Takes the memory for a pass of `count` positions. The last `guesses` of them may be committed one by one, or not
  /// at all.
  virtual void reserve(int count, int guesses) = 0;
  /// The first `length` positions are final, so it may free what only an undo needed.
  virtual void commit(int length) noexcept = 0;
  /// Goes back to `length` positions: the committed ones, or a `resume_point`.
  virtual void truncate(int length) noexcept = 0;
  /// The latest position, at or before the committed `position`, from which a pass could go on. 0 always can.
  virtual int resume_point(int position) const noexcept = 0;
  /// How far behind the committed length every position is a resume point. Unless that is `unlimited`, the session's
  /// checkpoints each hold a fork of this state.
  virtual int rewind_margin() const noexcept = 0;

  /// Its memory now. What n states share counts 1/n.
  virtual double bytes() const = 0;
  /// Its memory once it has computed `positions` positions, if it shares none.
  virtual std::size_t bytes_at(int positions) const = 0;
  /// The most that memory in use rises by while `count` more positions are computed, in passes of up to `chunk`
  /// positions and `guesses` guesses.
  virtual std::size_t bytes_to_grow(int count, int /*chunk*/, int /*guesses*/) const {
    return bytes_at(size() + count);
  }
  /// The memory that each fork has to itself and `bytes` leaves out, such as a page table.
  virtual std::size_t table_bytes() const { return 0; }
  /// Frees what it keeps only to spare the next pass an allocation.
  virtual void shrink_to_fit() {}
  /// From now on, it and its forks hold a `pool.charge` for the memory that they take. That is how a pool and an
  /// engine's budget come to count it.
  virtual void draw_on(const CachePool& pool) = 0;

  /// Writes the `length` committed positions, and none after them.
  virtual void save(StateWriter& file, int length) const = 0;
  /// Reads that into an empty state, as committed.
  virtual void load(StateReader& file, int length) = 0;

  /// The KV cache or the recurrent state that it is or holds, for `Batch` to hand to the layer; else null.
  virtual KvCache<>* kv_cache() { return nullptr; }
  virtual RecurrentState* recurrent_state() { return nullptr; }
  virtual DeltaState* delta_state() { return nullptr; }
};

}  // namespace chaku
