#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/error.hpp"

namespace chaku::detail {

struct Character {
  std::int32_t code = -1;
  std::size_t size = 0;  // in bytes; 0 if the bytes are not UTF-8
};

inline Character first_character(std::string_view text) {
  if (!text.empty() && static_cast<unsigned char>(text.front()) < 0x80)
    return {static_cast<unsigned char>(text.front()), 1};
  std::int32_t code = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     static_cast<utf8proc_ssize_t>(text.size()), &code);
  return size > 0 ? Character{code, static_cast<std::size_t>(size)} : Character{};
}

inline Character last_character(std::string_view text) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(4, text.size()); ++size) {
    const Character last = first_character(text.substr(text.size() - size));
    if (last.size == size) return last;
  }
  return {};
}

inline void append_character(std::string& text, std::int32_t code) {
  if (code >= 0 && code < 0x80) return text.push_back(static_cast<char>(code));
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(code, bytes.data()));
}

/// The length of the longest prefix that is UTF-8.
[[gnu::noinline]] inline std::size_t utf8_prefix(std::string_view text) {
  std::size_t at = 0;
  while (const std::size_t size = first_character(text.substr(at)).size) at += size;
  return at;
}

inline bool is_utf8(std::string_view text) { return utf8_prefix(text) == text.size(); }

/// Whether more bytes could complete `bytes` to a character.
inline bool is_partial_character(std::string_view bytes) {
  // Every range of continuation bytes that UTF-8 allows holds the lowest one or the highest.
  for (const char filler : {'\x80', '\xBF'}) {
    std::array<char, 4> filled{filler, filler, filler, filler};
    bytes.copy(filled.data(), filled.size());
    if (first_character({filled.data(), filled.size()}).size > bytes.size()) return true;
  }
  return false;
}

/// Moves the front of `bytes` to `text`, with `replacement` for each invalid sequence. A partial character at the end
/// stays behind, unless these are the `last` bytes.
[[gnu::noinline]] inline void take_characters(std::string& bytes, std::string& text, bool last,
                                              std::string_view replacement = "\uFFFD") {
  std::string_view rest = bytes;
  while (true) {
    const std::size_t valid = utf8_prefix(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    std::size_t partial = 0;
    while (partial < rest.size() && is_partial_character(rest.substr(0, partial + 1))) ++partial;
    if (rest.empty() || (partial == rest.size() && !last)) break;
    text += replacement;
    rest.remove_prefix(std::max<std::size_t>(partial, 1));
  }
  bytes.erase(0, bytes.size() - rest.size());
}

[[gnu::noinline]] inline std::string repair_utf8(std::string bytes, std::string_view replacement = "\uFFFD") {
  std::string text;
  take_characters(bytes, text, true, replacement);
  return text;
}

/// Unicode's White_Space property.
inline bool is_space(std::int32_t code) {
  if (code < 0) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

[[gnu::noinline]] inline std::string_view trim_left(std::string_view text) {
  while (is_space(first_character(text).code)) text.remove_prefix(first_character(text).size);
  return text;
}

[[gnu::noinline]] inline std::string_view trim_right(std::string_view text) {
  while (is_space(last_character(text).code)) text.remove_suffix(last_character(text).size);
  return text;
}

inline std::string_view trim(std::string_view text) { return trim_left(trim_right(text)); }

[[gnu::noinline]] inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

[[gnu::noinline]] inline std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

inline int combining_class(std::int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// A stable sort by the combining class, which is below 256.
inline void sort_marks(std::int32_t* codes, std::size_t count) {
  const std::vector<std::int32_t> given(codes, codes + count);
  std::array<std::size_t, 257> starts{};
  for (const std::int32_t code : given) ++starts[combining_class(code) + 1];
  for (std::size_t i = 1; i < starts.size(); ++i) starts[i] += starts[i - 1];
  for (const std::int32_t code : given) codes[starts[combining_class(code)]++] = code;
}

/// Normalization form C of valid UTF-8. utf8proc's own driver takes quadratic time to sort a run of combining marks, so
/// its steps are called one by one.
inline std::string nfc(std::string_view text) {
  constexpr auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  std::vector<std::int32_t> codes;
  codes.reserve(text.size());
  for (Character next; (next = first_character(text)).size > 0; text.remove_prefix(next.size)) {
    std::array<std::int32_t, 8> parts{};  // a canonical decomposition has at most 4
    const auto count = utf8proc_decompose_char(next.code, parts.data(), parts.size(), options, nullptr);
    for (int i = 0; i < count; ++i) codes.push_back(parts[i]);
  }
  for (std::size_t begin = 0, end = 0; begin < codes.size(); begin = end) {
    bool is_sorted = true;
    for (++end; end < codes.size() && combining_class(codes[end]) != 0; ++end)
      is_sorted = is_sorted && combining_class(codes[end - 1]) <= combining_class(codes[end]);
    if (!is_sorted) sort_marks(&codes[begin], end - begin);
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), static_cast<utf8proc_ssize_t>(codes.size()), options));
  std::string result;
  for (const std::int32_t code : codes) append_character(result, code);
  return result;
}

}  // namespace chaku::detail

namespace chaku {

/// Throws `bad_argument`, with the byte and the line, unless `text` is UTF-8. `what` names the text in the message.
[[gnu::noinline]] inline void require_utf8(std::string_view text, std::string_view what) {
  const std::size_t at = detail::utf8_prefix(text);
  if (at == text.size()) return;
  const bool utf16 = text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF");
  detail::fail(ErrorCode::bad_argument, what,
               " is not UTF-8: ", utf16 ? "it has the byte order mark of UTF-16" : "it is invalid", " at byte ", at,
               " (line ", 1 + std::count(text.begin(), text.begin() + at, '\n'), "). Convert it to UTF-8");
}

namespace detail {
using chaku::require_utf8;
}

}  // namespace chaku
