#pragma once

#include <sched.h>

#include <algorithm>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include "chaku/base/concat.hpp"
#include "chaku/base/loops.hpp"
#include "chaku/base/types.hpp"
#include "chaku/os/cpu_count.hpp"
#include "chaku/os/system_files.hpp"

namespace chaku::detail {

[[gnu::cold]] CHAKU_INLINE int cgroup_cpus(const std::string& root) {
  std::size_t cpus = std::numeric_limits<int>::max();
  for (const std::string& group : control_groups(root, "cpu")) {
    const auto version_2 = system_number(group, "cpu.max");  // the quota, a space and the period
    const auto quota = version_2 ? version_2 : system_number(group, "cpu.cfs_quota_us");
    const auto period = version_2 ? system_number(group, "cpu.max", " ") : system_number(group, "cpu.cfs_period_us");
    if (quota.value_or(0) > 0 && period.value_or(0) > 0) cpus = std::min(cpus, ceil_div(*quota, *period));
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

[[gnu::cold]] CHAKU_INLINE int usable_cpus() {
  return std::max(1, std::min(static_cast<int>(allowed_cpus().size()), cgroup_cpus("/")));
}

[[gnu::cold]] CHAKU_INLINE std::vector<int> cores_of(std::span<const int> cpus, const std::string& root) {
  std::vector<int> cores;
  for (const int cpu : cpus) {
    // A list such as "0,64" or "2-3" begins with the lowest.
    const std::string topology = concat(root, "/sys/devices/system/cpu/cpu", cpu, "/topology");
    const auto lowest = static_cast<int>(system_number(topology, "thread_siblings_list").value_or(cpu));
    if (!includes(cores, lowest)) cores.push_back(lowest);
  }
  return cores;
}

CHAKU_INLINE std::vector<int> allowed_cores() { return cores_of(allowed_cpus(), "/"); }

[[gnu::cold]] CHAKU_INLINE int usable_cores() {
  return std::max(1, std::min(static_cast<int>(allowed_cores().size()), cgroup_cpus("/")));
}

CHAKU_INLINE int share_of_cores(std::span<const int> cores, std::span<const int> users, int quota) {
  double share = 1e-6;  // so that three thirds are not rounded down
  for (const int core : cores) share += 1.0 / users[core];
  return std::max(1, std::min(static_cast<int>(share), quota));
}

}  // namespace chaku::detail
