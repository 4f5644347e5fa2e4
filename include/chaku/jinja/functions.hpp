#pragma once

#include <array>
#include <clocale>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/jinja/methods.hpp"

// The functions that Jinja and transformers give a template. The clock is all that they show of the world.
namespace chaku::detail::jinja {

inline Value make_range(Arguments& arguments) {
  const Value first = arguments.take(U"start");
  const std::optional<Value> second = arguments.take_if_given(U"stop");
  const std::int64_t stop = second.value_or(first).integer();
  const std::int64_t step = arguments.take(U"step", 1).integer();
  if (step == 0) raise("a range's step is zero");
  List numbers;
  for (std::int64_t i = second ? first.integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (numbers.size() == max_range) fail(ErrorCode::bad_file, "a range is longer than the limit of ", max_range);
    add(numbers, i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return {std::move(numbers), Type::range};
}

[[gnu::cold]] inline Dict make_dict(Arguments& arguments) {
  const Value source = arguments.take(U"", Dict());
  Dict dict;
  for (const Value& entry : source.is(Type::dict) ? pairs_of(source.dict()) : iterate(source)) {
    const List pair = iterate(entry);
    if (pair.size() != 2) raise("a dict needs pairs");
    put(dict, pair[0], pair[1]);
  }
  for (const auto& [name, value] : arguments.take_named()) put(dict, name, value);
  return dict;
}

/// In local time, and in English whatever the process's locale.
[[gnu::cold]] inline Text format_time(View format, std::time_t time) {
  spend(200);
  const std::string pattern = to_utf8(format);
  for (const char* code : {"%f", "%z", "%Z"}) {
    if (contains(pattern, code)) not_implemented("strftime_now's ", code);
  }
  std::tm parts{};
  localtime_r(&time, &parts);
  const locale_t english = newlocale(LC_ALL_MASK, "C", nullptr);
  if (english == nullptr) throw std::bad_alloc();
  std::array<char, 1024> buffer{};
  const std::size_t size = strftime_l(buffer.data(), buffer.size(), pattern.c_str(), &parts, english);
  freelocale(english);
  if (size == 0 && !pattern.empty()) not_implemented("a date of more than ", buffer.size(), " bytes");
  char32_t origin = markup_bit;  // if the whole format is markup
  for (const char32_t character : format) origin &= character;
  return to_text({buffer.data(), size}, origin);
}

inline constexpr std::string_view function_names =
    " range dict namespace joiner cycler lipsum raise_exception strftime_now ";

[[gnu::cold]] inline Value call_function(Heap& heap, std::string_view name, Arguments& arguments, std::time_t now) {
  if (name == "range") return make_range(arguments);
  if (name == "dict") return make_dict(arguments);
  if (name == "namespace") return heap.make({.attributes = make_dict(arguments), .is_namespace = true});
  if (name == "strftime_now") return format_time(arguments.take(U"format").text(), now);
  if (name == "raise_exception") raise(printable(to_utf8(str(arguments.take(U"message"))), 500));
  if (name != "joiner") not_implemented("the function ", name);
  return heap.make({.call = [separator = arguments.take(U"sep", U", "), next = Value(U"")](Arguments&) mutable {
    return std::exchange(next, separator);
  }});
}

}  // namespace chaku::detail::jinja
