#include "server/api_error.hpp"

#include "server/fields.hpp"

namespace programs {

ApiError ApiError::from(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const ApiError& known) {
    return known;
  } catch (const chaku::Error& refusal) {
    if (refusal.code() == chaku::ErrorCode::queue_full) return {429, refusal.what(), "queue_full"};
    return {400, refusal.what(), refusal.code() == chaku::ErrorCode::context_full ? "context_length_exceeded" : ""};
  } catch (const std::exception& failure) {
    return {500, failure.what()};
  }
}

std::string ApiError::json() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* const type = status >= 500   ? "server_error"
                           : status == 429 ? "rate_limit_error"
                                           : "invalid_request_error";
  return to_text(
      {{"error", {{"message", what()}, {"type", type}, {"param", or_null(param)}, {"code", or_null(code)}}}});
}

}  // namespace programs
