#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/jinja/value.hpp"

// Python's equality and order, and what rests on them: `in`, a dict's keys, and sorting.
namespace chaku::detail::jinja {

inline const Value* lookup(const Dict& dict, const Value& key);

[[gnu::noinline]] inline bool equal(const Value& a, const Value& b) {
  spend(1);
  if (a.is_number() && b.is_number()) {
    return a.is_integer() && b.is_integer() ? a.integer() == b.integer() : a.real() == b.real();
  }
  if (a.is_string() && b.is_string()) {
    if (a.text().size() != b.text().size()) return false;
    spend(a.text().size() / 8);
    return a.text() == b.text();
  }
  if (a.type() != b.type()) return false;
  if (a.is(Type::dict)) {
    if (a.dict().size() != b.dict().size()) return false;
    for (const auto& [key, value] : a.dict()) {
      const Value* const other = lookup(b.dict(), key);
      if (other == nullptr || !equal(value, *other)) return false;
    }
    return true;
  }
  if (a.is(Type::view)) not_implemented("comparing views of dicts");
  if (a.is_indexed()) return std::equal(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(), equal);
  return !a.is_defined() || a.is_same(b);
}

/// Null if there is no such key.
inline const Value* lookup(const Dict& dict, const Value& key) {
  for (const auto& entry : dict) {
    if (equal(entry.key, key)) return &entry.value;
  }
  return nullptr;
}

inline const Value& as_key(const Value& key) {
  return key.expect(!key.is(Type::list) && !key.is(Type::dict), "a key that can be hashed");
}

/// A key that is there already keeps its place.
[[gnu::noinline]] inline void put(Dict& dict, const Value& key, Value value) {
  if (const Value* const old = lookup(dict, as_key(key))) {
    *const_cast<Value*>(old) = std::move(value);
  } else {
    add(dict, key, std::move(value));
  }
}

[[gnu::noinline]] inline bool less(const Value& a, const Value& b) {
  spend(1);
  if (a.is_string()) {
    spend(std::min(a.text().size(), b.text().size()) / 8);
    return a.text() < b.text();
  }
  if (a.is(Type::list) || a.is(Type::tuple)) {
    const List& first = a.items();
    const List& second = b.expect(b.type() == a.type(), "a sequence of the same type").items();
    const auto [x, y] = std::mismatch(first.begin(), first.end(), second.begin(), second.end(), equal);
    return y != second.end() && (x == first.end() || less(*x, *y));
  }
  return a.is_integer() && b.is_integer() ? a.integer() < b.integer() : a.real() < b.real();
}

inline bool is_in(const Value& item, const Value& container) {
  if (container.is_string()) return find(container.text(), item.text()) != npos;
  if (container.is(Type::dict)) return lookup(container.dict(), as_key(item)) != nullptr;
  return any_of(iterate(container), [&](const Value& other) { return equal(item, other); });
}

/// `op` is a comparison as a template spells it.
inline bool compare(std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return equal(a, b) == (op == "==");
  if (op == "in" || op == "not in") return is_in(a, b) == (op == "in");
  return (op.front() == '<' ? less(a, b) : less(b, a)) || (op.back() == '=' && equal(a, b));
}

/// The items in the order of their keys. Those with equal keys keep their order, in reverse too.
[[gnu::noinline]] inline List sorted(const List& items, const List& keys, bool reverse) {
  std::vector<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  // A merge sort of a few lines, as `std::stable_sort` is slow to compile.
  std::vector<std::size_t> merged(order.size());
  for (std::size_t width = 1; width < order.size(); width *= 2, order.swap(merged)) {
    const auto at = [&](std::size_t i) { return order.data() + std::min(i, order.size()); };
    for (std::size_t i = 0; i < order.size(); i += 2 * width) {
      std::merge(at(i), at(i + width), at(i + width), at(i + 2 * width), &merged[i],
                 [&](std::size_t a, std::size_t b) { return less(keys[reverse ? b : a], keys[reverse ? a : b]); });
    }
  }
  List result;
  result.reserve(order.size());
  for (const std::size_t i : order) result.push_back(items[i]);
  return result;
}

}  // namespace chaku::detail::jinja
