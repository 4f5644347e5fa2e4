#pragma once

#include <cstddef>
#include <limits>
#include <string>

#include "chaku/base/error.hpp"

namespace chaku::detail::schema {

inline constexpr std::size_t max_schema_bytes = std::size_t{1} << 20;
inline constexpr std::size_t max_schema_values = std::size_t{1} << 16;
inline constexpr std::size_t max_pattern_bytes = 2048;
inline constexpr std::size_t max_tools = 512;
/// Of `$ref`, `allOf`, `anyOf` and the like, with no array or object between them.
inline constexpr int max_reference_depth = 64;
/// That a negation or a condition may split a schema into.
inline constexpr std::size_t max_cases = 512;
/// That one value of an answer may have to be checked against at once. They bound the work for a token.
inline constexpr std::size_t max_alternatives = 1024;
inline constexpr std::size_t max_alternative_patterns = 32;
/// Of an answer's arrays and objects.
inline constexpr int max_answer_depth = 32;

/// A count or a length that has no limit.
inline constexpr int unlimited = std::numeric_limits<int>::max();

/// The error of a schema that is too much work, which a simpler form of it may not be.
struct PastLimit : Error {
  explicit PastLimit(const std::string& message) : Error(ErrorCode::bad_argument, message) {}
};

/// Bounds the work of compiling by counting it, so that a limit falls in the same place on every machine. A step is a
/// few nanoseconds, or about a byte.
class Budget {
 public:
  Budget() = default;

  /// Half of what is left, for an attempt that may be abandoned. What it spends is spent here too.
  Budget half() { return {left_ / 2, this}; }

  void spend(std::size_t steps) {
    if (steps > left_) {
      throw PastLimit(concat("the schema is too complex: compiling it takes more than the limit of ", limit, " steps"));
    }
    for (Budget* budget = this; budget != nullptr; budget = budget->whole_) budget->left_ -= steps;
  }

 private:
  static constexpr std::size_t limit = 80'000'000;

  Budget(std::size_t steps, Budget* whole) : left_(steps), whole_(whole) {}

  std::size_t left_ = limit;
  Budget* whole_ = nullptr;
};

}  // namespace chaku::detail::schema
