#pragma once

#include <memory>
#include <utility>

namespace chaku::detail {

[[gnu::noinline]] inline std::shared_ptr<const void> take_ownership(const void* object, void (*destroy)(const void*)) {
  return {object, destroy};
}

/// As `std::make_shared`, for what is made seldom. It allocates twice, but all types have one control block, which is
/// compiled once. `T` cannot use `shared_from_this`.
template <class T, class... Arguments>
[[gnu::cold]] std::shared_ptr<T> make_handle(Arguments&&... arguments) {
  T* const object = new T(std::forward<Arguments>(arguments)...);
  return {take_ownership(object, [](const void* erased) { delete static_cast<const T*>(erased); }), object};
}

}  // namespace chaku::detail
