#pragma once

#include <iomanip>
#include <random>
#include <string>

#include "common/strings.hpp"

namespace programs {

/// 32 hexadecimal digits that nobody can guess.
inline std::string random_id() {
  std::random_device entropy;
  std::string id;
  while (id.size() < 32) id += concat(std::hex, std::setw(8), std::setfill('0'), entropy());
  return id;
}

}  // namespace programs
