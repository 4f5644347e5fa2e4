#pragma once

#include <openssl/evp.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace programs {

inline std::string to_base64(std::span<const std::byte> bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

/// Nothing if it is not base64.
inline std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  const int padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;  // which OpenSSL decodes as zeros
  if (size < padding) return std::nullopt;
  return bytes.substr(0, size - padding);
}

}  // namespace programs
