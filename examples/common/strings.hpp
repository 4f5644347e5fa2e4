#pragma once

#include <cstddef>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/error.hpp"

namespace programs {

/// The pieces as one string, as a stream writes them.
template <class... Pieces>
std::string concat(const Pieces&... pieces) {
  std::ostringstream text;
  (text << ... << pieces);
  return text.str();
}

/// Throws this message unless `condition` holds.
template <class... Pieces>
void require(bool condition, const Pieces&... pieces) {
  if (!condition) throw chaku::Error(chaku::ErrorCode::bad_argument, concat(pieces...));
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// `text` with its ASCII letters in lower case.
std::string lower_case(std::string text);

/// `text` without the white space at its ends, Unicode's included.
std::string_view trim(std::string_view text);

/// The one of `words` that `typed` begins or is a slip for, or else an empty string.
std::string closest_word(std::string_view typed, const std::vector<std::string>& words);

struct Character {
  int code;  ///< -1 for a byte that is not UTF-8
  std::size_t size;
};

/// The first character of a text that is not empty.
Character first_character(std::string_view text);

}  // namespace programs
