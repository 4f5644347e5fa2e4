#pragma once

#include <algorithm>
#include <iterator>
#include <limits>

#include "chaku/base/handle.hpp"
#include "chaku/base/loops.hpp"
#include "chaku/chat/call_checkpoint.hpp"
#include "chaku/chat/constraint/reasoning_budget.hpp"
#include "chaku/chat/dialects/list.hpp"
#include "chaku/chat/embed_encoder.hpp"
#include "chaku/chat/language_model.hpp"
#include "chaku/chat/text_size.hpp"
#include "chaku/formats/diagnose.hpp"
#include "chaku/tokenizer/vocabulary.hpp"

namespace chaku {

[[gnu::cold]] CHAKU_INLINE LanguageModel::LanguageModel(Model model, Tokenizer tokenizer)
    : model_(std::move(model)), tokenizer_(std::move(tokenizer)), end_tokens_(model_.config().end_tokens) {
  const auto add_end = [&](std::optional<Token> token) {
    if (token && *token < model_.config().shape.vocab && !detail::includes(end_tokens_, *token)) {
      end_tokens_.push_back(*token);
    }
  };
  add_end(tokenizer_.eos());
  const detail::Dialect dialect = detail::dialect_of(tokenizer_.vocabulary().chat_template);
  for (const std::string_view end : dialect.end_tokens) add_end(tokenizer_.find(end));
  if (dialect.channels != nullptr) {  // a file may list the end of a message, after which the reply goes on
    detail::erase_where(end_tokens_, [&](Token token) { return token == tokenizer_.find(dialect.channels->end); });
  }
  message_ends_ = end_tokens_;
  for (const std::string_view end : dialect.message_ends) {
    if (const std::optional<Token> token = tokenizer_.find(end)) message_ends_.push_back(*token);
  }
  std::vector<Token> spare;
  for (Token id = 0; id < model_.config().shape.vocab; ++id) {
    if (id >= tokenizer_.size() || tokenizer_.bytes(id).empty()) spare.push_back(id);
  }
  spare_ids_ = detail::make_handle<const std::vector<Token>>(std::move(spare));
  try {
    if (model_.config().pooling.chat_template.is_used)
      embed_format_ = detail::make_handle<const ChatFormat>(tokenizer_);
  } catch (const Error& error) {
    embed_problem_ = error.what();
  }
}

CHAKU_INLINE GenerateOptions LanguageModel::suggested_options() const {
  const SuggestedSampling& suggested = model_.config().sampling;
  if (!suggested.problem.empty()) detail::fail(ErrorCode::unsupported, suggested.problem);
  GenerateOptions options;
  SamplerOptions& sampling = options.sampling;
  sampling.temperature = suggested.temperature.value_or(sampling.temperature);
  sampling.top_k = suggested.top_k.value_or(sampling.top_k);
  sampling.top_p = suggested.top_p.value_or(sampling.top_p);
  sampling.min_p = suggested.min_p.value_or(sampling.min_p);
  options.repetition_penalty = suggested.repetition_penalty.value_or(options.repetition_penalty);
  options.repetition_window = suggested.repetition_window.value_or(options.repetition_window);
  options.frequency_penalty = suggested.frequency_penalty.value_or(options.frequency_penalty);
  options.presence_penalty = suggested.presence_penalty.value_or(options.presence_penalty);
  options.max_tokens = suggested.max_tokens.value_or(options.max_tokens);
  for (const Token token : suggested.suppressed_tokens) options.logit_bias[token] = -1e9F;  // a bias must be finite
  if (!suggested.stop_strings.empty()) options.end_tokens = end_tokens_;
  for (const std::string& stop : suggested.stop_strings) {
    const std::optional<Token> token = tokenizer_.find(stop);
    if (!token || *token >= model_.config().shape.vocab) {
      detail::refuse("generation_config.json",
                     "the stop string " + detail::in_quotes(stop) + ", which is not one token,",
                     "Remove it from stop_strings, and give it in TextOptions::stop");
    }
    options.end_tokens.push_back(*token);
  }
  return options;
}

CHAKU_INLINE GenerateOptions LanguageModel::for_text(GenerateOptions options) const {
  if (options.end_tokens.empty()) options.end_tokens = end_tokens_;
  std::vector<Token> masked = *spare_ids_;
  for (const Token token : options.end_tokens) {
    if (!options.ignore_end_tokens) detail::erase_where(masked, [&](Token id) { return id == token; });
  }
  if (masked.empty()) return options;
  options.edit_logits = [masked = std::move(masked), edit = std::move(options.edit_logits)](std::span<const Token> text,
                                                                                            std::span<float> logits) {
    for (const Token id : masked) logits[id] = -std::numeric_limits<float>::infinity();
    if (edit) edit(text, logits);
  };
  return options;
}

CHAKU_INLINE GenerateOptions LanguageModel::for_reply(const TextOptions& options, std::span<const Token> prompt,
                                                      const Message* unfinished) const {
  GenerateOptions generation = for_text(options.generation);
  if (!options.constraint && !options.reasoning_budget) return generation;
  const detail::schema::MaskedSequence sequence{tokenizer_, prompt, generation.end_tokens, unfinished};
  Constraint::ApplyMask mask;
  if (options.constraint) {
    detail::require(!generation.ignore_end_tokens && !generation.end_tokens.empty(),
                    "a constraint ends its text with an end token, so there must be one, and it cannot be ignored");
    for (const Token token : generation.end_tokens) detail::check_token(token, model_.config().shape.vocab);
    mask = options.constraint->mask(sequence);
  }
  std::optional<detail::ReasoningBudget> budget;
  if (options.reasoning_budget) {
    detail::require(*options.reasoning_budget >= 0, "reasoning_budget cannot be negative");
    budget.emplace(*options.reasoning_budget, sequence);
  }
  generation.edit_logits = [edit = std::move(generation.edit_logits), mask = std::move(mask),
                            budget = std::move(budget)](std::span<const Token> text, std::span<float> logits) mutable {
    if (edit) edit(text, logits);
    const bool is_free = !mask || mask(text, logits);
    if (budget) (*budget)(text, logits, is_free);
  };
  return generation;
}

CHAKU_INLINE int check_draft_vocabulary(const Tokenizer& target, const Tokenizer& draft) {
  const int shared = std::min(target.size(), draft.size());
  const auto shown = [](const Tokenizer& tokenizer, Token id) {
    return id < tokenizer.size() ? detail::concat('"', tokenizer.decode({&id, 1}, {.special = true}), '"') : "missing";
  };
  const Tokenizer& longer = target.size() > shared ? target : draft;
  std::vector<Token> differing;
  for (Token id = 0; id < longer.size(); ++id) {
    if (id < shared ? target.bytes(id) != draft.bytes(id) : !longer.decode({&id, 1}).empty()) differing.push_back(id);
  }
  // A family's models differ in a few added or reserved tokens, which cost only wrong guesses. Unrelated vocabularies
  // differ in nearly all.
  if (std::ssize(differing) > longer.size() / 16) {
    const Token id = differing.front();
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
  detail::check_long_text_size(prompt.size(), session.options().context);
  session.append(tokenizer_.encode(prompt, {.eos = false}));
  return generate(session, on_text, options);
}

CHAKU_INLINE Completion LanguageModel::generate(Session& session, const OnText& on_text,
                                                const TextOptions& options) const {
  const auto show = [&](std::size_t, std::string_view text) { return on_text(text); };
  return std::move(generate({&session, 1}, show, options).front());
}

CHAKU_INLINE std::vector<Completion> LanguageModel::generate(std::span<Session> sessions,
                                                             const TextCallback<std::size_t, std::string_view>& on_text,
                                                             const TextOptions& options) const {
  const auto show = [&](std::size_t i, const ReplyPiece& piece) {
    return piece.text.empty() || on_text(i, piece.text);
  };
  std::vector<Reply> replies = reply(sessions, {.is_plain = true}, show, options);
  return {std::make_move_iterator(replies.begin()), std::make_move_iterator(replies.end())};
}

CHAKU_INLINE ReplyStream LanguageModel::reply_stream(std::span<const Token> prompt, ReplyStreamOptions reading,
                                                     const TextOptions& options) const {
  for (const std::string& stop : options.stop) reading.stop.push_back(stop);
  if (options.generation.ignore_end_tokens) reading.end_of_turn.clear();
  return {tokenizer_, prompt, std::move(reading)};
}

[[gnu::cold]] CHAKU_INLINE std::vector<Reply> LanguageModel::reply(
    std::span<Session> sessions, const ReplyStreamOptions& reading,
    const TextCallback<std::size_t, const ReplyPiece&>& on_piece, const TextOptions& options) const {
  struct Sequence {
    std::optional<ReplyStream> stream{};  // until it has ended
    bool wants_more = true;
    detail::CallCheckpoint call_checkpoint{};
  };
  std::vector<Sequence> sequences(sessions.size());
  std::vector<Reply> replies(sessions.size());
  std::vector<Generator> generators;
  const auto show = [&](std::size_t i, const ReplyPiece& piece) {
    if (sequences[i].wants_more && !piece.empty()) sequences[i].wants_more = on_piece(i, piece);
    return sequences[i].wants_more;
  };
  for (std::size_t i = 0; i < sessions.size(); ++i) {
    Session& session = sessions[i];
    detail::require(session.model() == model_, "the session is of another model");
    ReplyStream& stream = sequences[i].stream.emplace(reply_stream(session.tokens(), reading, options));
    GenerateOptions generation = for_reply(options, session.tokens(), &stream.message());
    generation.sampling.seed += i;
    generators.emplace_back(session, std::move(generation), [&show, &stream, i](const NewToken& token) {
      return show(i, stream.take(token)) && !stream.stopped();
    });
    replies[i].usage = {session.size(), session.size() - session.tokens_to_compute()};
  }
  for (bool running = true; running;) {
    running = step(generators);
    for (std::size_t i = 0; i < sessions.size(); ++i) {
      std::optional<ReplyStream>& stream = sequences[i].stream;
      if (!stream) continue;
      if (!generators[i].done()) {
        sequences[i].call_checkpoint.update(sessions[i], stream->message());
        continue;
      }
      static_cast<Generation&>(replies[i]) = generators[i].result();
      replies[i].usage.new_tokens = static_cast<int>(replies[i].tokens.size());
      show(i, stream->finish(replies[i]));
      stream.reset();
    }
  }
  return replies;
}

CHAKU_INLINE detail::EmbedEncoder LanguageModel::embed_encoder(const EmbedOptions& options) const {
  if (!embed_problem_.empty()) {
    detail::fail(ErrorCode::unsupported, "the model's modality_config calls for its chat template, but ",
                 embed_problem_);
  }
  return {model_.config(), tokenizer_, embed_format_.get(), options};
}

CHAKU_INLINE EmbedInput LanguageModel::embed_input(std::string_view text, const EmbedOptions& options) const {
  const detail::EmbedEncoder encoder = embed_encoder(options);
  return {encoder.encode(text), encoder.options()};
}

CHAKU_INLINE Matrix LanguageModel::embed(std::span<const std::string> texts, const EmbedOptions& options,
                                         const Cancel& cancel) const {
  const detail::EmbedEncoder encoder = embed_encoder(options);
  std::vector<std::vector<Token>> tokens;
  tokens.reserve(texts.size());
  for (const std::string& text : texts) tokens.push_back(encoder.encode(text));
  return chaku::embed(model_, tokens, encoder.options(), cancel);
}

}  // namespace chaku
