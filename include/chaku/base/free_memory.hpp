#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "chaku/base/system_files.hpp"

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

/// How many more bytes the process can hold, with swap, given its control groups and its limit on address space. What
/// the system can take back, such as cached files, counts as free. `root` is "/".
[[gnu::cold]] inline std::size_t free_memory(const std::filesystem::path& root) {
  constexpr std::size_t kibibyte = 1024;
  std::size_t room = std::numeric_limits<std::size_t>::max();
  const auto keep_to = [&](std::size_t limit, std::size_t used) {
    room = std::min(room, limit - std::min(used, limit));
  };
  const std::size_t swap = listed_number(root / "proc/meminfo", "SwapFree:").value_or(0) * kibibyte;
  if (const auto available = listed_number(root / "proc/meminfo", "MemAvailable:")) room = *available * kibibyte + swap;
  for (const auto& [folder, is_version_2] : control_groups(root, "memory")) {
    std::size_t limit = 0;
    if (!(open_system_file(folder / (is_version_2 ? "memory.max" : "memory.limit_in_bytes")) >> limit)) continue;
    keep_to(limit + swap, listed_number(folder / "memory.stat", is_version_2 ? "anon" : "total_rss").value_or(0));
  }
  // What is mapped already is not taken off, as the allocator may hold much of that free.
  if (rlimit space{}; ::getrlimit(RLIMIT_AS, &space) == 0) keep_to(space.rlim_cur, 0);
  return room;
}

}  // namespace chaku::detail
