#pragma once

#include <algorithm>
#include <exception>
#include <optional>
#include <span>

#include "chaku/base/loops.hpp"
#include "chaku/model/model.hpp"
#include "chaku/session/mtp_pass.hpp"
#include "chaku/session/suspended_pass.hpp"

namespace chaku::detail {

/// One sequence's part of a forward pass.
struct Entry {
  SessionCache* cache;
  std::span<const Token> tokens;       ///< they follow the cache's committed positions
  int wanted;                          ///< how many of the last tokens give outputs
  const Cancel* cancel;                ///< ends this sequence alone; may be null
  std::exception_ptr* error;           ///< set if this sequence fails or is cancelled; the others then go on
  SuspendedPass* suspended = nullptr;  ///< where it goes on from and is kept, in a pass that may be suspended
};

/// The one forward pass. Prefill is one entry of many tokens, decode one entry of one, and a batch many entries.
/// It appends each entry's tokens to its cache, and leaves it to the caller to commit them or roll them back.
/// If the entries were suspended, all at one layer, it goes on from there.
class ForwardPass {
 public:
  ForwardPass(Pass& pass, const ModelImpl& model, std::span<const Entry> entries)
      : pass_(pass),
        impl_(model),
        all_entries_(entries),
        first_layer_(entries.front().suspended != nullptr ? entries.front().suspended->layer : 0),
        x_(first_layer_ == 0 ? embed(entries) : resume(entries)),
        entries_(pass, entries.size()),
        sequences_(pass, entries.size()) {
    for (int row = 0; const Entry& entry : entries) {
      const auto tokens = static_cast<int>(entry.tokens.size());
      const int rows = first_layer_ == 0 ? tokens : static_cast<int>(entry.suspended->hidden.size()) / x_.cols;
      if (rows == 0) continue;
      const Sequence whole{0, tokens, entry.cache->size(), nullptr, entry.tokens, entry.error, entry.cache->is_long()};
      entries_.push_back(&entry);
      sequences_.push_back(slice(whole, tokens - rows, rows, row));
      row += rows;
    }
    batch_.emplace(sequences_, embedding());
  }

  /// The hidden states, after the last norm, of the wanted tokens of the entries that did not fail, in order.
  /// `cancel` ends the whole pass. Nothing if `suspend` has stopped it.
  std::optional<Scratch> run(const Cancel& cancel, const Suspend& suspend) {
    const int layers = impl_.config.shape.layers;
    const int last_for_all = impl_.mtp ? layers : impl_.last_layer_for_all;
    for (int index = first_layer_; index < layers; ++index) {
      poll(cancel);
      keep_rows(index <= last_for_all ? Keep::all : Keep::wanted);
      if (x_.rows == 0) continue;
      if (index > first_layer_ && suspend && suspend()) {
        suspend_before(index);
        return std::nullopt;
      }
      run_layer(index, index == last_for_all);
    }
    if (impl_.mtp) return finish_with_mtp();
    keep_rows(Keep::wanted);
    return impl_.norm(pass_, x_);
  }

 private:
  enum class Keep { all, wanted };

  /// Rank 0 of a sharded model has only some of its rows.
  const Embedding<>* embedding() const { return impl_.other_ranks ? nullptr : &impl_.embedding; }

  Scratch embed(std::span<const Entry> entries) const {
    std::size_t rows = 0;
    for (const Entry& entry : entries) rows += entry.tokens.size();
    List<Token> tokens(pass_, rows);
    for (const Entry& entry : entries) {
      for (const Token token : entry.tokens) tokens.push_back(token);
    }
    if (impl_.other_ranks) return impl_.other_ranks->begin_pass(pass_, entries, tokens);
    return impl_.embedding(pass_, tokens);
  }

  Scratch resume(std::span<const Entry> entries) const {
    const int width = impl_.config.shape.hidden;
    std::size_t floats = 0;
    for (const Entry& entry : entries) floats += entry.suspended->hidden.size();
    Scratch x(pass_, static_cast<int>(floats / width), width);
    for (float* to = x.data; const Entry& entry : entries) {
      to = std::copy(entry.suspended->hidden.begin(), entry.suspended->hidden.end(), to);
    }
    return x;
  }

  void suspend_before(int layer) const {
    for (const Entry& entry : all_entries_) {
      entry.suspended->layer = layer;
      entry.suspended->tokens = static_cast<int>(entry.tokens.size());
      entry.suspended->hidden.clear();
    }
    for (int i = 0; i < sequences_.size(); ++i) {
      const Sequence& sequence = sequences_[i];
      entries_[i]->suspended->hidden.assign(x_.row(sequence.row), x_.row(sequence.row + sequence.rows));
    }
  }

  void poll(const Cancel& cancel) const {
    const auto end_if = [](const Cancel* wanted) {
      if (wanted != nullptr && *wanted && (*wanted)()) fail(ErrorCode::cancelled, "the pass was cancelled");
    };
    end_if(&cancel);
    batch_->for_each_sequence(
        [&](const Sequence& sequence) { end_if(entries_[static_cast<int>(&sequence - sequences_.begin())]->cancel); });
  }

  void run_layer(int index, bool is_last_for_all) {
    const AnyLayer& layer = impl_.layers[index];
    const int cache_owner = layer.borrowed_cache() ? layer.borrowed_cache()->layer : index;
    for (int i = 0; i < sequences_.size(); ++i) {
      sequences_[i].state = entries_[i]->cache->state(index);
      sequences_[i].cache = entries_[i]->cache->kv_cache(cache_owner);
    }
    const auto is_here = [&](const PlacedHook& hook) { return hook.layer == index; };
    if (is_last_for_all && layer.has_fill_cache() && !any_of(impl_.hooks, is_here)) {
      fill_cache_of_unwanted(layer, index);
      keep_rows(Keep::wanted);
      if (x_.rows == 0) return;
    }
    layer.forward(pass_, x_, *batch_);
    check_appended(*batch_, index);
    for (const PlacedHook& hook : impl_.hooks) {
      if (!is_here(hook)) continue;
      batch_->for_each_sequence([&](const Sequence& sequence) {
        HiddenStates states{index, sequence.position, sequence.tokens, x_.middle(sequence.row, sequence.rows).matrix()};
        (*hook.call)(states);
      });
    }
  }

  /// An MTP layer attends over the whole text, so its cache needs every token's final hidden state.
  Scratch finish_with_mtp() {
    keep_rows(Keep::all);
    impl_.norm.apply(pass_, x_);
    MtpPass mtp(pass_, impl_, sequences_.size(), x_.rows);
    for (int i = 0; i < sequences_.size(); ++i) {
      const SessionCache& cache = *entries_[i]->cache;
      mtp.add(cache, sequences_[i].tokens, cache.output(), x_.row(sequences_[i].row), sequences_[i].error);
    }
    mtp.fill_caches();
    keep_rows(Keep::wanted);
    return std::move(x_);
  }

  /// No later layer runs for a token whose logits nobody wants, so this one needs only its K and V.
  void fill_cache_of_unwanted(const AnyLayer& layer, int index) {
    List<Sequence> unwanted(pass_, sequences_.size());
    const Scratch x(pass_, x_.rows, x_.cols);
    int row = 0;
    for (int i = 0; i < sequences_.size(); ++i) {
      const Sequence& whole = sequences_[i];
      const int rows = whole.rows - entries_[i]->wanted;
      if (rows == 0) continue;
      std::copy(x_.row(whole.row), x_.row(whole.row + rows), x.row(row));
      unwanted.push_back(slice(whole, 0, rows, row));
      row += rows;
    }
    if (row == 0) return;
    Batch batch(unwanted, embedding());
    layer.fill_cache(pass_, x.middle(0, row), batch);
    check_appended(batch, index);
  }

  /// `rows` of a sequence's rows, from its `first` on, once they are at `row` of a batch.
  static Sequence slice(Sequence sequence, int first, int rows, int row) {
    sequence.row = row;
    sequence.rows = rows;
    sequence.position += first;
    sequence.tokens = sequence.tokens.subspan(first, rows);
    return sequence;
  }

  static void check_appended(const Batch& batch, int layer) {
    batch.for_each_sequence([&](const Sequence& sequence) {
      if (sequence.state == nullptr || sequence.state->size() == sequence.position + sequence.rows) return;
      fail(ErrorCode::bad_argument, "layer ", layer,
           sequence.cache != nullptr ? " has a cache_shape(), so it must append each of its rows to the cache once"
                                     : " has a make_state(), so it must add each of its rows to the state once");
    });
  }

  /// Drops the rows of sequences that have failed, and perhaps those that are not wanted, and closes the gaps.
  void keep_rows(Keep keep) {
    int kept = 0;
    int row = 0;
    for (int i = 0; i < sequences_.size(); ++i) {
      const Sequence old = sequences_[i];
      const int rows = old.has_failed() ? 0 : keep == Keep::all ? old.rows : entries_[i]->wanted;
      if (rows == 0) continue;
      const int dropped = old.rows - rows;
      if (old.row + dropped > row) std::copy(x_.row(old.row + dropped), x_.row(old.row + old.rows), x_.row(row));
      entries_[kept] = entries_[i];
      sequences_[kept++] = slice(old, dropped, rows, row);
      row += rows;
    }
    if (row == x_.rows) return;
    x_.rows = row;
    entries_.truncate(kept);
    sequences_.truncate(kept);
    batch_.emplace(sequences_, embedding());  // anew, as its RoPE tables were for the old rows
  }

  Pass& pass_;
  const ModelImpl& impl_;
  std::span<const Entry> all_entries_;
  int first_layer_;
  Scratch x_;                   // the hidden states: [tokens, hidden]
  List<const Entry*> entries_;  // that of each sequence
  List<Sequence> sequences_;
  std::optional<Batch> batch_;
};

}  // namespace chaku::detail
