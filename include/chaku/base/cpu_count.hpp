#pragma once

#include <filesystem>

#include "chaku/base/compiled.hpp"

namespace chaku::detail {

/// The CPUs' worth of time that the process's control groups (version 1 or 2) allow it, rounded up. `root` is "/".
CHAKU_INLINE int cgroup_cpus(const std::filesystem::path& root);

/// How many threads can run at once, given the affinity mask and the CPU quota.
CHAKU_INLINE int usable_cpus();

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/base/cpu_count.ipp"
#endif
