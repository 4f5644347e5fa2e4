#pragma once

#include <cstddef>
#include <forward_list>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "chaku/jinja/compare.hpp"

// Functions, and the other values that have an identity.
namespace chaku::detail::jinja {

/// The arguments of a call. A function takes its parameters one by one, in their order.
class Arguments {
 public:
  List positional;
  Dict named;

  [[gnu::noinline]] std::optional<Value> take_if_given(View name) {
    if (taken_ < positional.size()) return positional[taken_++];
    for (auto entry = named.begin(); entry != named.end(); ++entry) {
      spend(1);
      if (!entry->key.is_string() || entry->key.text() != name) continue;
      Value value = std::move(entry->value);
      named.erase(entry);
      return value;
    }
    return std::nullopt;
  }

  [[gnu::noinline]] Value take(View name, const Value& fallback) { return take_if_given(name).value_or(fallback); }

  [[gnu::noinline]] Value take(View name) {
    std::optional<Value> value = take_if_given(name);
    if (!value) raise("the argument ", in_quotes(to_utf8(name)), " is missing");
    return std::move(*value);
  }

  /// Python's `*args`.
  [[gnu::noinline]] List take_positional() {
    const auto first = static_cast<std::ptrdiff_t>(std::exchange(taken_, positional.size()));
    return {positional.begin() + first, positional.end()};
  }

  /// Python's `**kwargs`.
  Dict take_named() { return std::exchange(named, {}); }

  /// Raises an error if the function has left any.
  [[gnu::noinline]] void finish() const {
    if (taken_ < positional.size()) raise("a call has too many arguments");
    if (!named.empty()) raise("a call has the unexpected argument ", in_quotes(to_utf8(named.front().key.text())));
  }

 private:
  std::size_t taken_ = 0;
};

/// A function, a macro, a method with its `self`, a namespace or a `loop`.
struct Object {
  std::function<Value(Arguments&)> call{};       // empty if it cannot be called
  std::function<Value(const Value&)> compute{};  // gives the attributes of a `loop`
  Dict attributes{};
  bool is_namespace = false;  // only those can be assigned to
};

/// Owns the objects of one rendering. A namespace may hold itself, so values do not own them.
class Heap {
 public:
  [[gnu::noinline]] Value make(Object object) {
    spend(8);
    return &objects_.emplace_front(std::move(object));
  }

 private:
  std::forward_list<Object> objects_;
};

inline Value call(const Value& function, Arguments& arguments) {
  const Object& object = function.object();
  function.expect(object.call != nullptr, "a function");
  Value result = object.call(arguments);
  arguments.finish();
  return result;
}

/// Whether `word` is one of the words in `list`, which has a space before and after each.
inline bool is_among(std::string_view word, std::string_view list) {
  for (std::size_t at = 0; !word.empty() && (at = list.find(word, at + 1)) != npos;) {
    if (list[at - 1] == ' ' && list.substr(at + word.size()).starts_with(' ')) return !contains(word, " ");
  }
  return false;
}

}  // namespace chaku::detail::jinja
