#pragma once

#include <algorithm>

#include "chaku/base/finite.hpp"
#include "chaku/session/forward_pass.hpp"
#include "chaku/session/scheduler.hpp"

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

/// One step's work. While it lives its sessions are busy, and when it ends they keep only what it has committed.
class StepRun {
 public:
  StepRun(Pass& pass, std::span<StepRequest> requests, int budget)
      : pass_(pass),
        requests_(requests),
        impl_(impl_of(requests.front().session->model)),
        entries_(pass, requests.size()) {
    for (const StepRequest& request : requests) request.session->busy.require_clear();
    for (StepRequest& request : requests) {
      SessionState& session = *request.session;
      session.busy.set(true);
      session.fit_cache();
      session.cache.truncate(session.size() - 1);  // after a rewind, the last token runs again to give its logits
      const auto pending = std::span<const Token>(session.tokens).subspan(session.cache.size());
      std::span<const Token> draft = request.draft;  // cut where its guesses would call for LongRoPE's other table
      while (draft.size() > 1 && !session.cache.serves(session.cache.size() + static_cast<int>(draft.size()))) {
        draft = draft.first(draft.size() - 1);
      }
      entries_.push_back({&session.cache, draft.empty() ? pending : draft, 0, request.cancel, &request.error});
      budget = std::min(budget, session.options.chunk);
    }
    share_budget(entries_, budget);
    for (int i = 0; i < entries_.size(); ++i) {
      const StepRequest& request = requests[i];
      if (request.session->options.pool) reserve(entries_[i], !request.draft.empty());
      const auto count = static_cast<int>(entries_[i].tokens.size());
      const int first_wanted = request.hidden_from >= 0 ? request.hidden_from : request.session->size() - 1;
      entries_[i].wanted = std::clamp(request.session->cache.size() + count - first_wanted, 0, count);
    }
  }
  StepRun(const StepRun&) = delete;
  StepRun& operator=(const StepRun&) = delete;
  ~StepRun() {
    for (const StepRequest& request : requests_) {
      if (request.session->cache.guesses() == 0) request.session->cache.roll_back();
      request.session->busy.set(false);
    }
  }

  void run(const Cancel& cancel) {
    const Scratch hidden = ForwardPass(pass_, impl_, entries_).run(cancel);
    const Rows wanted = hand_out_hidden(hidden);
    const Scratch logits(pass_, wanted.rows, impl_.config.shape.vocab);
    impl_.write_logits(pass_, wanted, logits);
    for (int i = 0, row = 0; i < entries_.size(); ++i) {
      StepRequest& request = requests_[i];
      if (request.error) continue;
      const int rows = request.hidden_from >= 0 ? 0 : entries_[i].wanted;
      try {
        finish(request, static_cast<int>(entries_[i].tokens.size()), logits.middle(row, rows));
      } catch (...) {
        request.error = std::current_exception();
      }
      row += rows;
    }
  }

 private:
  /// A sequence takes all its pages from its pool before the pass, so that two cannot each take half of the last ones
  /// and both fail. A draft that finds no room goes on without its guesses.
  static void reserve(Entry& entry, bool is_draft) {
    try {
      entry.cache->reserve(static_cast<int>(entry.tokens.size()));
    } catch (...) {
      if (is_draft && entry.tokens.size() > 1) {
        entry.tokens = entry.tokens.first(1);
        return reserve(entry, false);
      }
      *entry.error = std::current_exception();
    }
  }

  /// Gives the hidden states to those that asked for them, and returns the rest, which become logits.
  Rows hand_out_hidden(const Rows& hidden) const {
    int kept = 0;
    for (int i = 0, row = 0; i < entries_.size(); ++i) {
      if (requests_[i].error) continue;
      const int end = row + entries_[i].wanted;
      if (requests_[i].hidden_from >= 0) {
        requests_[i].outputs->assign(hidden.row(row), hidden.row(end));
      } else {
        if (kept < row) std::copy(hidden.row(row), hidden.row(end), hidden.row(kept));
        kept += end - row;
      }
      row = end;
    }
    return hidden.middle(0, kept);
  }

  static void finish(const StepRequest& request, int tokens, const Rows& logits) {
    SessionState& session = *request.session;
    const int guesses = request.draft.empty() ? 0 : tokens - 1;
    if (guesses > 0) request.outputs->assign(logits.row(1), logits.row(logits.rows));
    if (logits.rows > 0) {
      require_logits(session.model.config());
      check_logits({logits.data, logits.row(1)});
      std::copy(logits.data, logits.row(1), session.logits.data());
      session.has_logits = true;
    }
    session.cache.commit(tokens - guesses, guesses);
  }

  Pass& pass_;
  std::span<StepRequest> requests_;
  const ModelImpl& impl_;
  List<Entry> entries_;  // one to each request
};

CHAKU_INLINE void run_step(Pass& pass, std::span<StepRequest> requests, const Cancel& cancel, int budget) {
  if (!requests.empty()) StepRun(pass, requests, budget).run(cancel);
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
