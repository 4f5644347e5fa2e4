#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/api.hpp"

// What Chat Completions, Responses and Messages all ask for, and how that becomes a request to the engine.
namespace programs {

/// The JSON that an answer must be.
struct AnswerFormat {
  std::string field;  ///< of the request, for errors
  Json schema{};      ///< null for any object
  std::string description{};
  bool is_strict = false;
};

/// Which of the tools a reply may call.
struct ToolUse {
  chaku::ToolChoice choice = chaku::ToolChoice::automatic;
  std::vector<std::string> names{};  ///< empty for all
  bool parallel = true;
};

/// Messages and tools are in the form of Chat Completions, which chat templates expect.
struct ChatInput {
  Json messages = Json::array();
  Json tools = Json::array();
  ToolUse tool_use{};
  std::optional<AnswerFormat> format{};
  Json variables = Json::object();  ///< for the chat template, over the flags' own
  std::optional<int> reasoning_budget{};
};

/// A tool for `ChatInput::tools`. It leaves out a description that is empty and parameters that are null.
Json function_tool(const std::string& name, const std::string& description, const Json& parameters, bool is_strict);

/// Adds to a message's `content` or `reasoning_content`.
void append_text(Json& message, const char* key, const std::string& text);

/// Adds a call to an assistant's message. `arguments` is the text of its JSON.
void add_tool_call(Json& message, const std::string& id, const std::string& name, const std::string& arguments);

/// Reads OpenAI's `schema`, `description` and `strict`.
AnswerFormat read_schema_format(Fields& described, const std::string& field);

/// Reads OpenAI's `tool_choice` and `parallel_tool_calls`. `name_of` reads a mention of a tool. A list of allowed tools
/// is in the member `allowed_key` of the choice, or with none, in the choice itself.
ToolUse read_openai_tool_use(Fields& fields, const std::function<std::string(Fields)>& name_of,
                             const std::string& allowed_key = "");

/// Reads one of OpenAI's efforts, from `none` up, and a `verbosity`. Each sets the template's variable.
void read_effort(Fields& fields, const std::string& key, ChatInput& input);
void read_verbosity(Fields& fields, ChatInput& input);

/// Gives `request` its conversation, its constraint and its budget for reasoning. It also reads the fields that every
/// API has here beyond its specification: `chat_template_kwargs` and the budget's.
void set_chat_input(const Service& service, Fields& fields, ChatInput input, chaku::Request& request);

/// The tokens of a request's conversation, even if they are more than the context holds.
std::vector<chaku::Token> encode_conversation(const chaku::Engine& engine, const chaku::Request& request);

}  // namespace programs
