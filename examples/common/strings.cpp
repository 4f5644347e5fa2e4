#include "common/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>

namespace programs {
namespace {

/// The fewest letters to add, drop, change or swap with a neighbour.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector table(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& edits = table[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      edits = std::min({table[i - 1][j] + 1, table[i][j - 1] + 1, table[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      const bool is_swap = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (is_swap) edits = std::min(edits, table[i - 2][j - 2] + 1);
    }
  }
  return table.back().back();
}

}  // namespace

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

std::string closest_word(std::string_view typed, const std::vector<std::string>& words) {
  std::string closest;
  std::size_t fewest = typed.size() <= 4 ? 2 : 3;
  for (const std::string& word : words) {
    const std::size_t edits = typed.size() >= 3 && word.starts_with(typed) ? 0 : edit_distance(typed, word);
    if (edits < fewest) {
      fewest = edits;
      closest = word;
    }
  }
  return closest;
}

Character first_character(std::string_view text) {
  utf8proc_int32_t code = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  return size > 0 ? Character{code, static_cast<std::size_t>(size)} : Character{-1, 1};
}

}  // namespace programs
