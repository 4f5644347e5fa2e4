// A request to the Messages API, as a `ChatInput`.
#include "server/messages/input.hpp"

#include <limits>
#include <map>
#include <string>
#include <utility>

#include "server/chat_input.hpp"
#include "server/opaque_reasoning.hpp"

namespace programs::messages {
namespace {

void add_line(std::string& text, const std::string& line) { text += (text.empty() ? "" : "\n") + line; }

/// Turns `system`, `messages` and `tools` into a chat template's.
class ConversationReader {
 public:
  ConversationReader(Fields& fields, ChatInput& input) : messages_(input.messages) {
    add_message("system", read_text(fields, "system", &ConversationReader::system_block));
    if (fields.require("messages").empty()) fields.refuse("messages", "must be a list of at least one message");
    fields.each("messages", [&](Fields message) { read_message(message); });
    if (messages_.empty()) fields.refuse("messages", "has no content");
    fields.each("tools", [&](Fields tool) { read_tool(tool, input); });
    for (const Json& tool : defined_) input.tools.push_back(tool);
  }

 private:
  using ReadBlock = std::string (ConversationReader::*)(Fields&);

  /// Of a string, or of a list of blocks.
  std::string read_text(Fields& fields, const std::string& key, ReadBlock read_block) {
    if (fields.get(key).is_string()) return fields.require_text(key);
    std::string text;
    fields.each(key, [&](Fields block) {
      if (const std::string more = (this->*read_block)(block); !more.empty()) add_line(text, more);
    });
    return text;
  }

  void add_message(const char* role, const std::string& text) {
    if (!text.empty()) messages_.push_back({{"role", role}, {"content", text}});
  }

  void read_message(Fields& message) {
    const std::string role = message.choice("role", {"user", "assistant", "system"});
    message.require("content");
    message.allow_only("clear_at", "never");
    message.refuse_unread();
    if (role == "assistant") return read_assistant(message);
    if (role == "system")
      return add_message("system", read_text(message, "content", &ConversationReader::system_block));
    const std::size_t before = messages_.size();
    const std::string text = read_text(message, "content", &ConversationReader::user_block);  // it adds the results
    if (!text.empty() || messages_.size() == before) messages_.push_back({{"role", "user"}, {"content", text}});
  }

  /// Neighbours are one turn.
  void read_assistant(Fields& message) {
    if (messages_.empty() || messages_.back()["role"] != "assistant")
      messages_.push_back({{"role", "assistant"}, {"content", ""}});
    Json& turn = messages_.back();
    if (message.get("content").is_string()) return append_text(turn, "content", message.require_text("content"));
    message.each("content", [&](Fields block) {
      const std::string type = block.require_text("type");
      if (type == "text") {
        append_text(turn, "content", block.require_text("text"));
      } else if (type == "thinking") {
        const std::string shown = block.text("thinking").value_or("");
        const std::string text = shown.empty() ? from_opaque(block.text("signature").value_or("")) : shown;
        if (!text.empty()) append_text(turn, "reasoning_content", text);
      } else if (type == "tool_use") {
        block.object("input");
        add_tool_call(turn, block.name("id"), block.name("name"), block.require("input").dump());
      } else if (type != "redacted_thinking") {  // which only another provider's models can read
        refuse_block(block);
      }
    });
  }

  [[noreturn]] static void refuse_block(Fields& block) {
    block.refuse_type("which is not supported there: chaku's models read only text, and it runs no tool");
  }

  std::string system_block(Fields& block) {
    const std::string type = block.require_text("type");
    if (type == "tool_addition" || type == "tool_removal") {
      Fields tool = block.object("tool");
      if (tool.choice("type", {"tool_reference", "tool_definition"}) == "tool_reference") {
        is_shown_[tool.name("name")] = type == "tool_addition";
      } else {
        defined_.push_back(read_definition(tool.object("definition")));
      }
      return "";
    }
    if (type != "text") refuse_block(block);
    // It is a header for Anthropic's servers and no instruction. It differs between conversations, and comes first.
    const std::string text = block.require_text("text");
    return text.starts_with("x-anthropic-billing-header:") && text.find('\n') == std::string::npos ? "" : text;
  }

  std::string user_block(Fields& block) {
    if (block.require_text("type") != "tool_result") return content_block(block);
    const bool has_failed = block.flag("is_error") == true || block.text("status") == "failed";
    const std::string result = read_text(block, "content", &ConversationReader::content_block);
    messages_.push_back({{"role", "tool"},
                         {"content", (has_failed ? "Error: " : "") + result},
                         {"tool_call_id", block.name("tool_use_id")}});
    return "";
  }

  std::string content_block(Fields& block) {
    const std::string type = block.require_text("type");
    if (type == "text") return block.require_text("text");
    if (type == "tool_reference") {
      is_shown_[block.name("tool_name")] = true;
      return "Loaded the tool " + block.name("tool_name");
    }
    if (type != "document" && type != "search_result") refuse_block(block);
    block.object("citations").allow_only("enabled", false);
    std::string text;
    for (const char* key : {"title", type == "document" ? "context" : "source"}) {
      if (const auto line = block.text(key)) add_line(text, *line);
    }
    if (type == "search_result") {
      add_line(text, read_text(block, "content", &ConversationReader::content_block));
    } else if (Fields source = block.object("source"); source.choice("type", {"text", "content"}) == "text") {
      add_line(text, source.require_text("data"));
    } else {
      add_line(text, read_text(source, "content", &ConversationReader::content_block));
    }
    return text;
  }

  static Json read_definition(Fields tool) {
    if (tool.text("type").value_or("custom") != "custom")
      tool.refuse_type("which only Anthropic defines. Tools here need their own input_schema");
    std::string description = tool.text("description").value_or("");
    if (const Json& examples = tool.get("input_examples"); !examples.empty())
      add_line(description, "Examples of its input: " + examples.dump());
    return function_tool(tool.name("name"), description, tool.require("input_schema"), tool.flag("strict") == true);
  }

  /// A deferred tool is shown once the conversation refers to it. One that cannot be called need not be supported.
  void read_tool(Fields& tool, ChatInput& input) {
    const ToolUse& use = input.tool_use;
    const std::string name = tool.text("name").value_or("");
    const bool is_named = !use.names.empty() && use.names.front() == name;
    const bool is_callable = use.choice != chaku::ToolChoice::none && (use.names.empty() || is_named);
    if (!is_callable && tool.get("input_schema").is_null()) return;
    const bool is_shown = is_shown_.contains(name) ? is_shown_[name] : tool.flag("defer_loading") != true;
    if (Json definition = read_definition(tool); is_shown || is_named) input.tools.push_back(std::move(definition));
  }

  Json& messages_;
  std::map<std::string, bool> is_shown_;  // the tools that the conversation has added or removed
  Json defined_ = Json::array();          // those that it has defined itself
};

ToolUse read_tool_use(Fields& fields) {
  if (fields.get("tool_choice").is_null()) return {};
  Fields choice = fields.object("tool_choice");
  const std::string type = choice.choice("type", {"auto", "any", "tool", "none"});
  ToolUse use{.choice = type == "auto"   ? chaku::ToolChoice::automatic
                        : type == "none" ? chaku::ToolChoice::none
                                         : chaku::ToolChoice::required,
              .parallel = choice.flag("disable_parallel_tool_use") != true && type != "tool"};
  if (type == "tool") use.names = {choice.name("name")};
  choice.refuse_unread();
  return use;
}

/// In this API a model thinks only when it is asked to, unless the server's flags say otherwise.
void read_thinking(const Service& service, Fields& fields, ChatInput& input) {
  if (fields.get("thinking").is_null()) {
    if (!service.variables.contains("enable_thinking")) input.variables["enable_thinking"] = false;
    return;
  }
  Fields thinking = fields.object("thinking");
  const std::string type = thinking.choice("type", {"enabled", "adaptive", "disabled"});
  input.variables["enable_thinking"] = type != "disabled";
  if (type == "disabled") input.reasoning_budget = 0;
  if (type == "enabled") {
    thinking.require("budget_tokens");
    input.reasoning_budget = thinking.integer("budget_tokens", 0, std::numeric_limits<int>::max());
  }
  thinking.ignore({"display"});
  thinking.refuse_unread();
}

void read_output_config(Fields& fields, ChatInput& input) {
  Fields config = fields.object("output_config");
  if (config.text("effort"))
    input.variables["reasoning_effort"] = config.choice("effort", {"low", "medium", "high", "xhigh", "max"});
  const bool is_beta = config.get("format").is_null();  // which had it as a field of its own
  if (!is_beta || !fields.get("output_format").is_null()) {
    Fields format = is_beta ? fields.object("output_format") : config.object("format");
    format.choice("type", {"json_schema"});
    input.format = {is_beta ? "output_format" : "output_config.format", format.require("schema"), "", true};
  }
  config.refuse_unread();
}

/// The server edits no conversation, so it takes only the edit that keeps everything.
void allow_neutral_edits(Fields& fields) {
  fields.object("context_management").each("edits", [](Fields edit) {
    const Json& keep = edit.get("keep");
    if (!edit.require_text("type").starts_with("clear_thinking") || (keep != "all" && keep != Json{{"type", "all"}}))
      edit.refuse("type", "is not supported: this server does not edit conversations");
  });
}

}  // namespace

Json read_user(Fields& fields) {
  Json user = fields.object("metadata").get("user_id");
  // Claude Code sends the text of an object here. Without its session, one user's conversations share their opening.
  constexpr std::size_t longest = 512;
  if (user.is_string() && user.get_ref<const std::string&>().size() <= longest) {
    Json parts = Json::parse(user.get<std::string>(), nullptr, false);
    if (parts.is_object() && parts.contains("device_id") && parts.erase("session_id") > 0) user = parts.dump();
  }
  return Json::array({user, nullptr});  // as OpenAI's `user` and `safety_identifier`
}

void read_prompt(const Service& service, Fields& fields, chaku::Request& request) {
  fields.ignore({"cache_control", "service_tier", "speed", "inference_geo", "diagnostics"});
  fields.allow_only("mcp_servers", Json::array());
  allow_neutral_edits(fields);
  ChatInput input{.tool_use = read_tool_use(fields)};
  const ConversationReader reader(fields, input);
  read_thinking(service, fields, input);
  read_output_config(fields, input);
  const Json& last = input.messages.back();
  if (last["role"] == "assistant" && !last.contains("tool_calls")) request.end = chaku::PromptEnd::unfinished;
  set_chat_input(service, fields, std::move(input), request);
}

bool omits_thinking(Fields& fields) { return fields.object("thinking").text("display") == "omitted"; }

}  // namespace programs::messages
