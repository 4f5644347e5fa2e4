#include "server/responses/endpoints.hpp"

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "common/strings.hpp"
#include "server/chat_input.hpp"
#include "server/http/guards.hpp"
#include "server/inputs.hpp"
#include "server/responses/input.hpp"
#include "server/responses/writer.hpp"

namespace programs::responses {
namespace {

void read_text_settings(Fields text, ChatInput& input) {
  read_verbosity(text, input);
  if (!text.get("format").is_null()) {
    Fields format = text.object("format");
    const std::string type = format.choice("type", {"text", "json_object", "json_schema"});
    if (type == "json_object") input.format = {"text.format"};
    if (type == "json_schema") input.format = read_schema_format(format, "text.format");
    format.ignore({"name"});
    format.refuse_unread();
  }
  text.refuse_unread();
}

/// Reasoning comes whole, so no summary is made. The chat template decides which turns' reasoning a model is shown.
void read_reasoning(Fields reasoning, ChatInput& input) {
  read_effort(reasoning, "effort", input);
  reasoning.ignore({"summary", "generate_summary"});
  reasoning.allow_only("context", "auto");
  reasoning.allow_only("mode", "standard");
  reasoning.refuse_unread();
}

/// Gives `request` all that makes the prompt. A conversation that does not fit is refused, whatever `truncation` says.
Tools read_prompt(const Post& post, const Json& history, chaku::Request& request) {
  Fields& fields = post.fields;
  ChatInput input{.messages = history};
  if (const std::string instructions = fields.text("instructions").value_or(""); !instructions.empty())
    input.messages.insert(input.messages.begin(), Json{{"role", "system"}, {"content", instructions}});
  if (input.messages.empty()) fields.refuse("input", "is missing");
  Tools tools(fields, input);
  read_text_settings(fields.object("text"), input);
  read_reasoning(fields.object("reasoning"), input);
  if (fields.text("truncation")) fields.choice("truncation", {"auto", "disabled"});
  set_chat_input(post.service, fields, std::move(input), request);
  return tools;
}

/// Returns whether it asks for `encrypted_content`. The rest are of hosted tools and images, which no response has.
bool read_include(Fields& fields) {
  const Json& names = fields.get("include");
  if (!names.is_null() && !names.is_array()) fields.refuse("include", "must be a list");
  const auto has = [&](const char* name) { return std::find(names.begin(), names.end(), name) != names.end(); };
  if (has("message.output_text.logprobs")) fields.refuse("include", "asks for logprobs: use /v1/chat/completions");
  fields.allow_only("top_logprobs", 0);
  return has("reasoning.encrypted_content");
}

/// The members of a response that repeat its request's, with their defaults.
Json settings_of(const Post& post, const chaku::GenerateOptions& generation) {
  const auto shortest = [](float number) { return Json::parse(concat(number)); };  // 0.7, and not 0.699999988
  Json settings{{"instructions", nullptr},
                {"previous_response_id", nullptr},
                {"max_output_tokens", nullptr},
                {"max_tool_calls", nullptr},
                {"tools", Json::array()},
                {"tool_choice", "auto"},
                {"parallel_tool_calls", true},
                {"text", {{"format", {{"type", "text"}}}}},
                {"reasoning", {{"effort", nullptr}, {"summary", nullptr}}},
                {"truncation", "disabled"},
                {"store", true},
                {"background", false},
                {"metadata", Json::object()},
                {"user", nullptr},
                {"safety_identifier", nullptr},
                {"prompt_cache_key", nullptr}};
  for (const auto& [key, value] : settings.items()) {
    const Json& given = post.fields.get(key);
    if (given.is_object() && value.is_object()) {
      value.update(given);
    } else if (!given.is_null()) {
      value = given;
    }
  }
  settings.update({{"model", post.service.model_id},
                   {"temperature", shortest(generation.sampling.temperature)},
                   {"top_p", shortest(generation.sampling.top_p)},
                   {"frequency_penalty", shortest(generation.frequency_penalty)},
                   {"presence_penalty", shortest(generation.presence_penalty)},
                   {"top_logprobs", 0},
                   {"service_tier", "default"}});
  return settings;
}

ResponseWriter::OnFinish storing(Store& store, const Post& post, Json history) {
  if (post.fields.flag("store") == false) return [](const Json& /*response*/) {};
  return [&store, key = digest_of(post.call.key), client = post.client,
          messages = std::move(history)](const Json& response) mutable {
    add_output(response["output"], messages);
    store.add({response["id"], key, client, to_text(response), to_text(messages)});
  };
}

/// These requests have no body to name a user, so the key alone decides.
std::shared_ptr<const Stored> stored_at(Store& store, const Call& call) {
  auto stored = store.find(call.path.substr(std::string_view("/v1/responses/").size()));
  if (!stored || stored->key != digest_of(call.key)) throw ApiError(404, "there is no stored response with this id");
  return stored;
}

}  // namespace

const ErrorForm errors{
    .body = [](const ApiError& error) { return openai_errors.body(error); },
    .event =
        [](const ApiError& error) { return concat("event: error\ndata: ", to_text(error_event(error, 0)), "\n\n"); },
    .too_long = [](int context) { return openai_errors.too_long(context); }};

Answer create(Store& store, const Post& post) {
  Fields& fields = post.fields;
  chaku::Request request{.options = read_text_options(post.service, fields), .client = post.client};
  chaku::GenerateOptions& generation = request.options.generation;
  generation.max_tokens = read_max_tokens(fields, {"max_output_tokens"}, 1).value_or(generation.max_tokens);
  if (fields.object("prompt_cache_options").flag("prewarm") == true) generation.max_tokens = 0;
  Json history = read_history(post, store);
  Tools tools = read_prompt(post, history, request);
  const bool streams = fields.flag("stream").value_or(false);
  fields.allow_only("background", false);
  fields.allow_only("context_management", Json::array());
  fields.ignore({"stream_options", "client_metadata"});
  const auto writer = std::make_shared<ResponseWriter>(settings_of(post, generation), std::move(tools),
                                                       read_include(fields), storing(store, post, std::move(history)));
  fields.refuse_unread();

  const auto stream = std::make_shared<chaku::ResponseStream>(post.service.engine.submit(std::move(request)));
  if (!streams) return {to_text(writer->whole(*stream, post.call))};
  return {
      .content_type = event_stream,
      .write_body = [writer, stream, &call = post.call](const Write& write) { writer->stream(*stream, call, write); },
      .write_failure = [writer](const ApiError& error, const Write& write) { writer->fail(error, write); }};
}

Answer count_tokens(Store& store, const Post& post) {
  chaku::Request request;
  read_prompt(post, read_history(post, store), request);
  post.fields.refuse_unread();
  const std::size_t count = encode_conversation(post.service.engine, request).size();
  return {to_text({{"object", "response.input_tokens"}, {"input_tokens", count}})};
}

Answer retrieve(Store& store, const Call& call) { return {stored_at(store, call)->object}; }

Answer erase(Store& store, const Call& call) {
  const std::string id = stored_at(store, call)->id;
  store.erase(id);
  return {to_text({{"id", id}, {"object", "response"}, {"deleted", true}})};
}

}  // namespace programs::responses
