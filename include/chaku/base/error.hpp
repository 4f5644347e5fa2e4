#pragma once

#include <bit>
#include <cstdint>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace chaku {

/// The kind of a failure.
enum class ErrorCode {
  bad_file,      ///< A file is missing, damaged, cannot be written, or is not what it should be.
  unsupported,   ///< The input is sound, but asks for something that chaku does not implement.
  bad_argument,  ///< The caller passed a value that is out of range or of the wrong shape.
  context_full,  ///< The tokens do not fit in the session's context.
  cancelled,     ///< The caller's callback asked to stop.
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

/// The parts as one string, whatever the process's locale.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, concat(parts...));
}

/// Throws `bad_argument` unless `condition` holds.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(ErrorCode::bad_argument, parts...);
}

/// Throws `bad_argument` unless `value` is a number in [lowest, highest]. It looks at the bits, as -ffast-math lets a
/// compiler assume that there is no NaN.
inline void require_within(const char* name, double value, double lowest, double highest) {
  const bool is_finite = (std::bit_cast<std::uint64_t>(value) >> 52 & 0x7ffU) != 0x7ffU;
  require(is_finite && value >= lowest && value <= highest, name, " must be from ", lowest, " to ", highest, ", not ",
          value);
}

}  // namespace detail
}  // namespace chaku
