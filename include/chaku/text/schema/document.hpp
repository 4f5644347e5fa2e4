#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "chaku/io/json.hpp"
#include "chaku/text/schema/limits.hpp"

namespace chaku::detail::schema {

/// The JSON that holds schemas. It knows the order of each object's keys, which the JSON library sorts. Every whole
/// number that fits is an `int64_t`, so that equal values have one spelling.
class Document {
 public:
  /// `name` says what the text is, for messages.
  [[gnu::cold]] Document(std::string_view text, std::string name) : name_(std::move(name)) {
    require(text.size() <= max_schema_bytes, name_, " has more than the limit of ", max_schema_bytes, " bytes");
    Builder builder{*this};
    Json::sax_parse(text, &builder);
  }

  Document(const Document&) = delete;

  const Json& root() const { return json_.root; }

  /// In the order of the text.
  std::vector<std::string_view> keys(const Json& object) const {
    std::vector<std::pair<std::size_t, std::string_view>> placed;
    for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
      placed.emplace_back(positions_.at(&value), key);
    }
    std::sort(placed.begin(), placed.end());
    std::vector<std::string_view> keys(placed.size());
    std::ranges::transform(placed, keys.begin(), [](const auto& pair) { return pair.second; });
    return keys;
  }

  /// Throws an error that says where `value` is.
  [[noreturn, gnu::cold]] void reject(ErrorCode code, const Json& value, std::string_view problem) const {
    std::string pointer;
    find(root(), value, pointer);
    fail(code, name_, " at #", printable(pointer, 200), ": ", problem);
  }

  /// What the `$ref` of `schema` points to, within the schema `base`.
  [[gnu::cold]] const Json& resolve(const Json& schema, const Json& base) const {
    const std::string_view reference = string_in(field(schema, "$ref"));
    const std::string shown = "\"$ref\" " + in_quotes(reference);
    if (reference != "#" && !reference.starts_with("#/")) {
      reject(ErrorCode::unsupported, schema, shown + " is not supported, as it is no pointer into this schema");
    }
    const std::string pointer = percent_decoded(reference.substr(1));
    const Json* target = &base;
    try {
      for (std::size_t at = 0, end = 0; at < pointer.size(); at = end) {
        end = std::min(pointer.find('/', at + 1), pointer.size());
        target = &target->at(Json::json_pointer(pointer.substr(at, end - at)));
        if (field(*target, "$id").is_string()) reject(ErrorCode::unsupported, *target, "\"$id\" is not supported");
      }
    } catch (const Json::exception&) {
      reject(ErrorCode::bad_argument, schema, shown + " points to nothing");
    }
    return *target;
  }

 private:
  /// Takes the JSON library's events.
  struct Builder {
    bool null() { return add(nullptr); }
    bool boolean(bool value) { return add(value); }
    bool number_integer(std::int64_t value) { return add(value); }
    bool number_unsigned(std::uint64_t value) {
      return std::in_range<std::int64_t>(value) ? add(static_cast<std::int64_t>(value))
                                                : add(static_cast<double>(value));
    }
    bool number_float(double value, const std::string& /*spelling*/) {
      const bool is_whole = std::abs(value) < 0x1p63 && value == std::floor(value);
      return is_whole ? add(static_cast<std::int64_t>(value)) : add(value);
    }
    bool string(const std::string& value) { return add(value); }
    static bool binary(const Json::binary_t& /*value*/) { return false; }
    bool start_array(std::size_t /*size*/) { return enter(Json::value_t::array); }
    bool start_object(std::size_t /*size*/) { return enter(Json::value_t::object); }
    bool key(const std::string& name) {
      slot = &(*open.back())[name];
      document.positions_[slot] = values;
      return true;
    }
    bool end_array() { return end_object(); }
    bool end_object() {
      open.pop_back();
      return true;
    }
    bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) const {
      fail(ErrorCode::bad_argument, document.name_, " is not valid JSON (", json_message(error), ")");
    }

    bool add(Json value) {
      require(++values <= max_schema_values, document.name_, " has more than the limit of ", max_schema_values,
              " JSON values");
      if (!open.empty() && open.back()->is_array()) slot = &open.back()->emplace_back();
      *slot = std::move(value);
      return true;
    }

    bool enter(Json::value_t type) {
      require(std::ssize(open) < max_json_depth, document.name_, " nests deeper than the limit of ", max_json_depth,
              " levels");
      add(type);
      open.push_back(slot);
      return true;
    }

    Document& document;
    Json* slot = &document.json_.root;  // of the next value
    std::vector<Json*> open{};
    std::size_t values = 0;
  };

  static bool find(const Json& within, const Json& value, std::string& pointer) {
    if (&within == &value) return true;
    if (!within.is_structured()) return false;
    for (const auto& item : within.items()) {
      if (!find(item.value(), value, pointer)) continue;
      pointer.insert(0, "/" + item.key());
      return true;
    }
    return false;
  }

  static std::string percent_decoded(std::string_view text) {
    std::string decoded;
    for (std::size_t i = 0; i < text.size(); ++i) {
      unsigned char byte = 0;
      const char* const digits = text.data() + i + 1;
      const bool is_escape =
          text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
      decoded += is_escape ? static_cast<char>(byte) : text[i];
      if (is_escape) i += 2;
    }
    return decoded;
  }

  std::string name_;
  JsonDocument json_;
  std::unordered_map<const Json*, std::size_t> positions_;  // of objects' members
};

}  // namespace chaku::detail::schema
