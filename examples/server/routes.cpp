#include "server/routes.hpp"

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "server/api_error.hpp"
#include "server/http/guards.hpp"
#include "server/inputs.hpp"
#include "server/limits.hpp"
#include "server/messages/endpoints.hpp"
#include "server/messages/input.hpp"
#include "server/models/status.hpp"
#include "server/page_routes.hpp"
#include "server/responses/endpoints.hpp"

namespace programs {
namespace {

using Endpoint = std::function<Answer(const Post&)>;

/// What the endpoints of one API share.
struct Api {
  const ErrorForm* errors;
  Json (*read_user)(Fields&);
};

Answer naming_context(const Api& api, const Endpoint& endpoint, const Post& post) try {
  return endpoint(post);
} catch (...) {
  const ApiError error = ApiError::from(std::current_exception());
  if (error.code != "context_length_exceeded") throw;
  const std::string opening = api.errors->too_long(post.service.engine.options().context);
  throw ApiError(error.status, opening + error.what(), error.code, error.param);
}

/// Every POST comes this way, so all have the same limits: on its JSON, and on its client's places.
Answer answer_post(Models& models, const Api& api, const Endpoint& endpoint, const Call& call) {
  const Json body = parse_body(call.body);
  Fields fields(body);
  const Json names = Json::array({api.read_user(fields), fields.get("cache_salt")});
  const std::string client = digest_of(digest_of(call.key) + to_text(names));
  call.take_place(client);

  const Json& name = fields.get("model");
  const bool streams = body.value("stream", Json()) == true;
  const auto service = models.acquire(name.is_string() ? name.get<std::string>() : std::optional<std::string>(), [&] {
    call.require_client();
    if (streams) call.keep_alive();
  });
  Answer answer = naming_context(api, endpoint, {*service, fields, client, call});
  if (answer.write_body) {
    answer.write_body = [service, write_body = std::move(answer.write_body)](const Write& write) { write_body(write); };
  }
  return answer;
}

}  // namespace

std::vector<Route> routes_of(Models& models) {
  const auto post = [&](const char* path, const Api& api, const Endpoint& endpoint) {
    return Route{.method = "POST",
                 .path = path,
                 .answer = std::bind_front(answer_post, std::ref(models), api, endpoint),
                 .errors = api.errors};
  };
  const auto on = [&](auto endpoint) { return std::bind_front(endpoint, std::cref(models)); };
  const auto health = [](const Call&) { return Answer{R"({"status":"ok"})"}; };
  const auto store = std::make_shared<responses::Store>(limits::stored_response_bytes);
  const auto with_store = [&](auto endpoint) {
    return [store, endpoint](const auto& request) { return endpoint(*store, request); };
  };
  const Api openai{&openai_errors, read_openai_user};
  const Api openai_responses{&responses::errors, read_openai_user};
  const Api anthropic{&messages::errors, messages::read_user};
  std::vector<Route> routes{
      post("/v1/chat/completions", openai, chat_completions),
      post("/v1/completions", openai, completions),
      post("/v1/embeddings", openai, embeddings),
      post("/v1/responses", openai_responses, with_store(responses::create)),
      post("/v1/responses/input_tokens", openai_responses, with_store(responses::count_tokens)),
      {"GET", "/v1/responses/", with_store(responses::retrieve)},
      {"DELETE", "/v1/responses/", with_store(responses::erase)},
      post("/v1/messages", anthropic, messages::create),
      post("/v1/messages/count_tokens", anthropic, messages::count_tokens),
      post("/tokenize", openai, text_to_tokens),
      post("/detokenize", openai, tokens_to_text),
      {"GET", "/v1/models", on(list_models)},
      {"GET", "/v1/models/", on(show_model)},
      {.method = "GET", .path = "/metrics", .answer = on(metrics), .is_probe = true},
      {.method = "GET", .path = "/health", .answer = health, .is_probe = true, .needs_key = false}};
  for (Route& route : page_routes()) routes.push_back(std::move(route));
  return routes;
}

}  // namespace programs
