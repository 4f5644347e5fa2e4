#pragma once

#include <Eigen/Core>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

#include "chaku/base/hash.hpp"

namespace chaku {

class Visitor;  // layers/visitor.hpp

namespace detail {

template <class T>
concept Visitable = requires(const T& block, Visitor& visitor) { block.visit(visitor); };

template <Visitable Block>
std::uint64_t fingerprint_by_visit(const Block& block);

/// The hash of `value`, seeded with that of the values before it.
template <class T>
std::uint64_t hash_next(std::uint64_t seed, const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    return hash(std::as_bytes(std::span(&value, 1)), seed);
  } else if constexpr (requires { value.fingerprint(); }) {
    return hash_next(seed, std::uint64_t{value.fingerprint()});
  } else if constexpr (requires { value.has_value(); }) {
    return value ? hash_next(hash_next(seed, true), *value) : hash_next(seed, false);
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return hash(std::as_bytes(std::span<const char>(std::string_view(value))), seed);
  } else if constexpr (std::is_base_of_v<Eigen::EigenBase<T>, T>) {
    const auto& matrix = value.eval();
    for (Eigen::Index i = 0; i < matrix.size(); ++i)
      seed = hash_next(seed, matrix(i / matrix.cols(), i % matrix.cols()));
    return hash_next(seed, std::int64_t{value.rows()});
  } else if constexpr (Visitable<T>) {
    return hash_next(seed, fingerprint_by_visit(value));
  } else {
    for (const auto& item : value) seed = hash_next(seed, item);
    return hash_next(seed, static_cast<std::int64_t>(std::size(value)));
  }
}

}  // namespace detail

/// A hash of all that a layer or a hook computes with, by which a saved session knows its model. Each argument is a
/// number, a string, an Eigen matrix, something with a `fingerprint()` or a `visit`, or a container or
/// `std::optional` of those.
template <class... Values>
std::uint64_t fingerprint_of(const Values&... values) {
  std::uint64_t fingerprint = 0;
  ((fingerprint = detail::hash_next(fingerprint, values)), ...);
  return fingerprint;
}

}  // namespace chaku
