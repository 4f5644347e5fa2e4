#pragma once

#include <algorithm>
#include <new>
#include <utility>

#include "chaku/base/loops.hpp"
#include "chaku/generate/generate.hpp"

namespace chaku {
namespace detail {

/// Whether chaku itself throws exceptions of this one's type.
[[gnu::cold]] inline bool is_library_error(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Error&) {
    return true;
  } catch (const std::bad_alloc&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace detail

[[gnu::cold]] CHAKU_INLINE Generator::Generator(Session& session, GenerateOptions options, OnToken on_token)
    : session_(&session),
      options_(std::move(options)),
      on_token_(std::move(on_token)),
      sampler_(options_.sampling),
      count_penalty_(options_.frequency_penalty, options_.presence_penalty) {
  const Config& config = session.model().config();
  detail::require(session.size() > 0, "the prompt is empty: give at least one token");
  detail::require_logits(config);
  options_.validate();
  for (const Token token : options_.end_tokens) detail::check_token(token, config.shape.vocab);
  for (const auto& biased : options_.logit_bias) detail::check_token(biased.first, config.shape.vocab);
  if (options_.end_tokens.empty()) options_.end_tokens = config.end_tokens;
  if (options_.ignore_end_tokens) options_.end_tokens.clear();
  if (const int most = detail::guess_limit(options_); most > 0) {
    const detail::DraftTarget target{session, options_.sampling, penalty()};
    const bool has_two = !options_.drafter && config.has_mtp;
    if (!options_.drafter) options_.drafter = has_two ? Drafter::mtp() : Drafter();
    speculation_ = {options_.drafter->start(target), most, has_two ? Drafter().start(target) : nullptr};
  }
  reserve(std::min(tokens_left(), 4096));
  session.checkpoint_if_recurrent();  // the next prompt may diverge from the reply anywhere
  stop_if_due();
}

CHAKU_INLINE void Generator::limit_guesses(int most) {
  speculation_.limit(most);
  if (guess_logits_.capacity() <= most * session_->last_logits().size()) return;
  guess_logits_ = std::vector<float>();
  session_->shrink_cache();
}

CHAKU_INLINE int Generator::tokens_left() const {
  return std::min(options_.max_tokens - count(), session_->options().context - session_->size());
}

[[gnu::cold]] CHAKU_INLINE void Generator::reserve(std::size_t tokens) {
  if (options_.log_probabilities) result_.log_probabilities.reserve(tokens);
  result_.tokens.reserve(tokens);
}

CHAKU_INLINE void Generator::stop(StopReason reason) {
  if (!done_) result_.stop_reason = reason;
  done_ = true;
}

/// At the limit on new tokens, or on the context.
CHAKU_INLINE void Generator::stop_if_due() {
  if (tokens_left() == 0) stop(count() == options_.max_tokens ? StopReason::max_tokens : StopReason::context_full);
}

template <class Work>
void Generator::attempt(const Work& work) {
  try {
    if (!done_) work();
  } catch (...) {
    keep_error();
  }
}

[[gnu::cold]] CHAKU_INLINE void Generator::keep_error() noexcept {
  result_.error = std::current_exception();
  result_.stop_reason = StopReason::error;
  done_ = error_is_new_ = true;
}

template <class Check>
void Generator::stop_if_failed(const Check& check) {
  attempt([&] {
    try {
      check();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::cancelled) throw;
      stop(StopReason::cancelled);
    }
  });
}

/// Whether it needs a pass before its next token.
CHAKU_INLINE bool Generator::is_waiting() const { return !done_ && !session_->has_logits(); }

/// A pass with a prompt in it has no time to spare, so nothing is guessed then.
CHAKU_INLINE void Generator::draft(std::span<Generator* const> generators, Generator& first) {
  int rows = 0;
  for (const Generator* generator : generators) {
    if (!generator->is_waiting()) continue;
    if (generator->session_->computed() < generator->session_->size() - 1) return;
    ++rows;
  }
  first.speculations_.clear();
  for (Generator* generator : generators) {
    if (generator->is_waiting() && generator->session_->computed() == generator->session_->size() - 1 &&
        generator->speculation_.begin(*generator->session_, generator->tokens_left(), generator->options_.cancel)) {
      first.speculations_.push_back(&generator->speculation_);
    }
  }
  detail::Speculation::draft_all(first.speculations_, rows, first.drafters_);
  for (Generator* generator : generators) generator->stop_if_failed([&] { generator->speculation_.check(); });
}

CHAKU_INLINE Generator* Generator::begin_pass(std::span<Generator* const> generators) {
  auto first = generators.begin();
  while (first != generators.end() && (*first)->done_) ++first;
  if (first == generators.end()) return nullptr;
  std::vector<Session*>& batch = (*first)->batch_;
  batch.clear();
  for (Generator* generator : generators) {
    if (!generator->done_) batch.push_back(generator->session_);
    generator->speculation_.end();
  }
  detail::check_batch(batch);
  return *first;
}

CHAKU_INLINE void Generator::run_pass(std::span<Generator* const> generators) {
  Generator* const first = begin_pass(generators);
  if (first == nullptr) return;
  draft(generators, *first);

  Pass pass(first->session_->model().runtime());
  detail::List<Generator*> waiting(pass, generators.size());
  detail::List<detail::StepRequest> requests(pass, generators.size());
  bool is_decode = true;
  for (Generator* generator : generators) {
    if (!generator->is_waiting()) continue;
    is_decode = is_decode && generator->session_->computed() == generator->session_->size() - 1;
    waiting.push_back(generator);
    requests.push_back({.session = generator->session_,
                        .cancel = &generator->options_.cancel,
                        .draft = generator->speculation_.draft(),
                        .outputs = &generator->guess_logits_});
  }
  const double start = detail::steady_seconds();
  detail::run_step(pass, requests);
  const double seconds = detail::steady_seconds() - start;
  int rows = 0;
  for (const detail::StepRequest& request : requests) rows += 1 + request.guesses;
  for (int i = 0; i < waiting.size(); ++i) {
    if (is_decode) waiting[i]->speculation_.time_pass(rows, seconds);
    waiting[i]->result_.guesses += requests[i].guesses;
    waiting[i]->stop_if_failed([&] {
      if (requests[i].error) std::rethrow_exception(requests[i].error);
    });
  }
}

/// Takes a token if the session has logits, and one more for each guess that turns out right. Each is chosen from the
/// session just as it would be without speculation, so callbacks cannot tell the difference.
CHAKU_INLINE void Generator::take_tokens() {
  for (int guess = 1; session_->has_logits(); ++guess) {
    const NewToken token = choose();
    session_->append(token.id);
    emit(token);
    if (!accept_guess(guess)) break;
  }
  session_->drop_guesses();
}

/// It also makes sure that `emit` can record the token without allocating.
CHAKU_INLINE NewToken Generator::choose() {
  if (result_.tokens.size() == result_.tokens.capacity()) reserve(2 * result_.tokens.size() + 1);
  const std::span<const Token> text = session_->tokens();
  const Logits logits = session_->logits();
  const bool edits = options_.repetition_penalty != 1 || count_penalty_.is_on() || !options_.logit_bias.empty() ||
                     options_.edit_logits;
  const Token id = sampler_(edits ? edited(text, logits) : logits, text.size());
  speculation_.learn(text, id);
  count_penalty_.count(id);
  return {id, options_.log_probabilities ? log_probability(logits, id) : 0, detail::includes(options_.end_tokens, id)};
}

CHAKU_INLINE Logits Generator::edited(std::span<const Token> text, const Logits& logits) {
  penalty().apply(text, detail::span_of(logits), edited_);
  count_penalty_.apply(edited_);
  for (const auto& [token, bias] : options_.logit_bias) edited_[token] += bias;
  if (options_.edit_logits) {
    const detail::Busy busy = session_->hold();
    options_.edit_logits(text, edited_);
  }
  return {edited_.data(), logits.size()};
}

/// Records a token that the session has just got, and shows it to the caller.
CHAKU_INLINE void Generator::emit(const NewToken& token) {
  result_.tokens.push_back(token.id);
  if (options_.log_probabilities) result_.log_probabilities.push_back(token.log_probability);
  if (token.is_end) stop(StopReason::end_token);
  if (on_token_ && !on_token_(token)) stop(StopReason::callback);
  stop_if_due();
}

/// If the session's one pending token is the draft's at `index`, the pass has computed it already: this commits its
/// position, and gives the session its logits.
CHAKU_INLINE bool Generator::accept_guess(int index) {
  if (done_ || index >= std::ssize(speculation_.draft())) return false;
  if (options_.cancel && options_.cancel()) stop(StopReason::cancelled);
  if (done_ || session_->states().guesses() == 0 || session_->size() != session_->computed() + 1 ||
      session_->tokens().back() != speculation_.draft()[index]) {
    return false;
  }
  const std::size_t vocab = session_->last_logits().size();
  session_->accept_guess(std::span(guess_logits_).subspan((index - 1) * vocab, vocab));
  ++result_.right_guesses;
  return true;
}

CHAKU_INLINE void detail::step_once(std::span<Generator* const> generators) {
  for (Generator* generator : generators) {
    generator->attempt([&] {
      generator->stop_if_due();
      const Cancel& cancel = generator->options_.cancel;
      if (!generator->done_ && cancel && cancel()) generator->stop(StopReason::cancelled);
    });
  }
  Generator::run_pass(generators);
  for (Generator* generator : generators) generator->attempt([&] { generator->take_tokens(); });
}

CHAKU_INLINE bool step(std::span<Generator> generators) {
  if (generators.empty()) return false;
  const auto is_running = [](const Generator& generator) { return !generator.done(); };
  const auto is_sound = [](const Generator& generator) { return generator.result().error == nullptr; };
  const auto count_tokens = [&] {
    std::size_t tokens = 0;
    for (const Generator& generator : generators) tokens += generator.count();
    return tokens;
  };
  std::vector<Generator*>& peers = generators.front().peers_;
  peers.clear();
  for (Generator& generator : generators) peers.push_back(&generator);
  const std::size_t tokens_before = count_tokens();
  do {
    detail::step_once(peers);
    std::exception_ptr error;
    for (Generator& generator : generators) {
      if (!std::exchange(generator.error_is_new_, false) || error) continue;
      if (!detail::is_library_error(generator.result_.error) || !detail::any_of(generators, is_sound)) {
        error = generator.result_.error;
      }
    }
    if (error) std::rethrow_exception(error);
  } while (count_tokens() == tokens_before && detail::any_of(generators, is_running));
  return detail::any_of(generators, is_running);
}

CHAKU_INLINE Generation generate(Session& session, const GenerateOptions& options, const OnToken& on_token) {
  // By reference, so that a callback with a state of its own is not copied.
  Generator generator(session, options, [&](const NewToken& token) { return !on_token || on_token(token); });
  while (step({&generator, 1})) {
  }
  return generator.result();
}

}  // namespace chaku
