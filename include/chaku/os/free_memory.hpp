#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "chaku/os/system_files.hpp"

namespace chaku::detail {

/// How many more bytes the process can hold, with swap, given its control groups and its limit on address space. What
/// the system can take back, such as cached files, counts as free. `root` is "/".
[[gnu::cold]] inline std::size_t free_memory(const std::string& root) {
  constexpr std::size_t kibibyte = 1024;
  const auto keep_to = [](std::size_t& room, std::size_t limit, std::size_t used) {
    room = std::min(room, limit - std::min(used, limit));
  };
  const std::vector<std::string> groups = control_groups(root, "memory");
  // Version 2 limits swap alone, and version 1 the sum of memory and swap.
  std::size_t swap = system_number(root, "proc/meminfo", "\nSwapFree:").value_or(0) * kibibyte;
  for (const std::string& group : groups) {
    if (const auto limit = system_number(group, "memory.swap.max")) {
      keep_to(swap, *limit, system_number(group, "memory.swap.current").value_or(0));
    }
  }
  std::size_t room = std::numeric_limits<std::size_t>::max();
  if (const auto available = system_number(root, "proc/meminfo", "\nMemAvailable:"))
    room = *available * kibibyte + swap;
  for (const std::string& group : groups) {
    const auto used = [&](const char* name) {
      return system_number(group, "memory.stat", concat("\n", name, " ")).value_or(0);
    };
    const auto version_2 = system_number(group, "memory.max");
    // Files in tmpfs, like anonymous memory, can go nowhere but to swap.
    const std::size_t held = version_2 ? used("anon") + used("shmem") : used("total_rss") + used("total_shmem");
    const bool swaps = system_number(group, "memory.swappiness").value_or(1) != 0;
    if (const auto limit = version_2 ? version_2 : system_number(group, "memory.limit_in_bytes")) {
      keep_to(room, *limit + (swaps ? swap : 0), held);
    }
    if (const auto limit = system_number(group, "memory.memsw.limit_in_bytes")) {
      keep_to(room, *limit, held + used("total_swap"));
    }
  }
  // What is mapped already is not taken off, as the allocator may hold much of that free.
  if (rlimit space{}; ::getrlimit(RLIMIT_AS, &space) == 0) keep_to(room, space.rlim_cur, 0);
  return room;
}

}  // namespace chaku::detail

namespace chaku {

/// How many more bytes the process can hold: what `load` and `Engine` go by, unless they are given a limit.
inline std::size_t free_memory() { return detail::free_memory("/"); }

}  // namespace chaku
