#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "chaku/base/unicode.hpp"

namespace chaku::detail {

/// Byte-level vocabularies write each byte as a visible character: its own in Latin-1, else the next from U+0100.
inline constexpr std::array<std::int32_t, 256> byte_letters = [] {
  std::array<std::int32_t, 256> letters{};
  for (int byte = 0, next = 256; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    letters[byte] = visible ? byte : next++;
  }
  return letters;
}();

inline std::string bytes_to_letters(std::string_view bytes) {
  std::string letters;
  for (const char byte : bytes) append_character(letters, byte_letters[static_cast<unsigned char>(byte)]);
  return letters;
}

/// A token with any other character stands for itself.
inline std::string letters_to_bytes(std::string_view letters) {
  static constexpr auto bytes_by_letter = [] {
    std::array<std::int16_t, *std::max_element(byte_letters.begin(), byte_letters.end()) + 1> bytes{};
    bytes.fill(-1);
    for (std::int16_t byte = 0; byte < 256; ++byte) bytes[byte_letters[byte]] = byte;
    return bytes;
  }();
  std::string bytes;
  for (std::string_view rest = letters; !rest.empty();) {
    const Character next = first_character(rest);
    if (next.size == 0 || next.code >= std::ssize(bytes_by_letter) || bytes_by_letter[next.code] < 0) {
      return std::string(letters);
    }
    bytes += static_cast<char>(bytes_by_letter[next.code]);
    rest.remove_prefix(next.size);
  }
  return bytes;
}

}  // namespace chaku::detail
