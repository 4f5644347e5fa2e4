// POST /v1/chat/completions
#include <algorithm>
#include <span>
#include <utility>

#include "server/chat_request.hpp"
#include "server/choices.hpp"

namespace programs {
namespace {

class MessageWriter : public ChoiceWriter {
 public:
  MessageWriter(const chaku::LanguageModel& llm, bool has_logprobs) : llm_(llm), has_logprobs_(has_logprobs) {}

  Json whole(const chaku::Response& response) override {
    Json message = Json::parse(to_json(response.message));
    if (response.message.content.empty() && !response.message.tool_calls.empty()) message["content"] = nullptr;
    message["refusal"] = nullptr;
    return {{"message", std::move(message)},
            {"logprobs", logprobs(response.scores)},
            {"finish_reason", finish_reason(response)}};
  }

  std::vector<Json> more(const chaku::Update& update) override {
    std::vector<Json> choices = opening();
    Json delta = Json::object();
    if (!update.reasoning.empty()) delta["reasoning_content"] = update.reasoning;
    if (!update.answer.empty()) delta["content"] = update.answer;
    if (!delta.empty() || !update.scores.empty()) choices.push_back(chunk(delta, logprobs(update.scores)));
    return choices;
  }

  /// A call is known to be one only once it is whole, so each comes in one piece.
  std::vector<Json> ending(const chaku::Response& response) override {
    std::vector<Json> choices = opening();
    for (int index = 0; Json call : Json::parse(to_json(response.message)).value("tool_calls", Json::array())) {
      call["index"] = index++;
      choices.push_back(chunk({{"tool_calls", Json::array({call})}}));
    }
    choices.push_back(chunk(Json::object(), nullptr, finish_reason(response)));
    return choices;
  }

 private:
  static Json chunk(const Json& delta, const Json& scores = nullptr, const Json& reason = nullptr) {
    return {{"delta", delta}, {"logprobs", scores}, {"finish_reason", reason}};
  }

  /// The role, once.
  std::vector<Json> opening() {
    std::vector<Json> choices;
    if (!std::exchange(has_opened_, true)) choices.push_back(chunk({{"role", "assistant"}, {"content", ""}}));
    return choices;
  }

  Json describe(const chaku::TokenScore& score) const {
    const std::string_view bytes = score.id < llm_.tokenizer().size() ? llm_.tokenizer().bytes(score.id) : "";
    return {{"token", token_name(llm_.tokenizer(), score.id)},
            {"logprob", score.log_probability},
            {"bytes", std::vector<unsigned char>(bytes.begin(), bytes.end())}};
  }

  /// An end token is no part of the content.
  Json logprobs(std::span<const chaku::ScoredToken> scores) const {
    if (!has_logprobs_) return nullptr;
    Json content = Json::array();
    for (const chaku::ScoredToken& token : scores) {
      if (std::ranges::count(llm_.end_tokens(), token.id) > 0) continue;
      Json& top = content.emplace_back(describe(token))["top_logprobs"] = Json::array();
      for (const chaku::TokenScore& other : token.top) top.push_back(describe(other));
    }
    return {{"content", std::move(content)}, {"refusal", nullptr}};
  }

  const chaku::LanguageModel& llm_;
  bool has_logprobs_;
  bool has_opened_ = false;
};

}  // namespace

Answer chat_completions(const Service& service, const Call& call) {
  const Json body = parse_body(call.body);
  Fields fields(body);
  Choices choices(service, fields, {"chatcmpl-", "chat.completion", "chat.completion.chunk"});
  chaku::Request request = read_chat_request(service, fields);
  fields.allow_only("modalities", Json::array({"text"}));
  fields.ignore({"model", "user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
                 "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"});
  fields.refuse_unread();
  const bool has_logprobs = request.options.generation.log_probabilities;
  choices.add(std::move(request), [&] { return std::make_unique<MessageWriter>(service.engine.llm(), has_logprobs); });
  return std::move(choices).answer(call);
}

}  // namespace programs
