#pragma once

#include "server/api.hpp"

namespace programs {

/// The engine's request for the fields of a chat completion: its messages, tools, response format and sampling.
chaku::Request read_chat_request(const Service& service, Fields& fields);

}  // namespace programs
