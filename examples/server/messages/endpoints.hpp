#pragma once

#include "server/api.hpp"
#include "server/api_error.hpp"

// Anthropic's Messages API.
namespace programs::messages {

extern const ErrorForm errors;

/// POST /v1/messages
Answer create(const Post& post);
/// POST /v1/messages/count_tokens
Answer count_tokens(const Post& post);

}  // namespace programs::messages
