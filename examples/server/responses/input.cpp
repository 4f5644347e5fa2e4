// The items of the Responses API, as a chat template's messages.
#include "server/responses/input.hpp"

#include <map>
#include <memory>
#include <string_view>
#include <utility>

#include "common/strings.hpp"
#include "server/api_error.hpp"
#include "server/chat_input.hpp"
#include "server/limits.hpp"
#include "server/opaque_reasoning.hpp"
#include "server/responses/tools.hpp"

namespace programs::responses {
namespace {

/// Of a string, or of a list of parts.
std::string text_of_parts(Fields& item, const std::string& key) {
  if (item.get(key).is_string()) return item.require_text(key);
  std::string text;
  item.each(key, [&, is_first = true](Fields part) mutable {
    const std::string type = part.require_text("type");
    if (type != "text" && !type.ends_with("_text") && type != "refusal")
      part.refuse_type("and chaku's models read only text");
    text += (std::exchange(is_first, false) ? "" : "\n") + part.require_text(type == "refusal" ? "refusal" : "text");
  });
  return text;
}

/// A reply's reasoning, text and calls are items of their own, and one message to a template. `opens` says whether this
/// item would begin another reply, after one that has text and no call.
Json& assistant_message(Json& messages, bool opens) {
  const auto is_answered = [](const Json& last) {
    return !last["content"].get_ref<const std::string&>().empty() && !last.contains("tool_calls");
  };
  const bool continues =
      !messages.empty() && messages.back()["role"] == "assistant" && !(opens && is_answered(messages.back()));
  if (!continues) messages.push_back({{"role", "assistant"}, {"content", ""}});
  return messages.back();
}

/// Clients differ in which of its fields they send back.
std::string reasoning_of(Fields& item) {
  std::string text = text_of_parts(item, "content");
  if (text.empty()) text = from_opaque(item.text("encrypted_content").value_or(""));
  return text.empty() ? text_of_parts(item, "summary") : text;
}

void add_item(Fields item, Json& messages) {
  const std::string type = item.text("type").value_or("message");
  if (type == "message") {
    const std::string role = item.choice("role", {"user", "assistant", "system", "developer"});
    item.require("content");
    const std::string text = text_of_parts(item, "content");
    if (role == "assistant") return append_text(assistant_message(messages, true), "content", text);
    messages.push_back({{"role", role == "user" ? "user" : "system"}, {"content", text}});
  } else if (type == "reasoning") {
    const std::string text = reasoning_of(item);
    if (!text.empty()) append_text(assistant_message(messages, true), "reasoning_content", text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    const std::string arguments =
        type == "function_call" ? item.require_text("arguments") : Tools::to_arguments(item.require_text("input"));
    add_tool_call(assistant_message(messages, false), item.name("call_id"), Tools::function_name(item), arguments);
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    item.require("output");
    messages.push_back(
        {{"role", "tool"}, {"content", text_of_parts(item, "output")}, {"tool_call_id", item.name("call_id")}});
  } else {
    item.refuse_type("which is not an item that this server supports");
  }
}

/// Another client's is as good as none, so that its id gives nothing away.
std::shared_ptr<const Stored> find_own(Store& store, const std::string& id, const std::string& client) {
  auto stored = store.find(id);
  return stored && stored->client == client ? stored : nullptr;
}

/// An item with no type is a message, unless it has only an id.
bool is_reference(Fields& item) {
  const auto type = item.text("type");
  return type ? type == "item_reference" : item.get("role").is_null() && !item.get("id").is_null();
}

/// Finds the stored items that a request refers to. A short reference can stand for much, so what they take to read is
/// limited too.
class References {
 public:
  References(Store& store, const std::string& client) : store_(store), client_(client) {}

  const Json& find(Fields& reference) {
    const std::string id = reference.name("id");
    const std::size_t first = id.find('_') + 1;
    const auto stored = find_own(store_, response_prefix + id.substr(first, id.rfind('_') - first), client_);
    if (stored && !outputs_.contains(stored->id)) {
      spend(reference, stored->object.size());
      outputs_[stored->id] = Json::parse(stored->object)["output"];
    }
    for (const Json& item : stored ? outputs_[stored->id] : none_) {
      if (item["id"] != id) continue;
      spend(reference, item.dump().size());
      return item;
    }
    throw ApiError(404, concat("there is no stored item with the id ", id.substr(0, 100)), "", "input");
  }

 private:
  void spend(const Fields& reference, std::size_t bytes) {
    bytes_ += bytes;
    if (bytes_ > limits::stored_response_bytes) reference.refuse("id", "refers to more than the limit of stored text");
  }

  Store& store_;
  const std::string& client_;
  std::map<std::string, Json> outputs_;  // by their responses' ids
  Json none_;
  std::size_t bytes_ = 0;
};

}  // namespace

Json read_history(const Post& post, Store& store) {
  Fields& fields = post.fields;
  Json messages = Json::array();
  if (const auto id = fields.text("previous_response_id")) {
    const auto previous = find_own(store, *id, post.client);
    if (!previous) {
      throw ApiError(400,
                     concat("Previous response with id '", id->substr(0, 100),
                            "' not found. Only a client's latest are kept, until the server stops"),
                     "previous_response_not_found", "previous_response_id");
    }
    messages = Json::parse(previous->messages);
  }
  if (fields.get("input").is_string()) {
    messages.push_back({{"role", "user"}, {"content", fields.get("input")}});
    return messages;
  }
  References references(store, post.client);
  fields.each("input",
              [&](Fields item) { add_item(is_reference(item) ? Fields(references.find(item)) : item, messages); });
  return messages;
}

void add_output(const Json& output, Json& messages) {
  messages.push_back({{"role", "assistant"}, {"content", ""}});
  for (const Json& item : output) {
    const bool is_dropped_call = item.contains("call_id") && item["status"] == "incomplete";
    if (!is_dropped_call) add_item(Fields(item), messages);
  }
}

std::string item_id(const char* prefix, const std::string& response_id, std::size_t index) {
  return concat(prefix, "_", response_id.substr(std::string_view(response_prefix).size()), "_", index);
}

}  // namespace programs::responses
