#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>

// Every NumPy array is a copy that owns its values, so Python may keep it for as long as it likes.
namespace chaku::python {

namespace nb = nanobind;

template <class T>
using Array = nb::ndarray<nb::numpy, T>;

template <class T>
Array<T> copy_to_array(std::span<const T> values, std::initializer_list<std::size_t> shape) {
  auto copy = std::make_unique_for_overwrite<T[]>(values.size());
  std::copy(values.begin(), values.end(), copy.get());
  const nb::capsule owner(copy.get(), [](void* data) noexcept { delete[] static_cast<T*>(data); });
  return {copy.release(), shape, owner};
}

template <class T>
Array<T> copy_to_array(std::span<const T> values) {
  return copy_to_array(values, {values.size()});
}

/// Of a row-major matrix.
template <class Rows>
Array<float> copy_rows(const Rows& matrix) {
  const auto rows = static_cast<std::size_t>(matrix.rows());
  const auto cols = static_cast<std::size_t>(matrix.cols());
  return copy_to_array<float>({matrix.data(), rows * cols}, {rows, cols});
}

}  // namespace chaku::python
