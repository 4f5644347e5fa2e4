#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "chaku/base/compiled.hpp"
#include "chaku/chat/message_types.hpp"

namespace chaku {

/// Reads a JSON array of messages, or an object with `messages` and perhaps `tools` and `chat_template_kwargs`. Throws
/// `bad_argument`, which names the message at fault. Half a surrogate pair becomes U+FFFD, and so do bytes that
/// are not UTF-8 in a tool's result or a call's arguments.
CHAKU_INLINE Conversation parse_conversation(std::string_view json);

/// The message as a JSON object, in OpenAI's form.
CHAKU_INLINE std::string to_json(const Message& message);

/// The JSON text with U+FFFD for each character that was cut in two: an escape of half a surrogate pair, such as
/// "\ud83d", or bytes that are not UTF-8. It checks nothing else.
CHAKU_INLINE std::string repair_json(std::string_view json);

/// The bytes of all that a template is given: contents, reasoning, calls, tools and variables.
CHAKU_INLINE std::size_t prompt_bytes(std::span<const Message> messages, const PromptOptions& options);

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/chat/message.ipp"
#endif
