#pragma once

#include <cstddef>
#include <string_view>

#include "chaku/base/error.hpp"

// Encoding megabytes takes seconds, so a text that is plainly too long is refused by its size.
namespace chaku::detail {

/// Prose has 4 or 5.
inline constexpr std::size_t most_bytes_a_token = 32;

/// Throws `context_full` if so many bytes cannot be expected to fit in `context` tokens. `remark` ends the message.
inline void check_text_size(std::size_t bytes, int context, std::string_view remark = "") {
  if (bytes / most_bytes_a_token <= static_cast<std::size_t>(context)) return;
  fail(ErrorCode::context_full, "the prompt has more than the limit of ", most_bytes_a_token,
       " bytes for each token, and the context holds ", context, remark);
}

/// The same for a caller's own text. Up to a megabyte is encoded in any case, so that only its tokens count.
inline void check_long_text_size(std::size_t bytes, int context) {
  if (bytes > std::size_t{1} << 20) check_text_size(bytes, context);
}

}  // namespace chaku::detail
