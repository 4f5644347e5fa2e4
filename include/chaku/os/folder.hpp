#pragma once

#include <dirent.h>

#include <cerrno>
#include <memory>
#include <new>
#include <string>
#include <vector>

namespace chaku::detail {

/// The names in a folder, in any order; none if it cannot be read. libstdc++'s `directory_iterator` ends the process
/// if an allocation fails.
[[gnu::cold]] inline std::vector<std::string> list_folder(const std::string& path) {
  const auto close = [](DIR* folder) { ::closedir(folder); };
  const std::unique_ptr<DIR, decltype(close)> folder(::opendir(path.c_str()));
  if (folder == nullptr && errno == ENOMEM) throw std::bad_alloc();
  std::vector<std::string> names;
  while (const dirent* entry = folder != nullptr ? ::readdir(folder.get()) : nullptr) {
    if (const std::string name = entry->d_name; name != "." && name != "..") names.push_back(name);
  }
  return names;
}

}  // namespace chaku::detail
