#pragma once

#include <filesystem>
#include <span>

#include "chaku/base/compiled.hpp"

namespace chaku::detail {

/// The CPUs' worth of time that the process's control groups (version 1 or 2) allow it, rounded up. `root` is "/".
CHAKU_INLINE int cgroup_cpus(const std::filesystem::path& root);

/// How many threads can run at once, given the affinity mask and the CPU quota.
CHAKU_INLINE int usable_cpus();

/// How many physical cores these CPUs lie on, by the topology under `root`. A CPU that has none there counts as a core.
CHAKU_INLINE int cores_of(std::span<const int> cpus, const std::filesystem::path& root);

/// As `usable_cpus`, but SMT siblings count once: they share a core's multipliers and its path to memory.
CHAKU_INLINE int usable_cores();

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/base/cpu_count.ipp"
#endif
