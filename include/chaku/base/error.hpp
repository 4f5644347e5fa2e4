#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "chaku/base/concat.hpp"

namespace chaku {

/// The kind of a failure.
enum class ErrorCode {
  bad_file,      ///< A file is missing, damaged, cannot be written, or is not what it should be.
  unsupported,   ///< The input is sound, but asks for something that chaku does not implement.
  bad_argument,  ///< The caller passed a value that is out of range or of the wrong shape.
  context_full,  ///< The tokens do not fit in the session's context.
  cancelled,     ///< The caller's callback asked to stop.
  system_limit,  ///< The system refused to start a thread, or has too little memory for a model.
  pool_full,     ///< The cache needs a page that its `CachePool` has no room for.
  queue_full,    ///< An `Engine` has as many requests as it takes.
};

/// What chaku throws. The message names the file, field or limit at fault.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_error(ErrorCode code, const WritePiece* writers,
                                                               Addresses pieces) {
  throw Error(code, join(writers, pieces));
}

/// Throws an `Error` whose message is the pieces, as `concat` joins them.
template <class... Pieces>
[[noreturn, gnu::always_inline]] inline void fail(ErrorCode code, const Pieces&... pieces) {
  throw_error(code, writers_of<Pieces...>, {&pieces...});
}

/// Throws `bad_argument` unless `condition` holds.
template <class... Pieces>
[[gnu::always_inline]] inline void require(bool condition, const Pieces&... pieces) {
  if (!condition) throw_error(ErrorCode::bad_argument, writers_of<Pieces...>, {&pieces...});
}

/// The enumerator as an index into a table of `count` rows. A value that was cast from another number throws.
template <class Enum>
constexpr std::size_t index_of(Enum value, std::size_t count, const char* type) {
  const auto index = static_cast<std::size_t>(value);
  if (index >= count) fail(ErrorCode::bad_argument, static_cast<int>(value), " is not a value of ", type);
  return index;
}

/// It looks at the bits, as -ffast-math lets a compiler assume that there is no NaN.
inline bool is_finite(double value) { return (std::bit_cast<std::uint64_t>(value) >> 52 & 0x7ffU) != 0x7ffU; }

/// Throws `bad_argument` unless `value` is a number in [lowest, highest].
[[gnu::noinline]] inline void require_within(const char* name, double value, double lowest, double highest) {
  require(is_finite(value) && value >= lowest && value <= highest, name, " must be from ", lowest, " to ", highest,
          ", not ", value);
}

}  // namespace detail
}  // namespace chaku
