#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>

// Replaces the global `new` and `delete`, so only one file of a test program may include it.
namespace chaku::test {

inline std::atomic<std::size_t> bytes_from_new = 0;
inline std::atomic<long> allocations_until_failure = -1;

/// All that `new` has handed out on any thread, freed or not.
inline std::size_t allocated_bytes() { return bytes_from_new; }

/// While this lives, allocation number `index` from now, counted from 0, throws `std::bad_alloc`.
class FailingAllocation {
 public:
  explicit FailingAllocation(long index) { allocations_until_failure = index; }
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;
  ~FailingAllocation() { allocations_until_failure = -1; }
};

inline void* allocate(std::size_t size, std::size_t alignment = alignof(std::max_align_t)) noexcept {
  void* memory = nullptr;
  if (allocations_until_failure-- == 0) return nullptr;
  bytes_from_new += size;
  return posix_memalign(&memory, std::max(alignment, sizeof(void*)), size) == 0 ? memory : nullptr;
}

inline void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

}  // namespace chaku::test

// NOLINTBEGIN(misc-definitions-in-headers): the standard does not let these be inline
void* operator new(std::size_t size) { return chaku::test::or_throw(chaku::test::allocate(size)); }
void* operator new(std::size_t size, const std::nothrow_t&) noexcept { return chaku::test::allocate(size); }
void* operator new(std::size_t size, std::align_val_t alignment) {
  return chaku::test::or_throw(chaku::test::allocate(size, static_cast<std::size_t>(alignment)));
}
// Not inlined, or g++ takes the `free` for a mismatch with `new`.
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
// NOLINTEND(misc-definitions-in-headers)
