#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/grammar/words.hpp"

namespace chaku::detail::schema {

/// The keys that can be written without quotes.
struct BareKeys {
  static constexpr std::size_t max_bytes = 250;

  std::string excluded{};  // bytes

  bool can_write(std::string_view key) const {
    return !key.empty() && key.size() < max_bytes && key.front() != ' ' && key.back() != ' ' &&
           key.find_first_of(excluded) == std::string_view::npos;
  }
};

/// How an object is written as pairs of a bare key and a value, in marked text. There are two kinds.
struct PairFormat {
  BareKeys keys{};
  std::string before_value{};
  bool has_python_words = false;  // True, False and None, beside JSON's

  // With tags, a string is raw text, and any other value is JSON or a Python literal.
  std::string before_key{};
  std::string after_value{};  // a tag, perhaps after one byte of white space
  Words after_tag{};          // the tag is a part of the string unless one of these follows it

  // Without, commas separate the pairs, and each value is a literal.
  std::string quote{};  // around raw text, and then all keys are bare; empty for Python's strings

  bool has_tags() const { return !after_value.empty(); }
  /// What ends raw text.
  std::string_view closing() const { return has_tags() ? after_value : quote; }
  /// The same without its white space.
  std::string_view tag() const { return closing().substr(closing().starts_with('\n') ? 1 : 0); }
};

/// The tokens that may do more than lengthen a string: those that hold one of the `bytes`, or begin with one of the
/// `starts`.
struct TextStops {
  /// So may any that is longer.
  static constexpr int max_token_bytes = 64;

  std::string bytes{};
  std::vector<std::string> starts{};

  bool operator==(const TextStops&) const = default;
};

/// The bytes that a JSON string holds only as escapes.
inline std::string escaped_bytes() {
  std::string bytes = "\"\\";
  for (char control = 0; control < 0x20; ++control) bytes += control;
  return bytes;
}

}  // namespace chaku::detail::schema
