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

void write_choice(JsonWriter& json, std::size_t index, const WriteChoice& write_members) {
  json.object([&] {
    json.key("index").value(index);
    write_members(json);
  });
}

}  // namespace

void follow_streams(std::span<chaku::ResponseStream> streams, int n, const std::function<bool()>& has_left,
                    const std::function<void(std::size_t, const chaku::Update*)>& visit) {
  std::list<std::size_t> open;
  for (std::size_t index = 0; index < streams.size(); ++index) open.push_back(index);
  std::vector<bool> has_given(streams.size());
  while (!open.empty()) {
    streams[open.front()].wait_for(std::chrono::milliseconds(20));  // the others mostly move in the same steps
    if (has_left()) throw ApiError(client_has_left, "the client has left");
    open.remove_if([&](std::size_t index) {
      if ((index % n != 0 && !has_given[index - index % n]) || !streams[index].wait_for({})) return false;
      has_given[index] = true;
      const std::optional<chaku::Update> update = next_update(streams[index]);
      if (visit) visit(index, update ? &*update : nullptr);
      return !update;
    });
  }
}

Choices::Choices(const Service& service, Fields& fields, const ObjectNames& names)
    : n_(static_cast<int>(fields.integer("n", 1, limits::choices).value_or(1))),
      streams_events_(fields.flag("stream").value_or(false)),
      streams_usage_(fields.object("stream_options").flag("include_usage").value_or(false)) {
  const chaku::Model& model = service.engine.llm().model();
  head_ = {{"id", names.id_prefix + random_id()},
           {"object", streams_events_ ? names.chunk : names.whole},
           {"created", std::time(nullptr)},
           {"model", service.model_id},
           {"system_fingerprint", concat("fp_", std::hex, model.fingerprint(), "_", model.runtime().backend(), "_",
                                         static_cast<int>(service.engine.options().cache))}};
}

void Choices::add(chaku::ResponseStream stream, std::unique_ptr<ChoiceWriter> writer) {
  streams_.push_back(std::move(stream));
  writers_.push_back(std::move(writer));
}

Answer Choices::answer(const Call& call, bool has_logprobs) && {
  const auto self = std::make_shared<Choices>(std::move(*this));
  if (self->streams_events_) {
    return {.content_type = event_stream, .write_body = [self, has_left = call.has_left](const Write& write) {
              self->write_events(has_left, write);
            }};
  }
  follow_streams(self->streams_, self->n_, call.has_left, [&](std::size_t i, const chaku::Update* update) {
    if (update != nullptr) self->writers_[i]->note(*update);
  });
  return Answer::written(has_logprobs, [self](const Write& write) { self->write_whole(write); });
}

void Choices::write_whole(const Write& write) {
  const auto write_choices = [&](JsonWriter& json) {
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      write_choice(json, i, [&](JsonWriter&) { writers_[i]->whole(streams_[i].get(), json); });
    }
  };
  write_object(write, write_choices, usage());
}

void Choices::write_events(const std::function<bool()>& has_left, const Write& write) {
  const auto send_chunk = [&](const std::function<void(JsonWriter&)>& write_choices, const Json& counts) {
    send_event(write, [&] { write_object(write, write_choices, counts); });
  };
  follow_streams(streams_, n_, has_left, [&](std::size_t i, const chaku::Update* update) {
    const SendChoice send = [&](const WriteChoice& write_members) {
      send_chunk([&](JsonWriter& json) { write_choice(json, i, write_members); }, nullptr);
    };
    update != nullptr ? writers_[i]->more(*update, send) : writers_[i]->ending(streams_[i].get(), send);
  });
  if (streams_usage_) send_chunk([](JsonWriter&) {}, usage());
  send_event(write, [&] { write("[DONE]"); });
}

void Choices::write_object(const Write& write, const std::function<void(JsonWriter&)>& write_choices,
                           const Json& counts) const {
  JsonWriter json(write);
  json.object([&] {
    json.members(head_);
    json.key("choices").array([&] { write_choices(json); });
    if (streams_usage_ || !counts.is_null()) json.key("usage").value(counts);
  });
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
