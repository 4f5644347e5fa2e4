#pragma once

#include <string>

#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs::command {

/// Three digits and a decimal unit, as the hub gives sizes.
inline std::string byte_size(double bytes) {
  constexpr const char* units[]{" B", " kB", " MB", " GB", " TB", " PB"};
  int unit = 0;
  for (; bytes >= 999.5 && unit < 5; ++unit) bytes /= 1000;
  return fixed(bytes, unit == 0 || bytes >= 99.95 ? 0 : bytes >= 9.995 ? 1 : 2) + units[unit];
}

}  // namespace programs::command
