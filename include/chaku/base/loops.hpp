#pragma once

#include <cstddef>
#include <utility>
#include <vector>

// Searches of short lists. libstdc++ unrolls its own four times at each use, which is slow to compile.
namespace chaku::detail {

template <class Range, class Test>
bool any_of(const Range& items, const Test& test) {
  for (const auto& item : items) {
    if (test(item)) return true;
  }
  return false;
}

template <class Range, class Value>
bool includes(const Range& items, const Value& value) {
  for (const auto& item : items) {
    if (item == value) return true;
  }
  return false;
}

/// As `std::erase_if`.
template <class T, class Test>
void erase_where(std::vector<T>& items, const Test& test) {
  std::size_t kept = 0;
  for (T& item : items) {
    if (!test(item)) std::swap(items[kept++], item);
  }
  while (items.size() > kept) items.pop_back();
}

}  // namespace chaku::detail
