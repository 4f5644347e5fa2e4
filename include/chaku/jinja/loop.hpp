#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "chaku/jinja/object.hpp"

namespace chaku::detail::jinja {

/// A `for` loop under way, and what its variable `loop` shows.
struct Loop {
  Value source{};  // a list, or its like
  /// The loop's `if`. It is asked about an item as late as can be, since the body may change its answer.
  std::function<bool(const Value&)> accepts{};
  int depth = 0;  // of recursion
  std::size_t index = 0;

  /// Item number `at` of those that are accepted; nothing if there are fewer.
  std::optional<Value> item(std::size_t at) {
    while (accepted.size() <= at && asked < source.items().size()) {
      const Value& next = source.items()[asked++];
      if (accepts && accepts(next)) accepted.push_back(next);
    }
    return at < accepted.size() ? std::optional(accepted[at]) : std::nullopt;
  }

  [[gnu::cold]] Value attribute(Heap& heap, const Value& key) {
    const View name = key.text();
    if (name == U"index0" || name == U"index") return index + (name == U"index" ? 1 : 0);
    if (name == U"depth0" || name == U"depth") return depth + (name == U"depth" ? 1 : 0);
    if (name == U"first") return index == 0;
    if (name == U"last") return !item(index + 1);
    if (name == U"previtem") return index > 0 ? accepted[index - 1] : Value::undefined(key);
    if (name == U"nextitem") return item(index + 1).value_or(Value::undefined(key));
    if (name == U"length" || name == U"revindex" || name == U"revindex0") {
      item(npos);
      return accepted.size() - (name == U"length" ? 0 : name == U"revindex" ? index : index + 1);
    }
    if (name != U"cycle" && name != U"changed") return Value::undefined(key);
    return heap.make({.call = [this, cycles = name == U"cycle"](Arguments& arguments) -> Value {
      const Value given = arguments.take_positional();
      if (!cycles) return !equal(std::exchange(last_given, given), given);
      if (!given.is_true()) raise("there is nothing to cycle through");
      return given.items()[index % given.items().size()];
    }});
  }

  List accepted{};
  std::size_t asked = 0;
  Value last_given{};  // to `changed`
};

}  // namespace chaku::detail::jinja
