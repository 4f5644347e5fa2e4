#pragma once

#include <vector>

#include "chaku/formats/hub_names.hpp"
#include "command/pull/cache_entry.hpp"
#include "command/pull/repository.hpp"

namespace programs::command {

/// The files that chaku reads of the model that `name` means. The first stands for the model: it is a GGUF's first
/// part, the file that `name` gives, or the config. Throws, with the choices, unless `name` means exactly one model.
std::vector<RemoteFile> select_files(Repository& repository, const CacheEntry& cache, const chaku::hub::Name& name);

}  // namespace programs::command
