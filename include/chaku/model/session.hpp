#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/base/matrix.hpp"
#include "chaku/layers/embedding.hpp"
#include "chaku/model/model.hpp"

namespace chaku {

struct SessionOptions {
  CacheType cache = CacheType::f16;
  int context = 0;  ///< the most tokens that the session may hold; 0 for the model's. A limit, not an allocation.
  int chunk = 512;  ///< the most tokens in one pass, which bounds the scratch memory
};

/// What `Session::evaluate` shows of some consecutive positions. The views last until the callback returns.
struct Outputs {
  int position;       ///< of the first row
  MatrixView hidden;  ///< [rows, hidden], after the last norm
  MatrixView logits;  ///< [rows, vocabulary]; a row predicts the token after its own
};

class Session;

namespace detail {
struct SessionAccess;
}

/// Computes the pending tokens of several sessions of one model together, with one read of the weights to each chunk.
/// Afterwards each session's `logits()` costs nothing, and is what it would have been alone. If this throws, every
/// session still holds its tokens, and what was not computed stays pending.
inline void advance_all(std::span<Session* const> sessions, const Cancel& cancel = {});

/// One sequence: its tokens, their KV cache, and the logits after the last. It keeps its model alive.
///
/// Editing the tokens (`append`, `assign`, `rewind`) computes nothing; tokens stay pending until logits are asked for.
/// A call that throws leaves the tokens as they were. One thread uses a session at a time.
class Session {
 public:
  explicit Session(Model model, const SessionOptions& options = {}) : model_(std::move(model)), options_(options) {
    const Config& config = model_.config();
    detail::require(options.chunk > 0, "the chunk must be at least 1 token, not ", options.chunk);
    detail::require(options.context >= 0 && options.context <= config.context, "a context of ", options.context,
                    " tokens is outside the model's range of 1 to ", config.context);
    if (options.context == 0) options_.context = config.context;
    caches_.assign(config.shape.layers, detail::KvPages(config.shape.kv_heads, config.shape.head_dim, options.cache));
    logits_.resize(config.shape.vocab);
  }

  /// Appends `tokens` and returns the logits after the last, which are valid until the session next computes.
  Logits prefill(std::span<const Token> tokens, const Cancel& cancel = {}) {
    detail::require(!tokens.empty(), "the prompt is empty: give at least one token");
    extend(tokens, [&] { logits(cancel); });
    return logits();
  }

  /// Appends one token and returns the logits after it.
  Logits decode(Token token) { return prefill({&token, 1}); }

  /// Appends `tokens` and shows `visit` the outputs at every one of them, in order, a few rows at a time.
  /// `visit` must not change this session.
  void evaluate(std::span<const Token> tokens, const std::function<void(const Outputs&)>& visit,
                const Cancel& cancel = {}) {
    detail::require(!tokens.empty(), "the prompt is empty: give at least one token");
    const int first = size();
    extend(tokens, [&] { visit_outputs(first, visit, cancel); });
  }

  /// The logits after the last token. Computes what is pending; if that is cancelled, finished chunks are kept.
  Logits logits(const Cancel& cancel = {}) {
    Session* const self = this;
    advance_all({&self, 1}, cancel);
    return {logits_.data(), static_cast<Eigen::Index>(logits_.size())};
  }

  /// Appends `tokens`, to be computed later.
  void append(std::span<const Token> tokens) { replace_from(size(), tokens); }
  void append(Token token) { append({&token, 1}); }

  /// Makes `tokens` the whole sequence, and keeps the cache of the longest prefix that it shares with the old one.
  /// Returns that prefix's length.
  int assign(std::span<const Token> tokens) {
    const auto shared = std::mismatch(tokens.begin(), tokens.end(), tokens_.begin(), tokens_.end()).first;
    const auto kept = static_cast<int>(shared - tokens.begin());
    replace_from(kept, tokens.subspan(kept));
    return kept;
  }

  /// Keeps the first `length` tokens.
  void rewind(int length) {
    detail::require(length >= 0 && length <= size(), "cannot rewind to position ", length, " in a session of ", size(),
                    " tokens");
    if (length == size()) return;
    tokens_.resize(length);
    forget_from(length);
  }

  /// A copy that shares this session's cache pages until either writes to one.
  Session fork() const { return *this; }

  std::span<const Token> tokens() const { return tokens_; }
  int size() const { return static_cast<int>(tokens_.size()); }
  /// How many of the tokens are in the cache; the rest are pending.
  int computed() const { return caches_.back().size(); }
  const Model& model() const { return model_; }
  /// As given, but with `context` filled in.
  const SessionOptions& options() const { return options_; }

  /// The memory of the cache pages. A page shared by n sessions counts 1/n, so that sums over sessions are right.
  std::size_t cache_bytes() const {
    double bytes = 0;
    for (const detail::KvPages& cache : caches_) bytes += cache.share_of_bytes();
    return static_cast<std::size_t>(bytes + 0.5);
  }

 private:
  friend void advance_all(std::span<Session* const>, const Cancel&);
  friend struct detail::SessionAccess;

  /// Rows of logits that `evaluate` holds at once.
  static constexpr int output_rows = 64;

  void replace_from(int position, std::span<const Token> tokens) {
    for (const Token token : tokens) detail::check_token(token, model_.config().shape.vocab);
    const std::size_t length = position + tokens.size();
    if (length > static_cast<std::size_t>(options_.context)) {
      detail::fail(ErrorCode::context_full, "the context is full: ", length, " tokens do not fit in ",
                   options_.context);
    }
    // `tokens` may be a view of this session's own, so the old storage must outlive the copy.
    std::vector<Token> storage;
    if (length > tokens_.capacity()) {
      storage.reserve(std::max<std::size_t>(2 * length, std::min(options_.context, 1 << 15)));
      storage.assign(tokens_.begin(), tokens_.end());
      storage.swap(tokens_);
    }
    if (position < size()) forget_from(position);
    if (!tokens.empty()) has_logits_ = false;
    if (length > tokens_.size()) tokens_.resize(length);
    for (const Token token : tokens) tokens_[position++] = token;
    tokens_.resize(length);
  }

  void forget_from(int position) {
    for (detail::KvPages& cache : caches_) cache.truncate(position);
    has_logits_ = false;
  }

  template <class Compute>
  void extend(std::span<const Token> tokens, const Compute& compute) {
    const int length = size();
    append(tokens);
    try {
      compute();
    } catch (...) {
      rewind(length);
      throw;
    }
  }

  /// The next `count` pending tokens, of which those from position `first_wanted` on give outputs.
  detail::Entry next_entry(int count, int first_wanted) {
    return {caches_, tokens().subspan(computed(), count), std::clamp(computed() + count - first_wanted, 0, count)};
  }

  void visit_outputs(int first, const std::function<void(const Outputs&)>& visit, const Cancel& cancel) {
    const Shape& shape = model_.config().shape;
    const detail::Network& network = detail::network_of(model_);
    while (computed() < size()) {
      const detail::Entry entry = next_entry(std::min(size() - computed(), options_.chunk), first);
      Matrix hidden(entry.wanted, shape.hidden);
      Matrix logits(std::min(entry.wanted, output_rows), shape.vocab);
      {
        detail::Pass pass(model_.runtime());
        network.forward(pass, {&entry, 1}, {hidden.data(), entry.wanted, shape.hidden}, cancel, nullptr);
      }
      for (int row = 0; row < entry.wanted; row += output_rows) {
        const int rows = std::min(output_rows, entry.wanted - row);
        {  // released before the callback, which may run other sessions
          detail::Pass pass(model_.runtime());
          network.project(pass, {&hidden(row, 0), rows, shape.hidden}, {logits.data(), rows, shape.vocab});
        }
        std::copy_n(&logits(rows - 1, 0), shape.vocab, logits_.data());
        visit({computed() - entry.wanted + row,
               {&hidden(row, 0), rows, shape.hidden},
               {logits.data(), rows, shape.vocab}});
      }
    }
    has_logits_ = true;
  }

  /// One pass over as many pending tokens as a chunk holds. Each session gets a row before any gets a second, so a
  /// long prompt does not hold up the others.
  static void advance_chunk(std::span<Session* const> sessions, int waiting, const Cancel& cancel) {
    const Model& model = sessions.front()->model_;
    const Shape& shape = model.config().shape;
    detail::Pass pass(model.runtime());
    detail::List<detail::Entry> entries(pass, waiting);
    detail::List<Session*> finishing(pass, waiting);
    int spare = std::max(0, sessions.front()->options_.chunk - waiting);
    for (Session* session : sessions) {
      if (session->has_logits_) continue;
      session->forget_from(session->size() - 1);  // after a rewind, the last token runs again to give its logits
      const int count = std::min(session->size() - session->computed(), 1 + spare);
      spare -= count - 1;
      entries.push_back(session->next_entry(count, session->size() - 1));
      if (entries.back().wanted > 0) finishing.push_back(session);
    }
    const detail::Scratch hidden(pass, finishing.size(), shape.hidden);
    const detail::Scratch logits(pass, finishing.size(), shape.vocab);
    detail::network_of(model).forward(pass, entries, hidden, cancel, nullptr);
    detail::network_of(model).project(pass, hidden, logits);
    for (int i = 0; i < finishing.size(); ++i) {
      std::copy_n(logits.row(i), shape.vocab, finishing[i]->logits_.data());
      finishing[i]->has_logits_ = true;
    }
  }

  Model model_;
  SessionOptions options_;
  std::vector<Token> tokens_;
  std::vector<detail::KvPages> caches_;  // one a layer, all of one length
  std::vector<float> logits_;
  bool has_logits_ = false;
};

inline void advance_all(std::span<Session* const> sessions, const Cancel& cancel) {
  for (auto at = sessions.begin(); at != sessions.end(); ++at) {
    detail::require(*at != nullptr, "a batch holds a null session");
    detail::require((*at)->size() > 0, "the prompt is empty: give at least one token");
    detail::require((*at)->model() == sessions.front()->model(), "the sessions of a batch must share one model");
    detail::require(std::find(sessions.begin(), at, *at) == at, "a session appears twice in one batch");
  }
  const auto is_waiting = [](const Session* session) { return !session->has_logits_; };
  while (const auto waiting = std::count_if(sessions.begin(), sessions.end(), is_waiting)) {
    Session::advance_chunk(sessions, static_cast<int>(waiting), cancel);
  }
}

namespace detail {

/// The way in for the code that saves and restores a cache.
struct SessionAccess {
  static std::span<KvPages> caches(Session& session) { return session.caches_; }
  static std::span<const KvPages> caches(const Session& session) { return session.caches_; }
};

}  // namespace detail
}  // namespace chaku
