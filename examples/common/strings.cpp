#include "common/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>

namespace programs {

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = 0; (at = text.find(from)) != std::string_view::npos; text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

std::string_view trim(std::string_view text) {
  std::size_t begin = text.size();
  std::size_t end = text.size();
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, size] = first_character(text.substr(at));
    const bool is_separator = code >= 0 && utf8proc_category_string(code)[0] == 'Z';
    if (!is_separator && (code < '\t' || code > '\r') && code != 0x85) {
      begin = std::min(begin, at);
      end = at + size;
    }
    at += size;
  }
  return text.substr(begin, end - begin);
}

Character first_character(std::string_view text) {
  utf8proc_int32_t code = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  return size > 0 ? Character{code, static_cast<std::size_t>(size)} : Character{-1, 1};
}

}  // namespace programs
