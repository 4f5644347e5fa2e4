#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "chaku/formats/json.hpp"

namespace chaku::detail {

/// What a number is taken to be where a file is silent.
struct JsonDefault {
  std::string_view key;
  double value;
};

/// A view of a JSON object whose values are checked as they are read, with errors that name the key. The JSON library
/// alone would turn 2.5, `true` or 2^32 + 1 into an int without a word.
class JsonObject {
 public:
  /// `json` must outlive this view. `name` says where it is, for messages.
  JsonObject(const Json& json, std::string name) : json_(json), name_(std::move(name)) {
    if (!json.is_object()) fail(ErrorCode::bad_file, name_, " is not a JSON object. Mend it");
  }

  /// The same object, in which `get` and `at` also find these numbers, unless it was given others for them before.
  JsonObject with_defaults(std::span<const JsonDefault> defaults) const {
    JsonObject object = *this;
    object.defaults_.insert(object.defaults_.end(), defaults.begin(), defaults.end());
    return object;
  }

  /// The object under `key`, if there is one.
  std::optional<JsonObject> child(const std::string& key) const {
    if (!has(key)) return std::nullopt;
    return JsonObject(json_[key], name_ + ", " + key);
  }

  const Json& json() const { return json_; }
  const std::string& name() const { return name_; }

  /// Null counts as absent, here and below.
  bool has(const std::string& key) const { return json_.contains(key) && !json_[key].is_null(); }

  /// `T` is bool, an integer type, double, std::string, or a std::vector of one, for which one value is a list too.
  template <class T>
  std::optional<T> get(const std::string& key) const {
    if (!has(key)) {
      if constexpr (std::is_arithmetic_v<T>) {
        for (const JsonDefault& known : defaults_) {
          if (known.key == key) return static_cast<T>(known.value);
        }
      }
      return std::nullopt;
    }
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      return convert<T>(key, json_[key]);
    } else {
      if (json_[key].is_object()) reject(key, json_[key], "a list");
      T list;
      for (const Json& item : json_[key]) list.push_back(convert<typename T::value_type>(key, item));
      return list;
    }
  }

  /// As `get`, but a missing key throws `bad_file` too.
  template <class T>
  T at(const std::string& key) const {
    std::optional<T> value = get<T>(key);
    if (!value) fail(ErrorCode::bad_file, name_, " lacks ", printable(key), ". Mend it");
    return std::move(*value);
  }

  /// For a feature that null turns off, whatever its default: the number, or else 0.
  template <class T>
  T get_or_off(const std::string& key) const {
    return json_.contains(key) && !has(key) ? 0 : get<T>(key).value_or(0);
  }

  /// Whether the key holds anything but false, 0 or an empty list.
  bool is_on(const std::string& key) const {
    return has(key) && json_[key] != false && json_[key] != 0 && !json_[key].empty();
  }

  /// Throws `unsupported`, with the key and its value.
  [[noreturn]] void refuse_value(const std::string& key, std::string_view remedy = would_answer_wrongly) const {
    refuse(name_, show(key), remedy);
  }

  /// The key and its value, for a message.
  std::string show(const std::string& key) const { return concat(printable(key), " = ", shown(json_[key])); }

 private:
  static std::string shown(const Json& value) { return printable(value.dump()); }

  [[noreturn]] void reject(const std::string& key, const Json& value, const char* wanted) const {
    fail(ErrorCode::bad_file, name_, " gives ", shown(value), " for ", printable(key), ", where ", wanted,
         " belongs. Mend it");
  }

  template <class T>
  T convert(const std::string& key, const Json& value) const {
    if constexpr (std::is_same_v<T, std::string>) {
      if (!value.is_string()) reject(key, value, "a string");
    } else if constexpr (std::is_same_v<T, bool>) {
      if (!value.is_boolean()) reject(key, value, "true or false");
    } else if constexpr (std::is_floating_point_v<T>) {
      if (!value.is_number()) reject(key, value, "a number");
    } else if (value.is_number_float()) {  // such as 4096.0
      const double number = value.get<double>();
      if (std::abs(number) > 0x1p53 || number != std::floor(number)) reject(key, value, "a whole number");
      return convert<T>(key, static_cast<std::int64_t>(number));
    } else if (value.is_number_unsigned() ? !std::in_range<T>(value.get<std::uint64_t>())
                                          : !value.is_number() || !std::in_range<T>(value.get<std::int64_t>())) {
      reject(key, value, "a whole number within range");
    }
    return value.get<T>();
  }

  const Json& json_;
  std::string name_;
  std::vector<JsonDefault> defaults_;
};

}  // namespace chaku::detail
