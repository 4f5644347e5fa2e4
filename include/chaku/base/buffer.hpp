#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <new>

#include "chaku/base/handle.hpp"

namespace chaku::detail {

inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t huge_page = std::size_t{2} << 20;
#ifdef MADV_HUGEPAGE
inline constexpr bool has_huge_pages = true;
#else
inline constexpr bool has_huge_pages = false;
#endif

/// Gives the whole huge pages within a range back to the system, and loses their contents.
inline void discard_pages(std::byte* data, std::size_t bytes) noexcept {
  void* first = data;
  if (std::align(huge_page, huge_page, first, bytes)) ::madvise(first, bytes / huge_page * huge_page, MADV_DONTNEED);
}

/// Uninitialised memory that starts on a cache line, whatever the -m flags. A large one asks for huge pages, which
/// makes loading a model quicker.
class Buffer {
 public:
  Buffer() = default;

  explicit Buffer(std::size_t bytes) : size_(bytes) {
    const std::align_val_t alignment{bytes >= huge_page ? huge_page : cache_line};
    data_ = {static_cast<std::byte*>(::operator new(bytes, alignment)), Release{alignment}};
#ifdef MADV_HUGEPAGE
    if (bytes >= huge_page) ::madvise(data_.get(), bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  }

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return size_; }

  /// For a buffer that is about to be freed, as a heap may keep its pages.
  void discard() const noexcept { discard_pages(data(), size_); }

 private:
  struct Release {
    std::align_val_t alignment;
    void operator()(std::byte* data) const { ::operator delete(data, alignment); }
  };

  std::unique_ptr<std::byte, Release> data_{nullptr, Release{}};
  std::size_t size_ = 0;
};

/// The memory of a new `Buffer`, for several owners.
inline std::shared_ptr<std::byte> shared_buffer(std::size_t bytes) {
  const auto buffer = make_handle<Buffer>(bytes);
  return {buffer, buffer->data()};
}

/// The first `bytes` from `place`, which lies in a `shared_buffer`. Their huge pages are given back with their last
/// owner, even while the rest of the buffer is in use.
inline std::shared_ptr<std::byte> buffer_part(const std::shared_ptr<std::byte>& place, std::size_t bytes) {
  return {place.get(), [place, bytes](std::byte* data) { discard_pages(data, bytes); }};
}

}  // namespace chaku::detail
