#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "chaku/base/error.hpp"

namespace chaku {

/// The most that a JSON text may hold. The defaults suit a vocabulary; Llama 3's has about a million values.
struct JsonLimits {
  static constexpr int depth = 64;

  std::size_t bytes = std::size_t{64} << 20;
  std::size_t values = std::size_t{1} << 22;
  std::size_t keys = std::size_t{1} << 22;  ///< of one object
};

/// Throws an error of the kind `code` if `text` is over a limit, so that its parser's memory and recursion are bounded.
/// `name` says what the text is, for the message.
inline void check_json_limits(std::string_view text, std::string_view name, const JsonLimits& limits = {},
                              ErrorCode code = ErrorCode::bad_argument) {
  const auto check = [&](std::size_t count, std::size_t limit, const char* things) {
    if (count > limit) detail::fail(code, name, " has more than the limit of ", limit, " ", things);
  };
  check(text.size(), limits.bytes, "bytes");
  std::array<std::size_t, JsonLimits::depth + 1> keys{};  // at each depth
  std::size_t depth = 0;
  std::size_t values = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"';) i += text[i] == '\\' ? 2 : 1;
    } else if (c == '[' || c == '{') {
      check(++depth, JsonLimits::depth, "levels of nesting");
      check(++values, limits.values, "JSON values");
      keys[depth] = 0;
    } else if (c == ',') {
      check(++values, limits.values, "JSON values");
    } else if (c == ':') {
      check(++keys[depth], limits.keys, "keys in one object");
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
  }
}

namespace detail {

/// True of the one type that JSON is parsed to. Headers that must not include the JSON library name it by this.
template <class T>
inline constexpr bool is_json = false;

}  // namespace detail
}  // namespace chaku
