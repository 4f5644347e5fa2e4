#pragma once

#include "server/api.hpp"
#include "server/api_error.hpp"
#include "server/responses/store.hpp"

// OpenAI's Responses API.
namespace programs::responses {

extern const ErrorForm errors;

/// POST /v1/responses
Answer create(Store& store, const Post& post);
/// POST /v1/responses/input_tokens
Answer count_tokens(Store& store, const Post& post);
/// GET and DELETE /v1/responses/ID
Answer retrieve(Store& store, const Call& call);
Answer erase(Store& store, const Call& call);

}  // namespace programs::responses
