#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "chaku/cache/kv_state.hpp"
#include "chaku/cache/session_cache.hpp"

namespace chaku::detail {

[[gnu::cold]] CHAKU_INLINE void SessionCache::add_layer(std::unique_ptr<LayerState> own, const CacheShape& shape) {
  if (own != nullptr) {
    has_only_kv_caches_ = false;
  } else if (shape != CacheShape{}) {
    const KvCache<>* alike = nullptr;
    for (int layer = 0; layer < layers() && alike == nullptr; ++layer) {
      const KvCache<>* const cache = kv_cache(layer);
      if (cache != nullptr && cache->shape() == shape && cache->type() == type_) alike = cache;
    }
    own = std::make_unique<KvState>(alike != nullptr ? *alike : KvCache<>(shape, type_), shape.window);
  }
  if (own != nullptr) rewind_margin_ = std::min(rewind_margin_, own->rewind_margin());
  states_.push_back(std::move(own));
}

CHAKU_INLINE SessionCache::SessionCache(const SessionCache& other)
    : type_(other.type_),
      short_context_(other.short_context_),
      rewind_margin_(other.rewind_margin_),
      has_only_kv_caches_(other.has_only_kv_caches_),
      is_long_(other.is_long_),
      length_(other.length_),
      outputs_(other.output().begin(), other.output().end()),
      checkpoints_(other.checkpoints_) {
  states_.reserve(other.states_.size());
  for (const auto& state : other.states_) states_.push_back(state ? state->fork() : nullptr);
  roll_back();
}

CHAKU_INLINE int SessionCache::longest_pass() const {
  for (const SessionCheckpoint& next : checkpoints_) {
    const std::int64_t reach = std::int64_t{next.position} - length_ + rewind_margin_;
    if (next.position > length_) return static_cast<int>(std::min<std::int64_t>(reach, LayerState::unlimited));
  }
  return LayerState::unlimited;
}

CHAKU_INLINE void SessionCache::reserve(int count, int guesses) {
  try {
    for (const auto& state : states_) {
      if (state) state->reserve(count, guesses);
    }
  } catch (...) {
    roll_back();
    shrink_to_fit();
    throw;
  }
}

CHAKU_INLINE void SessionCache::commit(int count, std::span<const float> outputs, int guesses) {
  outputs_.reserve(outputs.size());  // so that a failure changes nothing
  outputs_.assign(outputs.begin(), outputs.end());
  length_ += count;
  guesses_ = guesses;
  commit_states();
}

CHAKU_INLINE void SessionCache::commit_guess() {
  outputs_.erase(outputs_.begin(), outputs_.begin() + std::ssize(output()));
  ++length_;
  --guesses_;
  commit_states();
}

CHAKU_INLINE void SessionCache::commit_states() {
  for (const auto& state : states_) {
    if (state) state->commit(length_);
  }
  take_checkpoints();
}

/// One layer's resume point may be none for another, so this goes back until all agree.
CHAKU_INLINE int SessionCache::resume_point_in(const Snapshot* snapshot, int position) const {
  for (int asked = -1; position != asked;) {
    asked = position;
    for (int layer = 0; layer < layers(); ++layer) {
      const auto& state = snapshot != nullptr && snapshot->states[layer] ? snapshot->states[layer] : states_[layer];
      if (state) position = state->resume_point(position);
    }
  }
  return position;
}

CHAKU_INLINE SessionCache::Source SessionCache::find_source(int position) const {
  if (position >= length_) return {length_, nullptr};
  Source best{resume_point_in(nullptr, position), nullptr};
  for (const SessionCheckpoint& checkpoint : checkpoints_) {
    if (!checkpoint.holds_states()) continue;
    const int point = resume_point_in(checkpoint.snapshot.get(), std::min(position, checkpoint.position));
    if (point > best.position) best = {point, checkpoint.snapshot.get()};
  }
  return best;
}

CHAKU_INLINE std::span<const float> SessionCache::output_at(int position) const {
  if (position == length_) return output();
  for (const SessionCheckpoint& checkpoint : checkpoints_) {
    if (checkpoint.position == position && checkpoint.snapshot) return checkpoint.snapshot->output;
  }
  return {};
}

CHAKU_INLINE int SessionCache::resume_point_for_logits(int length) const {
  return resume_point(length == 0 || !output_at(length).empty() ? length : length - 1);
}

/// With nowhere to resume, it keeps nothing: what a layer has lost depends on the layers below, back to the start.
CHAKU_INLINE void SessionCache::truncate(int length) noexcept {
  outputs_.resize(output().size());
  guesses_ = 0;
  if (length < length_) {
    const Source source = find_source(length);
    try {
      const std::span<const float> kept = output_at(source.position);
      outputs_.assign(kept.begin(), kept.end());
      for (int layer = 0; source.snapshot != nullptr && layer < layers(); ++layer) {
        if (const auto& state = source.snapshot->states[layer]) states_[layer] = state->fork();
      }
      length_ = source.position;
    } catch (...) {  // no memory for that; the tokens give it all again
      outputs_.clear();
      length_ = 0;
    }
    for (SessionCheckpoint& checkpoint : checkpoints_) {
      if (checkpoint.position > length_) checkpoint.snapshot = nullptr;
    }
  }
  for (const auto& state : states_) {
    if (state) state->truncate(length_);
  }
}

CHAKU_INLINE void SessionCache::cut(int length) noexcept {
  truncate(length);
  while (!checkpoints_.empty() && checkpoints_.back().position > length) checkpoints_.pop_back();
}

[[gnu::cold]] CHAKU_INLINE void SessionCache::add_checkpoint(int position, int most, Priority priority) {
  if (position == 0) return;
  auto at = checkpoints_.begin();
  while (at != checkpoints_.end() && at->position < position) ++at;
  if (at != checkpoints_.end() && at->position == position) {
    at->priority = std::max(at->priority, priority);
    at->is_lasting = at->is_lasting || priority == Priority::vital;
    return;
  }
  checkpoints_.insert(at, {position, nullptr, priority, priority == Priority::history || priority == Priority::vital});
  take_checkpoints();
  while (std::ssize(checkpoints_) > most) drop_checkpoint(false);
}

CHAKU_INLINE void SessionCache::age_checkpoints() {
  for (SessionCheckpoint& checkpoint : checkpoints_) {
    checkpoint.priority = checkpoint.is_lasting ? Priority::history : Priority::stale;
  }
}

/// One that is out of reach, or would hold nothing, is dropped.
CHAKU_INLINE void SessionCache::take_checkpoints() {
  for (auto at = checkpoints_.begin(); at != checkpoints_.end() && at->position <= length_;) {
    const int position = at->position;
    const bool forks = rewind_margin_ != LayerState::unlimited;
    if (!at->snapshot && (forks ? resume_point_in(nullptr, position) == position : !output_at(position).empty())) {
      const auto snapshot = std::make_shared<Snapshot>();
      if (position == length_) snapshot->output.assign(output().begin(), output().end());
      snapshot->states = LayerStates(forks ? layers() : 0);
      for (int layer = 0; forks && layer < layers(); ++layer) {
        if (!states_[layer] || states_[layer]->rewind_margin() == LayerState::unlimited) continue;
        snapshot->states[layer] = states_[layer]->fork();
        snapshot->states[layer]->truncate(position);
      }
      at->snapshot = snapshot;
    }
    at = at->snapshot ? at + 1 : checkpoints_.erase(at);
  }
}

[[gnu::cold]] CHAKU_INLINE bool SessionCache::drop_checkpoint(bool must_hold_states, Priority highest) {
  std::vector<const SessionCheckpoint*> candidates;
  for (const SessionCheckpoint& checkpoint : checkpoints_) {
    if (!must_hold_states || checkpoint.holds_states()) candidates.push_back(&checkpoint);
  }
  const SessionCheckpoint* const least = least_useful(candidates);
  if (least == nullptr || least->priority > highest) return false;
  checkpoints_.erase(checkpoints_.begin() + (least - checkpoints_.data()));
  return true;
}

CHAKU_INLINE std::size_t SessionCache::bytes() const {
  const auto bytes_of = [](const LayerStates& states) {
    double bytes = 0;
    for (const auto& state : states) bytes += state ? state->bytes() : 0;
    return bytes;
  };
  double bytes = bytes_of(states_);
  for (const SessionCheckpoint& checkpoint : checkpoints_) {
    const auto& snapshot = checkpoint.snapshot;
    if (snapshot) bytes += bytes_of(snapshot->states) / static_cast<double>(snapshot.use_count());
  }
  return static_cast<std::size_t>(std::llround(bytes));
}

CHAKU_INLINE std::size_t SessionCache::bytes_at(int positions) const {
  std::size_t bytes = 0;
  for (const auto& state : states_) bytes += state ? state->bytes_at(positions) : 0;
  return bytes;
}

/// A state that a pass has been through has all that it needs for that pass, so only what it grows by later counts.
CHAKU_INLINE std::size_t SessionCache::bytes_to_grow(int count, int chunk, int guesses) const {
  std::size_t bytes = 0;
  for (const auto& state : states_) {
    if (!state) continue;
    if (state->size() <= length_) {
      bytes += state->bytes_to_grow(count, chunk, guesses);
    } else {
      const std::size_t later = state->bytes_at(length_ + count);
      bytes += later - std::min(later, state->bytes_at(state->size()));
    }
  }
  return bytes;
}

CHAKU_INLINE std::size_t SessionCache::table_bytes() const {
  const auto bytes_of = [](const LayerStates& states, const std::vector<float>& outputs) {
    std::size_t bytes = states.capacity() * sizeof(LayerStates::value_type) + outputs.capacity() * sizeof(float);
    for (const auto& state : states) bytes += state ? state->table_bytes() : 0;
    return bytes;
  };
  std::size_t bytes = bytes_of(states_, outputs_) + checkpoints_.capacity() * sizeof(SessionCheckpoint);
  for (const SessionCheckpoint& checkpoint : checkpoints_) {
    const auto& snapshot = checkpoint.snapshot;
    if (snapshot) bytes += sizeof(Snapshot) + bytes_of(snapshot->states, snapshot->output);
  }
  return bytes;
}

CHAKU_INLINE void SessionCache::shrink_to_fit() {
  for (const auto& state : states_) {
    if (state) state->shrink_to_fit();
  }
}

CHAKU_INLINE void SessionCache::draw_on(const CachePool& pool) {
  for (const auto& state : states_) {
    if (state) state->draw_on(pool);
  }
}

[[gnu::cold]] CHAKU_INLINE void SessionCache::restore(int length, Snapshot states,
                                                      std::vector<SessionCheckpoint> checkpoints, int most) {
  length_ = length;
  states_ = std::move(states.states);
  outputs_ = std::move(states.output);
  checkpoints_ = std::move(checkpoints);
  while (std::ssize(checkpoints_) > most) drop_checkpoint(false);
}

}  // namespace chaku::detail
