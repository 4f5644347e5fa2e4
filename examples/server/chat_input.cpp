#include "server/chat_input.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "chaku/chat/constraint.hpp"
#include "server/api_error.hpp"

namespace programs {
namespace {

chaku::Constraint constraint_of(const AnswerFormat& format) {
  if (format.schema.is_null()) return chaku::Constraint::json_object();
  const chaku::SchemaMode mode = format.is_strict ? chaku::SchemaMode::strict : chaku::SchemaMode::lenient;
  return blaming(format.field, [&] { return chaku::Constraint::json_schema(format.schema.dump(), {.mode = mode}); });
}

/// Adds a response's schema to the system message. A mask conveys no description, and a model that does not know that
/// its answer must be JSON finds its prose masked: it then writes nonsense, or calls a tool again and again. A schema
/// that would crowd the conversation out of the context is left to the mask.
void show_schema(const chaku::Engine& engine, const AnswerFormat& format, std::vector<chaku::Message>& messages) {
  std::string text = format.schema.is_null() ? "Your answer is a JSON object."
                                             : "Your answer is JSON that fits this schema:\n" + format.schema.dump();
  if (!format.description.empty()) text += "\n" + format.description;
  const std::size_t room = engine.options().context / 4;
  if (text.size() > 32 * room || engine.llm().tokenizer().encode(text).size() > room) return;
  if (messages.front().role != chaku::Role::system) messages.insert(messages.begin(), {chaku::Role::system});
  messages.front().content += (messages.front().content.empty() ? "" : "\n\n") + text;
}

Json callable_tools(const Fields& fields, const ChatInput& input) {
  if (input.tool_use.choice == chaku::ToolChoice::required && input.tools.empty())
    fields.refuse("tool_choice", "asks for a call, and there are no tools");
  if (input.tool_use.names.empty()) return input.tools;
  std::map<std::string, const Json*> by_name;
  for (const Json& tool : input.tools) by_name.emplace(tool["function"]["name"], &tool);
  Json some = Json::array();
  for (std::set<std::string> seen; const std::string& name : input.tool_use.names) {
    if (!by_name.contains(name)) fields.refuse("tool_choice", "names a function that is not among the tools");
    if (seen.insert(name).second) some.push_back(*by_name[name]);
  }
  return some;
}

/// A template that does not read `reasoning_effort` cannot tell its model to be brief, so a budget does that. No
/// template can stop every model from reasoning.
std::optional<int> budget_for_effort(const chaku::ChatFormat& format, const Json& variables) {
  static const std::map<Json, int> budgets{{"minimal", 256}, {"low", 1024}, {"medium", 4096}};
  const Json effort = variables.value("reasoning_effort", Json());
  if (effort == "none" && variables.value("enable_thinking", Json()) != true) return 0;
  if (!budgets.contains(effort) || format.reads("reasoning_effort")) return std::nullopt;
  return budgets.at(effort);
}

/// The request's own, under llama.cpp's names or vLLM's; or else the lesser of its effort's and the flag's.
std::optional<int> read_reasoning_budget(const Service& service, Fields& fields, const ChatInput& input,
                                         const Json& variables) {
  std::optional<int> own = input.reasoning_budget;
  for (const char* key : {"thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"}) {
    if (const auto given = fields.integer(key, -1, std::numeric_limits<int>::max())) own = static_cast<int>(*given);
  }
  if (own) return own == -1 ? std::nullopt : own;
  const std::optional<int> budget = budget_for_effort(service.engine.chat_format(), variables);
  if (!budget || !service.reasoning_budget) return budget ? budget : service.reasoning_budget;
  return std::min(*budget, *service.reasoning_budget);
}

}  // namespace

Json function_tool(const std::string& name, const std::string& description, const Json& parameters, bool is_strict) {
  Json function{{"name", name}};
  if (!description.empty()) function["description"] = description;
  if (!parameters.is_null()) function["parameters"] = parameters;
  if (is_strict) function["strict"] = true;
  return {{"type", "function"}, {"function", std::move(function)}};
}

void append_text(Json& message, const char* key, const std::string& text) {
  if (!message.contains(key)) message[key] = "";
  message[key].get_ref<std::string&>() += text;
}

void add_tool_call(Json& message, const std::string& id, const std::string& name, const std::string& arguments) {
  message["tool_calls"].push_back(
      {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}});
}

AnswerFormat read_schema_format(Fields& described, const std::string& field) {
  return {field, described.require("schema"), described.text("description").value_or(""),
          described.flag("strict").value_or(false)};
}

ToolUse read_openai_tool_use(Fields& fields, const std::function<std::string(Fields)>& name_of,
                             const std::string& allowed_key) {
  ToolUse use{.parallel = fields.flag("parallel_tool_calls").value_or(true)};
  std::string mode = "auto";
  if (const Json& given = fields.get("tool_choice"); given.is_string()) {
    mode = fields.choice("tool_choice", {"none", "auto", "required"});
  } else if (Fields choice = fields.object("tool_choice"); choice.text("type") == "allowed_tools") {
    Fields allowed = allowed_key.empty() ? choice : choice.object(allowed_key);
    mode = allowed.choice("mode", {"auto", "required"});
    allowed.each("tools", [&](Fields mention) { use.names.push_back(name_of(std::move(mention))); });
    if (use.names.empty()) allowed.refuse("tools", "must list some of the tools");
  } else if (!given.is_null()) {
    return {chaku::ToolChoice::required, {name_of(choice)}, false};
  }
  if (mode != "auto") use.choice = mode == "none" ? chaku::ToolChoice::none : chaku::ToolChoice::required;
  return use;
}

void read_effort(Fields& fields, const std::string& key, ChatInput& input) {
  if (const auto effort = fields.text(key)) {
    input.variables.update({{"reasoning_effort", *effort}, {"enable_thinking", *effort != "none"}});
  }
}

void read_verbosity(Fields& fields, ChatInput& input) {
  if (fields.text("verbosity")) input.variables["verbosity"] = fields.choice("verbosity", {"low", "medium", "high"});
}

void set_chat_input(const Service& service, Fields& fields, ChatInput input, chaku::Request& request) {
  const Json callable = callable_tools(fields, input);
  if (input.format) request.options.constraint = constraint_of(*input.format);
  if (input.tool_use.choice == chaku::ToolChoice::none || input.tools.empty()) {
    input.tools = nullptr;  // a model that is shown no tool does not try to call one
  } else {
    const chaku::ToolOptions calls{.tools = callable.dump(),
                                   .choice = input.tool_use.choice,
                                   .parallel = input.tool_use.parallel,
                                   .answer = request.options.constraint};
    const chaku::ChatFormat& format = service.engine.chat_format();
    request.options.constraint = blaming("tools", [&] { return chaku::Constraint::tool_calls(format, calls); });
  }

  Json variables = service.variables;
  variables.update(input.variables);
  fields.object("chat_template_kwargs");
  if (const Json& given = fields.get("chat_template_kwargs"); !given.is_null()) variables.update(given);
  request.options.reasoning_budget = read_reasoning_budget(service, fields, input, variables);

  const Json conversation{{"messages", std::move(input.messages)},
                          {"tools", std::move(input.tools)},
                          {"chat_template_kwargs", std::move(variables)}};
  auto& parsed = request.prompt.emplace<chaku::Conversation>(chaku::parse_conversation(conversation.dump()));
  if (input.format) show_schema(service.engine, *input.format, parsed.messages);
}

std::vector<chaku::Token> encode_conversation(const chaku::Engine& engine, const chaku::Request& request) {
  const auto& conversation = std::get<chaku::Conversation>(request.prompt);
  engine.check_text_size(conversation);
  return engine.chat_format().encode(conversation.messages, conversation.options, request.end);
}

}  // namespace programs
