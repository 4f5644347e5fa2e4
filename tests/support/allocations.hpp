#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <functional>
#include <new>

// Replaces the global `new` and `delete`, so only one file of a test program may include it. Eigen calls `malloc`, and
// the program is linked with --wrap, which sends those calls here too.
namespace chaku::test {

inline std::atomic<std::size_t> bytes_allocated = 0;
inline std::atomic<long> allocations_until_failure = -1;

/// All that `new` and `malloc` have handed out on any thread, freed or not.
inline std::size_t allocated_bytes() { return bytes_allocated; }

/// While this lives, allocation number `index` from now, counted from 0, throws `std::bad_alloc`.
class FailingAllocation {
 public:
  explicit FailingAllocation(long index) { allocations_until_failure = index; }
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;
  ~FailingAllocation() { allocations_until_failure = -1; }
};

/// Runs `work` with its first allocation failing, then its second, and so on until it succeeds. After each failure,
/// which must show as `std::bad_alloc`, it calls `check`.
inline void for_each_failed_allocation(
    const std::function<void()>& work, const std::function<void()>& check = [] {}) {
  for (long index = 0;; ++index) {
    try {
      const FailingAllocation failing(index);
      return work();
    } catch (const std::bad_alloc&) {
      check();
    }
  }
}

/// Counts an allocation, and says whether it is to succeed.
inline bool may_allocate(std::size_t size) noexcept {
  if (allocations_until_failure-- == 0) return false;
  bytes_allocated += size;
  return true;
}

inline void* allocate(std::size_t size, std::size_t alignment = alignof(std::max_align_t)) noexcept {
  void* memory = nullptr;
  if (!may_allocate(size)) return nullptr;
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

#ifdef __linux__
// NOLINTBEGIN: the linker chooses these names
extern "C" {
void* __real_malloc(std::size_t size);
void* __real_calloc(std::size_t count, std::size_t size);
void* __real_realloc(void* memory, std::size_t size);
void* __wrap_malloc(std::size_t size) { return chaku::test::may_allocate(size) ? __real_malloc(size) : nullptr; }
void* __wrap_calloc(std::size_t count, std::size_t size) {
  return chaku::test::may_allocate(count * size) ? __real_calloc(count, size) : nullptr;
}
void* __wrap_realloc(void* memory, std::size_t size) {
  return chaku::test::may_allocate(size) ? __real_realloc(memory, size) : nullptr;
}
}
// NOLINTEND
#endif
