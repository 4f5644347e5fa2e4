// POST /v1/completions
#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "common/strings.hpp"
#include "server/completions/choices.hpp"
#include "server/completions/fill_in.hpp"
#include "server/inputs.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

/// What the choices of one prompt share.
struct Prompt {
  InputText text;
  bool is_echoed;
  std::vector<chaku::ScoredToken> scores{};  ///< if it is echoed with them; they come with its first choice
};

class TextWriter : public ChoiceWriter {
 public:
  TextWriter(const chaku::Tokenizer& tokenizer, std::shared_ptr<Prompt> prompt, bool has_logprobs)
      : tokenizer_(tokenizer), decoded_(tokenizer.stream()), prompt_(std::move(prompt)), has_logprobs_(has_logprobs) {
    if (prompt_->is_echoed || !has_logprobs) return;
    for (const chaku::Token token : prompt_->text.tokens()) pass_in_prompt(token);
  }

  void whole(const chaku::Response& response, JsonWriter& json) override {
    write(json, {{response.text}, response.scores, response.prompt_scores}, finish_reason(response));
  }
  void more(const chaku::Update& update, const SendChoice& send) override {
    if (update.text.empty() && update.scores.empty() && update.prompt_scores.empty()) return;  // only the end
    send([&](JsonWriter& json) { write(json, update, nullptr); });
  }
  void ending(const chaku::Response& response, const SendChoice& send) override {
    send([&](JsonWriter& json) { write(json, {}, finish_reason(response)); });
  }
  void nothing_new(const SendChoice& send) override {
    send([](JsonWriter& json) { json.members({{"text", ""}, {"logprobs", nullptr}, {"finish_reason", nullptr}}); });
  }

 private:
  void write(JsonWriter& json, const chaku::Update& update, const Json& reason) {
    if (!update.prompt_scores.empty()) prompt_->scores = update.prompt_scores;
    const bool echoes = !std::exchange(has_begun_, true) && prompt_->is_echoed;
    json.key("text").value((echoes ? echo() : "") + update.text);
    if (has_logprobs_) {
      json.key("logprobs").object([&] { write_logprobs(json, update.scores, echoes); });
    } else {
      json.key("logprobs").value(nullptr);
    }
    json.key("finish_reason").value(reason);
  }

  std::string echo() const {
    const InputText& text = prompt_->text;
    return text.given.empty() ? tokenizer_.decode(text.tokens()) : text.given;
  }

  void write_logprobs(JsonWriter& json, std::span<const chaku::ScoredToken> scores, bool echoes) {
    const chaku::ScoredToken first{{prompt_->text.tokens().front()}};  // nothing predicts it
    const auto list = [&](const char* key, const auto& describe) {
      json.key(key).array([&] {
        if (echoes) {
          json.value(describe(first));
          for (const chaku::ScoredToken& token : prompt_->scores) json.value(describe(token));
        }
        for (const chaku::ScoredToken& token : scores) json.value(describe(token));
      });
    };
    using Scored = const chaku::ScoredToken&;
    list("tokens", [&](Scored token) { return token_name(tokenizer_, token.id); });
    list("token_logprobs", [&](Scored token) { return &token == &first ? Json() : Json(token.log_probability); });
    list("top_logprobs", [&](Scored token) { return &token == &first ? Json() : top_of(token); });
    std::size_t left_of_prompt = echoes ? prompt_->text.tokens().size() : 0;
    list("text_offset", [&](Scored token) {
      if (left_of_prompt == 0) return pass(token.id);
      --left_of_prompt;
      return pass_in_prompt(token.id);
    });
  }

  Json top_of(const chaku::ScoredToken& token) const {
    Json top = Json::object();
    for (const auto& [id, logprob] : token.top) top.emplace(token_name(tokenizer_, id), logprob);
    top.emplace(token_name(tokenizer_, token.id), token.log_probability);
    return top;
  }

  /// Moves the offset, which counts characters, past a token. Returns where that begins.
  std::ptrdiff_t pass(chaku::Token id) {
    if (id >= tokenizer_.size()) return characters_;
    return std::exchange(characters_, characters_ + characters_in(decoded_.push(id)));
  }

  /// A control token has no text, unless the prompt spells it out there. The BOS that the tokenizer adds has none.
  std::ptrdiff_t pass_in_prompt(chaku::Token id) {
    const std::ptrdiff_t offset = pass(id);
    const bool is_added =
        !std::exchange(is_past_first_, true) && !prompt_->text.given.starts_with(tokenizer_.bytes(id));
    if (!prompt_->text.given.empty() && !is_added && is_control(id)) characters_ += characters_in(tokenizer_.bytes(id));
    return offset;
  }

  bool is_control(chaku::Token id) const {
    return tokenizer_.decode({&id, 1}) != tokenizer_.decode({&id, 1}, {.special = true});
  }

  static std::ptrdiff_t characters_in(std::string_view text) {
    return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  }

  chaku::Tokenizer tokenizer_;
  chaku::TextStream decoded_;
  std::shared_ptr<Prompt> prompt_;
  bool has_logprobs_;
  bool has_begun_ = false;
  bool is_past_first_ = false;  // token of the prompt
  std::ptrdiff_t characters_ = 0;
};

}  // namespace

Answer completions(const Post& post) {
  const Service& service = post.service;
  Fields& fields = post.fields;
  Choices choices(service, fields, {"cmpl-", "text_completion", "text_completion"});
  const bool echoes = fields.flag("echo").value_or(false);
  const auto top_tokens = fields.integer("logprobs", 0, limits::top_logprobs);
  chaku::Request request{.options = read_text_options(service, fields),
                         .top_tokens = static_cast<int>(top_tokens.value_or(0)),
                         .client = post.client,
                         .special = true};
  request.options.generation.log_probabilities = top_tokens.has_value();
  const int suggested = service.generation.max_tokens;
  request.options.generation.max_tokens = read_max_tokens(fields, {"max_tokens", "n_predict"}, 0)
                                              .value_or(suggested < std::numeric_limits<int>::max() ? suggested : 16);
  const std::string suffix = fields.text("suffix").value_or("");
  if (echoes && !suffix.empty()) fields.refuse("suffix", "does not go with echo");
  fields.allow_only("best_of", choices.n());
  fields.ignore({"prompt"});
  fields.refuse_unread();

  const int most_choices = std::min(limits::choices, service.engine.options().max_requests);
  std::vector<InputText> prompts =
      read_texts(service, fields, "prompt", most_choices, request, [&](chaku::Request& one) {
        if (suffix.empty()) return;
        if (!std::holds_alternative<std::string>(one.prompt))
          fields.refuse("suffix", "needs a prompt of text, not of ids");
        ask_for_middle(service.engine, std::get<std::string>(one.prompt), suffix, one);
      });
  if (std::ssize(prompts) * choices.n() > most_choices) {
    fields.refuse("n", concat("times the number of prompts is more than the limit of ", most_choices));
  }
  std::vector<chaku::Request> requests;
  for (const InputText& prompt : prompts) {
    for (int choice = 0; choice < choices.n(); ++choice) {
      chaku::Request& one = requests.emplace_back(prompt.request);
      one.options.generation.sampling.seed += choice;
      one.score_prompt = echoes && top_tokens && choice == 0;
    }
  }
  std::vector<chaku::ResponseStream> streams = service.engine.submit_all(std::move(requests));
  for (auto stream = streams.begin(); InputText & text : prompts) {
    const auto prompt = std::make_shared<Prompt>(Prompt{std::move(text), echoes});
    for (int choice = 0; choice < choices.n(); ++choice) {
      choices.add(std::move(*stream++),
                  std::make_unique<TextWriter>(service.engine.llm().tokenizer(), prompt, top_tokens.has_value()));
    }
  }
  return std::move(choices).answer(post.call, top_tokens.has_value());
}

}  // namespace programs
