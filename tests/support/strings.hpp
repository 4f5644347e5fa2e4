#pragma once

#include <string>

namespace chaku::test {

/// `text`, `count` times over.
inline std::string times(int count, const std::string& text) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

}  // namespace chaku::test
