#pragma once

#include <filesystem>
#include <fstream>
#include <locale>
#include <string>
#include <vector>

// What Linux says of the machine and the process, in /proc and /sys. Elsewhere the files are absent, and say nothing.
namespace chaku::detail {

[[gnu::cold]] inline std::ifstream open_system_file(const std::filesystem::path& path) {
  std::ifstream in(path);
  in.imbue(std::locale::classic());
  return in;
}

struct ControlGroup {
  std::filesystem::path folder;
  bool is_version_2;
};

/// The groups whose limits on `controller`, such as "cpu", hold for the process. `root` is "/".
[[gnu::cold]] inline std::vector<ControlGroup> control_groups(const std::filesystem::path& root,
                                                              const std::string& controller) {
  std::vector<ControlGroup> groups;
  std::ifstream lines = open_system_file(root / "proc/self/cgroup");
  for (std::string id, controllers, name;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, name);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    // Every ancestor's limit holds too; in a container, the group is often mounted as the root.
    for (auto group = std::filesystem::path(name).relative_path();; group = group.parent_path()) {
      groups.push_back({root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller) / group, controllers.empty()});
      if (group.empty()) break;
    }
  }
  return groups;
}

}  // namespace chaku::detail
