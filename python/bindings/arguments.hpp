#pragma once

#include <nanobind/nanobind.h>

#include <concepts>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "callback.hpp"
#include "chaku/chat/message_types.hpp"

// Python's values as C++'s. A fault names the argument, where nanobind's own conversions would list signatures.
namespace chaku::python {

/// One argument.
struct Given {
  nb::handle value;
  std::string name;

  /// Raises TypeError.
  [[noreturn]] void refuse(const char* wanted) const;
};

void convert(const Given& given, bool& to);
void convert(const Given& given, float& to);
void convert(const Given& given, std::string& to);
void convert(const Given& given, std::filesystem::path& to);
void convert(const Given& given, std::map<Token, float>& to);
void convert(const Given& given, Callback& to);
/// From an object with these structs' fields as attributes.
void convert(const Given& given, ToolCall& to);
void convert(const Given& given, Message& to);

/// The position of a string among `names`.
int index_among(const Given& given, std::initializer_list<std::string_view> names);
/// The value as a Python int, which may have any size.
nb::object to_int(const Given& given);
/// Raises BadArgumentError.
[[noreturn]] void refuse_range(const Given& given);
/// The items of any iterable but a string.
nb::list items_of(const Given& given);

template <std::integral Integer>
void convert(const Given& given, Integer& to) {
  if (!nb::try_cast(to_int(given), to)) refuse_range(given);
}

template <class T>
void convert(const Given& given, std::vector<T>& to) {
  for (const nb::handle item : items_of(given)) {
    const Given one{item, given.name + '[' + std::to_string(to.size()) + ']'};
    convert(one, to.emplace_back());
  }
}

template <class T>
void convert(const Given& given, std::optional<T>& to) {
  convert(given, to.emplace());
}

/// A call's keyword arguments. One that is None is as one that is left out.
class Arguments {
 public:
  explicit Arguments(const nb::dict& values) : values_(values) {}

  bool has(const char* name) const { return !at(name).value.is_none(); }

  /// An argument that must be there.
  template <class T>
  T get(const char* name) const {
    T value{};
    convert(at(name), value);
    return value;
  }

  /// Leaves `field` as it is if there is no such argument.
  template <class T>
  void read(const char* name, T& field) const {
    if (has(name)) field = get<T>(name);
  }

  /// The same for an enumerator. `names` are in the order of their values.
  template <class Enum>
  void read(const char* name, Enum& field, std::initializer_list<std::string_view> names) const {
    if (has(name)) field = static_cast<Enum>(index_among(at(name), names));
  }

  /// The same for an instance of a bound class, which the package has taken out of its wrapper.
  template <class T>
  void read_bound(const char* name, std::optional<T>& field) const {
    if (has(name)) field = nb::cast<const T&>(at(name).value);
  }

  Given at(const char* name) const;

 private:
  const nb::dict& values_;
};

}  // namespace chaku::python
