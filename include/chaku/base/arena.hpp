#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "chaku/base/buffer.hpp"
#include "chaku/base/types.hpp"

namespace chaku::detail {

/// Scratch memory: buffers that only grow. A lease takes the first that is free, so a pass that repeats an earlier
/// one's steps gets the same buffers, and allocates nothing.
class Arena {
 public:
  /// An uninitialised buffer, for as long as this object lives.
  class Lease {
   public:
    Lease(Arena& arena, std::size_t bytes) : arena_(&arena), slot_(arena.take(bytes)) {
      data_ = arena.slots_[slot_].buffer.data();
    }
    Lease(Lease&& other) noexcept
        : arena_(std::exchange(other.arena_, nullptr)), slot_(other.slot_), data_(other.data_) {}
    Lease& operator=(Lease&& other) noexcept {
      std::swap(arena_, other.arena_);
      std::swap(slot_, other.slot_);
      std::swap(data_, other.data_);
      return *this;
    }
    ~Lease() {
      if (arena_ != nullptr) arena_->slots_[slot_].is_taken = false;
    }

    template <class T = std::byte>
    T* data() const {
      return reinterpret_cast<T*>(data_);
    }

   private:
    Arena* arena_;
    std::size_t slot_;
    std::byte* data_;
  };

 private:
  struct Slot {
    Buffer buffer;
    bool is_taken = false;
  };

  [[gnu::noinline]] std::size_t take(std::size_t bytes) {
    std::size_t index = 0;
    while (index < slots_.size() && slots_[index].is_taken) ++index;
    Slot& slot = index < slots_.size() ? slots_[index] : slots_.emplace_back();
    if (slot.buffer.data() == nullptr || slot.buffer.size() < bytes) {
      slot.buffer = {};  // first, so that the old and the new are never held together
      slot.buffer = Buffer(bytes);
    }
    slot.is_taken = true;
    return index;
  }

  std::vector<Slot> slots_;
};

/// Scratch memory for one job at a time. Each thread's part stays where it is from job to job, and so in that thread's
/// own caches and NUMA node.
class ThreadMemory {
 public:
  explicit ThreadMemory(int threads) : threads_(threads) {}

  /// Makes each part at least this large. What they held is lost.
  void reserve(std::size_t bytes) {
    if (bytes * threads_ <= buffer_.size()) return;
    stride_ = round_up(bytes, cache_line);
    buffer_ = {};
    buffer_ = Buffer(stride_ * threads_);
  }

  std::byte* of(int thread) const { return buffer_.data() + thread * stride_; }

 private:
  int threads_;
  std::size_t stride_ = 0;
  Buffer buffer_;
};

}  // namespace chaku::detail
