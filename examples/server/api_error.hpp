#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

#include "chaku/base/error.hpp"

namespace programs {

/// nginx's status for it. It is only logged.
inline constexpr int client_has_left = 499;

/// A refusal or a failure, with the fields of OpenAI's error object.
struct ApiError : std::runtime_error {
  ApiError(int http_status, const std::string& message, std::string error_code = "", std::string parameter = "")
      : std::runtime_error(message), status(http_status), code(std::move(error_code)), param(std::move(parameter)) {}

  /// What the client is told of any exception.
  static ApiError from(const std::exception_ptr& error);

  int status;
  std::string code;   ///< empty for none
  std::string param;  ///< the field at fault, if one is
};

/// How one API writes errors.
struct ErrorForm {
  std::string (*body)(const ApiError&);
  /// The last event of a stream that has begun, with its blank line.
  std::string (*event)(const ApiError&);
  /// What stands before the message for a prompt that is too long. Clients know that error by it, and then shorten the
  /// conversation.
  std::string (*too_long)(int context);
};

/// Of all OpenAI's endpoints but Responses, whose streams have events of their own.
extern const ErrorForm openai_errors;

/// Calls `read`, and puts a field's name on what the library says of its value.
template <class Read>
auto blaming(const std::string& field, const Read& read) try {
  return read();
} catch (const chaku::Error& error) {
  throw ApiError(400, field + ": " + error.what(), ApiError::from(std::current_exception()).code, field);
}

}  // namespace programs
