#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/formats/diagnose.hpp"
#include "chaku/jinja/limits.hpp"
#include "chaku/jinja/text.hpp"

namespace chaku::detail::jinja {

class Value;
struct Entry;
struct Object;
using List = std::vector<Value>;
using Dict = std::vector<Entry>;  // in the order of insertion

/// Python's types, as far as a template can tell them apart.
enum class Type : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  safe_string,  // from the filters `safe` and `escape`: what is added to it gets escaped for HTML
  list,
  tuple,
  range,
  view,       // a dict's keys, values or items
  generator,  // from filters such as `map`: it is always true, has no length, and gives its items once
  dict,
  object,
};

/// A Python value. Copies share the contents, which cannot change: transformers runs templates in Jinja's immutable
/// sandbox. So no value holds itself.
class Value {
 public:
  Value() = default;
  // Values are assigned and destroyed in thousands of places, which are slow to compile with those inlined.
  Value(const Value&) = default;
  Value(Value&&) = default;
  [[gnu::noinline]] Value& operator=(const Value&) = default;
  [[gnu::noinline]] Value& operator=(Value&&) = default;
  [[gnu::noinline]] ~Value() = default;

  Value(std::nullptr_t) : type_(Type::none) {}
  Value(bool value) : type_(Type::boolean), bits_(value ? 1 : 0) {}
  Value(std::int64_t value) : type_(Type::integer), bits_(value) {}
  Value(int value) : Value(std::int64_t{value}) {}
  Value(std::size_t value) : Value(static_cast<std::int64_t>(value)) {}
  Value(double value) : type_(Type::real), bits_(std::bit_cast<std::int64_t>(value)) {}
  [[gnu::noinline]] Value(View text) : Value(Text(text)) {}
  [[gnu::noinline]] Value(const char32_t* text) : Value(View(text)) {}
  Value(const char*) = delete;  // it would be taken for a bool

  [[gnu::noinline]] Value(Text text, Type type = Type::string) : type_(type) {
    spend(3 + text.size() / 8);
    contents_ = std::make_shared<Text>(std::move(text));
  }

  [[gnu::noinline]] Value(List items, Type type = Type::list) : type_(type) {
    spend(2 + items.size());
    for (const Value& item : items) enclose(item);
    contents_ = std::make_shared<List>(std::move(items));
  }

  Value(Dict entries);

  /// It does not own the object.
  Value(Object* object) : type_(Type::object), contents_(std::shared_ptr<void>(), object) {}

  /// An integer of more than 63 bits, from JSON. It computes as a float, but is printed as it was written.
  static Value long_integer(double value, Text digits) {
    Value number(value);
    number.contents_ = std::make_shared<Text>(std::move(digits));
    return number;
  }

  /// What a missing variable, attribute or item gives. Its `name`, if that is a string, goes into messages.
  static Value undefined(const Value& name) {
    Value value;
    if (name.is_string()) value.contents_ = name.contents_;
    return value;
  }

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_defined() const { return !is(Type::undefined); }
  bool is_integer() const { return is(Type::boolean) || is(Type::integer); }
  bool is_number() const { return is_integer() || is(Type::real); }
  bool is_string() const { return is(Type::string) || is(Type::safe_string); }
  bool has_items() const { return type_ >= Type::list && type_ <= Type::generator; }
  bool is_indexed() const { return is_string() || (type_ >= Type::list && type_ <= Type::range); }
  bool is_same(const Value& other) const {
    return type_ == other.type_ && bits_ == other.bits_ && contents_ == other.contents_;
  }

  /// Those of a `long_integer`; null for any other value.
  const Text* long_digits() const { return is(Type::real) && contents_ ? &as<Text>() : nullptr; }

  // Each of these raises an error for a value of another type.
  std::int64_t integer() const { return expect(is_integer(), "an integer").bits_; }
  double real() const {
    return expect(is_number(), "a number").is_integer() ? static_cast<double>(bits_) : std::bit_cast<double>(bits_);
  }
  const Text& text() const { return expect(is_string(), "a string").as<Text>(); }
  const List& items() const { return expect(has_items(), "a list").as<List>(); }
  const Dict& dict() const { return expect(is(Type::dict), "a dict").as<Dict>(); }
  Object& object() const { return expect(is(Type::object), "a function").as<Object>(); }

  /// Takes up to `count` items out of a generator, for all its copies.
  List take(std::size_t count) const {
    List& left = expect(is(Type::generator), "a generator").as<List>();
    spend(left.size());
    const auto end = left.begin() + static_cast<std::ptrdiff_t>(std::min(count, left.size()));
    List taken(left.begin(), end);
    left = List(end, left.end());
    return taken;
  }

  /// As Python's `if` takes it.
  bool is_true() const;

  std::string_view type_name() const {
    static constexpr std::string_view names[] = {"undefined", "None",      "bool", "int",   "float",
                                                 "str",       "safe str",  "list", "tuple", "range",
                                                 "dict view", "generator", "dict", "object"};
    return names[static_cast<int>(type_)];
  }

  const Value& expect(bool is_right, std::string_view wanted) const {
    if (!is_right) reject(wanted);
    return *this;
  }

  [[noreturn, gnu::cold, gnu::noinline]] void reject(std::string_view wanted) const {
    if (is_defined()) raise(wanted, " is needed, not ", type_name());
    raise(contents_ ? in_quotes(to_utf8(as<Text>())) : "a value", " is undefined");
  }

 private:
  template <class T>
  T& as() const {
    return *static_cast<T*>(contents_.get());
  }

  /// The limit on nesting bounds every recursion over a value, its destructor's too.
  void enclose(const Value& inner) {
    nesting_ = std::max(nesting_, inner.nesting_ + 1);
    Nested::check(nesting_, max_nesting);
  }

  Type type_ = Type::undefined;
  int nesting_ = 0;
  std::int64_t bits_ = 0;
  std::shared_ptr<void> contents_;
};

struct Entry {
  Value key;
  Value value;
};

[[gnu::noinline]] inline Value::Value(Dict entries) : type_(Type::dict) {
  spend(2 + 2 * entries.size());
  for (const auto& [key, value] : entries) {
    enclose(key);
    enclose(value);
  }
  contents_ = std::make_shared<Dict>(std::move(entries));
}

[[gnu::noinline]] inline bool Value::is_true() const {
  if (is_number()) return real() != 0;
  if (is_string()) return !text().empty();
  if (is(Type::dict)) return !dict().empty();
  return is(Type::generator) || is(Type::object) || (has_items() && !items().empty());
}

/// Appends an item.
[[gnu::noinline]] inline void add(List& list, Value&& item) { list.push_back(std::move(item)); }

/// Appends an entry whose key is new.
[[gnu::noinline]] inline void add(Dict& dict, Value key, Value value) {
  dict.push_back({std::move(key), std::move(value)});
}

[[gnu::noinline]] inline std::size_t length(const Value& value) {
  if (!value.is_defined()) return 0;
  if (value.is_string()) return value.text().size();
  if (value.is(Type::dict)) return value.dict().size();
  return value.expect(value.has_items() && !value.is(Type::generator), "something with a length").items().size();
}

/// What a `for` loop over the value gives.
[[gnu::noinline]] inline List iterate(const Value& value) {
  if (value.is(Type::generator)) return value.take(npos);
  List items = value.has_items() ? value.items() : List();
  if (value.is_string()) {
    for (const char32_t& character : value.text()) add(items, View(&character, 1));
  } else if (value.is(Type::dict)) {
    for (const auto& entry : value.dict()) items.push_back(entry.key);
  } else if (!value.has_items() && value.is_defined()) {
    value.reject("a list");
  }
  spend(items.size());
  return items;
}

}  // namespace chaku::detail::jinja
