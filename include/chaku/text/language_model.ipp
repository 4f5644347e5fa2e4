#pragma once

#include <algorithm>

#include "chaku/text/language_model.hpp"

namespace chaku {

[[gnu::cold]] CHAKU_INLINE LanguageModel::LanguageModel(Model model, Tokenizer tokenizer)
    : model_(std::move(model)), tokenizer_(std::move(tokenizer)), end_tokens_(model_.config().end_tokens) {
  // Many files leave the token that ends a chat's turn out of their end tokens.
  for (const auto token : {tokenizer_.eos(), tokenizer_.find("<|im_end|>"), tokenizer_.find("<|eot_id|>")}) {
    if (token && *token < model_.config().shape.vocab && std::ranges::count(end_tokens_, *token) == 0) {
      end_tokens_.push_back(*token);
    }
  }
}

CHAKU_INLINE int check_draft_vocabulary(const Tokenizer& target, const Tokenizer& draft) {
  const int shared = std::min(target.size(), draft.size());
  const auto shown = [](const Tokenizer& tokenizer, Token id) {
    return id < tokenizer.size() ? detail::concat('"', tokenizer.decode({&id, 1}, {.special = true}), '"') : "missing";
  };
  const Tokenizer& longer = target.size() > shared ? target : draft;
  for (Token id = 0; id < longer.size(); ++id) {
    if (id < shared ? target.bytes(id) == draft.bytes(id) : longer.decode({&id, 1}).empty()) continue;
    detail::fail(ErrorCode::bad_argument, "the draft model has another vocabulary: token ", id, " is ",
                 shown(draft, id), " among its ", draft.size(), ", and ", shown(target, id), " among the model's ",
                 target.size(), ". Take a smaller model of the same family");
  }
  return shared;
}

CHAKU_INLINE Drafter LanguageModel::drafter(const LanguageModel& draft) const {
  return Drafter(draft.model_, check_draft_vocabulary(tokenizer_, draft.tokenizer_));
}

CHAKU_INLINE Completion LanguageModel::generate(std::string_view prompt, const OnText& on_text,
                                                const TextOptions& options) const {
  Session session(model_);
  session.append(tokenizer_.encode(prompt));
  return generate(session, on_text, options);
}

CHAKU_INLINE Completion LanguageModel::generate_one(Session& session, const OnText& on_text, const TextOptions& options,
                                                    bool continues) const {
  const auto show = [&](std::size_t, std::string_view text) {
    if (on_text) on_text(text);
  };
  return std::move(generate_all({&session, 1}, show, options, continues).front());
}

CHAKU_INLINE std::vector<Completion> LanguageModel::generate_all(
    std::span<Session> sessions, const std::function<void(std::size_t, std::string_view)>& on_text,
    const TextOptions& options, bool continues) const {
  std::vector<Completion> results(sessions.size());
  std::vector<TextStream> streams;
  std::vector<Generator> generators;
  const auto show = [&](std::size_t i, const std::string& text) {
    results[i].text += text;
    if (on_text && !text.empty()) on_text(i, text);
  };
  GenerateOptions generation = options.generation;
  if (generation.end_tokens.empty()) generation.end_tokens = end_tokens_;
  for (std::size_t i = 0; i < sessions.size(); ++i, ++generation.sampling.seed) {
    detail::require(sessions[i].model() == model_, "the session is of another model");
    streams.push_back(
        tokenizer_.stream({.stop = options.stop}, sessions[i].tokens().first(continues ? sessions[i].size() : 0)));
    generators.emplace_back(sessions[i], generation, [&, i](const NewToken& token) {
      if (!token.is_end && token.id < tokenizer_.size()) show(i, streams[i].push(token.id));
      return !streams[i].stopped();
    });
  }
  for (bool running = true; running;) {
    running = step(generators);
    for (std::size_t i = 0; i < sessions.size(); ++i) {
      if (generators[i].done()) show(i, streams[i].finish());
    }
  }
  for (std::size_t i = 0; i < sessions.size(); ++i) {
    static_cast<Generation&>(results[i]) = generators[i].result();
    if (streams[i].stopped()) results[i].stop_reason = StopReason::stop_string;
  }
  return results;
}

}  // namespace chaku
