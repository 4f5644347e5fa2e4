#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/formats/json.hpp"
#include "chaku/jinja/compare.hpp"
#include "chaku/jinja/print.hpp"

// Values from JSON, and to it as Python's `json.dumps` writes them.
namespace chaku::detail::jinja {

/// Takes the JSON library's events. Unlike that library's own values, these keep the order of their keys.
class ValueBuilder final : public JsonEvents {
 public:
  Value result;

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override {
    if (value > std::numeric_limits<std::int64_t>::max())
      return number_float(static_cast<double>(value), concat(value));
    return add(static_cast<std::int64_t>(value));
  }
  bool number_float(double value, const std::string& text) override {
    const bool is_integer = text.find_first_not_of("-0123456789") == npos;
    return add(is_integer ? Value::long_integer(value, to_text(text)) : value);
  }
  bool string(std::string& value) override { return add(to_text(value)); }
  bool key(std::string& value) override { return string(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(std::size_t /*size*/) override {
    open_.emplace_back();
    return true;
  }
  bool start_object(std::size_t size) override { return start_array(size); }
  bool end_array() override { return add(close()); }
  bool end_object() override {
    List items = close();
    Dict dict;
    for (std::size_t i = 0; i < items.size(); i += 2) put(dict, items[i], std::move(items[i + 1]));
    return add(std::move(dict));
  }
  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
    raise(json_message(error));
  }

 private:
  bool add(Value value) {
    (open_.empty() ? result : open_.back().emplace_back()) = std::move(value);
    return true;
  }

  List close() {
    List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<List> open_;  // an object's keys and values alternate
};

/// JavaScript and Python write half of a surrogate pair as an escape, which the JSON library refuses. This makes each
/// such escape U+FFFD's.
inline std::string repair_surrogates(std::string json) {
  const auto is_escape = [&](std::size_t at, unsigned first) {
    if (json.size() < at + 6 || json.compare(at, 2, "\\u") != 0) return false;
    unsigned code = 0;
    std::from_chars(json.data() + at + 2, json.data() + at + 6, code, 16);
    return code >= first && code < first + 0x400;
  };
  for (std::size_t at = 0; (at = json.find('\\', at)) != npos; at += 2) {
    if (is_escape(at, 0xd800) && is_escape(at + 6, 0xdc00)) {
      at += 6;
    } else if (is_escape(at, 0xd800) || is_escape(at, 0xdc00)) {
      json.replace(at + 2, 4, "fffd");
    }
  }
  return json;
}

/// None of it is markup. `what` names the text in an error.
[[gnu::noinline]] inline Value from_json(std::string_view text, std::string_view what) {
  try {
    std::size_t spent = 0;
    const Budget budget(max_steps(text.size()), spent);
    check_json_limits(text, "it");
    ValueBuilder builder;
    read_json_events(repair_surrogates(std::string(text)), builder);
    return builder.result;
  } catch (const Error& error) {
    raise(what, " cannot be read as JSON: ", error.what());
  }
}

/// The options of `json.dumps`.
struct JsonWriter {
  bool ensure_ascii = false;
  std::optional<Text> indent{};
  Text comma = U", ";
  Text colon = U": ";
  bool sort_keys = false;

  [[gnu::noinline]] void write(Text& out, const Value& value, int level = 0) const {
    spend(2);
    if (value.is_string()) return write_string(out, value.text());
    if (value.is(Type::none)) return append(out, U"null");
    if (value.is(Type::boolean)) return append(out, value.is_true() ? U"true" : U"false");
    if (value.is_number()) return append(out, replaced(replaced(str(value), U"inf", U"Infinity"), U"nan", U"NaN"));
    const bool is_dict = value.is(Type::dict);
    value.expect(is_dict || value.is(Type::list) || value.is(Type::tuple), "something that JSON can hold");
    List items = iterate(value);
    List members;
    if (is_dict) {
      for (const auto& entry : value.dict()) members.push_back(entry.value);
      if (sort_keys) members = sorted(members, items, false);
      if (sort_keys) items = sorted(items, items, false);
    }
    out += is_dict ? U'{' : U'[';
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (i > 0) append(out, comma);
      new_line(out, level + 1);
      if (is_dict) write_key(out, items[i]);
      write(out, is_dict ? members[i] : items[i], level + 1);
    }
    if (!items.empty()) new_line(out, level);
    out += is_dict ? U'}' : U']';
  }

 private:
  void new_line(Text& out, int level) const {
    if (indent) append(out += U'\n', repeated(*indent, level));
  }

  void write_key(Text& out, const Value& key) const {
    key.expect(key.is_string() || key.is_number() || key.is(Type::none), "a key that JSON can hold");
    const char32_t* const quote = key.is_string() ? U"" : U"\"";
    write(out += quote, key);
    append(out += quote, colon);
  }

  void write_string(Text& out, View text) const {
    spend(text.size() / 2);
    out += U'"';
    for (const char32_t character : text) {
      const char32_t code = code_of(character);
      if (const std::size_t at = View(U"\"\\\n\r\t\b\f").find(code); at != npos) {
        out.append({U'\\', U"\"\\nrtbf"[at]});
      } else if (code >= 0x20 && (!ensure_ascii || code < 0x7f)) {
        out += character;
      } else {
        if (code > 0xffff) append_escape(out, U'u', 0xd800 + ((code - 0x10000) >> 10), 4);
        append_escape(out, U'u', code > 0xffff ? 0xdc00 + (code & 0x3ff) : code, 4);
      }
    }
    out += U'"';
  }
};

inline std::string to_json(const Value& value) {
  Text text;
  JsonWriter().write(text, value);
  return to_utf8(text);
}

}  // namespace chaku::detail::jinja
