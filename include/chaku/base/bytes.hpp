#pragma once

#include <bit>
#include <cstring>

namespace chaku::detail {

static_assert(std::endian::native == std::endian::little, "chaku runs on little-endian CPUs only");

/// The value at an address that need not be aligned.
template <class T>
T read_as(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write_as(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace chaku::detail
