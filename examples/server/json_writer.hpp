#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "server/fields.hpp"
#include "server/http/http.hpp"

namespace programs {

/// Writes JSON a value at a time. A tree of log-probabilities or embeddings takes many times the memory of its text, so
/// none is built for a whole answer. Within an object, `key` comes before each value.
class JsonWriter {
 public:
  explicit JsonWriter(Write write) : write_(std::move(write)) {}

  JsonWriter& key(const std::string& name) {
    put(to_text(name) + ':', false);
    return *this;
  }
  void value(const Json& value) { put(to_text(value), true); }
  /// A value that is JSON text already.
  void verbatim(std::string_view json) { put(json, true); }
  /// Adds these to the object that is open.
  void members(const Json& object) {
    for (const auto& [name, one] : object.items()) key(name).value(one);
  }

  /// `fill` writes what is within.
  void object(const auto& fill) { nest("{", fill, "}"); }
  void array(const auto& fill) { nest("[", fill, "]"); }

 private:
  void put(std::string_view text, bool ends_value) {
    if (std::exchange(needs_comma_, ends_value)) write_(",");
    write_(text);
  }

  void nest(std::string_view open, const auto& fill, std::string_view close) {
    put(open, false);
    fill();
    write_(close);
    needs_comma_ = true;
  }

  Write write_;
  bool needs_comma_ = false;
};

}  // namespace programs
