#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/formats/diagnose.hpp"
#include "chaku/formats/json_limits.hpp"
#include "chaku/os/file.hpp"

namespace chaku::detail {

using Json = nlohmann::json;
template <>
inline constexpr bool is_json<Json> = true;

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

/// Null if there is no such key, or if `object` is none.
inline const Json* find_member(const Json& object, std::string_view key) {
  const auto* const members = object.get_ptr<const Json::object_t*>();
  if (members == nullptr) return nullptr;
  const auto found = members->find(key);
  return found != members->end() ? &found->second : nullptr;
}

/// The same, but JSON's null for none.
inline const Json& field(const Json& object, const char* key) {
  static const Json null;
  const Json* const found = find_member(object, key);
  return found != nullptr ? *found : null;
}

/// The number that `value` is, or else nothing.
inline std::optional<double> number_in(const Json& value) {
  if (const auto* const number = value.get_ptr<const double*>()) return *number;
  if (const auto* const number = value.get_ptr<const std::uint64_t*>()) return static_cast<double>(*number);
  if (const auto* const number = value.get_ptr<const std::int64_t*>()) return static_cast<double>(*number);
  return std::nullopt;
}

/// An array's items. Any other value is one item, unless it is null or an empty object.
inline std::span<const Json> items_in(const Json& value) {
  if (const auto* const items = value.get_ptr<const Json::array_t*>()) return {items->data(), items->size()};
  return {&value, value.empty() ? 0U : 1U};
}

inline constexpr std::size_t max_json_bytes = JsonLimits().bytes;
inline constexpr JsonLimits config_limits{.values = 1 << 18};

/// The library's message without its "[json.exception...]" prefix.
[[gnu::cold]] inline std::string json_message(const Json::exception& error) {
  const std::string_view message = error.what();
  return printable(message.substr(message.find(' ') + 1), 200);
}

/// Takes a text's values in their order. The parser is slow to compile, and is compiled once, for this class.
using JsonEvents = nlohmann::json_sax<Json>;

namespace {
/// `sax_parse` also reads five binary formats. For a type with internal linkage, a compiler sees every call of it, and
/// so leaves those out: 68 kB of code.
struct JsonText : std::string_view {};
}  // namespace

/// The library's one way into the parser. It reads UTF-8, with or without a byte order mark.
[[gnu::noinline]] inline void read_json_events(std::string_view text, JsonEvents& events) {
  Json::sax_parse(JsonText{text}, &events);
}

/// Builds each value where it is to stay, unlike `Json::parse`: see `JsonDocument`.
class JsonBuilder final : public JsonEvents {
 public:
  JsonBuilder(Json& root, std::string_view name, std::size_t size) : slot_(&root), name_(name), size_(size) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(std::size_t /*size*/) override { return enter(Json::value_t::array); }
  bool start_object(std::size_t /*size*/) override { return enter(Json::value_t::object); }
  bool key(std::string& key) override { return slot_ = &(*open_.back())[key], true; }
  bool end_array() override { return open_.pop_back(), true; }
  bool end_object() override { return end_array(); }
  bool parse_error(std::size_t at, const std::string& /*token*/, const Json::exception& error) override {
    fail(ErrorCode::bad_file, name_, " is not valid JSON (", json_message(error), "). ",
         at > size_ ? "It ends too soon: download it again, or fix it" : "Fix it");
  }

 private:
  [[gnu::noinline]] bool add(Json value) {
    if (!open_.empty() && open_.back()->is_array()) slot_ = &open_.back()->emplace_back();
    slot_->swap(value);
    return true;
  }
  bool enter(Json::value_t type) { return add(type), open_.push_back(slot_), true; }

  Json* slot_;  // of the next value
  std::vector<Json*> open_;
  std::string_view name_;
  std::size_t size_;
};

/// Parses a JSON object. `name` is the file's, for messages.
[[gnu::cold]] inline JsonDocument parse_json(std::string_view text, const std::string& name,
                                             const JsonLimits& limits = {}) {
  check_json_limits(text, name, limits, ErrorCode::bad_file);
  JsonDocument json;
  JsonBuilder builder(json.root, name, text.size());
  read_json_events(text, builder);
  if (!json.root.is_object()) fail(ErrorCode::bad_file, name, " does not hold a JSON object");
  return json;
}

/// The JSON object that is the whole of `file`.
inline JsonDocument read_json(const File& file, const JsonLimits& limits = {}) {
  reject_known_impostor(file);
  return parse_json(file.contents(limits.bytes), file.name(), limits);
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
