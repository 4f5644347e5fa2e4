#include "server/responses/writer.hpp"

#include <ctime>
#include <utility>

#include "server/follow.hpp"
#include "server/ids.hpp"
#include "server/opaque_reasoning.hpp"
#include "server/responses/input.hpp"

namespace programs::responses {
namespace {

/// The one content part of a block of text or reasoning.
Json part_of(const Block& block) {
  if (block.kind == Block::Kind::reasoning) return {{"type", "reasoning_text"}, {"text", block.text}};
  return {{"type", "output_text"}, {"text", block.text}, {"annotations", Json::array()}, {"logprobs", Json::array()}};
}

/// Every prompt is cached, at no cost, so none counts as a write.
Json usage_of(const chaku::Response& response) {
  const chaku::Usage& usage = response.usage;
  return {{"input_tokens", usage.prompt_tokens},
          {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
          {"output_tokens", usage.new_tokens},
          {"output_tokens_details", {{"reasoning_tokens", response.reasoning_tokens}}},
          {"total_tokens", usage.prompt_tokens + usage.new_tokens}};
}

}  // namespace

/// It has the specification's members, and also the `error` object, for which OpenAI's clients raise an exception.
Json error_event(const ApiError& error, int sequence_number) {
  const Json object = Json::parse(openai_errors.body(error))["error"];
  return {{"type", "error"},         {"sequence_number", sequence_number}, {"code", object["code"]},
          {"message", error.what()}, {"param", object["param"]},           {"error", object}};
}

ResponseWriter::ResponseWriter(const Json& settings, Tools tools, bool has_opaque_reasoning, OnFinish on_finish)
    : response_{{"id", response_prefix + random_id()},
                {"object", "response"},
                {"created_at", std::time(nullptr)},
                {"completed_at", nullptr},
                {"status", "in_progress"},
                {"error", nullptr},
                {"incomplete_details", nullptr},
                {"output", Json::array()},
                {"usage", nullptr}},
      tools_(std::move(tools)),
      has_opaque_reasoning_(has_opaque_reasoning),
      on_finish_(std::move(on_finish)) {
  response_.update(settings);
}

Json ResponseWriter::whole(chaku::ResponseStream& stream, const Call& call) {
  for (const Block& block : whole_blocks(stream, call)) response_["output"].push_back(item_of(block, true));
  finish(stream.get());
  return response_;
}

void ResponseWriter::stream(chaku::ResponseStream& stream, const Call& call, const Write& write) {
  write_ = &write;
  send("response.created", {{"response", response_}});
  show_life(Json::object());
  follow_blocks(stream, call, *this);
  finish(stream.get());
  send("response." + response_["status"].get<std::string>(), {{"response", response_}});
}

void ResponseWriter::fail(const ApiError& error, const Write& write) {
  write_ = &write;
  send_event(write, "error", to_text(error_event(error, events_sent_++)));
  response_.update({{"status", "failed"}, {"error", {{"code", "server_error"}, {"message", error.what()}}}});
  send("response.failed", {{"response", response_}});
}

void ResponseWriter::open(const Block& block) {
  open_item_ = item_of(block, false);
  send("response.output_item.added", {{"output_index", block.index}, {"item", open_item_}});
  if (block.kind != Block::Kind::call) send_about(block, "content_part.added", {{"part", part_of(block)}});
}

/// A custom tool's input is a string within the arguments, and is sent once they are whole.
void ResponseWriter::more(const Block& block, const std::string& text) {
  const Json& type = open_item_["type"];
  if (type == "message") send_about(block, "output_text.delta", {{"delta", text}, {"logprobs", Json::array()}});
  if (type == "reasoning") send_about(block, "reasoning_text.delta", {{"delta", text}});
  if (type == "function_call") send_about(block, "function_call_arguments.delta", {{"delta", text}});
}

void ResponseWriter::close(const Block& block) {
  const Json item = item_of(block, true);
  const Json& type = item["type"];
  if (type == "message") send_about(block, "output_text.done", {{"text", block.text}, {"logprobs", Json::array()}});
  if (type == "reasoning") send_about(block, "reasoning_text.done", {{"text", block.text}});
  if (type == "function_call")
    send_about(block, "function_call_arguments.done", {{"name", item["name"]}, {"arguments", block.text}});
  if (type == "custom_tool_call") {
    send_about(block, "custom_tool_call_input.delta", {{"delta", item["input"]}});
    send_about(block, "custom_tool_call_input.done", {{"input", item["input"]}});
  }
  if (block.kind != Block::Kind::call) send_about(block, "content_part.done", {{"part", part_of(block)}});
  send("response.output_item.done", {{"output_index", block.index}, {"item", item}});
  response_["output"].push_back(item);
}

/// Not a comment, which some clients do not count as a sign of life.
void ResponseWriter::show_life(const Json& progress) {
  Json members = progress;
  members["response"] = response_;
  send("response.in_progress", members);
}

Json ResponseWriter::item_of(const Block& block, bool is_done) const {
  const auto item = [&](const char* prefix, const char* type, const Json& members) {
    const char* const status = !is_done ? "in_progress" : block.is_incomplete ? "incomplete" : "completed";
    Json all{{"id", item_id(prefix, response_["id"], block.index)}, {"type", type}, {"status", status}};
    all.update(members);
    return all;
  };
  if (block.kind == Block::Kind::call) {
    const Tools::Tool tool = tools_.called(block.name);
    Json members{{"call_id", block.call_id}, {"name", tool.name}};
    if (!tool.space.empty()) members["namespace"] = tool.space;
    members[tool.is_custom ? "input" : "arguments"] = tool.is_custom ? Tools::to_input(block.text) : block.text;
    return tool.is_custom ? item("ctc", "custom_tool_call", members) : item("fc", "function_call", members);
  }
  const Json content = is_done ? Json::array({part_of(block)}) : Json::array();
  if (block.kind == Block::Kind::text) return item("msg", "message", {{"role", "assistant"}, {"content", content}});
  Json members{{"summary", Json::array()}, {"content", content}};
  if (has_opaque_reasoning_ && is_done) members["encrypted_content"] = to_opaque(block.text);
  return item("rs", "reasoning", members);
}

void ResponseWriter::finish(const chaku::Response& response) {
  response_["usage"] = usage_of(response);
  if (ran_out(response.stop_reason)) {
    response_.update({{"status", "incomplete"}, {"incomplete_details", {{"reason", "max_output_tokens"}}}});
  } else {
    response_.update({{"status", "completed"}, {"completed_at", std::time(nullptr)}});
  }
  on_finish_(response_);
}

void ResponseWriter::send(const std::string& type, const Json& members) {
  Json event{{"type", type}, {"sequence_number", events_sent_++}};
  event.update(members);
  send_event(*write_, type, to_text(event));
}

void ResponseWriter::send_about(const Block& block, const std::string& type, const Json& members) {
  Json all{{"item_id", open_item_["id"]}, {"output_index", block.index}};
  if (block.kind != Block::Kind::call) all["content_index"] = 0;
  all.update(members);
  send("response." + type, all);
}

}  // namespace programs::responses
