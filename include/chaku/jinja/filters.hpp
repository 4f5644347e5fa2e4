#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/jinja/json.hpp"
#include "chaku/jinja/methods.hpp"
#include "chaku/jinja/tests.hpp"

// Jinja's filters. Each of the three groups gives nothing for a name that is not its own.
namespace chaku::detail::jinja {

inline Value apply_filter(Heap& heap, std::string_view name, const Value& value, Arguments& arguments);

/// An indentation is a string, or a number of spaces.
[[gnu::cold]] inline Text indentation(const Value& width) {
  return width.is_string() ? str(width) : repeated(U" ", width.integer());
}

[[gnu::cold]] inline Text indent(const Value& value, Arguments& arguments) {
  const Text margin = indentation(arguments.take(U"width", 4));
  const bool first = arguments.take(U"first", false).is_true();
  const bool blank = arguments.take(U"blank", false).is_true();
  const Text text = value.text() + U'\n';
  const std::vector<View> lines = split_lines(text);
  Text result;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result += U'\n';
    if (i == 0 ? first : blank || !lines[i].empty()) append(result, margin);
    append(result, lines[i]);
  }
  return result;
}

[[gnu::cold]] inline Text truncate(View text, Arguments& arguments) {
  const Value size = arguments.take(U"length", 255);
  const bool cuts_words = arguments.take(U"killwords", false).is_true();
  const Value end = arguments.take(U"end", U"...");
  if (less(size, end.text().size())) raise("truncate's length is less than that of its end");
  if (!less(arithmetic("+", size, arguments.take(U"leeway", 5)), text.size())) return Text(text);
  text = text.substr(0, size.integer() - end.text().size());
  spend_on_text(text.size());
  return Text(cuts_words ? text : text.substr(0, text.rfind(U' '))) + end.text();
}

/// transformers puts `json.dumps` in the place of Jinja's own filter.
[[gnu::cold]] inline Text tojson(const Value& value, Arguments& arguments) {
  JsonWriter writer{.ensure_ascii = arguments.take(U"ensure_ascii", false).is_true()};
  if (const Value width = arguments.take(U"indent", nullptr); !width.is(Type::none)) {
    writer.indent = indentation(width);
    writer.comma = U",";
  }
  if (const Value separators = arguments.take(U"separators", nullptr); !separators.is(Type::none)) {
    const List both = iterate(separators);
    if (both.size() != 2) raise("tojson needs two separators");
    writer.comma = str(both[0]);
    writer.colon = str(both[1]);
  }
  writer.sort_keys = arguments.take(U"sort_keys", false).is_true();
  Text text;
  writer.write(text, value);
  return text;
}

[[gnu::cold]] inline std::optional<Value> text_filter(std::string_view name, const Value& value, Arguments& arguments) {
  if (name == "string") return as_string(value);
  if (name == "tojson") return tojson(value, arguments);
  if (name == "safe") return Value(str(value), Type::safe_string);
  if (name == "e" || name == "escape") return escape_html(value);
  if (name == "forceescape") return escape_html(str(value));
  const Type type = value.is_string() ? value.type() : Type::string;
  if (is_among(name, " trim lower upper capitalize center ")) {
    if (name == "center" && arguments.positional.empty() && arguments.named.empty()) add(arguments.positional, 80);
    return Value(string_method(name == "trim" ? "strip" : name, str(value), arguments).text(), type);
  }
  if (name == "indent") return Value(indent(value, arguments), type);
  if (name == "truncate") return Value(truncate(value.is_defined() ? View(value.text()) : View(), arguments), type);
  if (name == "replace") {
    const Text from = str(arguments.take(U"old"));
    const Text to = str(arguments.take(U"new"));
    const Value count = arguments.take(U"count", nullptr);
    return replaced(str(value), from, to, count.is(Type::none) ? -1 : count.integer());
  }
  if (name == "format") {
    const bool by_name = !arguments.named.empty();
    return arithmetic("%", as_string(value),
                      by_name ? Value(arguments.take_named()) : Value(arguments.take_positional(), Type::tuple));
  }
  if (name != "title" && name != "wordcount") return std::nullopt;
  const Text text = str(value);
  if (name == "title") {
    return in_case(text, [&](std::size_t i) {
      return i == 0 || is_blank(text[i - 1]) || View(U"-({[<").find(text[i - 1]) != npos ? Case::upper : Case::lower;
    });
  }
  spend(text.size());
  const auto in_word = [&](std::size_t i) { return is_alphanumeric(text[i]) || code_of(text[i]) == U'_'; };
  std::size_t words = 0;
  for (std::size_t i = 0; i < text.size(); ++i) words += in_word(i) && (i == 0 || !in_word(i - 1)) ? 1 : 0;
  return words;
}

/// The number that all of `text` spells. `options` are those of `std::from_chars`.
template <class Number, class... Options>
std::optional<Number> parse_number(View text, Options... options) {
  std::string spelling = to_utf8(strip(text));
  if (spelling.starts_with('+')) spelling.erase(0, 1);
  Number number{};
  const auto [end, error] = std::from_chars(spelling.data(), spelling.data() + spelling.size(), number, options...);
  if (error == std::errc::result_out_of_range) not_implemented("a number as large as ", printable(spelling));
  return error == std::errc() && end == spelling.data() + spelling.size() ? std::optional(number) : std::nullopt;
}

[[gnu::cold]] inline Value rounded(const Value& value, Arguments& arguments) {
  const std::int64_t places = arguments.take(U"precision", 0).integer();
  const Text method = str(arguments.take(U"method", U"common"));
  if (places < 0 || places > 22) not_implemented("rounding to ", places, " places");
  if (method == U"common") {
    if (value.is_integer()) return value.integer();
    return *parse_number<double>(to_text(digits(value.real(), std::chars_format::fixed, static_cast<int>(places))));
  }
  if (method != U"ceil" && method != U"floor") raise("round's method must be common, ceil or floor");
  const double scale = std::pow(10.0, places);
  return (method == U"ceil" ? std::ceil(value.real() * scale) : std::floor(value.real() * scale)) / scale + 0.0;
}

[[gnu::cold]] inline std::optional<Value> number_filter(std::string_view name, const Value& value,
                                                        Arguments& arguments) {
  if (name == "abs")
    return value.is_integer() ? arithmetic(less(value, 0) ? "-" : "+", 0, value) : std::abs(value.real());
  if (name == "round") return rounded(value, arguments);
  if (name != "int" && name != "float") return std::nullopt;
  value.expect(value.is_defined(), "");
  const Value fallback = arguments.take(U"default", name == "int" ? Value(0) : Value(0.0));
  if (name == "int") {
    const std::int64_t base = arguments.take(U"base", 10).integer();
    if (base != 10) not_implemented("the filter int with a base");
    if (value.is_integer()) return value.integer();
    if (const auto whole = value.is_string() ? parse_number<std::int64_t>(value.text()) : std::nullopt) return *whole;
  }
  const auto parsed = value.is_string() ? parse_number<double>(value.text()) : std::nullopt;
  const Value real = parsed ? *parsed : value;
  if (!real.is_number() || name == "float") return real.is_number() ? real.real() : fallback;
  const auto whole = parse_number<std::int64_t>(to_text(digits(std::trunc(real.real()), std::chars_format::fixed)));
  return whole ? *whole : fallback;
}

/// What the argument `attribute` picks from an item: "a.0.b" is `item['a'][0]['b']`, and None is the item itself.
inline Value follow(Heap& heap, Value found, const Value& path, const Value& fallback = nullptr) {
  if (path.is(Type::none)) return found;
  for (const Value& part : path.is_string() ? split(path.text(), U".", -1, false) : List{path}) {
    const bool is_index = part.is_string() && *classify("isdecimal", part.text());
    found = item(heap, found, is_index ? parse_number<std::int64_t>(part.text()).value_or(0) : part);
    if (!found.is_defined() && !fallback.is(Type::none)) found = fallback;
  }
  return found;
}

/// What the items are compared by.
[[gnu::cold]] inline List keys_of(Heap& heap, const List& items, const Value& case_sensitive, const Value& path) {
  const List paths = path.is_string() ? split(path.text(), U",", -1, false) : List{path};
  List keys;
  for (const Value& one : items) {
    List key;
    for (const Value& each : paths) {
      const Value part = follow(heap, one, each);
      key.push_back(part.is_string() && !case_sensitive.is_true() ? lower(part.text()) : part);
    }
    add(keys, {std::move(key), Type::tuple});
  }
  return keys;
}

[[gnu::cold]] inline Value ordering_filter(Heap& heap, std::string_view name, const Value& value,
                                           Arguments& arguments) {
  if (name == "dictsort") {
    const List pairs = pairs_of(value.dict());
    const Value case_sensitive = arguments.take(U"case_sensitive", false);
    const List keys = keys_of(heap, pairs, case_sensitive, equal(arguments.take(U"by", U"key"), U"value") ? 1 : 0);
    return sorted(pairs, keys, arguments.take(U"reverse", false).is_true());
  }
  const List items = iterate(value);
  const bool reverse = name == "sort" ? arguments.take(U"reverse", false).is_true() : name == "max";
  const Value case_sensitive = arguments.take(U"case_sensitive", false);
  const List keys = keys_of(heap, items, case_sensitive, arguments.take(U"attribute", nullptr));
  if (name == "sort") return sorted(items, keys, reverse);
  if (name != "unique") return items.empty() ? Value() : sorted(items, keys, reverse).front();
  Dict seen;
  List firsts;
  for (std::size_t i = 0; i < items.size(); ++i) {
    put(seen, keys[i].items().front(), nullptr);
    if (seen.size() > firsts.size()) firsts.push_back(items[i]);
  }
  return {std::move(firsts), Type::generator};
}

/// `map`, `select`, `reject`, `selectattr` and `rejectattr`, which hand their other arguments on.
[[gnu::cold]] inline Value each_item(Heap& heap, std::string_view name, const Value& value, Arguments& arguments) {
  const bool has_path = name == "map" ? arguments.positional.empty() : name.ends_with("attr");
  const Value path = has_path ? arguments.take(U"attribute") : nullptr;
  const Value fallback = has_path && name == "map" ? arguments.take(U"default", nullptr) : nullptr;
  const std::optional<Value> inner = arguments.take_if_given(U"");
  const std::string inner_name = inner ? to_utf8(inner->text()) : "";
  if (inner_name == "map") not_implemented("the filter map within map");
  Arguments rest;
  rest.positional = arguments.take_positional();
  rest.named = arguments.take_named();
  List results;
  for (const Value& one : value.is_true() ? iterate(value) : List()) {
    spend(8 + rest.positional.size() + rest.named.size());
    const Value picked = follow(heap, one, path, fallback);
    Arguments own = rest;
    if (name == "map") {
      results.push_back(inner ? apply_filter(heap, inner_name, picked, own) : picked);
    } else if ((inner ? passes_test(inner_name, picked, own) : picked.is_true()) == name.starts_with("select")) {
      results.push_back(one);
    }
    own.finish();
  }
  return {std::move(results), Type::generator};
}

[[gnu::cold]] inline std::optional<Value> list_filter(Heap& heap, std::string_view name, const Value& value,
                                                      Arguments& arguments) {
  if (name == "length" || name == "count") return length(value);
  if (name == "list") return iterate(value);
  if (name == "items") return Value(value.is_defined() ? pairs_of(value.dict()) : List(), Type::generator);
  if (is_among(name, " map select reject selectattr rejectattr ")) return each_item(heap, name, value, arguments);
  if (is_among(name, " sort dictsort unique min max ")) return ordering_filter(heap, name, value, arguments);
  if (name == "first" || name == "last") {
    if (value.is_indexed()) return python_item(value, name == "first" ? 0 : -1).value_or(Value());
    const bool is_generator = value.is(Type::generator);
    const List items = is_generator ? value.expect(name == "first", "a list").take(1) : iterate(value);
    return items.empty() ? Value() : name == "first" ? items.front() : items.back();
  }
  if (name == "reverse") {
    if (value.is_string()) return slice(value, nullptr, nullptr, -1);
    List items = iterate(value);
    std::reverse(items.begin(), items.end());
    return Value(std::move(items), value.is(Type::generator) ? Type::list : Type::generator);
  }
  if (name == "join") {
    const Text separator = str(arguments.take(U"d", U""));
    const Value path = arguments.take(U"attribute", nullptr);
    Text result;
    View before;
    for (const Value& one : iterate(value)) {
      append(result, std::exchange(before, separator));
      append_str(result, follow(heap, one, path));
    }
    return result;
  }
  if (name == "sum") {
    const Value path = arguments.take(U"attribute", nullptr);
    Value total = arguments.take(U"start", 0);
    for (const Value& one : iterate(value)) total = arithmetic("+", total, follow(heap, one, path));
    return total;
  }
  if (name != "batch") return std::nullopt;
  const std::int64_t size = arguments.take(U"linecount").integer();
  const Value fill = arguments.take(U"fill_with", nullptr);
  if (size < 1) not_implemented("a batch of ", size, " items");
  const Value items = iterate(value);
  List batches;
  for (std::int64_t first = 0; first < std::ssize(items.items()); first += size) {
    const Value batch = slice(items, first, first + size, nullptr);
    batches.push_back(
        joined(batch, multiplied(List{fill}, fill.is(Type::none) ? 0 : size - std::ssize(batch.items()))));
  }
  return Value(std::move(batches), Type::generator);
}

/// `value | name(arguments)`
inline Value apply_filter(Heap& heap, std::string_view name, const Value& value, Arguments& arguments) {
  spend(4);
  if (name == "default" || name == "d") {
    const Value fallback = arguments.take(U"default_value", U"");
    return (arguments.take(U"boolean", false).is_true() ? value.is_true() : value.is_defined()) ? value : fallback;
  }
  if (name == "attr") return python_attribute(heap, value, as_string(arguments.take(U"name"))).value_or(Value());
  if (auto result = list_filter(heap, name, value, arguments)) return std::move(*result);
  if (auto result = text_filter(name, value, arguments)) return std::move(*result);
  if (auto result = number_filter(name, value, arguments)) return std::move(*result);
  not_implemented("the filter ", in_quotes(name));
}

}  // namespace chaku::detail::jinja
