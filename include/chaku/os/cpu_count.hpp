#pragma once

#include <span>
#include <string>
#include <vector>

#include "chaku/base/compiled.hpp"

namespace chaku::detail {

/// The CPUs' worth of time that the process's control groups (version 1 or 2) allow it, rounded up. `root` is "/".
CHAKU_INLINE int cgroup_cpus(const std::string& root);

/// How many threads can run at once, given the affinity mask and the CPU quota.
CHAKU_INLINE int usable_cpus();

/// The physical cores that these CPUs lie on, each by the number of its lowest CPU, from the topology under `root`. A
/// CPU that has none there counts as a core.
CHAKU_INLINE std::vector<int> cores_of(std::span<const int> cpus, const std::string& root);

/// Those of the affinity mask.
CHAKU_INLINE std::vector<int> allowed_cores();

/// As `usable_cpus`, but SMT siblings count once: they share a core's multipliers and its path to memory.
CHAKU_INLINE int usable_cores();

/// The threads for one of several processes, which may run on `cores` and has `quota` CPUs' worth of time. Core `c` is
/// divided evenly between the `users[c]` processes that may run on it.
CHAKU_INLINE int share_of_cores(std::span<const int> cores, std::span<const int> users, int quota);

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/os/cpu_count.ipp"
#endif
