#pragma once

#include <string>
#include <string_view>

#include "chaku/base/compiled.hpp"
#include "chaku/text/chat/message_types.hpp"

namespace chaku {

/// Reads a JSON array of messages, or an object with `messages` and perhaps `tools` and `chat_template_kwargs`. Throws
/// `bad_argument`, which names the message at fault.
CHAKU_INLINE Conversation parse_conversation(std::string_view json);

/// The message as a JSON object, in OpenAI's form.
CHAKU_INLINE std::string to_json(const Message& message);

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/text/chat/message.ipp"
#endif
