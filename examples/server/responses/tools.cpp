#include "server/responses/tools.hpp"

#include <utility>

#include "common/strings.hpp"
#include "server/limits.hpp"

namespace programs::responses {
namespace {

std::string joined_name(const std::string& space, const std::string& name) {
  return space.empty() ? name : space + "__" + name;
}

/// A regular expression is a schema's pattern. Nothing here can hold a model to a Lark grammar.
Json custom_parameters(Fields format) {
  Json text{{"type", "string"}};
  if (format.text("type").value_or("text") != "text") {
    format.choice("type", {"text", "grammar"});
    format.choice("syntax", {"regex"});
    text["pattern"] = "^(?:" + format.require_text("definition") + ")$";
  }
  return {{"type", "object"},
          {"properties", {{"input", text}}},
          {"required", Json::array({"input"})},
          {"additionalProperties", false}};
}

}  // namespace

Tools::Tools(Fields& fields, ChatInput& input) {
  input.tool_use = read_openai_tool_use(fields, [](Fields mention) {
    mention.choice("type", {"function", "custom"});
    return function_name(mention);
  });
  // A hosted tool can be left out only if the model could not have called it.
  const bool may_call_any = input.tool_use.choice != chaku::ToolChoice::none && input.tool_use.names.empty();
  fields.each("tools", [&](Fields tool) {
    const std::string type = tool.require_text("type");
    if (type == "namespace") {
      const std::string space = tool.name("name");
      std::string about = tool.text("description").value_or("");
      tool.each("tools", [&](Fields inner) { add(inner, space, std::exchange(about, ""), input); });
    } else if (type == "function" || type == "custom") {
      add(tool, "", "", input);
    } else if (may_call_any) {
      tool.refuse_type("a hosted tool, and this server runs none. Turn that tool off in the client");
    }
  });
}

void Tools::add(Fields& tool, const std::string& space, const std::string& about_space, ChatInput& input) {
  const Tool known{tool.name("name"), space, tool.choice("type", {"function", "custom"}) == "custom"};
  if (space.size() > limits::namespace_bytes) tool.refuse("name", "is in a namespace whose name is too long");
  const std::string function = joined_name(space, known.name);
  if (!by_function_.emplace(function, known).second) tool.refuse("name", "is that of another tool");
  const std::string description(trim(about_space + "\n" + tool.text("description").value_or("")));
  const Json parameters = known.is_custom ? custom_parameters(tool.object("format")) : tool.get("parameters");
  input.tools.push_back(
      function_tool(function, description, parameters, known.is_custom || tool.flag("strict") == true));
}

Tools::Tool Tools::called(const std::string& function) const {
  return by_function_.contains(function) ? by_function_.at(function) : Tool{function};
}

std::string Tools::function_name(Fields& mention) {
  return joined_name(mention.text("namespace").value_or(""), mention.name("name"));
}

std::string Tools::to_arguments(const std::string& input) { return Json{{"input", input}}.dump(); }

std::string Tools::to_input(const std::string& arguments) {
  const Json parsed = Json::parse(arguments, nullptr, false);
  return parsed.is_object() ? parsed.value("input", "") : "";
}

}  // namespace programs::responses
