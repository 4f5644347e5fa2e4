#pragma once

#include "server/api.hpp"

namespace programs::messages {

/// Who sent a request: its `metadata.user_id`.
Json read_user(Fields& fields);

/// Gives `request` all that makes the prompt: the system blocks, messages, tools, thinking and output format.
void read_prompt(const Service& service, Fields& fields, chaku::Request& request);

/// Whether the request asks to be shown no text of the model's thinking.
bool omits_thinking(Fields& fields);

}  // namespace programs::messages
