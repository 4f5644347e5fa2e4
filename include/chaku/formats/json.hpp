#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/base/error.hpp"
#include "chaku/formats/diagnose.hpp"
#include "chaku/os/file.hpp"

namespace chaku::detail {

using Json = nlohmann::json;

/// Owns a JSON value. The JSON library allocates as it destroys a container that holds anything, and so ends the
/// process when memory has run out. This empties each container first. Build the value in place, for the same reason.
struct JsonDocument {
  JsonDocument() = default;
  JsonDocument(JsonDocument&&) = default;
  ~JsonDocument() { dismantle(root); }

  Json root = Json::value_t::object;

 private:
  static void dismantle(Json& value) noexcept {
    if (auto* const array = value.get_ptr<Json::array_t*>()) {
      for (Json& item : *array) dismantle(item);
    } else if (auto* const object = value.get_ptr<Json::object_t*>()) {
      for (auto& item : *object) dismantle(item.second);
    }
    value.clear();
  }
};

/// The string that `value` is, or else nothing. Comparing a value with a literal would allocate in a noexcept function.
inline std::string_view string_in(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}

/// Null if there is no such key.
inline const Json& field(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

inline constexpr std::size_t max_json_bytes = std::size_t{64} << 20;
inline constexpr int max_json_depth = 64;
/// The default suits a vocabulary; Llama 3's has about a million values.
inline constexpr std::size_t max_json_values = std::size_t{1} << 22;
inline constexpr std::size_t max_config_values = std::size_t{1} << 18;

/// Bounds the memory and the recursion that the parsed document can cost, before any of it is built.
inline void check_json_limits(std::string_view text, const std::string& name, std::size_t max_values) {
  std::ptrdiff_t depth = 0;
  std::size_t values = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
      continue;
    }
    const bool opens = c == '[' || c == '{';
    if (c == ']' || c == '}') --depth;
    if (opens && ++depth > max_json_depth) {
      fail(ErrorCode::bad_file, name, " nests deeper than the limit of ", max_json_depth, " levels");
    }
    if ((opens || c == ',') && ++values > max_values) {
      fail(ErrorCode::bad_file, name, " has more than the limit of ", max_values, " JSON values");
    }
  }
}

/// The library's message without its "[json.exception...]" prefix.
inline std::string json_message(const Json::exception& error) {
  const std::string_view message = error.what();
  return printable(message.substr(message.find(' ') + 1), 200);
}

/// Parses a JSON object from UTF-8, with or without a byte order mark. `name` is the file's, for messages.
inline JsonDocument parse_json(std::string_view text, const std::string& name,
                               std::size_t max_values = max_json_values) {
  check_json_limits(text, name, max_values);
  try {
    JsonDocument json;
    std::istringstream stream{std::string(text)};
    stream >> json.root;  // unlike `Json::parse`, this builds the value where it is to stay
    if (!json.root.is_object()) fail(ErrorCode::bad_file, name, " does not hold a JSON object");
    const std::size_t rest = text.find_first_not_of(" \t\r\n", static_cast<std::size_t>(stream.tellg()));
    if (rest != std::string_view::npos && text[rest] != '\0') {
      fail(ErrorCode::bad_file, name, " is not valid JSON (more follows at byte ", rest, "). Mend it");
    }
    return json;
  } catch (const Json::parse_error& error) {
    fail(ErrorCode::bad_file, name, " is not valid JSON (", json_message(error), "). ",
         error.byte > text.size() ? "It ends too soon: download it again, or mend it" : "Mend it");
  } catch (const Json::exception& error) {
    fail(ErrorCode::bad_file, name, " is not valid JSON (", json_message(error), "). Mend it");
  }
}

/// The JSON object that is the whole of `file`.
inline JsonDocument read_json(const File& file, std::size_t max_values = max_json_values) {
  reject_known_impostor(file);
  return parse_json(file.contents(max_json_bytes), file.name(), max_values);
}

/// Runs `read`, and turns the JSON library's exceptions (a missing key, a wrong type) into an Error naming the file.
template <class Read>
auto with_json_errors(const std::string& name, const Read& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    fail(ErrorCode::bad_file, name, " is malformed: ", json_message(error));
  }
}

/// As `with_json_errors`, and puts the file's name before the message of an Error that lacks it.
template <class Read>
auto naming_file(const std::string& name, const Read& read) {
  try {
    return with_json_errors(name, read);
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(name)) throw;
    fail(error.code(), name, ": ", error.what());
  }
}

}  // namespace chaku::detail
