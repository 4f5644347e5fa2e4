#pragma once

#include <cstdint>
#include <string_view>

namespace chaku {

using TypeId = std::uint32_t;

/// An id made from a name (FNV-1a), and perhaps from the id of a template's argument.
constexpr TypeId make_type_id(std::string_view name, TypeId seed = 0) {
  TypeId id = 2166136261U ^ seed;
  for (const char c : name) id = (id ^ static_cast<unsigned char>(c)) * 16777619U;
  return id;
}

/// Identifies a type in every shared library and with every compiler, which an address or a compiler's name for it
/// does not; 0 for none. Fingerprints include a layer's, so it must never change. Specialise it beside the type:
///
///   template <> inline constexpr chaku::TypeId chaku::type_id<MyLayer> = chaku::make_type_id("MyLayer");
template <class T>
inline constexpr TypeId type_id = 0;

namespace detail {

template <class T>
inline char type_address = 0;

/// Tells types apart without RTTI. For one with no `type_id`, it may differ between shared libraries.
template <class T>
std::uintptr_t type_tag() {
  if constexpr (type_id<T> != 0) return type_id<T>;
  return reinterpret_cast<std::uintptr_t>(&type_address<T>);
}

}  // namespace detail
}  // namespace chaku
