#include "server/choices.hpp"

#include <chrono>
#include <ctime>
#include <iomanip>
#include <list>
#include <optional>
#include <random>
#include <utility>

#include "common/strings.hpp"
#include "server/api_error.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

std::string random_id() {
  std::random_device entropy;
  return concat(std::hex, entropy(), entropy(), entropy());
}

/// What fails once a request has been accepted is the server's fault.
std::optional<chaku::Update> next_update(chaku::ResponseStream& stream) try {
  return stream.next();
} catch (const std::exception& error) {
  throw ApiError(500, error.what());
}

Json with_index(std::size_t index, const Json& choice) {
  Json indexed{{"index", index}};
  indexed.update(choice);
  return indexed;
}

}  // namespace

void follow_streams(std::span<chaku::ResponseStream> streams, const std::function<bool()>& has_left,
                    const std::function<void(std::size_t, const chaku::Update*)>& visit) {
  std::list<std::size_t> open;
  for (std::size_t index = 0; index < streams.size(); ++index) open.push_back(index);
  while (!open.empty()) {
    streams[open.front()].wait_for(std::chrono::milliseconds(20));  // the others mostly move in the same steps
    if (has_left()) throw ApiError(499, "the client has left");
    open.remove_if([&](std::size_t index) {
      if (!streams[index].wait_for({})) return false;
      const std::optional<chaku::Update> update = next_update(streams[index]);
      if (visit) visit(index, update ? &*update : nullptr);
      return !update;
    });
  }
}

Choices::Choices(const Service& service, Fields& fields, const ObjectNames& names)
    : engine_(service.engine),
      n_(static_cast<int>(fields.integer("n", 1, limits::choices).value_or(1))),
      streams_events_(fields.flag("stream").value_or(false)),
      streams_usage_(fields.object("stream_options").flag("include_usage").value_or(false)) {
  const chaku::Model& model = engine_.llm().model();
  head_ = {{"id", names.id_prefix + random_id()},
           {"object", streams_events_ ? names.chunk : names.whole},
           {"created", std::time(nullptr)},
           {"model", service.model_id},
           {"system_fingerprint", concat("fp_", std::hex, model.fingerprint(), "_", model.runtime().backend(), "_",
                                         static_cast<int>(engine_.options().cache))}};
}

void Choices::add(chaku::Request request, const std::function<std::unique_ptr<ChoiceWriter>()>& make_writer) {
  for (chaku::ResponseStream& stream : engine_.submit(std::move(request), n_)) {
    streams_.push_back(std::move(stream));
    writers_.push_back(make_writer());
  }
}

Answer Choices::answer(const Call& call) && {
  if (streams_events_) {
    return {.events = [self = std::make_shared<Choices>(std::move(*this)),
                       has_left = call.has_left](const SendEvent& send) { self->stream(has_left, send); }};
  }
  follow_streams(streams_, call.has_left);
  Json choices = Json::array();
  for (std::size_t i = 0; i < streams_.size(); ++i)
    choices.push_back(with_index(i, writers_[i]->whole(streams_[i].get())));
  Json whole = with_choices(std::move(choices));
  whole["usage"] = usage();
  return {to_text(whole)};
}

void Choices::stream(const std::function<bool()>& has_left, const SendEvent& send) {
  const auto send_chunk = [&](Json choices, Json counts) {
    Json chunk = with_choices(std::move(choices));
    if (streams_usage_) chunk["usage"] = std::move(counts);
    send(to_text(chunk));
  };
  follow_streams(streams_, has_left, [&](std::size_t i, const chaku::Update* update) {
    for (const Json& choice : update != nullptr ? writers_[i]->more(*update) : writers_[i]->ending(streams_[i].get())) {
      send_chunk(Json::array({with_index(i, choice)}), nullptr);
    }
  });
  if (streams_usage_) send_chunk(Json::array(), usage());
  send("[DONE]");
}

Json Choices::with_choices(Json choices) const {
  Json object = head_;
  object["choices"] = std::move(choices);
  return object;
}

/// A prompt counts once, however many choices it has.
Json Choices::usage() const {
  chaku::Usage sum;
  for (std::size_t i = 0; i < streams_.size(); ++i) {
    const chaku::Usage one = streams_[i].get().usage;
    sum.new_tokens += one.new_tokens;
    if (i % n_ != 0) continue;
    sum.prompt_tokens += one.prompt_tokens;
    sum.cached_tokens += one.cached_tokens;
  }
  return {{"prompt_tokens", sum.prompt_tokens},
          {"completion_tokens", sum.new_tokens},
          {"total_tokens", sum.prompt_tokens + sum.new_tokens},
          {"prompt_tokens_details", {{"cached_tokens", sum.cached_tokens}}}};
}

const char* finish_reason(const chaku::Response& response) {
  using enum chaku::StopReason;
  if (response.stop_reason == max_tokens || response.stop_reason == context_full) return "length";
  return response.message.tool_calls.empty() ? "stop" : "tool_calls";
}

std::string token_name(const chaku::Tokenizer& tokenizer, chaku::Token id) {
  const std::string_view bytes = id < tokenizer.size() ? tokenizer.bytes(id) : "";
  std::string_view rest = bytes;
  while (!rest.empty() && first_character(rest).code >= 0) rest.remove_prefix(first_character(rest).size);
  if (rest.empty()) return std::string(bytes);
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) name += concat("\\x", std::hex, std::setw(2), std::setfill('0'), int{byte});
  return name;
}

}  // namespace programs
