#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "chaku/formats/json.hpp"
#include "chaku/grammar/decimal.hpp"
#include "chaku/grammar/limits.hpp"

namespace chaku::detail::schema {

/// The JSON that holds schemas. It knows the order of each object's keys, which the JSON library sorts. Every whole
/// number that fits is an `int64_t`, so that equal values have one form.
template <class = void>
class Document {
 public:
  /// `name` says what the text is, for messages.
  [[gnu::cold]] Document(std::string_view text, std::string name) : name_(std::move(name)) {
    require(text.size() <= max_schema_bytes, name_, " has more than the limit of ", max_schema_bytes, " bytes");
    Builder builder(*this);
    read_json_events(text, builder);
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
    std::transform(placed.begin(), placed.end(), keys.begin(), [](const auto& pair) { return pair.second; });
    return keys;
  }

  /// An integer is exact at any size.
  Decimal number(const Json& value) const {
    if (value.is_number_integer()) return Decimal::parse(std::to_string(value.get<std::int64_t>()));
    const auto found = long_integers_.find(&value);
    return found != long_integers_.end() ? Decimal::parse(found->second) : Decimal::of(value.get<double>());
  }

  /// Throws an error that says where `value` is.
  [[noreturn, gnu::cold]] void reject(ErrorCode code, const Json& value, std::string_view problem) const {
    std::string pointer;
    find(root(), value, pointer);
    fail(code, name_, " at #", printable(pointer, 200), ": ", problem);
  }

 private:
  /// Takes the JSON library's events.
  struct Builder final : JsonEvents {
    explicit Builder(Document& built) : document(built) {}

    bool null() override { return add(nullptr); }
    bool boolean(bool value) override { return add(value); }
    bool number_integer(std::int64_t value) override { return add(value); }
    bool number_unsigned(std::uint64_t value) override {
      return std::in_range<std::int64_t>(value) ? add(static_cast<std::int64_t>(value))
                                                : number_float(static_cast<double>(value), std::to_string(value));
    }
    bool number_float(double value, const std::string& text) override {
      const bool is_long_integer = text.find_first_not_of("-0123456789") == std::string::npos;
      const bool is_whole = std::abs(value) < 0x1p63 && value == std::floor(value);
      if (!is_long_integer) return is_whole ? add(static_cast<std::int64_t>(value)) : add(value);
      add(value);
      if (open.empty() || open.back()->is_object()) {
        document.long_integers_[slot] = text;
      } else {
        long_items.push_back({open.size(), open.back()->size() - 1, text});
      }
      return true;
    }
    bool string(std::string& value) override { return add(value); }
    bool binary(binary_t& /*value*/) override { return false; }
    bool start_array(std::size_t /*size*/) override { return enter(Json::value_t::array); }
    bool start_object(std::size_t /*size*/) override { return enter(Json::value_t::object); }
    bool key(std::string& name) override {
      slot = &(*open.back())[name];
      document.positions_[slot] = values;
      return true;
    }
    bool end_array() override {
      for (; !long_items.empty() && long_items.back().depth == open.size(); long_items.pop_back()) {
        document.long_integers_[&(*open.back())[long_items.back().index]] = long_items.back().text;
      }
      return end_object();
    }
    bool end_object() override {
      open.pop_back();
      return true;
    }
    bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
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
      require(std::ssize(open) < JsonLimits::depth, document.name_, " nests deeper than the limit of ",
              JsonLimits::depth, " levels");
      add(type);
      open.push_back(slot);
      return true;
    }

    /// A long integer in an array that is still open, whose items may yet move.
    struct LongItem {
      std::size_t depth;
      std::size_t index;
      std::string text;
    };

    Document& document;
    Json* slot = &document.json_.root;  // of the next value
    std::vector<Json*> open{};
    std::vector<LongItem> long_items{};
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

  std::string name_;
  JsonDocument json_;
  std::unordered_map<const Json*, std::size_t> positions_;      // of objects' members
  std::unordered_map<const Json*, std::string> long_integers_;  // the texts of those that are held as doubles
};

}  // namespace chaku::detail::schema
