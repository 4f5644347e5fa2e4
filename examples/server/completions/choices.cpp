#include "server/completions/choices.hpp"

#include <ctime>
#include <iomanip>
#include <utility>

#include "common/strings.hpp"
#include "server/follow.hpp"
#include "server/ids.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

void write_choice(JsonWriter& json, std::size_t index, const WriteChoice& write_members) {
  json.object([&] {
    json.key("index").value(index);
    write_members(json);
  });
}

}  // namespace

Choices::Choices(const Service& service, Fields& fields, const ObjectNames& names)
    : n_(static_cast<int>(fields.integer("n", 1, limits::choices).value_or(1))),
      streams_events_(fields.flag("stream").value_or(false)),
      streams_usage_(fields.object("stream_options").flag("include_usage").value_or(false)) {
  fields.ignore({"return_progress"});  // llama.cpp's; a stream here always reports it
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
    return {.content_type = event_stream,
            .write_body = [self, &call](const Write& write) { self->write_events(call, write); }};
  }
  follow_streams(self->streams_, self->n_, call, [&](std::size_t i, const chaku::Update* update) {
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
  write_object(write, write_choices, {{"usage", usage()}});
}

void Choices::write_events(const Call& call, const Write& write) {
  const auto send_chunk = [&](const std::function<void(JsonWriter&)>& write_choices, const Json& rest) {
    send_event(write, [&] { write_object(write, write_choices, rest); });
  };
  const auto sender = [&](std::size_t i, const Json& rest) -> SendChoice {
    return [&send_chunk, i, rest](const WriteChoice& write_members) {
      send_chunk([&](JsonWriter& json) { write_choice(json, i, write_members); }, rest);
    };
  };
  const auto visit = [&](std::size_t i, const chaku::Update* update) {
    const SendChoice send = sender(i, Json::object());
    update != nullptr ? writers_[i]->more(*update, send) : writers_[i]->ending(streams_[i].get(), send);
  };
  const auto show_life = [&](std::size_t i, const Json& progress) { writers_[i]->nothing_new(sender(i, progress)); };
  follow_streams(streams_, n_, call, visit, show_life);
  if (streams_usage_) send_chunk([](JsonWriter&) {}, {{"usage", usage()}});
  send_event(write, [&] { write("[DONE]"); });
}

void Choices::write_object(const Write& write, const std::function<void(JsonWriter&)>& write_choices, Json rest) const {
  if (streams_usage_) rest.emplace("usage", nullptr);
  JsonWriter json(write);
  json.object([&] {
    json.members(head_);
    json.key("choices").array([&] { write_choices(json); });
    json.members(rest);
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
  if (ran_out(response.stop_reason)) return "length";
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
