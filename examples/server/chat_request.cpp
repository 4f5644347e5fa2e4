#include "server/chat_request.hpp"

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "chaku/chat/constraint.hpp"
#include "common/strings.hpp"
#include "server/api_error.hpp"
#include "server/inputs.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

std::optional<chaku::Constraint> read_response_format(Fields& fields) {
  if (fields.get("response_format").is_null()) return std::nullopt;
  Fields format = fields.object("response_format");
  const std::string type = format.choice("type", {"text", "json_object", "json_schema"});
  const Json* schema = nullptr;
  chaku::SchemaMode mode = chaku::SchemaMode::lenient;
  if (type == "json_schema") {
    Fields described = format.object("json_schema");
    schema = &described.require("schema");
    if (described.flag("strict").value_or(false)) mode = chaku::SchemaMode::strict;
  } else if (type == "json_object" && !format.get("schema").is_null()) {
    schema = &format.get("schema");  // as llama.cpp takes it
  }
  format.refuse_unread();
  if (type == "text") return std::nullopt;
  if (schema == nullptr) return chaku::Constraint::json_object();
  return blaming("response_format", [&] { return chaku::Constraint::json_schema(schema->dump(), {.mode = mode}); });
}

/// Adds a response's schema to the system message. A mask conveys no description, and a model that does not know that
/// its answer must be JSON finds its prose masked: it then writes nonsense, or calls a tool again and again. A schema
/// that would crowd the conversation out of the context is left to the mask.
void show_schema(const chaku::Engine& engine, const Json& response_format, std::vector<chaku::Message>& messages) {
  if (response_format.is_null() || response_format["type"] == "text") return;
  const Json& described = response_format["type"] == "json_schema" ? response_format["json_schema"] : response_format;
  const Json schema = described.value("schema", Json());
  std::string text = schema.is_null() ? "Your answer is a JSON object."
                                      : "Your answer is JSON that fits this schema:\n" + schema.dump();
  if (const Json description = described.value("description", Json()); description.is_string())
    text += "\n" + description.get<std::string>();
  const std::size_t room = engine.options().context / 4;
  if (text.size() > 32 * room || engine.llm().tokenizer().encode(text).size() > room) return;
  if (messages.front().role != chaku::Role::system) messages.insert(messages.begin(), {chaku::Role::system});
  messages.front().content += (messages.front().content.empty() ? "" : "\n\n") + text;
}

/// Of a tool, or of a mention of one.
std::string function_name(Fields tool) {
  tool.choice("type", {"function"});
  Fields function = tool.object("function");
  std::string name = function.text("name").value_or("");
  if (name.empty()) function.refuse("name", "is missing");
  return name;
}

Json read_tools(Fields& fields) {
  const Json& tools = fields.get("tools");
  if (!tools.is_null() && !tools.is_array()) fields.refuse("tools", "must be a list");
  for (std::size_t i = 0; i < tools.size(); ++i) function_name(Fields(tools[i], concat("tools[", i, "]")));
  return tools.empty() ? Json() : tools;
}

chaku::ToolOptions read_tool_choice(Fields& fields, const Json& tools) {
  using chaku::ToolChoice;
  std::map<std::string, const Json*> by_name;
  for (const Json& tool : tools) by_name.emplace(tool["function"]["name"], &tool);
  const auto find = [&](const Json& mention) {
    const auto tool = by_name.find(function_name(Fields(mention, "tool_choice")));
    if (tool == by_name.end()) fields.refuse("tool_choice", "names a function that is not among the tools");
    return tool->second;
  };
  chaku::ToolOptions options{.tools = tools.dump(), .parallel = fields.flag("parallel_tool_calls").value_or(true)};
  const Json& given = fields.get("tool_choice");
  std::string mode = "auto";
  if (given.is_string()) {
    mode = fields.choice("tool_choice", {"none", "auto", "required"});
  } else if (!given.is_null() &&
             fields.object("tool_choice").choice("type", {"function", "allowed_tools"}) == "function") {
    options.tools = Json::array({*find(given)}).dump();
    options.parallel = false;
    mode = "required";
  } else if (!given.is_null()) {
    Fields allowed = fields.object("tool_choice").object("allowed_tools");
    mode = allowed.choice("mode", {"auto", "required"});
    const Json& mentions = allowed.require("tools");
    if (mentions.empty() || mentions.size() > tools.size()) allowed.refuse("tools", "must list some of the tools");
    Json some = Json::array();
    for (std::set<const Json*> seen; const Json& mention : mentions) {
      if (const Json* const tool = find(mention); seen.insert(tool).second) some.push_back(*tool);
    }
    options.tools = some.dump();
  }
  if (mode == "required" && tools.is_null()) fields.refuse("tool_choice", "asks for a call, and there are no tools");
  options.choice = mode == "none" || tools.is_null() ? ToolChoice::none
                   : mode == "auto"                  ? ToolChoice::automatic
                                                     : ToolChoice::required;
  return options;
}

Json read_variables(const Service& service, Fields& fields) {
  Json variables = service.variables;
  if (const auto effort = fields.text("reasoning_effort")) {
    variables.update({{"reasoning_effort", *effort}, {"enable_thinking", *effort != "none"}});
  }
  if (fields.text("verbosity")) variables["verbosity"] = fields.choice("verbosity", {"low", "medium", "high"});
  fields.object("chat_template_kwargs");
  if (const Json& given = fields.get("chat_template_kwargs"); !given.is_null()) variables.update(given);
  return variables;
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

chaku::Request read_chat_request(const Service& service, Fields& fields) {
  chaku::Request request{.options = read_text_options(service, fields)};
  chaku::GenerateOptions& generation = request.options.generation;
  generation.max_tokens =
      read_max_tokens(fields, {"max_completion_tokens", "max_tokens", "n_predict"}, 1).value_or(generation.max_tokens);
  generation.log_probabilities = fields.flag("logprobs").value_or(false);
  request.top_tokens = static_cast<int>(fields.integer("top_logprobs", 0, limits::top_logprobs).value_or(0));
  if (request.top_tokens > 0 && !generation.log_probabilities)
    fields.refuse("top_logprobs", "needs logprobs to be true");

  const Json& messages = fields.require("messages");
  if (!messages.is_array() || messages.empty()) fields.refuse("messages", "must be a list of at least one message");
  Json tools = read_tools(fields);
  chaku::ToolOptions calls = read_tool_choice(fields, tools);
  request.options.constraint = read_response_format(fields);
  if (calls.choice == chaku::ToolChoice::none) {
    tools = nullptr;  // a model that is shown no tool does not try to call one
  } else {
    calls.answer = request.options.constraint;
    const chaku::ChatFormat& format = service.engine.chat_format();
    request.options.constraint = blaming("tools", [&] { return chaku::Constraint::tool_calls(format, calls); });
  }
  const Json conversation{
      {"messages", messages}, {"tools", tools}, {"chat_template_kwargs", read_variables(service, fields)}};
  auto& parsed = request.prompt.emplace<chaku::Conversation>(chaku::parse_conversation(conversation.dump()));
  show_schema(service.engine, fields.get("response_format"), parsed.messages);
  request.end = read_prompt_end(fields, parsed.messages.back());
  return request;
}

}  // namespace programs
