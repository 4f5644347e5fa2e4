#pragma once

#include <algorithm>
#include <array>
#include <exception>
#include <utility>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/model/validate.hpp"
#include "chaku/session/scheduler.hpp"
#include "chaku/session/session.hpp"

namespace chaku {

// NOLINTNEXTLINE(performance-unnecessary-value-param): the released signature
[[gnu::cold]] CHAKU_INLINE Session::Session(Model model, const SessionOptions& options)
    : state_{model, options, detail::impl_of(model).empty_cache(options.cache),
             std::vector<float>(model.config().shape.vocab)} {
  const int context = model.config().context;
  detail::validate_chunk(options.chunk);
  detail::require(options.context >= 0 && options.context <= context, "a context of ", options.context,
                  " tokens is outside the model's range of 1 to ", context);
  detail::require(options.checkpoints >= 0, "the number of checkpoints must be 0 or more, not ", options.checkpoints);
  if (options.context == 0) state_.options.context = context;
  if (options.pool) state_.cache.draw_on(*options.pool);
}

/// A session that is busy is copied, as its pass still needs it.
// NOLINTNEXTLINE(bugprone-exception-escape)
CHAKU_INLINE Session::Session(Session&& other) noexcept
    : state_(other.state_.busy.is_set() ? detail::SessionState(other.state_) : std::move(other.state_)) {}

CHAKU_INLINE Session& Session::operator=(Session other) {
  state_.busy.require_clear();
  state_ = std::move(other.state_);
  return *this;
}

CHAKU_INLINE Logits Session::prefill(std::span<const Token> tokens, const Cancel& cancel) {
  detail::require(!tokens.empty(), "the prompt is empty: give at least one token");
  const int length = size();
  const std::ptrdiff_t pending = length - computed() + std::ssize(tokens);
  if (pending > std::min(options().chunk, states().longest_pass()))
    checkpoint_if_recurrent();  // one pass undoes itself
  append(tokens);
  try {
    return logits(cancel);
  } catch (...) {
    rewind(length);
    throw;
  }
}

CHAKU_INLINE void Session::evaluate(std::span<const Token> tokens, const std::function<void(const Outputs&)>& visit,
                                    const Cancel& cancel) {
  detail::require(!tokens.empty(), "the prompt is empty: give at least one token");
  detail::require(visit != nullptr, "the visitor is empty: give a function, or call prefill");
  const int length = size();
  checkpoint_if_recurrent();
  append(tokens);
  try {
    visit_outputs(length, visit, cancel);
  } catch (...) {
    rewind(length);
    throw;
  }
}

CHAKU_INLINE Logits Session::logits(const Cancel& cancel) {
  advance_all(std::array{this}, cancel);
  return {state_.logits.data(), std::ssize(state_.logits)};
}

CHAKU_INLINE int Session::assign(std::span<const Token> tokens) {
  const int kept = detail::common_prefix(tokens, state_.tokens);
  replace_from(kept, tokens.subspan(kept));
  return kept;
}

CHAKU_INLINE void Session::rewind(int length) {
  detail::require(length >= 0 && length <= size(), "cannot rewind to position ", length, " in a session of ", size(),
                  " tokens");
  replace_from(length, {});
}

CHAKU_INLINE void Session::checkpoint(int position) {
  state_.busy.require_clear();
  detail::require(position >= 0 && position <= size(), "cannot take a checkpoint at position ", position,
                  " in a session of ", size(), " tokens");
  age_checkpoints();  // in a fork of a chat's session, the chat's must not crowd this one out
  add_checkpoint(position, detail::Priority::history);
}

CHAKU_INLINE void Session::add_checkpoint(int position, detail::Priority priority) {
  state_.busy.require_clear();
  state_.cache.add_checkpoint(position, options().checkpoints, priority);
}

CHAKU_INLINE void Session::clear_cache() {
  state_.busy.require_clear();
  state_.has_logits = false;
  state_.cache.truncate(0);
  state_.cache.shrink_to_fit();
}

CHAKU_INLINE void Session::resume_from(detail::SessionCache other, int length) {
  other.cut(length);
  other.age_checkpoints();
  for (const detail::SessionCheckpoint& own : states().checkpoints())
    other.add_checkpoint(own.position, options().checkpoints, own.priority);
  state_.cache = std::move(other);
  state_.has_logits = false;
}

CHAKU_INLINE void Session::accept_guess(std::span<const float> logits) {
  detail::check_logits(logits);
  state_.cache.commit_guess();
  std::copy(logits.begin(), logits.end(), state_.logits.begin());
  state_.has_logits = true;
}

CHAKU_INLINE KvCache<> Session::cache(int layer) const {
  const int layers = model().config().shape.layers;
  detail::require(layer >= 0 && layer < layers, "there is no layer ", layer, ": the model has 0 to ", layers - 1);
  detail::require(states().kv_cache(layer) != nullptr, "layer ", layer, " uses no cache of keys and values");
  KvCache<> copy = *states().kv_cache(layer);
  copy.rewind(computed());
  return copy;
}

CHAKU_INLINE void Session::replace_from(int position, std::span<const Token> tokens) {
  state_.busy.require_clear();
  for (const Token token : tokens) detail::check_token(token, model().config().shape.vocab);
  const std::size_t length = position + tokens.size();
  if (length > static_cast<std::size_t>(options().context)) {
    detail::fail(ErrorCode::context_full, "the context is full: ", length, " tokens do not fit in ", options().context);
  }
  // `tokens` may be a view of this session's own, so the old storage must outlive the copy.
  std::vector<Token>& own = state_.tokens;
  std::vector<Token> storage;
  if (length > own.capacity()) {
    storage.reserve(std::max<std::size_t>(2 * length, std::min(options().context, 1 << 15)));
    storage.assign(own.begin(), own.end());
    storage.swap(own);
  }
  if (position < size()) {
    state_.cache.cut(position);
    // With no token after them, the last of those that stay may have to run again to give its logits.
    const int point = state_.cache.resume_point_for_logits(position);
    if (tokens.empty() && point < position - 1) state_.cache.truncate(point);
  }
  if (position < size() || !tokens.empty()) state_.has_logits = false;
  if (length > own.size()) own.resize(length);
  for (const Token token : tokens) own[position++] = token;
  own.resize(length);
  state_.fit_cache();
}

/// A step gives a chunk's hidden states, and they become logits a few rows at a time. No pass is open while `visit`
/// runs, so other threads may use the runtime meanwhile.
CHAKU_INLINE void Session::visit_outputs(int first, const std::function<void(const Outputs&)>& visit,
                                         const Cancel& cancel) {
  constexpr int most_rows = 64;
  const Shape& shape = model().config().shape;
  std::vector<float> states;
  std::vector<float> scores(static_cast<std::size_t>(std::min(size() - first, most_rows)) * shape.vocab);
  while (computed() < size()) {
    detail::StepRequest request{.session = this, .hidden_from = first, .outputs = &states};
    {
      Pass pass(model().runtime());
      detail::run_step(pass, {&request, 1}, cancel);
    }
    if (request.error) std::rethrow_exception(request.error);

    const detail::Busy busy(state_.busy);
    const Rows chunk(states.data(), static_cast<int>(states.size() / shape.hidden), shape.hidden);
    for (int row = 0; row < chunk.rows; row += most_rows) {
      const Rows hidden = chunk.middle(row, std::min(most_rows, chunk.rows - row));
      const Rows logits(scores.data(), hidden.rows, shape.vocab);
      detail::logits_of(model(), hidden, logits);
      std::copy_n(logits.row(logits.rows - 1), shape.vocab, state_.logits.data());
      visit({computed() - chunk.rows + row,
             {hidden.data, hidden.rows, hidden.cols},
             {logits.data, logits.rows, logits.cols}});
    }
  }
  state_.has_logits = true;
}

CHAKU_INLINE int detail::common_prefix(std::span<const Token> first, std::span<const Token> second) {
  return static_cast<int>(std::mismatch(first.begin(), first.end(), second.begin(), second.end()).first -
                          first.begin());
}

CHAKU_INLINE void detail::check_batch(std::span<Session* const> sessions) {
  for (auto at = sessions.begin(); at != sessions.end(); ++at) {
    require(*at != nullptr, "a batch holds a null session");
    require((*at)->size() > 0, "the prompt is empty: give at least one token");
    require((*at)->model() == sessions.front()->model(), "the sessions of a batch must share one model");
    require(!includes(sessions.first(at - sessions.begin()), *at), "a session appears twice in one batch");
  }
}

CHAKU_INLINE void advance_all(std::span<Session* const> sessions, const Cancel& cancel) {
  detail::check_batch(sessions);
  std::exception_ptr first_error;
  std::vector<Session*> failed;
  const auto is_waiting = [&](const Session* session) {
    return !session->has_logits() && !detail::includes(failed, session);
  };
  while (detail::any_of(sessions, is_waiting)) {
    detail::check_batch(sessions);  // again, as a callback may have changed a session that sat out the last step
    Pass pass(sessions.front()->model().runtime());
    detail::List<detail::StepRequest> requests(pass, sessions.size());
    for (Session* session : sessions) {
      if (is_waiting(session)) requests.push_back({session});
    }
    detail::run_step(pass, requests, cancel);
    for (const detail::StepRequest& request : requests) {
      if (request.error) failed.push_back(request.session);
      if (!first_error) first_error = request.error;
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace chaku
