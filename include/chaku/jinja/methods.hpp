#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/jinja/operators.hpp"

// The methods of Python's strings, lists and dicts, and how `a.b` and `a[b]` find things.
namespace chaku::detail::jinja {

/// `split`, or with `backwards`, `rsplit`.
inline List split(View text, const Value& separator, std::int64_t cuts, bool backwards) {
  const bool at_blanks = separator.is(Type::none);
  if (!at_blanks && separator.text().empty()) raise("a separator is empty");
  const std::size_t width = at_blanks ? 1 : separator.text().size();
  List parts;
  while (true) {
    if (at_blanks) text = strip(text, backwards ? Ends::right : Ends::left);
    if (at_blanks && text.empty()) break;
    std::size_t at = at_blanks || cuts == 0 ? npos : find(text, separator.text(), 0, backwards);
    for (std::size_t i = 0; at_blanks && cuts != 0 && at == npos && i < text.size(); ++i) {
      if (i % 2 == 0) spend(1);
      if (const std::size_t place = backwards ? text.size() - 1 - i : i; is_blank(text[place])) at = place;
    }
    add(parts, at == npos ? text : backwards ? text.substr(at + width) : text.substr(0, at));
    if (at == npos) break;
    text = backwards ? text.substr(0, at) : text.substr(at + width);
    if (cuts > 0) --cuts;
  }
  if (backwards) std::reverse(parts.begin(), parts.end());
  return parts;
}

/// The methods that look for something between optional bounds.
[[gnu::cold]] inline Value search(std::string_view name, View text, Arguments& arguments) {
  const Value wanted = arguments.take(U"sub");
  const Value from = arguments.take(U"start", nullptr);
  const auto start = slice_bound(from, std::ssize(text), 0);
  const auto end = slice_bound(arguments.take(U"end", nullptr), std::ssize(text), std::ssize(text));
  const bool has_room = start <= end && (from.is(Type::none) || from.integer() <= start);
  text = text.substr(start, has_room ? end - start : 0);
  if (name.ends_with("with")) {
    for (const Value& option : wanted.is(Type::tuple) ? iterate(wanted) : List{wanted}) {
      const View part = option.text();
      spend_on_text(part.size());
      if (has_room && (name == "startswith" ? text.starts_with(part) : text.ends_with(part))) return true;
    }
    return false;
  }
  const View part = wanted.text();
  std::size_t at = has_room ? find(text, part, 0, name.starts_with('r')) : npos;
  if (name == "count") {
    std::size_t count = 0;
    for (; at != npos; at = find(text, part, at + std::max<std::size_t>(part.size(), 1))) ++count;
    return count;
  }
  if (at == npos && name.ends_with("index")) raise("the substring was not found");
  return at == npos ? -1 : start + static_cast<std::int64_t>(at);
}

/// `isdigit` and its kind; nothing for another name.
[[gnu::cold]] inline std::optional<bool> classify(std::string_view name, View text) {
  spend(text.size());
  const auto count = [&](bool (*test)(char32_t)) { return std::count_if(text.begin(), text.end(), test); };
  const auto all = [&](bool (*test)(char32_t)) { return !text.empty() && count(test) == std::ssize(text); };
  if (name == "isspace") return all(is_blank);
  if (name == "isalpha") return all(is_letter);
  if (name == "isalnum") return all(is_alphanumeric);
  if (name == "isdecimal") return all(is_decimal);
  if (name == "isascii") return count([](char32_t character) { return code_of(character) > 127; }) == 0;
  if (name == "islower" || name == "isupper") {
    return count(is_cased) > 0 && count(is_cased) == count(name == "islower" ? is_lower : is_upper);
  }
  // Unicode's categories do not say which other numerals are digits.
  if (name == "isdigit" && all(is_decimal) == all(is_numeral)) return all(is_decimal);
  if (name == "isnumeric" && count([](char32_t c) { return category(c) == UTF8PROC_CATEGORY_LO; }) == 0)
    return all(is_numeral);
  return std::nullopt;
}

[[gnu::cold]] inline Value string_method(std::string_view name, View text, Arguments& arguments) {
  if (name.ends_with("strip")) {
    const Value characters = arguments.take(U"chars", nullptr);
    const Ends ends = name == "lstrip" ? Ends::left : name == "rstrip" ? Ends::right : Ends::both;
    return strip(text, ends, characters.is(Type::none) ? nullptr : &characters.text());
  }
  if (name.ends_with("split")) {
    const Value separator = arguments.take(U"sep", nullptr);
    return split(text, separator, arguments.take(U"maxsplit", -1).integer(), name == "rsplit");
  }
  if (is_among(name, " startswith endswith find rfind index rindex count ")) return search(name, text, arguments);
  if (name == "replace") {
    const Value from = arguments.take(U"old");
    const Value to = arguments.take(U"new");
    return replaced(text, from.text(), to.text(), arguments.take(U"count", -1).integer());
  }
  if (is_among(name, " lower upper capitalize title ")) {
    return in_case(text, [&](std::size_t i) {
      if (name == "lower" || name == "upper") return name == "lower" ? Case::lower : Case::upper;
      return i == 0 || (name == "title" && !is_cased(text[i - 1])) ? Case::title : Case::lower;
    });
  }
  if (name == "join") {
    Text result;
    View separator;
    for (const Value& item : iterate(arguments.take(U"iterable"))) {
      append(result, std::exchange(separator, text));
      append(result, item.text());
    }
    return result;
  }
  if (name == "splitlines") {
    List lines;
    for (const View line : split_lines(text, arguments.take(U"keepends", false).is_true())) add(lines, line);
    return lines;
  }
  if (name.ends_with("partition")) {
    const Value separator = arguments.take(U"sep");
    const List parts = split(text, separator.text(), 1, name == "rpartition");
    if (parts.size() == 1) return {name == "partition" ? List{text, U"", U""} : List{U"", U"", text}, Type::tuple};
    return {List{parts[0], text.substr(length(parts[0]), length(separator)), parts[1]}, Type::tuple};
  }
  if (name.starts_with("remove")) {
    const Value affix = arguments.take(U"affix");
    const View part = affix.text();
    spend_on_text(part.size());
    if (name == "removeprefix") return text.substr(text.starts_with(part) ? part.size() : 0);
    return text.substr(0, text.size() - (text.ends_with(part) ? part.size() : 0));
  }
  if (name == "format") return format_with_braces(text, arguments);
  if (name == "zfill") return zero_padded(text, arguments.take(U"width").integer());
  if (is_among(name, " ljust rjust center ")) {
    const std::int64_t width = arguments.take(U"width").integer();
    const Value fill = arguments.take(U"fillchar", U" ");
    if (fill.text().size() != 1) raise("a fill must be one character");
    const char32_t character = fill.text().front();
    if (name != "center") return padded(text, width, name == "ljust" ? U'<' : U'>', character);
    const bool leans_right = width > std::ssize(text) && width % 2 == 1 && text.size() % 2 == 0;
    return padded(Text(leans_right ? 1 : 0, character).append(text), width, U'^', character);
  }
  if (const auto answer = classify(name, text)) return *answer;
  not_implemented("the string method ", name);
}

inline List pairs_of(const Dict& dict) {
  List pairs;
  for (const auto& [key, value] : dict) add(pairs, {List{key, value}, Type::tuple});
  return pairs;
}

[[gnu::cold]] inline Value call_method(const Value& self, std::string_view name, Arguments& arguments) {
  if (self.is(Type::safe_string)) not_implemented("the method ", name, " of a safe string");
  if (self.is_string()) return string_method(name, self.text(), arguments);
  if (name == "copy") return self;
  if (name == "get") {
    const Value* const found = lookup(self.dict(), as_key(arguments.take(U"key")));
    const Value fallback = arguments.take(U"default", nullptr);
    return found != nullptr ? *found : fallback;
  }
  if (name == "items") return {pairs_of(self.dict()), Type::view};
  if (name == "keys" || name == "values") {
    List items;
    for (const auto& [key, value] : self.dict()) items.push_back(name == "keys" ? key : value);
    return {std::move(items), Type::view};
  }
  if (self.is(Type::dict)) not_implemented("the dict method ", name);
  const List& items = self.items();
  const Value wanted = arguments.take(U"value");
  std::size_t count = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!equal(items[i], wanted)) continue;
    if (name != "count") return i;
    ++count;
  }
  if (name != "count") raise("the value is not in the list");
  return count;
}

/// Python's `getattr`. It knows every method's name, since one hides a dict's key of that name.
[[gnu::noinline]] inline std::optional<Value> python_attribute(Heap& heap, const Value& self, const Value& key) {
  if (self.is(Type::object)) {
    const Object& object = self.object();
    if (const Value* const found = lookup(object.attributes, key)) return *found;
    return object.compute ? std::optional(object.compute(key)) : std::nullopt;
  }
  const std::string name = key.text().size() < 16 ? to_utf8(key.text()) : "";
  const char* methods = "";
  const char* mutators = "";
  if (self.is_string()) {
    spend(4);
    methods =
        " capitalize casefold center count encode endswith expandtabs find format format_map index isalnum isalpha "
        "isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower "
        "lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip "
        "split "
        "splitlines startswith strip swapcase title translate upper zfill ";
  } else if (self.is(Type::dict)) {
    methods = " copy fromkeys get items keys values ";
    mutators = " clear pop popitem setdefault update ";
  } else if (self.is_indexed()) {
    methods = self.is(Type::list) ? " copy count index " : " count index ";
    if (self.is(Type::list)) mutators = " append clear extend insert pop remove reverse sort ";
  }
  if (is_among(name, mutators)) return Value::undefined(to_text(name + ", which would change a value,"));
  if (!is_among(name, methods)) return std::nullopt;
  return heap.make({.call = [self, name](Arguments& arguments) { return call_method(self, name, arguments); }});
}

/// Python's `self[key]`.
inline std::optional<Value> python_item(const Value& self, const Value& key) {
  if (self.is(Type::dict)) {
    const Value* const found = lookup(self.dict(), key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (!self.is_indexed() || !key.is_integer()) return std::nullopt;
  const auto size = static_cast<std::int64_t>(length(self));
  const std::int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return std::nullopt;
  return self.is_string() ? Value(self.text().substr(index, 1), self.type()) : self.items()[index];
}

/// `self.name`: the attribute, or else the item.
[[gnu::noinline]] inline Value attribute(Heap& heap, const Value& self, const Value& name) {
  if (auto own = python_attribute(heap, self.expect(self.is_defined(), ""), name)) return std::move(*own);
  std::optional<Value> found = python_item(self, name);
  return found ? std::move(*found) : Value::undefined(name);
}

/// `self[key]`: the item, or else the attribute.
[[gnu::noinline]] inline Value item(Heap& heap, const Value& self, const Value& key) {
  if (auto found = python_item(self.expect(self.is_defined(), ""), key)) return std::move(*found);
  return (key.is_string() ? python_attribute(heap, self, key) : std::nullopt).value_or(Value::undefined(key));
}

}  // namespace chaku::detail::jinja
