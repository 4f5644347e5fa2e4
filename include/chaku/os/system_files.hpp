#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/concat.hpp"
#include "chaku/os/descriptor.hpp"

// What Linux says of the machine and the process, in /proc and /sys. Elsewhere the files are absent, and say nothing.
namespace chaku::detail {

/// Empty if it cannot be read.
[[gnu::cold]] inline std::string read_system_file(const std::string& folder, const char* name) {
  const Descriptor file(::open(concat(folder, "/", name).c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  char chunk[4096];
  for (ssize_t got = 0; (got = ::read(file.get(), chunk, sizeof chunk)) > 0;) text.append(chunk, got);
  return text;
}

/// The number that follows the first `label` in a file, and any spaces. "max" and "-1" are none.
[[gnu::cold]] inline std::optional<std::size_t> system_number(const std::string& folder, const char* name,
                                                              std::string_view label = "\n") {
  const std::string text = concat("\n", read_system_file(folder, name));
  std::size_t at = text.find(label);
  if (at != std::string::npos) at = text.find_first_not_of(' ', at + label.size());
  if (at == std::string::npos || text[at] < '0' || text[at] > '9') return std::nullopt;
  return std::strtoull(&text[at], nullptr, 10);
}

/// The folders of the groups, of version 1 or 2, whose limits on `controller`, such as "cpu", hold for the process.
/// `root` is "/".
[[gnu::cold]] inline std::vector<std::string> control_groups(const std::string& root, const char* controller) {
  std::vector<std::string> folders;
  const std::string text = read_system_file(root, "proc/self/cgroup");
  std::string_view rest = text;
  const auto take_until = [&](char end) {
    const std::string_view field = rest.substr(0, rest.find(end));
    rest.remove_prefix(std::min(field.size() + 1, rest.size()));
    return field;
  };
  while (!take_until(':').empty()) {  // a line is "id:controllers:group"
    const std::string_view controllers = take_until(':');
    std::string_view group = take_until('\n');
    if (!controllers.empty() && concat(",", controllers, ",").find(concat(",", controller, ",")) == std::string::npos)
      continue;
    // Every ancestor's limit holds too; in a container, the group is often mounted as the root.
    for (;; group = group.substr(0, group.rfind('/'))) {
      folders.push_back(concat(root, "/sys/fs/cgroup/", controllers.empty() ? "" : controller, group));
      if (group.size() <= 1 || !group.starts_with('/')) break;
    }
  }
  return folders;
}

}  // namespace chaku::detail
