#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "chaku/base/buffer.hpp"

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

}  // namespace chaku::detail
