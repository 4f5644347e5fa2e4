#pragma once

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include "chaku/base/concat.hpp"
#include "chaku/base/types.hpp"
#include "chaku/os/cpu_count.hpp"
#include "chaku/os/system_files.hpp"

namespace chaku::detail {

[[gnu::cold]] CHAKU_INLINE int cgroup_cpus(const std::filesystem::path& root) {
  long long cpus = std::numeric_limits<int>::max();
  for (const auto& [folder, is_version_2] : control_groups(root, "cpu")) {
    long long quota = 0;
    long long period = 0;
    if (is_version_2) {
      open_system_file(folder / "cpu.max") >> quota >> period;
    } else {
      open_system_file(folder / "cpu.cfs_quota_us") >> quota;
      open_system_file(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cpus = std::min(cpus, ceil_div(quota, period));
  }
  return static_cast<int>(cpus);
}

/// The numbers of the CPUs that the calling thread may run on.
[[gnu::cold]] inline std::vector<int> allowed_cpus() {
  std::vector<int> cpus;
#ifdef __linux__
  if (cpu_set_t mask; ::sched_getaffinity(0, sizeof mask, &mask) == 0) {
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
    }
    return cpus;
  }
#endif
  for (unsigned cpu = 0; cpu < std::thread::hardware_concurrency(); ++cpu) cpus.push_back(static_cast<int>(cpu));
  return cpus;
}

CHAKU_INLINE int usable_cpus() {
  return std::max(1, std::min(static_cast<int>(allowed_cpus().size()), cgroup_cpus("/")));
}

[[gnu::cold]] CHAKU_INLINE std::vector<int> cores_of(std::span<const int> cpus, const std::filesystem::path& root) {
  std::vector<int> cores;
  for (const int cpu : cpus) {
    int lowest = 0;  // a list such as "0,64" or "2-3" begins with it
    const std::string name = concat("sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list");
    if (!(open_system_file(root / name) >> lowest)) lowest = cpu;
    if (std::find(cores.begin(), cores.end(), lowest) == cores.end()) cores.push_back(lowest);
  }
  return cores;
}

CHAKU_INLINE std::vector<int> allowed_cores() { return cores_of(allowed_cpus(), "/"); }

CHAKU_INLINE int usable_cores() {
  return std::max(1, std::min(static_cast<int>(allowed_cores().size()), cgroup_cpus("/")));
}

CHAKU_INLINE int share_of_cores(std::span<const int> cores, std::span<const int> users, int quota) {
  double share = 1e-6;  // so that three thirds are not rounded down
  for (const int core : cores) share += 1.0 / users[core];
  return std::max(1, std::min(static_cast<int>(share), quota));
}

}  // namespace chaku::detail
