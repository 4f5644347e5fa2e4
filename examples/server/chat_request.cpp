#include "server/chat_request.hpp"

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <utility>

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
  const Json* const schema = type == "json_schema" ? &format.object("json_schema").require("schema") : nullptr;
  format.refuse_unread();
  if (type == "text") return std::nullopt;
  if (schema == nullptr) return chaku::Constraint::json_object();
  return blaming("response_format", [&] { return chaku::Constraint::json_schema(schema->dump()); });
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
  const auto named = [&](const Json& mention) {
    const Json name = function_name(Fields(mention, "tool_choice"));
    const auto tool =
        std::find_if(tools.begin(), tools.end(), [&](const Json& one) { return one["function"]["name"] == name; });
    if (tool == tools.end()) fields.refuse("tool_choice", "names a function that is not among the tools");
    return *tool;
  };
  chaku::ToolOptions options{.tools = tools.dump(), .parallel = fields.flag("parallel_tool_calls").value_or(true)};
  const Json& given = fields.get("tool_choice");
  std::string mode = "auto";
  if (given.is_string()) {
    mode = fields.choice("tool_choice", {"none", "auto", "required"});
  } else if (!given.is_null() &&
             fields.object("tool_choice").choice("type", {"function", "allowed_tools"}) == "function") {
    options.tools = Json::array({named(given)}).dump();
    options.parallel = false;
    mode = "required";
  } else if (!given.is_null()) {
    Fields allowed = fields.object("tool_choice").object("allowed_tools");
    mode = allowed.choice("mode", {"auto", "required"});
    const Json& mentions = allowed.require("tools");
    if (mentions.empty() || mentions.size() > tools.size()) allowed.refuse("tools", "must list some of the tools");
    Json some = Json::array();
    for (const Json& mention : mentions) some.push_back(named(mention));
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
  fields.object("chat_template_kwargs");
  if (const Json& given = fields.get("chat_template_kwargs"); !given.is_null()) variables.update(given);
  return variables;
}

}  // namespace

chaku::Request read_chat_request(const Service& service, Fields& fields) {
  chaku::Request request{.options = read_text_options(service, fields)};
  chaku::GenerateOptions& generation = request.options.generation;
  constexpr int no_limit = std::numeric_limits<int>::max();
  const auto old_limit = fields.integer("max_tokens", 1, no_limit).value_or(no_limit);
  generation.max_tokens = static_cast<int>(fields.integer("max_completion_tokens", 1, no_limit).value_or(old_limit));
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
  request.prompt = chaku::parse_conversation(conversation.dump());
  return request;
}

}  // namespace programs
