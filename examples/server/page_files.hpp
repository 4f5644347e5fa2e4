#pragma once

#include <span>
#include <string_view>

namespace programs {

struct PageFile {
  std::string_view name;
  std::string_view bytes;
};

/// The files of the folder `page`. embed_page.cmake writes its definition.
std::span<const PageFile> page_files();

}  // namespace programs
