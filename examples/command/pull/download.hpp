#pragma once

#include <vector>

#include "command/pull/cache_entry.hpp"
#include "command/pull/repository.hpp"

namespace programs::command {

/// Makes these files blobs of the cache, and shows the progress. It resumes where an earlier run or a broken connection
/// stopped, and keeps no blob whose checksum is wrong.
void download(Repository& repository, const CacheEntry& cache, const std::vector<RemoteFile>& files);

}  // namespace programs::command
