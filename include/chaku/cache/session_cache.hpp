#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/cache/checkpoints.hpp"

namespace chaku::detail {

/// All that a session has computed: each layer's state, one committed length, the last token's final hidden state, and
/// checkpoints. A pass adds to the layers one after another, and commits when it ends. Copies and saved files hold only
/// what is committed, and so only positions that every layer has computed.
class SessionCache {
 public:
  /// With no layer yet. `short_context` is LongRoPE's, or 0 for a model without it.
  explicit SessionCache(CacheType type, int short_context = 0) : type_(type), short_context_(short_context) {}
  /// Empty, for a model's layers.
  template <class Layers>
  SessionCache(const Layers& layers, CacheType type, int short_context = 0) : SessionCache(type, short_context) {
    for (const auto& layer : layers) add_layer(layer.make_state(type), layer.cache_shape());
  }
  /// A layer gets the state that it made, or else a KV cache if `shape` asks for one. KV caches of the same sizes take
  /// their pages from one allocator, as do this object's copies.
  CHAKU_INLINE void add_layer(std::unique_ptr<LayerState> own, const CacheShape& shape);

  CHAKU_INLINE SessionCache(const SessionCache& other);
  SessionCache(SessionCache&&) noexcept = default;
  SessionCache& operator=(const SessionCache&) = delete;
  SessionCache& operator=(SessionCache&&) noexcept = default;

  CacheType type() const { return type_; }
  int layers() const { return static_cast<int>(states_.size()); }
  /// Each is null if the layer has none. During a pass they may be longer than `size()`.
  LayerState* state(int layer) const { return states_[layer].get(); }
  KvCache<>* kv_cache(int layer) const { return states_[layer] ? states_[layer]->kv_cache() : nullptr; }
  bool has_only_kv_caches() const { return has_only_kv_caches_; }
  /// The least of the layers'.
  int rewind_margin() const { return rewind_margin_; }

  /// The committed positions.
  int size() const { return length_; }
  /// The positions after those that a finished pass has written: guesses that have yet to be accepted.
  int guesses() const { return guesses_; }
  /// The final hidden state of the last committed token; empty if it was not computed.
  std::span<const float> output() const { return std::span(outputs_).first(outputs_.size() / (guesses_ + 1)); }

  // Passes.

  /// The most positions that the next pass may add, if the next checkpoint is to be within reach when it ends.
  CHAKU_INLINE int longest_pass() const;
  /// As for `LayerState`, in every layer. If this throws, what is not committed is dropped.
  CHAKU_INLINE void reserve(int count, int guesses);
  /// Commits the next `count` positions, which every layer holds, as it does the `guesses` after them. `outputs` are
  /// the final hidden states of the last of the `count` and of the guesses, or none. It takes the checkpoints reached.
  CHAKU_INLINE void commit(int count, std::span<const float> outputs = {}, int guesses = 0);
  CHAKU_INLINE void commit_guess();
  /// Drops what is not committed.
  void roll_back() noexcept { truncate(length_); }

  // Going back.

  /// The latest position, at or before `position`, from which every layer can resume: by itself or from a checkpoint.
  int resume_point(int position) const { return find_source(position).position; }
  /// The same, for a text of `length` tokens whose logits are wanted. Without its hidden state, the last runs again.
  CHAKU_INLINE int resume_point_for_logits(int length) const;
  /// Goes back to `resume_point(length)`. Later checkpoints are pending again.
  CHAKU_INLINE void truncate(int length) noexcept;
  /// The same, when the text after `length` is gone, and its checkpoints with it.
  CHAKU_INLINE void cut(int length) noexcept;

  /// In order of position.
  const std::vector<SessionCheckpoint>& checkpoints() const { return checkpoints_; }
  /// Takes one now, or once `position` is committed, and thins them out to `most`. If the layers cannot go back to
  /// `position` any more, it does nothing.
  CHAKU_INLINE void add_checkpoint(int position, int most, Priority priority = Priority::history);
  /// Makes them all those of an earlier prompt: `stale` or `history`.
  CHAKU_INLINE void age_checkpoints();
  /// Drops the least useful of those that hold states. Returns false if none does, of a priority up to `highest`.
  bool free_checkpoint(Priority highest = Priority::vital) { return drop_checkpoint(true, highest); }

  // LongRoPE.

  /// Whether its keys are rotated by the table for long sequences.
  bool is_long() const { return is_long_; }
  /// Whether it is of use to a sequence of `length` tokens in all, pending ones included. Only LongRoPE makes that
  /// false: every position of a sequence takes the table that the whole length picks.
  bool serves(int length) const { return is_long_ == (short_context_ > 0 && length > short_context_); }
  /// Makes it serve a sequence of `length` tokens, by emptying it if it does not.
  void fit(int length) noexcept {
    if (serves(length)) return;
    truncate(0);
    is_long_ = !is_long_;
  }

  // Memory: each is as for `LayerState`, over all layers. `bytes` and `table_bytes` count the checkpoints too.

  CHAKU_INLINE std::size_t bytes() const;
  CHAKU_INLINE std::size_t bytes_at(int positions) const;
  CHAKU_INLINE std::size_t bytes_to_grow(int count, int chunk, int guesses = 0) const;
  CHAKU_INLINE std::size_t table_bytes() const;
  CHAKU_INLINE void shrink_to_fit();
  CHAKU_INLINE void draw_on(const CachePool& pool);

  /// Makes an empty cache hold what was read from a file: its `states` at `length`, and its checkpoints.
  CHAKU_INLINE void restore(int length, Snapshot states, std::vector<SessionCheckpoint> checkpoints, int most);

 private:
  /// Where the layers can resume, and from which checkpoint's states; from their own if that is null.
  struct Source {
    int position;
    const Snapshot* snapshot;
  };

  CHAKU_INLINE Source find_source(int position) const;
  CHAKU_INLINE int resume_point_in(const Snapshot* snapshot, int position) const;
  CHAKU_INLINE std::span<const float> output_at(int position) const;
  CHAKU_INLINE void commit_states();
  CHAKU_INLINE void take_checkpoints();
  CHAKU_INLINE bool drop_checkpoint(bool must_hold_states, Priority highest = Priority::vital);

  CacheType type_;
  int short_context_;
  LayerStates states_;
  int rewind_margin_ = LayerState::unlimited;
  bool has_only_kv_caches_ = true;
  bool is_long_ = false;
  int length_ = 0;
  int guesses_ = 0;
  std::vector<float> outputs_;  // [1 + guesses, hidden], or empty
  std::vector<SessionCheckpoint> checkpoints_;
};

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/cache/session_cache.ipp"
#endif
