#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/os/system_files.hpp"

namespace chaku::detail {

/// The number after `name`, in a file of such lines.
[[gnu::cold]] inline std::optional<std::size_t> listed_number(const std::filesystem::path& file,
                                                              std::string_view name) {
  std::ifstream in = open_system_file(file);
  for (std::string word; in >> word;) {
    if (std::size_t number = 0; word == name && in >> number) return number;
  }
  return std::nullopt;
}

/// The number that is the whole of a file. There is none in one that is absent, or that says "max".
[[gnu::cold]] inline std::optional<std::size_t> number_in(const std::filesystem::path& file) {
  std::size_t number = 0;
  return open_system_file(file) >> number ? std::optional(number) : std::nullopt;
}

/// How many more bytes the process can hold, with swap, given its control groups and its limit on address space. What
/// the system can take back, such as cached files, counts as free. `root` is "/".
[[gnu::cold]] inline std::size_t free_memory(const std::filesystem::path& root) {
  constexpr std::size_t kibibyte = 1024;
  const auto keep_to = [](std::size_t& room, std::size_t limit, std::size_t used) {
    room = std::min(room, limit - std::min(used, limit));
  };
  const std::vector<ControlGroup> groups = control_groups(root, "memory");
  // Version 2 limits swap alone, and version 1 the sum of memory and swap.
  std::size_t swap = listed_number(root / "proc/meminfo", "SwapFree:").value_or(0) * kibibyte;
  for (const ControlGroup& group : groups) {
    if (const auto limit = number_in(group.folder / "memory.swap.max")) {
      keep_to(swap, *limit, number_in(group.folder / "memory.swap.current").value_or(0));
    }
  }
  std::size_t room = std::numeric_limits<std::size_t>::max();
  if (const auto available = listed_number(root / "proc/meminfo", "MemAvailable:")) room = *available * kibibyte + swap;
  for (const ControlGroup& group : groups) {
    const auto used = [&](const char* name) { return listed_number(group.folder / "memory.stat", name).value_or(0); };
    // Files in tmpfs, like anonymous memory, can go nowhere but to swap.
    const std::size_t held =
        group.is_version_2 ? used("anon") + used("shmem") : used("total_rss") + used("total_shmem");
    const bool swaps = number_in(group.folder / "memory.swappiness") != 0U;
    if (const auto limit = number_in(group.folder / (group.is_version_2 ? "memory.max" : "memory.limit_in_bytes"))) {
      keep_to(room, *limit + (swaps ? swap : 0), held);
    }
    if (const auto limit = number_in(group.folder / "memory.memsw.limit_in_bytes")) {
      keep_to(room, *limit, held + used("total_swap"));
    }
  }
  // What is mapped already is not taken off, as the allocator may hold much of that free.
  if (rlimit space{}; ::getrlimit(RLIMIT_AS, &space) == 0) keep_to(room, space.rlim_cur, 0);
  return room;
}

}  // namespace chaku::detail
