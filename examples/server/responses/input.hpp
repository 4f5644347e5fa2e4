#pragma once

#include <string>

#include "server/api.hpp"
#include "server/responses/store.hpp"

namespace programs::responses {

/// A request's `previous_response_id` and `input`, as a chat template's messages. Stored responses and items must be
/// its client's own.
Json read_history(const Post& post, Store& store);

/// Adds a response's output items to its history.
void add_output(const Json& output, Json& messages);

/// An item's id holds its response's, so that a reference to it can be found.
std::string item_id(const char* prefix, const std::string& response_id, std::size_t index);

inline constexpr const char* response_prefix = "resp_";

}  // namespace programs::responses
