#include "server/fields.hpp"

#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>
#include <vector>

#include "chaku/chat/message.hpp"
#include "common/strings.hpp"
#include "server/api_error.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

/// Reads JSON without building it, and throws at the first fault or limit.
class LimitCheck : public Json::json_sax_t {
 public:
  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(std::int64_t /*value*/) override { return count(); }
  bool number_unsigned(std::uint64_t /*value*/) override { return count(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return count(); }
  bool string(std::string& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool key(std::string& /*key*/) override { return check(++keys_.back(), limits::json_keys, "keys in one object"); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    keys_.pop_back();
    return true;
  }
  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
    throw ApiError(400, concat("the body is not valid JSON: see byte ", position), "invalid_json");
  }

 private:
  static bool check(std::size_t count, std::size_t limit, const char* what) {
    if (count > limit) throw ApiError(400, concat("the body has more than the limit of ", limit, " ", what));
    return true;
  }
  bool count() { return check(++values_, limits::json_values, "JSON values"); }
  bool open() {
    keys_.push_back(0);
    return count() && check(keys_.size(), limits::json_depth, "levels of nesting");
  }

  std::size_t values_ = 0;
  std::vector<std::size_t> keys_;  // of each open object or array
};

}  // namespace

Json parse_body(const std::string& body) {
  const std::string text = chaku::repair_json(body);
  LimitCheck check;
  Json::sax_parse(text, &check);
  return Json::parse(text);
}

std::string to_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Fields::Fields(const Json& object, std::string path) : object_(object), path_(std::move(path)) {
  if (!object.is_object())
    throw ApiError(400, concat(path_.empty() ? "the body" : path_, " must be a JSON object"), "", path_);
}

const Json& Fields::get(const std::string& key) {
  static const Json null;
  read_.insert(key);
  const auto found = object_.find(key);
  return found == object_.end() ? null : *found;
}

const Json& Fields::require(const std::string& key) {
  if (get(key).is_null()) refuse(key, "is missing");
  return get(key);
}

Fields Fields::object(const std::string& key) {
  static const Json empty = Json::object();
  return Fields(get(key).is_null() ? empty : get(key), path_of(key));
}

void Fields::each(const std::string& key, const std::function<void(Fields)>& visit) {
  const Json& list = get(key);
  if (!list.is_null() && !list.is_array()) refuse(key, "must be a list");
  for (std::size_t i = 0; i < list.size(); ++i) visit(Fields(list[i], path_of(key) + "[" + std::to_string(i) + "]"));
}

std::optional<bool> Fields::flag(const std::string& key) {
  const Json& value = get(key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_boolean()) refuse(key, "must be true or false");
  return value.get<bool>();
}

std::optional<std::string> Fields::text(const std::string& key) {
  const Json& value = get(key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_string()) refuse(key, "must be a string");
  return value.get<std::string>();
}

std::string Fields::require_text(const std::string& key) {
  require(key);
  return text(key).value_or("");
}

std::string Fields::name(const std::string& key) {
  std::string given = text(key).value_or("");
  if (given.empty()) refuse(key, "is missing");
  return given;
}

std::optional<float> Fields::number(const std::string& key, double least, double most) {
  const Json& value = get(key);
  if (value.is_null()) return std::nullopt;
  if (!value.is_number() || value < least || value > most)
    refuse(key, concat("must be a number from ", least, " to ", most));
  return value.get<float>();
}

std::optional<std::int64_t> Fields::integer(const std::string& key, std::int64_t least, std::int64_t most) {
  const Json& value = get(key);
  if (value.is_null()) return std::nullopt;
  const bool fits = value.is_number_unsigned() ? std::in_range<std::int64_t>(value.get<std::uint64_t>())
                    : value.is_number_float()
                        ? std::abs(value.get<double>()) < 0x1p53 && value == std::floor(value.get<double>())
                        : value.is_number();
  if (!fits || value.get<std::int64_t>() < least || value.get<std::int64_t>() > most) {
    refuse(key, concat("must be a whole number from ", least, " to ", most));
  }
  return value.get<std::int64_t>();
}

std::string Fields::choice(const std::string& key, std::initializer_list<const char*> names) {
  std::string list;
  for (const char* name : names) {
    if (text(key) == name) return name;
    list += concat(list.empty() ? "" : ", ", name);
  }
  refuse(key, "must be one of: " + list);
}

void Fields::allow_only(const std::string& key, const Json& value) {
  if (!get(key).is_null() && get(key) != value) refuse(key, "is not supported, other than as " + value.dump());
}

void Fields::refuse_unread() const {
  for (const auto& [key, value] : object_.items()) {
    if (!value.is_null() && !read_.contains(key))
      refuse(key.substr(0, 100), "is not a field that this server supports");
  }
}

void Fields::refuse(const std::string& key, const std::string& problem) const {
  throw ApiError(400, concat(path_of(key), " ", problem), "", path_of(key));
}

void Fields::refuse_type(const std::string& reason) {
  refuse("type", concat("is \"", require_text("type").substr(0, 100), "\", ", reason));
}

}  // namespace programs
