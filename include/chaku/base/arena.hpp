#pragma once

#include <cstddef>
#include <vector>

#include "chaku/base/buffer.hpp"

namespace chaku::detail {

/// A stack of buffers that only grow. A pass takes them in the same order each time, so the second allocates nothing.
class Arena {
 public:
  /// The next buffer, uninitialised, for as long as this object lives.
  class Lease {
   public:
    Lease(Arena& arena, std::size_t bytes) : arena_(arena) {
      if (arena.depth_ == arena.buffers_.size()) arena.buffers_.emplace_back();
      Buffer& buffer = arena.buffers_[arena.depth_];
      if (buffer.data() == nullptr || buffer.size() < bytes) {
        buffer = {};  // first, so that the old and the new are never held together
        buffer = Buffer(bytes);
      }
      data_ = buffer.data();
      ++arena.depth_;
    }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { --arena_.depth_; }

    template <class T = std::byte>
    T* data() const {
      return reinterpret_cast<T*>(data_);
    }

   private:
    Arena& arena_;
    std::byte* data_;
  };

 private:
  std::vector<Buffer> buffers_;
  std::size_t depth_ = 0;
};

}  // namespace chaku::detail
