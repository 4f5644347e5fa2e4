#pragma once

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <locale>
#include <string>
#include <thread>

#include "chaku/base/cpu_count.hpp"
#include "chaku/base/types.hpp"

namespace chaku::detail {

[[gnu::cold]] CHAKU_INLINE int cgroup_cpus(const std::filesystem::path& root) {
  const auto open = [](const std::filesystem::path& path) {
    std::ifstream in(path);
    in.imbue(std::locale::classic());
    return in;
  };
  long long cpus = std::numeric_limits<int>::max();
  std::ifstream groups = open(root / "proc/self/cgroup");
  for (std::string id, controllers, name;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, name);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // Every ancestor's limit holds too; in a container, the group is often mounted as the root.
    for (auto group = std::filesystem::path(name).relative_path();; group = group.parent_path()) {
      long long quota = 0;
      long long period = 0;
      if (controllers.empty()) {
        open(root / "sys/fs/cgroup" / group / "cpu.max") >> quota >> period;
      } else {
        open(root / "sys/fs/cgroup/cpu" / group / "cpu.cfs_quota_us") >> quota;
        open(root / "sys/fs/cgroup/cpu" / group / "cpu.cfs_period_us") >> period;
      }
      if (quota > 0 && period > 0) cpus = std::min(cpus, ceil_div(quota, period));
      if (group.empty()) break;
    }
  }
  return static_cast<int>(cpus);
}

CHAKU_INLINE int usable_cpus() {
  int cpus = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  if (cpu_set_t mask; ::sched_getaffinity(0, sizeof mask, &mask) == 0) cpus = CPU_COUNT(&mask);
#endif
  return std::max(1, std::min(cpus, cgroup_cpus("/")));
}

}  // namespace chaku::detail
