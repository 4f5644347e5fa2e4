#pragma once

#include <algorithm>
#include <exception>
#include <span>

#include "chaku/cache/mtp_state.hpp"
#include "chaku/model/model_impl.hpp"

namespace chaku::detail {

/// One trip through a model's MTP layer, for rows of several sequences. It leaves them uncommitted in their states.
class MtpPass {
 public:
  MtpPass(Pass& pass, const ModelImpl& model, int most_sequences, int most_rows)
      : pass_(pass),
        impl_(model),
        sequences_(pass, most_sequences),
        tokens_(pass, most_rows),
        hidden_(pass, most_rows, model.config.shape.hidden) {}

  /// Adds the tokens that follow those in a cache's MTP state. `before` is the hidden state before the first, and `own`
  /// has those of the tokens themselves, of which the last is not read.
  ///
  /// Without a recurrent layer, a session can go back to where it has kept no hidden state. Zeros then stand in for
  /// that one, since only guesses depend on it.
  void add(const SessionCache& cache, std::span<const Token> tokens, std::span<const float> before,
           const float* own = nullptr, std::exception_ptr* error = nullptr) {
    MtpState& state = mtp_state(cache);
    float* to = hidden_.row(tokens_.size());
    const std::size_t own_floats = (tokens.size() - 1) * hidden_.cols;
    if (state.size() == 0) {
      state.start_at(1);
      tokens = tokens.subspan(1);
    } else {
      to = before.empty() ? std::fill_n(to, hidden_.cols, 0.0F) : std::copy(before.begin(), before.end(), to);
    }
    if (tokens.empty()) return;
    if (own != nullptr) std::copy_n(own, own_floats, to);
    LayerState& rows = state.rows();
    sequences_.push_back({tokens_.size(), static_cast<int>(tokens.size()), rows.size(), rows.kv_cache(), tokens, error,
                          cache.is_long(), &rows});
    for (const Token token : tokens) tokens_.push_back(token);
  }

  /// Computes only what the states keep.
  void fill_caches() {
    if (tokens_.size() == 0) return;
    const Scratch x = input();
    Batch batch(sequences_);
    impl_.mtp->layer.fill_cache(pass_, x, batch);
  }

  /// The layer's final hidden states: [rows, hidden].
  Scratch run() {
    const Scratch x = input();
    Batch batch(sequences_);
    impl_.mtp->layer.forward(pass_, x, batch);
    return impl_.mtp->norm(pass_, x);
  }

 private:
  Scratch input() const {
    const Scratch embedded = impl_.embedding(pass_, tokens_);
    return impl_.mtp->join(pass_, embedded, hidden_.middle(0, embedded.rows));
  }

  Pass& pass_;
  const ModelImpl& impl_;
  List<Sequence> sequences_;
  List<Token> tokens_;
  Scratch hidden_;  // before each of the tokens
};

}  // namespace chaku::detail
