#pragma once

#include <cstddef>
#include <limits>

#include "chaku/base/error.hpp"

namespace chaku::detail::schema {

inline constexpr std::size_t max_schema_bytes = std::size_t{1} << 20;
inline constexpr std::size_t max_schema_values = std::size_t{1} << 16;
inline constexpr std::size_t max_pattern_bytes = 2048;
inline constexpr std::size_t max_tools = 512;
/// Of `$ref`, `allOf`, `anyOf` and `oneOf`, with no array or object between them.
inline constexpr int max_reference_depth = 64;
/// Of an answer's arrays and objects.
inline constexpr int max_answer_depth = 32;

/// A count or a length that has no limit.
inline constexpr int unlimited = std::numeric_limits<int>::max();

/// Bounds work by counting it, so that a limit falls in the same place on every machine. A step is a few nanoseconds.
class Budget {
 public:
  static Budget for_compiling() { return {40'000'000, "the schema is too complex: compiling it"}; }
  static Budget for_one_token() { return {8'000'000, "the schema has too many alternatives: one token's mask"}; }

  void spend(std::size_t steps) {
    spent_ += steps;
    require(spent_ <= limit_, work_, " takes more than the limit of ", limit_, " steps");
  }

 private:
  Budget(std::size_t limit, const char* work) : limit_(limit), work_(work) {}

  std::size_t limit_;
  const char* work_;
  std::size_t spent_ = 0;
};

}  // namespace chaku::detail::schema
