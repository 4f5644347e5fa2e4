#include "server/messages/endpoints.hpp"

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/strings.hpp"
#include "server/blocks.hpp"
#include "server/chat_input.hpp"
#include "server/ids.hpp"
#include "server/inputs.hpp"
#include "server/json_writer.hpp"
#include "server/messages/input.hpp"
#include "server/opaque_reasoning.hpp"

namespace programs::messages {
namespace {

std::string error_object(const ApiError& error) {
  static const std::map<int, const char*> types{
      {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"}, {413, "request_too_large"},
      {429, "rate_limit_error"},     {500, "api_error"},        {503, "overloaded_error"}};
  const char* const type = types.contains(error.status) ? types.at(error.status) : "invalid_request_error";
  return to_text({{"type", "error"}, {"error", {{"type", type}, {"message", error.what()}}}, {"request_id", nullptr}});
}

/// Here `input_tokens` leaves out the cached ones. Every prompt is cached, at no cost, so none counts as a creation.
Json usage_object(const chaku::Usage& usage, int thinking_tokens) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.new_tokens},
          {"output_tokens_details", {{"thinking_tokens", thinking_tokens}}}};
}

Json stop_members(const chaku::Response& response) {
  const auto because = [](const char* reason, const Json& sequence = nullptr) {
    return Json{{"stop_reason", reason}, {"stop_sequence", sequence}};
  };
  if (response.stop_reason == chaku::StopReason::max_tokens) return because("max_tokens");
  if (response.stop_reason == chaku::StopReason::context_full) return because("model_context_window_exceeded");
  if (!response.message.tool_calls.empty()) return because("tool_use");
  return response.stop_string.empty() ? because("end_turn") : because("stop_sequence", response.stop_string);
}

/// One reply, whole or as events.
class MessageWriter : public BlockListener {
 public:
  MessageWriter(chaku::ResponseStream stream, const std::string& model, bool omits_thinking)
      : stream_(std::move(stream)),
        message_{{"id", "msg_" + random_id()}, {"type", "message"},       {"role", "assistant"}, {"model", model},
                 {"stop_reason", nullptr},     {"stop_sequence", nullptr}},
        omits_thinking_(omits_thinking) {}

  Answer whole(const Call& call) {
    const std::vector<Block> blocks = whole_blocks(stream_, call);
    const chaku::Response response = stream_.get();
    message_.update(stop_members(response));
    message_["usage"] = usage_object(response.usage, response.reasoning_tokens);
    return Answer::written(false, [&](const Write& write) {
      JsonWriter json(write);
      json.object([&] {
        json.members(message_);
        json.key("content").array([&] {
          for (const Block& block : blocks) write_block(json, block);
        });
      });
    });
  }

  void stream(const Call& call, const Write& write) {
    write_ = &write;
    follow_blocks(stream_, call, *this);
    const chaku::Response response = stream_.get();
    send("message_delta",
         {{"delta", stop_members(response)}, {"usage", usage_object(response.usage, response.reasoning_tokens)}});
    send("message_stop", Json::object());
  }

 private:
  void open(const Block& block) override {
    Json empty = block_members(block);
    if (block.kind == Block::Kind::call) empty["input"] = Json::object();
    send("content_block_start", {{"index", block.index}, {"content_block", empty}});
  }

  void more(const Block& block, const std::string& text) override {
    if (block.kind == Block::Kind::text) send_delta(block, "text_delta", "text", text);
    if (block.kind == Block::Kind::call) send_delta(block, "input_json_delta", "partial_json", text);
    if (block.kind == Block::Kind::reasoning && !omits_thinking_) send_delta(block, "thinking_delta", "thinking", text);
  }

  void close(const Block& block) override {
    if (block.kind == Block::Kind::reasoning) send_delta(block, "signature_delta", "signature", to_opaque(block.text));
    send("content_block_stop", {{"index", block.index}});
  }

  void show_life(const Json& progress) override { send("ping", progress); }

  /// A call's input is as the model wrote it: through a tree, a long number would be rounded.
  void write_block(JsonWriter& json, const Block& block) const {
    json.object([&] {
      json.members(block_members(block));
      if (block.kind == Block::Kind::call) json.key("input").verbatim(block.text);
    });
  }

  /// All but a call's input.
  Json block_members(const Block& block) const {
    if (block.kind == Block::Kind::text) return {{"type", "text"}, {"text", block.text}};
    if (block.kind == Block::Kind::call) return {{"type", "tool_use"}, {"id", block.call_id}, {"name", block.name}};
    return {{"type", "thinking"},
            {"thinking", omits_thinking_ ? "" : block.text},
            {"signature", block.text.empty() ? "" : to_opaque(block.text)}};
  }

  void send_delta(const Block& block, const char* type, const char* key, const std::string& text) {
    send("content_block_delta", {{"index", block.index}, {"delta", {{"type", type}, {key, text}}}});
  }

  /// The message starts only with its first event, by when it mostly knows how much of its prompt was cached.
  void send(const char* type, const Json& members) {
    if (!std::exchange(has_started_, true)) {
      const chaku::PromptProgress prompt = stream_.progress();
      message_.update({{"content", Json::array()}, {"usage", usage_object({prompt.total, prompt.cached}, 0)}});
      send("message_start", {{"message", message_}});
    }
    Json event{{"type", type}};
    event.update(members);
    send_event(*write_, type, to_text(event));
  }

  chaku::ResponseStream stream_;
  Json message_;
  bool omits_thinking_;
  const Write* write_ = nullptr;
  bool has_started_ = false;
};

}  // namespace

const ErrorForm errors{
    .body = error_object,
    .event = [](const ApiError& error) { return concat("event: error\ndata: ", error_object(error), "\n\n"); },
    .too_long = [](int /*context*/) { return std::string("prompt is too long: "); }};

Answer create(const Post& post) {
  Fields& fields = post.fields;
  chaku::Request request{.options = read_text_options(post.service, fields, "stop_sequences"), .client = post.client};
  fields.require("max_tokens");
  request.options.generation.max_tokens = read_max_tokens(fields, {"max_tokens"}, 0).value_or(0);
  read_prompt(post.service, fields, request);
  const bool streams = fields.flag("stream").value_or(false);
  const bool omits = omits_thinking(fields);
  fields.refuse_unread();
  const auto writer =
      std::make_shared<MessageWriter>(post.service.engine.submit(std::move(request)), post.service.model_id, omits);
  if (!streams) return writer->whole(post.call);
  return {.content_type = event_stream,
          .write_body = [writer, &call = post.call](const Write& write) { writer->stream(call, write); }};
}

Answer count_tokens(const Post& post) {
  chaku::Request request;
  read_prompt(post.service, post.fields, request);
  post.fields.refuse_unread();
  return {to_text({{"input_tokens", encode_conversation(post.service.engine, request).size()}})};
}

}  // namespace programs::messages
