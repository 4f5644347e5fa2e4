#include "server/api_error.hpp"

#include "common/strings.hpp"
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

namespace {

std::string openai_error(const ApiError& error) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* const type = error.status >= 500   ? "server_error"
                           : error.status == 429 ? "rate_limit_error"
                                                 : "invalid_request_error";
  return to_text(
      {{"error",
        {{"message", error.what()}, {"type", type}, {"param", or_null(error.param)}, {"code", or_null(error.code)}}}});
}

}  // namespace

const ErrorForm openai_errors{
    .body = openai_error,
    .event = [](const ApiError& error) { return concat("data: ", openai_error(error), "\n\n"); },
    .too_long =
        [](int context) { return concat("This model's maximum context length is ", context, " tokens. However, "); }};

}  // namespace programs
