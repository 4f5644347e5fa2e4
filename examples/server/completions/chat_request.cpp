#include "server/completions/chat_request.hpp"

#include <optional>
#include <string>
#include <utility>

#include "server/chat_input.hpp"
#include "server/inputs.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

std::optional<AnswerFormat> read_response_format(Fields& fields) {
  if (fields.get("response_format").is_null()) return std::nullopt;
  Fields format = fields.object("response_format");
  const std::string type = format.choice("type", {"text", "json_object", "json_schema"});
  std::optional<AnswerFormat> result;
  if (type == "json_schema") {
    Fields described = format.object("json_schema");
    result = read_schema_format(described, "response_format");
  } else if (type == "json_object") {
    result = {"response_format", format.get("schema")};  // llama.cpp takes a schema here
  }
  format.refuse_unread();
  return result;
}

/// Of a tool, or of a mention of one.
std::string function_name(Fields tool) {
  tool.choice("type", {"function"});
  return tool.object("function").name("name");
}

/// An assistant's answer at the end is continued, unless vLLM's fields say otherwise.
chaku::PromptEnd read_prompt_end(Fields& fields, const chaku::Message& last) {
  const auto continues = fields.flag("continue_final_message");
  const auto opens = fields.flag("add_generation_prompt");
  if (continues == true && opens == true) fields.refuse("continue_final_message", "needs add_generation_prompt false");
  const bool is_answer = last.role == chaku::Role::assistant && last.tool_calls.empty();
  if (continues.value_or(is_answer && opens != true)) return chaku::PromptEnd::unfinished;
  return opens == false ? chaku::PromptEnd::closed : chaku::PromptEnd::new_reply;
}

}  // namespace

void read_chat_prompt(const Service& service, Fields& fields, chaku::Request& request) {
  ChatInput input{.messages = fields.require("messages")};
  if (!input.messages.is_array() || input.messages.empty())
    fields.refuse("messages", "must be a list of at least one message");
  fields.each("tools", function_name);
  if (!fields.get("tools").is_null()) input.tools = fields.get("tools");
  input.tool_use = read_openai_tool_use(fields, function_name, "allowed_tools");
  input.format = read_response_format(fields);
  read_effort(fields, "reasoning_effort", input);
  read_verbosity(fields, input);
  set_chat_input(service, fields, std::move(input), request);
  request.end = read_prompt_end(fields, std::get<chaku::Conversation>(request.prompt).messages.back());
}

chaku::Request read_chat_request(const Service& service, Fields& fields) {
  chaku::Request request{.options = read_text_options(service, fields)};
  chaku::GenerateOptions& generation = request.options.generation;
  generation.max_tokens =
      read_max_tokens(fields, {"max_completion_tokens", "max_tokens", "n_predict"}, 1).value_or(generation.max_tokens);
  generation.log_probabilities = fields.flag("logprobs").value_or(false);
  request.top_tokens = static_cast<int>(fields.integer("top_logprobs", 0, limits::top_logprobs).value_or(0));
  if (request.top_tokens > 0 && !generation.log_probabilities)
    fields.refuse("top_logprobs", "needs logprobs to be true");
  read_chat_prompt(service, fields, request);
  return request;
}

}  // namespace programs
