#include "common/decoding.hpp"

#include <algorithm>
#include <cstddef>
#include <exception>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "chaku/chat/language_model.hpp"
#include "common/conversation.hpp"
#include "common/loading.hpp"
#include "common/memory_check.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

using chaku::Reply;

chaku::PromptEnd prompt_end(const DecodeFlags& flags) {
  return flags.continues ? chaku::PromptEnd::unfinished : chaku::PromptEnd::new_reply;
}

std::vector<chaku::Token> prompt_ids(const DecodeFlags& flags, const std::optional<chaku::Tokenizer>& tokenizer,
                                     const std::optional<chaku::ChatFormat>& format) {
  if (!format) return flags.input.text ? tokenizer->encode(*flags.input.text, {.eos = false}) : flags.input.ids;
  return format->encode(*flags.messages, flags.reply.prompt, prompt_end(flags));
}

/// With tools as well, a reply is either valid calls or an answer that fits the schema.
std::optional<chaku::Constraint> constraint_of(const DecodeFlags& flags,
                                               const std::optional<chaku::ChatFormat>& format) {
  if (flags.schema.empty()) return std::nullopt;
  chaku::Constraint answer = chaku::Constraint::json_schema(flags.schema, {.mode = flags.schema_mode});
  if (flags.reply.prompt.tools.empty()) return answer;
  return chaku::Constraint::tool_calls(*format, {.tools = flags.reply.prompt.tools, .answer = answer});
}

/// Streams the first sequence's text.
std::vector<Reply> generate_text(const DecodeFlags& flags, const chaku::LanguageModel& llm,
                                 const chaku::ReplyStreamOptions& reading,
                                 const std::optional<chaku::Constraint>& constraint,
                                 std::span<chaku::Session> sessions) {
  const auto show = [&](std::size_t sequence, const chaku::ReplyPiece& piece) {
    if (sequence == 0 && !flags.json) print(piece.text);
  };
  return llm.reply(sessions, reading, show,
                   {.generation = flags.reply.options,
                    .stop = flags.stop,
                    .constraint = constraint,
                    .reasoning_budget = flags.reply.reasoning_budget});
}

/// For a model with no tokenizer: streams the first sequence's ids.
std::vector<Reply> generate_ids(const DecodeFlags& flags, std::span<chaku::Session> sessions) {
  const char* comma = "";
  const chaku::OnToken show = [&](const chaku::NewToken& token) {
    print(concat(std::exchange(comma, ","), token.id));
    return true;
  };
  chaku::GenerateOptions options = flags.reply.options;
  std::vector<chaku::Generator> batch;
  for (chaku::Session& session : sessions) {
    batch.emplace_back(session, options, batch.empty() && !flags.json ? show : nullptr);
    ++options.sampling.seed;
  }
  while (chaku::step(batch)) {
  }
  std::vector<Reply> results;
  results.reserve(batch.size());
  for (const chaku::Generator& generator : batch) results.push_back({{generator.result()}});
  return results;
}

void report_ending(const DecodeFlags& flags, const std::vector<Reply>& results, int context) {
  const auto any_ended = [&](chaku::StopReason reason) {
    return std::ranges::count(results, reason, &Reply::stop_reason) > 0;
  };
  if (any_ended(chaku::StopReason::context_full))
    report(concat("stopped: the context of ", context, " tokens is full"));
  if (any_ended(chaku::StopReason::max_tokens)) report(concat("stopped at -n ", flags.reply.options.max_tokens));
  if (results.size() > 1 && flags.reply.options.sampling.temperature == 0) {
    report("the continuations are all the same at a temperature of 0: try --temperature 0.8");
  }
  if (flags.reply.options.speculate == 0) return;
  int guesses = 0;
  int right = 0;
  for (const Reply& result : results) {
    guesses += result.guesses;
    right += result.right_guesses;
  }
  if (guesses == 0 && flags.reply.guesses_by_default) return;
  report(concat("speculation: ", right, " of ", guesses, " guesses were right"));
}

}  // namespace

Decoding::Decoding(DecodeFlags flags)
    : flags_(std::move(flags)),
      tokenizer_(open_model(flags_.model,
                            flags_.input.text || flags_.messages || !flags_.stop.empty() || !flags_.schema.empty())),
      format_(flags_.messages ? std::optional(open_chat_format(*tokenizer_, flags_.reply)) : std::nullopt),
      prompt_(prompt_ids(flags_, tokenizer_, format_)),
      reading_(format_ ? format_->reply_options(*flags_.messages, flags_.reply.prompt, prompt_end(flags_))
                       : chaku::ReplyStreamOptions{.is_plain = true}),
      constraint_(constraint_of(flags_, format_)),
      shared_tokens_(open_draft(flags_.model, flags_.reply, tokenizer_)) {}

void Decoding::plan_memory() {
  fit_guessing_to_prompt(flags_.model, flags_.reply, prompt_.size(), flags_.parallel);
  check_memory_for_prompt(flags_.model, flags_.reply, prompt_.size(), flags_.reply.options.max_tokens, flags_.parallel);
}

void Decoding::run(const chaku::Model& model, int ranks) {
  flags_.reply.options = with_draft(flags_.model, flags_.reply, model, shared_tokens_);
  const double load_seconds = watch_.lap();

  chaku::Session session(model, flags_.model.session);
  {
    ProgressBar bar("prefill");
    session.prefill(prompt_, follow(session, bar));
  }
  const double prefill_speed = session.size() / watch_.lap();

  std::vector<chaku::Session> sessions(flags_.parallel, session.fork());
  const std::vector<Reply> results = tokenizer_
                                         ? generate_text(flags_, {model, *tokenizer_}, reading_, constraint_, sessions)
                                         : generate_ids(flags_, sessions);
  double decoded = 0;  // not a sequence's first token, which the prefill gave
  for (const Reply& result : results) decoded += std::max<double>(0, std::ssize(result.tokens) - 1);
  const double decode_speed = decoded > 0 ? decoded / watch_.lap() : 0;

  if (flags_.json) {
    nlohmann::json sequences;
    for (const Reply& result : results) {
      sequences.push_back(to_json(result));
      if (format_) sequences.back().update(parts_as_json(result.message));
    }
    nlohmann::json object = sequences.front();
    object.update({{"prompt_ids", prompt_},
                   {"backend", model.runtime().backend()},
                   {"load_seconds", load_seconds},
                   {"prefill_tokens_per_second", prefill_speed},
                   {"decode_tokens_per_second", decode_speed}});
    std::size_t cache_bytes = 0;
    for (const chaku::Session& session : sessions) cache_bytes += session.cache_bytes();
    object["cache_bytes"] = cache_bytes;
    object["sequences"] = sequences;
    print_json_line(object);
  } else {
    for (std::size_t i = 1; i < results.size(); ++i) {
      print(concat("\n--- ", i + 1, " of ", results.size(), " ---\n",
                   tokenizer_ ? results[i].text : comma_list(results[i].tokens)));
    }
    print("\n");
  }
  for (const Reply& result : results) {
    if (result.error) std::rethrow_exception(result.error);  // the other continuations have been printed
  }
  report_ending(flags_, results, session.options().context);
  report(concat("load ", fixed(load_seconds, 2), " s; prefill ", fixed(prefill_speed, 1), " tokens/s; decode ",
                fixed(decode_speed, 1), " tokens/s (", describe_runtime(model),
                ranks > 1 ? concat(", on rank 0 of ", ranks) : "", ")"));
}

}  // namespace programs
