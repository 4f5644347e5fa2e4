// POST /v1/completions
#include <algorithm>
#include <limits>
#include <utility>

#include "common/strings.hpp"
#include "server/choices.hpp"
#include "server/inputs.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

class TextWriter : public ChoiceWriter {
 public:
  TextWriter(const chaku::Tokenizer& tokenizer, const InputText& prompt, bool echoes, bool has_logprobs)
      : tokenizer_(tokenizer),
        decoded_(tokenizer.stream()),
        first_token_(prompt.tokens.front()),
        has_logprobs_(has_logprobs) {
    if (echoes) echo_ = prompt.given.empty() ? tokenizer.decode(prompt.tokens) : prompt.given;
    if (echoes || !has_logprobs) return;
    for (const chaku::Token token : prompt.tokens) pass(token);
  }

  Json whole(const chaku::Response& response) override {
    return piece({{response.text}, response.scores, response.prompt_scores}, finish_reason(response));
  }
  std::vector<Json> more(const chaku::Update& update) override { return {piece(update, nullptr)}; }
  std::vector<Json> ending(const chaku::Response& response) override { return {piece({}, finish_reason(response))}; }

 private:
  Json piece(const chaku::Update& update, const Json& reason) {
    Json choice{{"text", echo_.value_or("") + update.text},
                {"logprobs", has_logprobs_ ? logprobs(update) : Json()},
                {"finish_reason", reason}};
    echo_.reset();
    return choice;
  }

  Json logprobs(const chaku::Update& update) {
    Json lists;
    for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) lists[key] = Json::array();
    const auto add = [&](chaku::Token id, Json logprob, Json top) {
      lists["tokens"].push_back(token_name(tokenizer_, id));
      lists["token_logprobs"].push_back(std::move(logprob));
      lists["top_logprobs"].push_back(std::move(top));
      lists["text_offset"].push_back(characters_);
      pass(id);
    };
    if (echo_) add(first_token_, nullptr, nullptr);  // nothing predicts it
    for (const auto* scores : {&update.prompt_scores, &update.scores}) {
      for (const chaku::ScoredToken& token : *scores) {
        Json top = Json::object();
        for (const auto& [id, logprob] : token.top) top.emplace(token_name(tokenizer_, id), logprob);
        top.emplace(token_name(tokenizer_, token.id), token.log_probability);
        add(token.id, token.log_probability, std::move(top));
      }
    }
    return lists;
  }

  /// Moves the offset, which counts characters, past a token.
  void pass(chaku::Token id) {
    if (id >= tokenizer_.size()) return;
    characters_ += std::ranges::count_if(decoded_.push(id), [](char byte) { return (byte & 0xC0) != 0x80; });
  }

  chaku::Tokenizer tokenizer_;
  chaku::TextStream decoded_;
  chaku::Token first_token_;
  bool has_logprobs_;
  std::optional<std::string> echo_;  // until it is sent
  std::ptrdiff_t characters_ = 0;
};

}  // namespace

Answer completions(const Service& service, const Call& call) {
  const Json body = parse_body(call.body);
  Fields fields(body);
  Choices choices(service, fields, {"cmpl-", "text_completion", "text_completion"});
  const bool echoes = fields.flag("echo").value_or(false);
  const auto top_tokens = fields.integer("logprobs", 0, limits::top_logprobs);
  chaku::Request request{.options = read_text_options(service, fields),
                         .top_tokens = static_cast<int>(top_tokens.value_or(0)),
                         .score_prompt = echoes && top_tokens};
  request.options.generation.log_probabilities = top_tokens.has_value();
  request.options.generation.max_tokens =
      static_cast<int>(fields.integer("max_tokens", 0, std::numeric_limits<int>::max()).value_or(16));
  fields.allow_only("best_of", choices.n());
  fields.allow_only("suffix", "");
  fields.ignore({"model", "user", "prompt"});
  fields.refuse_unread();

  const int most_choices = std::min(limits::choices, service.engine.options().max_requests);
  const std::vector<InputText> prompts = read_texts(service, fields, "prompt", most_choices, request);
  if (std::ssize(prompts) * choices.n() > most_choices) {
    fields.refuse("n", concat("times the number of prompts is more than the limit of ", most_choices));
  }
  for (const InputText& prompt : prompts) {
    request.prompt = prompt.tokens;
    choices.add(request, [&] {
      return std::make_unique<TextWriter>(service.engine.llm().tokenizer(), prompt, echoes, top_tokens.has_value());
    });
  }
  return std::move(choices).answer(call);
}

}  // namespace programs
