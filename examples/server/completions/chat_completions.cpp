// POST /v1/chat/completions
#include <algorithm>
#include <span>
#include <utility>

#include "server/completions/chat_request.hpp"
#include "server/completions/choices.hpp"
#include "server/inputs.hpp"

namespace programs {
namespace {

class MessageWriter : public ChoiceWriter {
 public:
  MessageWriter(const chaku::LanguageModel& llm, bool has_logprobs) : llm_(llm), has_logprobs_(has_logprobs) {}

  void note(const chaku::Update& update) override {
    for (const chaku::ReplyEvent& event : update.events) event.add_to(added_);
  }

  void whole(const chaku::Response& response, JsonWriter& json) override {
    Json message = Json::parse(to_json(added_));
    if (added_.content.empty() && !added_.tool_calls.empty()) message["content"] = nullptr;
    message["refusal"] = nullptr;
    json.key("message").value(message);
    write_logprobs(json, response.scores);
    json.key("finish_reason").value(finish_reason(response));
  }

  void more(const chaku::Update& update, const SendChoice& send) override {
    open(send);
    Json delta = Json::object();
    if (!update.reasoning.empty()) delta["reasoning_content"] = update.reasoning;
    if (!update.answer.empty()) delta["content"] = update.answer;
    if (!delta.empty() || !update.scores.empty()) {
      send([&](JsonWriter& json) {
        json.key("delta").value(delta);
        write_logprobs(json, update.scores);
        json.key("finish_reason").value(nullptr);
      });
    }
    for (const chaku::ReplyEvent& event : update.events) {
      if (event.kind == chaku::ReplyEvent::Kind::call) {
        const Json function{{"name", event.text}, {"arguments", ""}};
        send_call(send,
                  {{"index", calls_sent_++}, {"id", event.call_id}, {"type", "function"}, {"function", function}});
      } else if (event.kind == chaku::ReplyEvent::Kind::arguments) {
        send_call(send, {{"index", calls_sent_ - 1}, {"function", {{"arguments", event.text}}}});
      }
    }
  }

  void ending(const chaku::Response& response, const SendChoice& send) override {
    open(send);
    send_delta(send, Json::object(), finish_reason(response));
  }

  /// Some clients take the role from the first chunk alone.
  void nothing_new(const SendChoice& send) override { has_opened_ ? send_delta(send, Json::object()) : open(send); }

 private:
  static void send_call(const SendChoice& send, const Json& call) {
    send_delta(send, {{"tool_calls", Json::array({call})}});
  }

  static void send_delta(const SendChoice& send, const Json& delta, const Json& reason = nullptr) {
    send([&](JsonWriter& json) { json.members({{"delta", delta}, {"logprobs", nullptr}, {"finish_reason", reason}}); });
  }

  /// Sends the role, once.
  void open(const SendChoice& send) {
    if (!std::exchange(has_opened_, true)) send_delta(send, {{"role", "assistant"}, {"content", ""}});
  }

  Json describe(const chaku::TokenScore& score) const {
    const std::string_view bytes = score.id < llm_.tokenizer().size() ? llm_.tokenizer().bytes(score.id) : "";
    return {{"token", token_name(llm_.tokenizer(), score.id)},
            {"logprob", score.log_probability},
            {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
  }

  /// An end token is no part of the content.
  void write_logprobs(JsonWriter& json, std::span<const chaku::ScoredToken> scores) const {
    if (!has_logprobs_) return json.key("logprobs").value(nullptr);
    json.key("logprobs").object([&] {
      json.key("content").array([&] {
        for (const chaku::ScoredToken& token : scores) {
          if (std::ranges::count(llm_.end_tokens(), token.id) > 0) continue;
          Json described = describe(token);
          Json& top = described["top_logprobs"] = Json::array();
          for (const chaku::TokenScore& other : token.top) top.push_back(describe(other));
          json.value(described);
        }
      });
      json.key("refusal").value(nullptr);
    });
  }

  const chaku::LanguageModel& llm_;
  bool has_logprobs_;
  chaku::Message added_{chaku::Role::assistant};  // without what a continued message had before
  bool has_opened_ = false;
  int calls_sent_ = 0;
};

}  // namespace

Answer chat_completions(const Post& post) {
  const Service& service = post.service;
  Fields& fields = post.fields;
  Choices choices(service, fields, {"chatcmpl-", "chat.completion", "chat.completion.chunk"});
  chaku::Request request = read_chat_request(service, fields);
  request.client = post.client;
  fields.allow_only("modalities", Json::array({"text"}));
  fields.ignore({"prediction"});
  fields.refuse_unread();
  const bool has_logprobs = request.options.generation.log_probabilities;
  for (chaku::ResponseStream& stream : service.engine.submit(std::move(request), choices.n())) {
    choices.add(std::move(stream), std::make_unique<MessageWriter>(service.engine.llm(), has_logprobs));
  }
  return std::move(choices).answer(post.call, has_logprobs);
}

}  // namespace programs
