#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>

namespace programs {

/// It keeps the order of keys, which a schema's properties and a chat template's output follow.
using Json = nlohmann::ordered_json;

/// A request's body. Throws an `ApiError` unless it is JSON within the limits. A character that is cut
/// short becomes U+FFFD.
Json parse_body(const std::string& body);

/// Bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& json);

/// A view of an object in a request. Values are checked as they are read, and an `ApiError` names the field at fault.
/// Null counts as absent.
class Fields {
 public:
  /// `path` is the object's own place in the request; empty for the whole.
  explicit Fields(const Json& object, std::string path = "");

  /// A value of any type.
  const Json& get(const std::string& key);
  const Json& require(const std::string& key);
  /// An empty one if it is absent.
  Fields object(const std::string& key);
  /// Shows `visit` each object of a list, which may be absent.
  void each(const std::string& key, const std::function<void(Fields)>& visit);
  std::optional<bool> flag(const std::string& key);
  std::optional<std::string> text(const std::string& key);
  std::string require_text(const std::string& key);
  /// A string that must be there, and not be empty.
  std::string name(const std::string& key);
  std::optional<float> number(const std::string& key, double least, double most);
  std::optional<std::int64_t> integer(const std::string& key, std::int64_t least, std::int64_t most);
  /// A string that must be there, and be one of `names`.
  std::string choice(const std::string& key, std::initializer_list<const char*> names);

  /// For fields that change no answer.
  void ignore(std::initializer_list<const char*> keys) { read_.insert(keys.begin(), keys.end()); }
  /// Refuses any other value than the one that asks for nothing.
  void allow_only(const std::string& key, const Json& value);
  /// Refuses a field that nothing has read, and that would so be ignored.
  void refuse_unread() const;
  [[noreturn]] void refuse(const std::string& key, const std::string& problem) const;
  /// Refuses the object for its `type`, which the message quotes before `reason`.
  [[noreturn]] void refuse_type(const std::string& reason);

 private:
  std::string path_of(const std::string& key) const { return path_.empty() ? key : path_ + "." + key; }

  const Json& object_;
  std::string path_;
  std::set<std::string> read_;
};

}  // namespace programs
