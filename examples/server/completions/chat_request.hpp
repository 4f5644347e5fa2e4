#pragma once

#include "server/api.hpp"

namespace programs {

/// Gives `request` all that makes a chat completion's prompt: its messages, tools, response format and variables.
void read_chat_prompt(const Service& service, Fields& fields, chaku::Request& request);

/// The engine's request for a chat completion: that, and its sampling.
chaku::Request read_chat_request(const Service& service, Fields& fields);

}  // namespace programs
