#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>

namespace chaku {

/// A model's files in the caller's memory, by the names that they have in its folder.
using MemoryFiles = std::map<std::string, std::span<const std::byte>>;

}  // namespace chaku
