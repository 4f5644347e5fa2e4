#pragma once

#include <algorithm>
#include <optional>

#include "chaku/base/finite.hpp"
#include "chaku/session/forward_pass.hpp"
#include "chaku/session/scheduler.hpp"
#include "chaku/session/session.hpp"

namespace chaku::detail {

/// Cuts the entries' tokens to `budget` in all, but leaves each one token. This is max-min fairness: those that need
/// less than an even share get all that they need, so a long prompt holds up neither a running sequence nor a short
/// one.
inline void share_budget(std::span<Entry> entries, int budget) {
  const auto total_if_capped = [&](std::ptrdiff_t cap) {
    std::ptrdiff_t total = 0;
    for (const Entry& entry : entries) total += std::min(std::ssize(entry.tokens), cap);
    return total;
  };
  std::ptrdiff_t cap = 1;  // the largest that fits the budget, by bisection
  for (std::ptrdiff_t too_large = std::ptrdiff_t{budget} + 1; cap + 1 < too_large;) {
    const std::ptrdiff_t middle = (cap + too_large) / 2;
    (total_if_capped(middle) <= budget ? cap : too_large) = middle;
  }
  std::ptrdiff_t spare = budget - total_if_capped(cap);
  for (Entry& entry : entries) {
    if (std::ssize(entry.tokens) > cap) entry.tokens = entry.tokens.first(spare-- > 0 ? cap + 1 : cap);
  }
}

/// One step's work. While it lives its sessions are busy, and when it ends they keep only what it has committed,
/// unless it has been suspended.
class StepRun {
 public:
  StepRun(Pass& pass, std::span<StepRequest> requests, int budget)
      : pass_(pass),
        requests_(requests),
        impl_(impl_of(requests.front().session->model())),
        resumes_(requests.front().suspended != nullptr && requests.front().suspended->layer > 0),
        entries_(pass, requests.size()),
        results_(pass, requests.size()) {
    for (const StepRequest& request : requests) request.session->state_.busy.require_clear();
    for (StepRequest& request : requests) {
      SessionState& session = request.session->state_;
      session.busy.set(true);
      if (!resumes_) {
        session.fit_cache();
        session.cache.truncate(session.cache.resume_point_for_logits(session.size()));
      }
      const std::span<const Token> tokens = tokens_for(request);
      if (!tokens.empty()) {
        entries_.push_back({&session.cache, tokens, 0, request.cancel, &request.error, request.suspended});
      }
      results_.push_back({tokens.empty() ? nullptr : entries_.end() - 1});
      budget = std::min(budget, session.options.chunk);
    }
    if (!resumes_) share_budget(entries_, budget);
    for (int i = 0; i < results_.size(); ++i) {
      if (results_[i].entry != nullptr) prepare(requests[i], *results_[i].entry);
    }
  }
  StepRun(const StepRun&) = delete;
  StepRun& operator=(const StepRun&) = delete;
  ~StepRun() {
    for (const StepRequest& request : requests_) {
      SessionState& session = request.session->state_;
      session.busy.set(false);
      if (is_suspended_ && !request.error) continue;
      if (request.error || session.cache.guesses() == 0) session.cache.roll_back();
      if (request.suspended != nullptr) *request.suspended = {};
    }
  }

  void run(const Cancel& cancel, const Suspend& suspend) {
    const int width = impl_.config.shape.hidden;
    const std::optional<Scratch> hidden =
        entries_.size() > 0 ? ForwardPass(pass_, impl_, entries_).run(cancel, suspend) : Scratch(pass_, 0, width);
    is_suspended_ = !hidden;
    if (is_suspended_) return;
    const Scratch last(pass_, share_out(*hidden), width);
    for (float* to = last.data; const Result& result : results_) {
      to = std::copy_n(result.hidden.begin(), std::size_t{1} * result.logit_rows * width, to);
    }
    // A lone session's logits go straight to it: with a large vocabulary, a copy would cost as much as sampling.
    const int vocab = impl_.config.shape.vocab;
    const bool is_lone = requests_.size() == 1 && last.rows == 1;
    const Scratch shared(pass_, is_lone ? 0 : last.rows, vocab);
    const Rows logits(is_lone ? requests_.front().session->state_.logits.data() : shared.data, last.rows, vocab);
    impl_.write_logits(pass_, last, logits);
    for (int i = 0, row = 0; i < results_.size(); row += results_[i++].logit_rows) {
      StepRequest& request = requests_[i];
      try {
        if (!request.error) finish(request, results_[i], logits.middle(row, results_[i].logit_rows));
      } catch (...) {
        request.error = std::current_exception();
      }
    }
  }

 private:
  /// What the pass gives one request.
  struct Result {
    Entry* entry;                     ///< null if no token has to run, as the session has the last one's hidden state
    std::span<const float> hidden{};  ///< of the entry's wanted tokens, or that one
    int logit_rows = 0;               ///< all of those rows, or none
  };

  /// A draft is cut where its guesses would call for LongRoPE's other table, and a prompt to reach a checkpoint.
  std::span<const Token> tokens_for(const StepRequest& request) const {
    const SessionCache& cache = request.session->states();
    std::span<const Token> draft = request.draft;
    while (draft.size() > 1 && !cache.serves(cache.size() + static_cast<int>(draft.size()))) {
      draft = draft.first(draft.size() - 1);
    }
    if (!draft.empty()) return draft;
    const std::span<const Token> pending = request.session->tokens().subspan(cache.size());
    if (resumes_) return pending.first(request.suspended->tokens);
    return pending.first(std::min<std::size_t>(pending.size(), cache.longest_pass()));
  }

  /// A sequence takes all its memory before the pass, so that two cannot each take half of a pool's last pages and both
  /// fail. If the pool is full, it does without its guesses, and then without its checkpoints.
  static void reserve(Entry& entry, bool is_draft) {
    for (bool is_reserved = false; !is_reserved;) {
      const auto count = static_cast<int>(entry.tokens.size());
      try {
        entry.cache->reserve(count, is_draft ? count - 1 : 0);
        is_reserved = true;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::pool_full) throw;
        if (is_draft && count > 1) {
          entry.tokens = entry.tokens.first(1);
        } else if (!entry.cache->free_checkpoint()) {
          throw;
        }
      }
    }
  }

  /// A state that cannot go back cannot run its last token again, so it always keeps that token's hidden state. An
  /// MTP layer needs that too, for the next token's row.
  void prepare(StepRequest& request, Entry& entry) const {
    try {
      if (!resumes_) reserve(entry, !request.draft.empty());
    } catch (...) {
      request.error = std::current_exception();
    }
    const auto count = static_cast<int>(entry.tokens.size());
    const int first_wanted = request.hidden_from >= 0 ? request.hidden_from : request.session->size() - 1;
    const int fewest = entry.cache->rewind_margin() == 0 || impl_.mtp ? 1 : 0;
    entry.wanted = std::clamp(entry.cache->size() + count - first_wanted, fewest, count);
  }

  /// Finds each request's hidden states, and returns how many rows of them become logits.
  int share_out(const Rows& hidden) {
    int logit_rows = 0;
    for (int i = 0, row = 0; i < results_.size(); ++i) {
      if (requests_[i].error) continue;
      const Session& session = *requests_[i].session;
      Result& result = results_[i];
      if (const Entry* const entry = result.entry) {
        result.hidden = {hidden.row(row), hidden.row(row + entry->wanted)};
        row += entry->wanted;
        const bool has_last = session.computed() + std::ssize(entry->tokens) >= session.size();
        result.logit_rows = has_last && requests_[i].hidden_from < 0 ? entry->wanted : 0;
      } else {
        result.hidden = session.states().output();
        result.logit_rows = 1;
      }
      logit_rows += result.logit_rows;
    }
    return logit_rows;
  }

  void finish(StepRequest& request, const Result& result, const Rows& logits) const {
    SessionState& session = request.session->state_;
    const std::size_t width = impl_.config.shape.hidden;
    if (logits.rows > 0) {
      require_logits(impl_.config);
      check_logits({logits.data, logits.row(1)});
    }
    if (result.entry != nullptr) {
      const auto tokens = static_cast<int>(result.entry->tokens.size());
      const int guesses = request.draft.empty() ? 0 : tokens - 1;
      if (guesses > 0) request.outputs->assign(logits.row(1), logits.row(logits.rows));
      if (request.hidden_from >= 0) {
        const bool is_reached = session.cache.size() + tokens > request.hidden_from;
        request.outputs->assign(is_reached ? result.hidden.begin() : result.hidden.end(), result.hidden.end());
      }
      const std::size_t kept = std::min(result.hidden.size(), (1 + guesses) * width);
      session.cache.commit(tokens - guesses, result.hidden.last(kept), guesses);
      request.guesses = guesses;
    }
    if (logits.rows == 0) return;
    if (logits.data != session.logits.data()) std::copy(logits.data, logits.row(1), session.logits.data());
    session.has_logits = true;
  }

  Pass& pass_;
  std::span<StepRequest> requests_;
  const ModelImpl& impl_;
  bool resumes_;
  bool is_suspended_ = false;
  List<Entry> entries_;   // of the requests that have tokens to run
  List<Result> results_;  // one to each request
};

CHAKU_INLINE void run_step(Pass& pass, std::span<StepRequest> requests, const Cancel& cancel, int budget,
                           const Suspend& suspend) {
  if (!requests.empty()) StepRun(pass, requests, budget).run(cancel, suspend);
}

CHAKU_INLINE void logits_of(const Model& model, const Rows& hidden, const Rows& logits) {
  require_logits(model.config());
  Pass pass(model.runtime());
  impl_of(model).write_logits(pass, hidden, logits);
  check_logits({logits.data, logits.row(logits.rows)});
}

CHAKU_INLINE void check_logits(std::span<const float> logits) {
  require(all_finite(logits),
          "the logits hold a NaN or an infinity: the weights are damaged, or a layer or a hook made it");
}

}  // namespace chaku::detail
