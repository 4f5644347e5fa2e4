#pragma once

#include <nlohmann/json_fwd.hpp>

#include "chaku/chat/chat_format.hpp"
#include "chaku/chat/language_model.hpp"
#include "common/flags.hpp"

// What `decode` and `chat` share about a conversation and its replies.
namespace programs {

/// The format that the flags ask for. It warns of --think and of tools if the format would ignore them.
chaku::ChatFormat open_chat_format(const chaku::Tokenizer& tokenizer, const ReplyFlags& flags);

/// `ids`, `text`, `stop_reason`, `guesses` and `right_guesses`.
nlohmann::json to_json(const chaku::Completion& result);

/// `reasoning`, `answer` and `tool_calls`.
nlohmann::json parts_as_json(const chaku::Message& reply);

}  // namespace programs
